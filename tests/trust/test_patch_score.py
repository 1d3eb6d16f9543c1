import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from trustseg.trust.quality_features import patch_score


@pytest.mark.parametrize("shape", [(12, 9), (3, 11, 8), (1, 6)])
@pytest.mark.parametrize("side", [1, 2, 5, 10, 65])
def test_against_every_window(shape, side):
    for uncertainty in np.random.default_rng(side).random((5, *shape), np.float32):
        windows = sliding_window_view(uncertainty, np.minimum(shape, side))
        expected = windows.mean(tuple(range(len(shape), 2 * len(shape)))).max()
        assert patch_score(uncertainty, [side] * len(shape)) == pytest.approx(expected, rel=1e-5)
