"""What a run has to work with: its device, memory, time and processes, and a way to show progress."""
