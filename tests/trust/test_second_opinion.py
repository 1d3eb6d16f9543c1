from dataclasses import replace

import numpy as np
import pytest
from held_out_samples import BASE, SETTINGS

from trustseg.geometry import Geometry
from trustseg.study.cases import Structure
from trustseg.trust.assessor import StructureFit
from trustseg.trust.expected_dice import Estimator
from trustseg.trust.guarantees import LEVELS, RiskCurve
from trustseg.trust.maps import Maps
from trustseg.trust.quality_features import quality_features

LESION = [Structure("lesion", ("background", "lesion"), (0, 1))]
ASKED = SETTINGS.model_copy(update={"measure": "mask"})
FITTED = StructureFit(misses=RiskCurve(20, tuple(LEVELS)), other_estimators={"mask": Estimator(when_empty=0)})
TRUST = replace(BASE, structures={"lesion": FITTED})


@pytest.mark.parametrize(("size", "words"), [(4, "is larger than the model expects"), (0, "nothing was missed")])
def test_a_model_that_found_nothing_and_is_not_trusted_for_it_vouches_for_no_mask(size, words):
    maps, given = Maps.of(Geometry((8, 8)), np.stack([np.ones((8, 8)), np.zeros((8, 8))])), np.zeros((8, 8), np.uint8)
    given[:size, :size] = 1
    own, theirs = ({"lesion": quality_features(one)} for one in (maps, replace(maps, fixed_mask=given)))
    assessment = TRUST.assess_features(LESION, own, 0, TRUST.thresholds(LESION, ASKED, external=True), theirs)
    assert words in assessment.decision.reason


def test_the_outer_outlines_promise_keeps_its_assumption():
    outline, assumed, none = TRUST.thresholds(LESION, ASKED, external=True).promises
    assert "misses at most 10%" in outline and "hold only for" in assumed and "No given mask is accepted" in none
