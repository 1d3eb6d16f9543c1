"""Segmentation that knows when to ask for a second opinion."""
