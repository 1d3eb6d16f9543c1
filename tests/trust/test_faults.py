"""Broken masks beside a simulated second reader, which sees each true outline through a blur."""

import math
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import ndimage

from trustseg.arrays import with_background
from trustseg.geometry import Geometry
from trustseg.study.cases import Structure
from trustseg.trust.agreement_fit import ClassFit
from trustseg.trust.assessor import Assessor
from trustseg.trust.diagnosis import Suspect
from trustseg.trust.fault_limits import FaultLimits, batch_disagreement, case_fault
from trustseg.trust.faults import Fault
from trustseg.trust.fit import RatedCase, fit_assessor, hold_out
from trustseg.trust.maps import CaseMaps, LabelMap, Maps
from trustseg.trust.novelty import fit_references, novelty
from trustseg.trust.quality_features import case_features
from trustseg.trust.reader_maps import Agreement, ReaderMaps
from trustseg.trust.settings import TrustSettings

ORGANS = Structure("organs", ("background", "liver", "kidney", "spleen"), (0, 1, 2, 3))
SETTINGS = TrustSettings(min_dice=0.7, max_poor=0.1, measure="mask")
SHAPE = (8, 40, 40)


def organs(seed):
    """Three cones in the page's axes, which widen along the slices and reach the last one."""
    rng, mask = np.random.default_rng(seed), np.zeros(SHAPE, np.uint8)
    depth, rows, columns = np.indices(SHAPE)
    for label, centre in enumerate([(11, 12), (27, 12), (15, 29)], start=1):
        row, column = centre + rng.uniform(-1.5, 1.5, 2)
        mask[(np.hypot(rows - row, columns - column) < rng.uniform(1.8, 2.6) + 0.65 * depth) & (depth > 0)] = label
    return mask


def reader_of(truth, classes=4, grid=None, step=1):
    blurred = [
        ndimage.gaussian_filter(np.float32(truth == label), (0, 0.6, 0.6)[-truth.ndim :]) for label in range(classes)
    ]
    return ReaderMaps(grid or Geometry(truth.shape), np.stack(blurred)[..., ::step, ::step])


def case_of(mask, truth, grid=None, step=1):
    reader = reader_of(truth, grid=grid, step=step)
    return CaseMaps({"organs": LabelMap.of(reader.grid, 4, mask)}, [np.zeros(2)], reader={"organs": reader})


@pytest.fixture(scope="module")
def assessor():
    base, kept = Assessor.unfitted([ORGANS]), []
    for seed in range(14):
        truth = organs(seed)
        mask = np.where(np.random.default_rng(seed).random(SHAPE) < 0.01 * (seed % 7), 0, truth)
        case = RatedCase(str(seed), case_of(mask, truth), {"organs": truth[None]})
        kept.append(hold_out(case, case.maps, base, ()))
    references = fit_references([case.summaries for case in kept], [case.group for case in kept])
    return fit_assessor(replace(base, references=references), [], kept, SETTINGS)


def assess(assessor, mask, truth, **more):
    case = case_of(mask, truth, **more)
    score = novelty(assessor.references, case.summaries)
    return assessor.assess([ORGANS], case_features(case), score, assessor.thresholds([ORGANS], SETTINGS))


def uncalibrated_fault(case, name="organs"):
    found = FaultLimits().faults(case_features(case)).get(name)
    return found and found.fault


def without(mask, place):
    mask = mask.copy()
    mask[place] = 0
    return mask


def fault(kind, **more):
    return Fault(kind, ("organs",), **more)


TRUTH = organs(100)
SWAP = (("organs", 1, "organs", 3), ("organs", 3, "organs", 1))
CYCLE = (("organs", 1, "organs", 3), ("organs", 2, "organs", 1), ("organs", 3, "organs", 2))
ONE_TOO_LOW = (("organs", 1, "organs", 2), ("organs", 2, "organs", 3), ("organs", 3, "organs", 1))
BROKEN = [
    (np.uint8([0, 3, 2, 1])[TRUTH], fault("swapped", moves=SWAP), "swapped: liver and spleen"),
    (np.uint8([0, 2, 3, 1])[TRUTH], fault("swapped", moves=CYCLE), "kidney should be liver"),
    (np.uint8([0, 0, 1, 2])[TRUTH], fault("swapped", moves=ONE_TOO_LOW), "liver should be kidney"),
    (np.roll(TRUTH, (3, -2), (1, 2)), fault("shifted", offset=(0, -3, 2)), "3 pixels up and 2 pixels right"),
    (TRUTH[:, :, ::-1], fault("mirrored", flips=(2,)), "mirrored left to right"),
    (TRUTH[:, ::-1, ::-1], fault("mirrored", flips=(1, 2)), "mirrored top to bottom and left to right"),
    (TRUTH[::-1], fault("mirrored", flips=(0,)), "in reversed slice order"),
    (TRUTH[:, ::-1].swapaxes(1, 2), fault("mirrored", transposed=(1, 2), flips=(1,)), "transposed"),
    (without(TRUTH, TRUTH == 2), fault("missing", label=2), "kidney is missing"),
    (without(TRUTH, (4, slice(None), slice(21, None))), fault("gap", label=3, slice_number=5), "inside it: slice 5"),
    (ndimage.rotate(TRUTH, 40, (1, 2), False, order=0), fault("foreign"), "may not belong to this image"),
]


