"""The page of `tune`."""
