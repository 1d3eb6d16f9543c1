"""Reviewing a predict folder: decisions, corrected masks, and the server through which the page saves them."""
