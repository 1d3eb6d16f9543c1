"""Candidates, their matching and the guarantee by lesion, against values worked out by hand."""

import itertools
import math
from dataclasses import replace

import numpy as np
import pytest
from lesion_samples import maps_from, painted
from report_samples import box

from trustseg.arrays import IGNORE
from trustseg.geometry import Geometry
from trustseg.metrics.detection import Froc
from trustseg.study.cases import Structure
from trustseg.trust.assessor import Assessor, StructureFit
from trustseg.trust.candidates import Candidates, outline_candidates
from trustseg.trust.guarantees import LEVELS, RiskCurve
from trustseg.trust.lesion_classes import LesionSurvey
from trustseg.trust.lesion_marks import Marks
from trustseg.trust.lesions import LesionFit
from trustseg.trust.novelty import Reference
from trustseg.trust.settings import TrustSettings


def candidates(maps, least_peak=0):
    return Candidates.of(outline_candidates(maps, 1, least_peak), maps)


def test_a_volume_with_hundreds_of_lesions_is_counted_and_measured():
    corners = list(itertools.product(range(0, 24, 4), range(0, 48, 6), range(0, 60, 10)))
    lengths = [3 + number % 5 for number in range(len(corners))]
    probability = np.zeros((24, 48, 60), np.float32)
    for number, ((z, y, x), length) in enumerate(zip(corners, lengths, strict=True)):
        probability[z, y : y + 2, x : x + length] = 0.989 - number / 500
    found = candidates(maps_from(probability, Geometry(probability.shape, (1.0, 0.5, 2.0))))
    assert len(found.peaks) == 288 and found.in_mask.sum() == 245  # 0.989 - 244 / 500 is the last above a half
    assert found.reported[:, 0] == pytest.approx([2 * length for length in lengths])
    assert found.reported[:, 1] == pytest.approx([math.hypot(2 * length, 0.5) for length in lengths])
    assert found.centres[7].tolist() == [0, 6.5, 12]


def test_neighbours_in_one_haze_stay_apart_and_a_halo_is_no_lesion():
    row = np.array([0, 0.3, 0.9, 0.9, 0.3, 0.05, 0.05, 0.4, 0.4, 0.05, 0, 0, 0.04, 0], np.float32)
    found = candidates(maps := maps_from(row[None]))
    assert found.peaks == pytest.approx([0.9, 0.4, 0.04]) and found.in_mask.tolist() == [True, False, False]
    assert found.reported[:, 0].tolist() == [2, 2, 1]
    assert candidates(maps, least_peak=0.1).peaks == pytest.approx([0.9, 0.4])


def test_noise_gives_a_bounded_list_and_an_empty_map_none():
    noise = np.random.default_rng(0).random((200, 200), np.float32) ** 8 / 3
    assert len(candidates(maps_from(noise)).peaks) == 100
    empty = Marks.of(maps_from(0 * noise), np.zeros((2, 200, 200), np.uint8), 1)
    assert empty.found.reported.shape == (0, 2) and empty.misses is None


def test_matching_against_each_rater():
    shape, places = (4, 8, 60), [((1, 3), (2, 6), (x, x + 4)) for x in range(0, 60, 10)]
    maps = maps_from(painted(shape, zip((0.9, 0.8, 0.3, 0.05, 0.03), places, strict=False)))
    first, second = (painted(shape, [(1, places[n]) for n in own]).astype(np.uint8) for own in ((0, 2, 5), (0, 3, 5)))
    second[box(shape, *places[1]) > 0] = IGNORE
    marks = Marks.of(maps, np.stack([first, second]), 1)
    np.testing.assert_equal(marks.hits, [[1, 0, 1, 0, 0], [1, np.nan, 0, 1, 0]])
    assert marks.mask.tolist() == [[1, 1], [1, 0]] and marks.pairs[0, 1].tolist() == [2, 1]
    assert marks.misses[np.searchsorted(LEVELS, [0, 0.1, 0.5])] == pytest.approx([2 / 6, 3 / 6, 4 / 6])
    assert [(one.centre, one.size, one.raters) for one in marks.overlooked] == [((1.5, 3.5, 51.5), 32, 2)]
    froc = Froc.of([marks.found.ranks], [marks.hits], 3)
    assert froc.false_positives == [0, 0.5, 1, 1.5, 2.5]
    assert froc.sensitivity == pytest.approx([1 / 3, 1 / 3, 1 / 2, 2 / 3, 2 / 3])
    assert [froc.sensitivity_at(level) for level in (0.25, 1, 8)] == pytest.approx([1 / 3, 1 / 2, 2 / 3])


def test_one_outline_round_two_lesions_finds_one():
    mask = box((8, 20), (2, 6), (2, 6)) + box((8, 20), (2, 6), (8, 12))
    assert Marks.of(maps_from(painted((8, 20), [(0.9, ((2, 6), (2, 12)))])), mask[None], 1).misses[0] == 0.5


def square(row, column, side):
    return (row, row + side), (column, column + side)


def tumour(n):
    return [square(4 + 7 * n % 45, 4 + 11 * n % 45, 5 + n % 6)]


def ventricle(n):
    """It moves a little and varies in size. Now and then it is absent, or in two parts."""
    return [square(24 + n % 5, 24 + n % 3, 8 + n % 7)] * (n % 9 > 0) + [square(10, 10, 3)] * (n % 7 == 0)


