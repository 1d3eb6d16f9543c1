"""A run's resources: its device, memory, time and processes, and the display of its progress."""
