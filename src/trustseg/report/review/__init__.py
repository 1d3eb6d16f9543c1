"""The page of `predict`, on which cases are reviewed."""
