"""Private. Studies, their checks and splits, the plan, the cache and augmentation."""
