"""Comparing raters' masks: agreement, annotation errors and fusion."""
