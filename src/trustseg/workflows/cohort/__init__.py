"""`trustseg cohort`: the final table, the final masks and the means of a reviewed predict folder."""
