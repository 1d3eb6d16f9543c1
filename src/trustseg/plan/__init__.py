"""The settings of a training run: measuring a study, deciding them, and reading the user's own."""
