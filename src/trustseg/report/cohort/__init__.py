"""The page of `trustseg cohort`."""
