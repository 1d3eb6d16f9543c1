"""How far to trust any source's maps: calibration, expected Dice, novelty, guarantees and the decision."""
