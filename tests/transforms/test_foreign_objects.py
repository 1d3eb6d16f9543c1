import numpy as np
import pytest

from trustseg.transforms.foreign_objects import other_camera, with_foreign_object


@pytest.mark.parametrize("shape", [(3, 40, 28), (1, 12, 16, 8), (2, 2, 4, 4)])
@pytest.mark.parametrize("seed", range(5))
def test_an_object_changes_exactly_the_pixels_that_it_names(shape, seed):
    rng = np.random.default_rng(seed)
    array, donor = originals = rng.standard_normal((2, *shape), np.float32)
    before = originals.copy()
    changed, inside = with_foreign_object(array, donor, rng)
    assert np.array_equal((changed != array).any(0), inside) and 0 < inside.mean() < 0.6
    assert other_camera(array, rng).shape == shape and np.array_equal(originals, before)
