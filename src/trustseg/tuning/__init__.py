"""Fine-Grained Reward Maximization (FGRM): tuning a trained evidential network by a reward for its uncertainty."""
