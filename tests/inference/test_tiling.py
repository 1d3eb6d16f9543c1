import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from trustseg.inference.tiling import tiles


@given(st.lists(st.tuples(st.integers(1, 40), st.integers(4, 20)), min_size=2, max_size=3))
def test_weights_sum_to_one_everywhere(axes):
    shape, tile = zip(*axes, strict=True)
    total = np.zeros(shape)
    for box, weights in tiles(shape, tile):
        assert weights.shape == tuple(np.minimum(shape, tile))
        total[box] += weights
    np.testing.assert_allclose(total, 1, atol=1e-5)


def test_a_window_counts_least_at_an_edge_that_another_covers():
    (_, first), _ = tiles((56,), (32,))
    assert first[0] == 1 and first[-1] < 0.01