@pytest.mark.parametrize(("mask", "expected", "words"), BROKEN, ids=[words for _, _, words in BROKEN])
def test_a_fault_is_named_with_its_mend_and_leads_the_list(assessor, mask, expected, words):
    assessment = assess(assessor, mask, TRUTH)
    assert assessment.fault == expected and words in assessment.decision.reason
    assert assessment.decision.action == "review" and assessment.decision.urgency > 100
    estimate = assessment.estimates["organs"]
    assert estimate.interval == (0, 1) and all(math.isnan(low) for _, low, _ in estimate.sizes)
    assert uncalibrated_fault(case_of(mask, TRUTH)) == expected


@pytest.mark.parametrize(("rows_lost", "kind"), [(2, None), (5, "disagrees"), (40, "missing")])
def test_the_reason_and_the_mark_are_about_one_class_though_another_differs_by_more_pixels(assessor, rows_lost, kind):
    truth = without(TRUTH, (TRUTH == 2) & (np.indices(SHAPE)[0] > 3))  # a small kidney, in slices 2 to 4
    top = np.nonzero(truth == 2)[1].min()
    mask = without(truth, (truth == 2) & (np.indices(SHAPE)[1] < top + rows_lost))
    mask[7, :12, :20] = 0  # half of the liver's last slice
    strict = assessor.thresholds([ORGANS], SETTINGS.model_copy(update={"min_dice": 0.99}))
    judge = replace(assessor, fault_limits=FaultLimits(lowest_class=0.6))
    assessment = judge.assess([ORGANS], case_features(case_of(mask, truth)), assessor.alarm_level, strict)
    assert (assessment.fault and assessment.fault.kind) == kind and "kidney" in assessment.decision.reason
    assert truth[assessment.estimates["organs"].doubt_at] == 2 and "slice 8" not in assessment.decision.reason


def test_a_class_that_takes_the_backgrounds_place_is_not_cut_off(assessor):
    assert assess(assessor, 3 - TRUTH, TRUTH).fault == fault("foreign")


def test_thresholded_probabilities_are_not_taken_for_a_sure_model():
    def case(seed, blurs):
        truth = organs(seed)
        reader = reader_of(truth)
        marked = [ndimage.gaussian_filter(np.float32(truth == label), blur) for label, blur in enumerate(blurs, 1)]
        maps = Maps.of(reader.grid, with_background(np.stack(marked)))
        return CaseMaps({"organs": maps}, [np.zeros(2)], reader={"organs": reader})

    base, kept = Assessor.unfitted([ORGANS]), []
    for seed in range(14):
        rated = RatedCase(str(seed), case(seed, [0.5] * 3), {"organs": organs(seed)[None]})
        kept.append(hold_out(rated, rated.maps, base, ()))
    references = fit_references([one.summaries for one in kept], [one.group for one in kept])
    fitted = fit_assessor(replace(base, references=references), [], kept, SETTINGS)
    usual, sure_of_one, thresholded = (
        fitted.assess(
            [ORGANS], case_features(case(100, blurs)), fitted.alarm_level, fitted.thresholds([ORGANS], SETTINGS)
        )
        for blurs in ([0.48] * 3, [0, 0.5, 0.5], [0] * 3)
    )
    assert usual.decision.action == sure_of_one.decision.action == "accept"
    assert thresholded.decision.action == "review" and "as if thresholded" in thresholded.decision.reason
    assert math.isnan(thresholded.estimates["organs"].dice)
    fit = fitted.structures["organs"]
    one_never_marked = replace(fit, agreement_fits=(ClassFit(), *fit.agreement_fits[1:]))
    assert list(one_never_marked.oddities(case_features(case(100, [0] * 3))["organs"])) == [2, 3]


def test_sound_masks_have_no_fault_though_they_reach_the_last_slice(assessor):
    assessments = [assess(assessor, organs(seed), organs(seed)) for seed in range(100, 106)]
    assert [(one.fault, one.decision.action) for one in assessments] == [(None, "accept")] * 6


