import numpy as np
import pytest

from trustseg import InputError
from trustseg.geometry import Geometry
from trustseg.image import Image
from trustseg.plan.schema import InputPlan
from trustseg.transforms.preprocess import prepare


def volume(spacing):
    return Image(np.ones((1, 4, 4, 4)), Geometry((4, 4, 4), spacing))


def test_a_spacing_in_the_wrong_unit_is_refused_and_thick_slices_are_not():
    plan = InputPlan(ndim=3, channels=1, spacing=(1, 1, 1))
    with pytest.raises(InputError, match="10 times the model's"):
        prepare(volume((10, 10, 10)), plan)
    assert prepare(volume((10, 1, 1)), plan).shape == (1, 40, 4, 4)
