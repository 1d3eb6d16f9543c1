"""An outline's shape, size, score and place of most doubt, by hand."""

import math

import nibabel
import numpy as np
import pytest

from trustseg.geometry import Geometry
from trustseg.image import Image, ImageRef
from trustseg.io.read import read_image
from trustseg.metrics.overlap import overlaps
from trustseg.report.display import Display, find_doubt
from trustseg.report.views import StructureView
from trustseg.trust.intervals import Size, fit_size_errors
from trustseg.trust.location import locate
from trustseg.trust.maps import Maps
from trustseg.trust.quality_features import dice_by_measure, quality_features
from trustseg.trust.shapes import UsualShape, measure_shapes


def test_shapes_by_hand():
    mask = np.zeros((20, 40), np.uint8)
    mask[0:10, 0:5] = mask[0:10, 15:20] = 1
    mask[10:20, 30:40] = mask[19, 0] = 3  # with a speck, which is no part
    first, second, third = measure_shapes(mask, 4, Geometry(mask.shape, (0.5, 0.5)))
    assert first == pytest.approx((math.log(25), math.log(2), 0.25, 0.25))
    assert second is None and third[:2] == pytest.approx((math.log(101 / 4), 0))


def shape(size=100, parts=1, row=0.5):
    return math.log(size), math.log(parts), row, 0.5


@pytest.mark.parametrize(
    ("found", "words"),
    [
        (shape(140, 2, 0.58), ""),
        (shape(300), "is unusually large: 3 times the usual size"),
        (shape(25), "is unusually small: 0.25 times the usual size"),
        (shape(parts=4), "has 4 parts, where the usual number is 1"),
        (shape(row=0.7), "lies in an unusual place"),
        (None, "is missing, though every held-out case had one"),
    ],
)
def test_what_is_unusual_is_named_once_nine_groups_show_what_is_usual(found, words):
    assert UsualShape.of([shape()] * 9, "abcdefghi").oddity(found) == words
    assert UsualShape.of([shape()] * 9, "abcdefghh").oddity(found) == ""


def test_a_size_is_compared_in_the_unit_of_the_usual_one():
    pixels, area = (UsualShape.of([shape()] * 9, "abcdefghi", {unit}) for unit in ("px", "mm²"))
    assert pixels.oddity(pixels.in_own_unit(shape(3), "mm²", 300)) == "is unusually large: 3 times the usual size"
    assert area.oddity(area.in_own_unit(shape(300, parts=4), "px", 300)) == "has 4 parts, where the usual number is 1"
    assert area.in_own_unit(shape(3), "mm²", 300) == shape(3)


def test_a_class_that_is_sometimes_absent_may_be_missing():
    assert UsualShape.of([shape()] * 9 + [None], "abcdefghij").oddity(None) == ""


def test_sizes_by_hand():
    size = Size(2500, 1600, 4900)  # the roots are 50, 40 and 70, so a unit is 11.5 below and 21.5 above
    assert [size.error(drawn) for drawn in (27**2, 2500, 93**2)] == pytest.approx([-2, 0, 2])
    assert size.range((-2, 2)) == (27**2, 93**2) and size.range(None) == (1600, 4900)
    assert size.range((1, 2))[0] == 2500 and size.range((-9, -1)) == (0, 2500)
    absent = [(group, Size(0, 0, 0), np.zeros(2)) for group in "abcd"]
    assert fit_size_errors([*absent, ("e", size, np.array([2400, 2700]))]) is None


def mask_scores(mask, references, classes):
    shared, total = overlaps(mask[None], references, classes)
    return dice_by_measure(shared[:, 0], total[:, 0])


def test_mask_scores_by_hand():
    mask, references = np.array([1, 1, 2, 2, 0], np.uint8), np.array([[1, 0, 2, 2, 0], [1, 1, 255, 255, 0]], np.uint8)
    scores = {key: own.tolist() for key, own in mask_scores(mask, references, 3).items()}
    expected = {"1": [2 / 3, 1], "2": [1, 1], "mask": [5 / 6, 1], "class": [2 / 3, 1]}
    assert scores == {key: pytest.approx(own) for key, own in expected.items()}
    blank = np.zeros(5, np.uint8)
    assert {key: own.tolist() for key, own in mask_scores(blank, np.stack([blank, mask.clip(0, 1)]), 2).items()} == {
        "mask": [1, 0],
        "class": [1, 0],
    }


