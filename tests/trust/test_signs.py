import numpy as np
import pytest

from trustseg.inference.assess import assess
from trustseg.trust.sampling import level_sets


@pytest.mark.parametrize("side", [20, 200, 600])
def test_sizes_and_own_dice_hold_however_large_the_structure(side):
    """Three heads, sure of the top quarter, half and three quarters of the image."""
    heads = np.zeros((3, side, side), np.float32)
    for head in range(3):
        heads[head, : (head + 1) * side // 4] = 1
    share = heads.mean(0)
    result = assess({"probability": np.stack([1 - share, share]), "heads": heads}, level_sets, len(heads))
    np.testing.assert_allclose(result.size_ranges, [[side**2 / 4, 3 * side**2 / 4]], rtol=0.02)
    assert result.signs.size == pytest.approx(side**2 / 2, rel=0.02)
    assert result.signs.own_dice == pytest.approx(1)
