import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional

from trustseg.transforms.resample import resize


def by_torch(array, shape):
    """What stored models were trained and calibrated with."""
    values = torch.from_numpy(array).double()[None]
    if len(shape) == 2:
        return functional.interpolate(values, shape, mode="bilinear", antialias=True)[0]
    coarse = [new if old >= 2 * new else old for old, new in zip(array.shape[1:], shape, strict=True)]
    return functional.interpolate(functional.interpolate(values, coarse, mode="area"), shape, mode="trilinear")[0]


@pytest.mark.parametrize(("ndim", "longest"), [(2, 200), (3, 45)])
@given(data=st.data())
def test_any_sizes_give_what_torch_gives(ndim, longest, data):
    old, new = (data.draw(st.tuples(*[st.integers(2, longest)] * ndim)) for _ in range(2))
    array = np.random.default_rng(0).random((2, *old), np.float32)
    np.testing.assert_allclose(resize(array, new), by_torch(array, new), atol=1e-6)


def test_sides_of_one_pixel():
    row = np.array([[[0, 1, 2, 3, 4]]], np.float32)
    np.testing.assert_allclose(resize(row, (3, 1)), [[[2]] * 3], atol=1e-6)


def test_half_precision_and_views_of_a_volume():
    array = np.random.default_rng(0).random((2, 9, 7, 5)).astype(np.float16)[:, ::-1].swapaxes(1, 3)
    found = resize(array, (11, 7, 4))
    assert found.dtype == np.float16
    np.testing.assert_allclose(found, by_torch(array.copy(), (11, 7, 4)), atol=5e-4)
