"""Which lesions a prediction lists in 2D, and when they get no figure."""

import math
from dataclasses import replace

import numpy as np
import pytest
from lesion_samples import painted

from trustseg.inference.lesion_list import place_cells
from trustseg.inference.model import Model
from trustseg.inference.source import Source
from trustseg.study.cases import Structure
from trustseg.trust.assessor import Assessor, StructureFit
from trustseg.trust.guarantees import LEVELS, RiskCurve
from trustseg.trust.lesions import LesionFit
from trustseg.trust.maps import CaseMaps, LabelMap, Maps
from trustseg.trust.novelty import Reference
from trustseg.trust.settings import TrustSettings

SHAPE, LIVER = (20, 30), ((0, 8), (0, 30))
SPOTS = [(0.9, ((10, 11), (2, 7))), (0.2, ((14, 16), (10, 12))), (0.05, ((14, 16), (20, 22)))]
FITTED = LesionFit(RiskCurve(99, tuple(LEVELS * 2)), (1.0, 0.0), (-1.0, 1.0), (-1.0, 1.0))  # 0.1 is kept from 0.04


class Spots(Source):
    structures = (Structure("abdomen", ("background", "liver", "tumour"), (0, 1, 2)),)

    def maps(self, images):
        for image in images:
            liver, tumour = painted(SHAPE, [(1, LIVER)]), painted(SHAPE, SPOTS)
            maps = Maps.of(image.geometry, np.stack([1 - liver - tumour, liver, tumour]))
            yield CaseMaps({"abdomen": maps}, [np.zeros(2)])


def model_with(lesions, alarm_level=1e9):
    reference = Reference(np.ones(2), np.eye(2), np.array([0, 1]))
    assessor = Assessor({"abdomen": StructureFit(lesions=lesions)}, alarm_level, references=(reference,))
    return Model(Spots(), assessor, TrustSettings(measure="soft"))


@pytest.mark.parametrize(("max_miss", "chances"), [(0.1, [0.9, 0.2, 0.05]), (0.3, [0.9, 0.2]), (0.6, [0.9])])
def test_a_stricter_promise_lists_more(max_miss, chances):
    prediction = model_with({2: FITTED}).predict(np.zeros(SHAPE), max_miss=max_miss)
    assert [lesion.chance for lesion in prediction.lesions] == pytest.approx(chances)
    first = prediction.lesions[0]
    assert (first.label, first.size, first.diameter, first.diameter_unit) == ("tumour", 5, 5, "px")
    assert first.size_low == pytest.approx(5 * math.exp(-0.2))
    place = place_cells(first.centre, prediction.image.geometry)
    assert (place["x"], place["y"]) == (4, 10) and np.isnan([place["z"], place["right_mm"]]).all()


def test_a_masks_only_lesion_has_the_size_range_of_its_class():
    model = model_with({2: FITTED})
    fit = replace(model.assessor.structures["abdomen"], size_errors=((-1.0, 1.0), (-1.0, 1.0)))
    prediction = replace(model, assessor=replace(model.assessor, structures={"abdomen": fit})).predict(np.zeros(SHAPE))
    (lesion, faint, _), whole = prediction.lesions, prediction.sizes["tumour"]
    assert (lesion.size_low, lesion.size_high) == (whole.low, whole.high) != (faint.size_low, faint.size_high)


def test_an_unfamiliar_image_gets_no_chance_and_no_range():
    lesions = model_with({2: FITTED}, alarm_level=-1e9).predict(np.zeros(SHAPE)).lesions
    assert len(lesions) == 3 and np.isnan([(one.chance, one.size_low, one.diameter_high) for one in lesions]).all()


def test_a_second_opinion_lists_the_given_masks_lesions_with_no_chance():
    class Given(Spots):
        def maps(self, images):
            mask = 2 * painted(SHAPE, [(1, SPOTS[1][1])]).astype(np.uint8)
            return (CaseMaps({"abdomen": LabelMap.of(image.geometry, 3, mask)}, [np.zeros(2)]) for image in images)

    assessor = model_with({2: FITTED}).assessor.as_second_opinion(Spots.structures)
    (lesion,) = Model(Given(), assessor).predict(np.zeros(SHAPE)).lesions
    assert (lesion.size, lesion.in_mask) == (4, True) and math.isnan(lesion.chance)


@pytest.mark.parametrize("lesions", [None, {}])
def test_a_model_without_lesions_lists_none(lesions):
    prediction = model_with(lesions).predict(np.zeros(SHAPE))
    assert prediction.lesions == [] and prediction.structure_view(prediction.structures[0]).lesions is None
