"""From the values in mask files to structures and classes."""