def test_an_unusual_place_is_no_alarm_where_the_reader_agrees_until_the_edge_cuts_it(assessor):
    padded = np.pad(TRUTH, ((0, 0), (0, 0), (30, 0)))
    assert assess(assessor, padded, padded).decision.action == "accept"
    cut = assess(assessor, TRUTH[:, :, :30], TRUTH[:, :, :30])
    assert cut.fault == fault("cut", label=3) and cut.estimates["organs"].doubt_at[2] == 29


def test_an_unfamiliar_image_leads_the_list_only_if_its_outline_is_odd(assessor):
    usual = case_features(case_of(TRUTH, TRUTH))["organs"]
    odd = replace(usual, agreement=[Agreement(0.55, 1, 1)] * 3, shapes=[(20.0, 0.0, 0.5, 0.5, 0.5)] * 3)
    lenient = replace(assessor, fault_limits=SimpleNamespace(faults=lambda features: {}))
    confirmed, unconfirmed = (
        lenient.assess([ORGANS], {"organs": one}, assessor.alarm_level + 1, assessor.thresholds([ORGANS], SETTINGS))
        for one in (usual, odd)
    )
    assert confirmed.unfamiliar and confirmed.decision.action == "review"
    assert confirmed.decision.urgency < 0.5 and unconfirmed.decision.urgency > 1


def test_a_cut_is_named_though_the_reader_misreads_the_cropped_image(assessor):
    features = case_features(case_of(TRUTH[:, :, :30], TRUTH[:, :, :30]))["organs"]
    misread = replace(features, agreement=[Agreement(0.2, 1, 1)] * 3)
    assert assessor.fault_limits.faults({"organs": misread})["organs"].fault == fault("cut", label=3)
    assert assessor.fault_limits.faults({"organs": replace(misread, suspects=())})["organs"].fault == fault("foreign")


@pytest.mark.parametrize(
    "mask",
    [ndimage.grey_erosion(TRUTH, (1, 5, 5)), ndimage.grey_dilation(TRUTH, (1, 5, 5)), without(TRUTH, slice(5, None))],
    ids=["eroded", "dilated", "truncated"],
)
def test_any_other_large_disagreement_leads_the_list_with_a_general_reason(assessor, mask):
    assessment = assess(assessor, mask, TRUTH)
    assert assessment.fault.kind == "disagrees" and assessment.decision.urgency > 100
    assert "far more than usual" in assessment.decision.reason


def test_the_space_between_two_objects_is_no_empty_slice():
    apart = without(TRUTH, 4)
    assert uncalibrated_fault(case_of(apart, apart)) is None


def test_a_mend_is_in_the_pages_axes_and_full_pixels_however_the_file_and_the_reader_lie():
    grid = Geometry((40, 40, 8), (1.0, 1.0, 5.0), np.diag([1.0, -1.0, 5.0, 1.0]))
    truth = TRUTH.T
    moved = np.roll(truth, (4, -2), (0, 1))
    offset = uncalibrated_fault(case_of(moved, truth, grid)).offset
    assert np.array_equal(np.roll(grid.to_display(moved), offset, (0, 1, 2)), grid.to_display(truth))
    large = TRUTH[5].repeat(4, 0).repeat(4, 1)
    assert uncalibrated_fault(case_of(np.roll(large, 12, 1), large, step=2)).offset == pytest.approx((0, 0, -12), abs=1)


def test_two_structures_that_changed_places_are_found():
    left, right = (np.uint8(np.equal(TRUTH, label)) for label in (1, 2))
    masks = {name: LabelMap.of(Geometry(SHAPE), 2, mask) for name, mask in (("left", right), ("right", left))}
    case = CaseMaps(masks, [], reader={"left": reader_of(left, 2), "right": reader_of(right, 2)})
    assert uncalibrated_fault(case, "left").moves == (("left", 1, "right", 1), ("right", 1, "left", 1))


def test_one_swap_among_a_hundred_classes_is_found():
    truth = np.arange(1, 101, dtype=np.uint8).reshape(10, 10).repeat(10, 0).repeat(10, 1)
    mask = np.where(truth == 17, 83, np.where(truth == 83, 17, truth)).astype(np.uint8)
    case = CaseMaps(
        {"organs": LabelMap.of(Geometry(truth.shape), 101, mask)}, [], reader={"organs": reader_of(truth, 101)}
    )
    assert uncalibrated_fault(case).moves == (("organs", 17, "organs", 83), ("organs", 83, "organs", 17))


