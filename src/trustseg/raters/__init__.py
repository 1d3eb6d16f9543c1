"""Private. Agreement between raters, and fusion of their masks."""
