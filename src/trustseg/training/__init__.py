"""Private. The training loop, its checkpoints and what is fitted after it."""
