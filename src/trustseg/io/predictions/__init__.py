"""Another model's outputs.

`match` finds each case's files, `output` opens one, `coding` settles what the numbers in a folder mean, and `read`
turns a case's files into a label map or probabilities on its image's grid.
"""
