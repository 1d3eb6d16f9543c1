"""Training a network: the cache, batches, the loop, checkpoints and several processes."""
