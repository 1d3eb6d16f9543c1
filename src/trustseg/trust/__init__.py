"""Private. Calibration, case scores, novelty and guarantees, as functions of arrays."""
