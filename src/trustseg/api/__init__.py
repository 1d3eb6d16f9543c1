"""The public functions and their results. The commands call these, and these call the workflows."""