def surveyed(panels, classes=("1",), asked=None):
    survey = LesionSurvey(Structure("target", ("background", *classes), tuple(range(len(classes) + 1))), asked)
    for panel in panels:
        masks = [painted((64, 64), [(1, place) for place in places]) for places in panel]
        survey.add(np.array(masks, np.uint8), Geometry((64, 64)))
    return survey.lesion_classes()


@pytest.mark.parametrize(
    ("draw", "asked", "classes"),
    [
        (lambda n: [((8 * k + 2, 8 * k + 6), (4, 8)) for k in range(n % 3)], None, [1]),  # nodules
        (tumour, None, [1]),
        (ventricle, None, []),
        (lambda n: [((8 * k + 2, 8 * k + 3), (2, 60)) for k in range(1 + n % 3)], None, []),  # vessels
        (lambda n: [((30, 60), (4, 60))] * (n % 2), None, []),  # a road
        (lambda n: [((30, 38), (0, 10))] * (n % 2), None, []),  # an instrument that reaches in
        (lambda n: [((4, 8), (4, 8)), ((4, 8), (20, 24))], None, []),  # two kidneys
        (lambda n: [((4, 8), (4, 8))], True, [1]),
        (lambda n: [((4, 8), (4, 8))] * (n % 2), False, []),
    ],
)
def test_which_classes_come_as_lesions(draw, asked, classes):
    assert surveyed(([draw(number)] for number in range(30)), asked=asked) == classes


def test_a_centred_spot_is_a_lesion_if_raters_dispute_it():
    spot = [square(30, 30, 4)]
    assert surveyed([[spot, spot], [spot, []]] * 10) == [1] and surveyed([[spot, spot]] * 20) == []


@pytest.mark.parametrize(
    ("draw", "names", "classes"),
    [
        (ventricle, ["liver_tumor", "Liver", "Meningioma", "cystic duct", "stroma"], [1, 3]),
        (tumour, ["Left ventricle"], []),
        (tumour, ["lung_left", "rib fracture", "lung_nodule"], [2, 3]),
        (tumour, ["1", "2", "3", "4", "5"], []),  # a pedestrian in a street
    ],
)
def test_names_decide_where_they_tell(draw, names, classes):
    assert surveyed(([draw(number)] for number in range(30)), names) == classes


@pytest.fixture(scope="module")
def patients():
    """Each of two simulated raters marks a spot with a chance of its peak's root. Some patients' are all fainter."""
    rng, pool = np.random.default_rng(0), []
    for _ in range(250):
        peaks, probability = rng.uniform(0.02, 1, rng.integers(1, 9)) * rng.uniform(0.2, 1), np.zeros((1, 16))
        probability[0, : 2 * peaks.size : 2] = peaks
        pool.append(Marks.of(maps_from(probability), (rng.random((2, 1, 16)) < probability**0.5).astype(np.uint8), 1))
    return pool


@pytest.mark.parametrize(("groups", "max_miss"), [(12, 0.2), (40, 0.1)])
def test_the_guarantee_holds_at_its_rate(patients, groups, max_miss):
    rng, marked, missed = np.random.default_rng(1), [one for one in patients if one.marked.any()], []
    population = np.mean([one.misses for one in marked], 0)
    for _ in range(150):
        kept = [(str(n), marked[at]) for n, at in enumerate(rng.integers(len(marked), size=groups))]
        missed.append(population[np.searchsorted(LEVELS, LesionFit.fit([], kept).level(max_miss))])
    assert max_miss - 2 / (groups + 1) < np.mean(missed) <= max_miss


def test_the_chance_is_that_of_the_raters(patients):
    trust = LesionFit.fit([(str(n), one) for n, one in enumerate(patients)], [])
    found = replace(patients[0].found, peaks=np.array([0.09, 0.25, 0.64]))
    assert trust.chances(found) == pytest.approx([0.3, 0.5, 0.8], abs=0.04)
    assert trust.level(0.5) is None  # cases that chose the model back no promise


def test_a_patient_with_many_scans_counts_once(patients):
    trust = LesionFit.fit([], [("one", marks) for marks in patients[:40]])
    assert trust.misses.groups == 1 and trust.level(0.1) is None
    assert np.isnan(trust.chances(patients[0].found)).all() and np.isnan(trust.ranges(patients[0].found)).all()


@pytest.mark.parametrize(
    ("groups", "least", "words"),
    [
        (19, 0.05, "misses at most 10% of the objects"),  # (19 × 0.05 + 1) / 20 = 0.0975
        (4, 0, "needs 9 calibration groups with lesions, and the model has 4. A --max-miss of 0.2 can"),
        (19, 0.08, "takes more such groups. A --max-miss of 0.13 can"),
        (99, 0.2, "missed 20.0% of the objects that raters marked. Promising 10% takes a better model."),
    ],
)
def test_it_says_what_it_can_promise(groups, least, words):
    fitted = StructureFit(lesions={1: LesionFit(RiskCurve(groups, tuple(least + LEVELS)))})
    trust = Assessor({"nodule": fitted}, 1, references=(Reference(np.zeros(2), np.eye(2), np.array([0, 1])),))
    terms = trust.thresholds([Structure("nodule", ("background", "nodule"), (0, 1))], TrustSettings(measure="soft"))
    assert words in terms.promises[1]
    assert (terms.lesion_levels["nodule"][1] is not None) == words.startswith("misses")