def test_many_structures_share_their_limits_so_that_few_sound_cases_are_flagged():
    rng, like = np.random.default_rng(0), case_features(case_of(TRUTH, TRUTH))["organs"]

    def case():
        dice = rng.uniform(0.5, 1, 50) ** rng.choice([0.2, 1.5], 50, p=[0.97, 0.03])
        return {
            str(name): replace(like, agreement=[Agreement(one, 1, 1)], suspects=()) for name, one in enumerate(dice)
        }

    limits = FaultLimits.of([(case(), 0.9) for _ in range(25)])
    assert sum(bool(limits.faults(case())) for _ in range(100)) <= 5
    elsewhere = {name: replace(one, agreement=[Agreement(0.4, 1, 1)]) for name, one in case().items()}
    assert case_fault(limits.faults(elsewhere)).kind == "foreign"


def test_a_batch_lapses_if_its_unflagged_masks_agree_less_or_if_many_are_broken(assessor):
    usual = list(assessor.agreements)
    assert assessor.batch_alarm([], 0.01, usual * 2, faulty=7) is None
    assert "agree clearly less" in assessor.batch_alarm([], 0.01, [score - 0.04 for score in usual * 2])
    assert "20 of these 34 masks seem broken" in assessor.batch_alarm([], 0.01, usual, faulty=20)
    assert not batch_disagreement([0.1] * 20, 20, usual=())


@pytest.mark.parametrize("kind", ["gap", "missing"])
def test_one_such_mask_in_calibration_does_not_excuse_what_the_reader_is_sure_of(kind):
    limits, fault = FaultLimits(strongest={kind: 0.99}), Fault(kind, ("heart",), 1)
    assert limits._stands_out(Suspect(fault, 0.9)) and not limits._stands_out(Suspect(fault, 0.7))


def disc(radius, row=40, column=40):
    return np.uint8(np.hypot(*(np.indices((80, 80)) - [[[row]], [[column]]])) < radius)


def nested_case(outer, inner, seen=(24, 12)):
    """Two overlapping structures. The reader sees centred discs with the radii `seen`."""
    masks = {name: LabelMap.of(Geometry((80, 80)), 2, mask) for name, mask in (("disc", outer), ("cup", inner))}
    return CaseMaps(masks, [], reader={name: reader_of(disc(one), 2) for name, one in zip(masks, seen, strict=True)})


def nested_fault(*masks, **more):
    return case_fault(FaultLimits().faults(case_features(nested_case(*masks, **more))))


@pytest.mark.parametrize(
    ("outer", "inner", "structures", "offset"),
    [
        ((50, 39), (48, 41), ("cup", "disc"), (0, -9, 0)),
        ((43, 40), (43, 40), ("cup", "disc"), (0, -3, 0)),
        ((40, 40), (48, 41), ("cup",), (0, -8, -1)),
        ((36, 40), (48, 41), ("cup",), (0, -8, -1)),
    ],
    ids=["nearly alike", "plain in the small one only", "one alone", "opposite ways"],
)
def test_structures_that_were_shifted_together_are_moved_back_together(outer, inner, structures, offset):
    assert nested_fault(disc(24, *outer), disc(12, *inner)) == Fault("shifted", structures, offset=offset)


def test_a_swap_is_named_though_one_structure_fills_much_of_the_other():
    found = nested_fault(disc(17), disc(26), seen=(23, 20))
    assert found.moves == (("disc", 1, "cup", 1), ("cup", 1, "disc", 1))


def test_a_misplaced_mask_that_reaches_the_edge_is_not_blamed_on_the_image(assessor):
    truth = np.pad(TRUTH, ((0, 0), (0, 0), (0, 20)))
    misplaced = np.pad(ndimage.rotate(TRUTH, 60, (1, 2), False, order=0), ((0, 0), (0, 0), (34, 0)))[..., :60]
    assert misplaced[..., -1].any()
    assert assess(assessor, misplaced, truth).fault == fault("foreign")


def test_one_structures_mask_in_anothers_file_is_named_unless_the_two_may_coincide():
    copied = nested_fault(disc(24), disc(24), seen=(24, 21))
    structures = [Structure(name, ("background", name), (0, 1)) for name in ("disc", "cup")]
    assert copied.reason(structures) == "The masks of cup and disc are identical, as if one were a copy."
    assert nested_fault(disc(24), disc(24), seen=(24, 24)) is None
    assert nested_fault(disc(0), disc(0)).kind == "missing"
    case = case_features(nested_case(disc(24), disc(24), seen=(24, 21)))
    assert not FaultLimits.of([(case, 0.9)]).faults(case)