def where(grid, doubt, marked):
    return locate(grid, np.arange(doubt.size), doubt.ravel(), marked.ravel()).words


@pytest.mark.parametrize(
    ("place", "words"),
    [
        (np.s_[20, 28], "at its upper right"),
        (np.s_[29, 24], "at its bottom"),
        (np.s_[24, 2], "at its left"),
        (np.s_[20:29, 20:29:8], "at its left and right"),
        (np.s_[20:29, 20:29], "all round"),
        (np.s_[:0], ""),
    ],
)
def test_the_place_is_told_within_the_outline(place, words):
    doubt, marked = np.zeros((30, 30)), np.zeros((30, 30), bool)
    doubt[place], marked[20:29, 20:29] = 0.5, True
    assert where(Geometry(doubt.shape), doubt, marked) == words


@pytest.mark.parametrize("flipped", [False, True])
def test_in_a_volume_it_is_told_as_the_slice_is_shown_and_numbered_as_in_the_file(tmp_path, flipped):
    """The patient's right is shown on the left, and the front at the top."""
    doubt, marked = np.zeros((12, 12, 6), np.float32), np.zeros((12, 12, 6), bool)
    marked[:, :, 0] = marked[:3, :3, 1] = True  # what other slices hold plays no part
    doubt[2, 2, 1] = 0.5
    turn, affine = (np.s_[::-1, ::-1, ::-1], np.diag([-1, -1, -1, 1])) if flipped else (np.s_[:], np.eye(4))
    nibabel.save(nibabel.Nifti1Image(doubt[turn], affine), tmp_path / "scan.nii.gz")
    image = read_image(ImageRef((tmp_path / "scan.nii.gz",)))
    assert where(image.geometry, image.array[0], marked[turn]) == f"at its upper left in slice {5 if flipped else 2}"
    assert where(image.geometry, 0 * doubt, marked) == ""


def test_the_mark_is_where_the_words_say():
    """A wide band of doubt at the top outweighs the sharpest spot, which is at the bottom."""
    probability = np.zeros((40, 40), np.float32)
    probability[5:35, 5:35], probability[5:7, 15:25], probability[31:35, 18:22] = 1, 0.55, 0.5
    maps = Maps.of(Geometry((40, 40)), np.stack([1 - probability, probability]))
    place = quality_features(maps).location(0)
    view = StructureView("a", ("", "a"), maps.mask, maps.probability, maps.aleatoric, None, doubt_at=place.pixel)
    row, column = find_doubt(view, Display(Image(probability[None], maps.grid))).centre
    assert place.words == "at its top" and 5 < row < 7 and 15 < column < 25


def test_each_class_has_its_own_place_of_most_doubt():
    large, small = np.zeros((2, 40, 40), np.float32)
    large[5:35, 2:26], large[5:8, 10:18] = 1, 0.55
    small[10:19, 30:39], small[17:19, 36:39] = 1, 0.55
    features = quality_features(Maps.of(Geometry((40, 40)), np.stack([1 - large - small, large, small])))
    assert [features.location(label).words for label in (1, 2)] == ["at its top", "at its lower right"]
    assert small[features.location(2).pixel] == pytest.approx(0.55)


def test_a_slice_is_named_by_the_number_that_the_page_shows():
    grid, doubt = Geometry((3, 4, 4)), np.zeros((3, 4, 4))
    grid.to_display(doubt)[0, 1, 1] = 0.5
    assert locate(grid, np.arange(48), doubt.ravel(), np.zeros(48, bool), [17, 16, 15]).words == "in slice 17"


@pytest.mark.parametrize("classes", [1, 3, 10])
def test_false_alarms_do_not_add_up_over_classes_and_figures(classes):
    rng, groups, odd = np.random.default_rng(0), list(map(str, range(20))), []
    for _ in range(40):
        known, new = (rng.normal(size=(classes, cases, 5)).tolist() for cases in (20, 100))
        usual = [UsualShape.of(shapes, groups, classes=classes) for shapes in known]
        odd += [any(map(UsualShape.oddity, usual, case)) for case in zip(*new, strict=True)]
    assert 0.003 < np.mean(odd) < 0.015
