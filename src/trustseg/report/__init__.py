"""Private. Pages and figures."""
