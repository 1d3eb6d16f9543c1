"""Tensors of MONAI and images of TorchIO keep their position. Both are imitated, by what is read of them."""

import numpy as np
import pytest
import torch
from image_samples import OBLIQUE, ramp

from trustseg.geometry import LPS_TO_RAS
from trustseg.inference.given_images import GivenImages

VOXELS = ramp(5, 6, 7).astype(np.float32)


def meta_tensor(array, affine=OBLIQUE, **meta):
    tensor = torch.as_tensor(array)
    tensor.affine = torch.as_tensor(affine)
    tensor.meta = meta
    return tensor


class ScalarImage(dict):
    def __init__(self, kind="intensity"):
        self.data = torch.as_tensor(VOXELS[None])
        self.shape = self.data.shape
        self.affine = OBLIQUE
        self.type = kind


@pytest.mark.parametrize(
    "value",
    [
        meta_tensor(VOXELS[None]),
        meta_tensor(VOXELS, spatial_shape=np.array(VOXELS.shape)),
        meta_tensor(VOXELS[None], LPS_TO_RAS @ OBLIQUE, space="LPS"),
        meta_tensor(VOXELS[None, None], OBLIQUE[None]),
        {"image": meta_tensor(VOXELS[None])},
        ScalarImage(),
        {"ct": ScalarImage(), "liver": ScalarImage("label")},
    ],
)
def test_the_affine_is_read(value):
    given = GivenImages((3, 1), False, None)
    for image in (given.one(value), *given.many([value])):
        np.testing.assert_array_equal(image.array, VOXELS[None])
        np.testing.assert_allclose(image.geometry.affine, OBLIQUE, atol=1e-6)


def test_a_2d_tensor_keeps_its_spacing():
    image = GivenImages((2, 2), False, None).one(meta_tensor(VOXELS[:2], np.diag([0.5, 2, 1])))
    assert image.array.shape == (2, 6, 7) and image.geometry.spacing == (0.5, 2)


def test_the_default_affine_is_no_position():
    assert GivenImages((3, 1), False, None).one(meta_tensor(VOXELS[None], np.eye(4))).geometry.spacing is None
