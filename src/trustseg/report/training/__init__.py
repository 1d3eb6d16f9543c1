"""The page of `train`."""
