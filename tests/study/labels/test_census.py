"""Masks whose values don't mean what they seem to: strays, object numbers, no background, and named segments."""

import json
import re

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter
from study_samples import clean, found, look, masks_of, noise, save, square, study_of

from trustseg.arrays import IGNORE


def many(root, usual, *odd, cases=20):
    """One rater's masks: the `odd` ones first, as cases 00, 01 and so on."""
    return study_of(root, {f"{n:02}": {"a": mask} for n, mask in enumerate([*odd, *[usual] * (cases - len(odd))])})


def advice(inspection):
    return " ".join(problem.fix for problem in inspection.problems)


def advised_labels(inspection, kind):
    (fix,) = {problem.fix for problem in inspection.problems if problem.kind == kind}
    return re.search("--labels '(.*?)'", fix)[1]


@pytest.mark.parametrize(("outline", "stray", "cases"), [(255, 1, 30), (255, 130, 3), (1, 255, 5), (3, 9, 5)])
def test_stray_pixels_are_blamed_on_their_files_and_make_no_class(tmp_path, outline, stray, cases):
    spoilt = square(outline) + square(stray, 12, 1)
    inspection = look(many(tmp_path, square(outline), spoilt, spoilt, cases=cases))
    assert found(inspection, "warning") == [("undeclared label", "00", "a"), ("undeclared label", "01", "a")]
    assert not inspection.errors and "--ignore" not in advice(inspection)
    assert inspection.study.structures[0].values == (0, outline)
    assert (masks_of(inspection.study)[0] == square(1) + square(IGNORE, 12, 1)).all()
    assert not {1, 255} & set(inspection.study.options.ignore)  # a model would apply them to other studies


def test_ignoring_the_outlines_is_an_error_though_stray_pixels_remain(tmp_path):
    many(tmp_path, square(255), square(255) + square(1, 12, 1))
    assert found(look(tmp_path, ignore=[255]), "error") == [("no foreground", "", "")]


def test_ignoring_nearly_all_outlines_gets_a_warning_though_a_blot_remains(tmp_path):
    many(tmp_path, square(255), square(255) + square(2, 10, 3))
    assert found(look(tmp_path, ignore=[255]), "warning") == [("outlines ignored", "", "a")]


def test_ignoring_the_value_that_one_rater_outlines_with_gets_a_warning(tmp_path):
    study_of(tmp_path, {str(n): {"a": square(1), "b": square(255, 5)} for n in range(6)})
    assert found(look(tmp_path, ignore=[255]), "warning") == [("outlines ignored", "", "b")]


def test_a_small_class_in_most_masks_is_no_stray(tmp_path):
    study = clean(many(tmp_path, square(1) + square(2, 12, 1), cases=5))
    assert study.structures[0].values == (0, 1, 2)


@pytest.mark.parametrize(
    ("usual", "odd", "severity", "kind"),
    [
        (square(255), square(255) + square(1, 10), "error", "undeclared label"),
        (square(255), square(2), "error", "undeclared label"),
        (square(1) + square(2, 10), square(255), "error", "undeclared label"),
        (square(255), square(128), "warning", "unusual label"),
        (square(1), square(1) + square(2, 10), "warning", "unusual label"),
        (square(1) + square(2, 10), square(60) + square(120, 10), "warning", "unusual label"),
        (square(255), square(255, 0, 16), "warning", "no background"),
    ],
)
def test_the_one_mask_that_differs_is_named_and_no_advice_erases_an_outline(tmp_path, usual, odd, severity, kind):
    inspection = look(many(tmp_path, usual, odd, cases=6))
    assert [(p.severity, p.kind, p.case) for p in inspection.problems if p.severity != "note"] == [
        (severity, kind, "00")
    ]
    assert "--ignore" not in advice(inspection)


def test_one_mask_with_both_1_and_255_is_blamed_where_raters_use_either(tmp_path):
    many(tmp_path, square(255), square(255) + square(1, 10), *[square(1)] * 10, cases=21)
    inspection = look(tmp_path)
    assert found(inspection, "error") == [("mixed labels", "00", "a")] and "--ignore" not in advice(inspection)
    assert masks_of(clean(tmp_path, labels=advised_labels(inspection, "mixed labels"))).sum() == 32


def test_a_value_that_is_the_whole_outline_of_some_masks_is_not_to_be_ignored(tmp_path):
    inspection = look(many(tmp_path, square(255) + square(1, 10), square(255), square(255), cases=6))
    assert inspection.errors and "--ignore" not in advice(inspection)


def test_no_threshold_is_advised_that_would_empty_the_other_masks(tmp_path):
    inspection = look(many(tmp_path, square(1) + square(2, 10), noise("shades"), cases=3))
    assert found(inspection, "error") == [("blurred mask", "00", "a")] and "--threshold" not in advice(inspection)


@pytest.mark.parametrize(("ground", "outline"), [(1, 2), (2, 1), (1, 255), (50, 21)])
def test_masks_without_a_0_get_advice_that_reads_them(tmp_path, ground, outline):
    inspection = look(many(tmp_path, np.where(square(), outline, ground).astype(np.uint8), cases=3))
    assert "--ignore" not in advice(inspection)
    assert (masks_of(clean(tmp_path, labels=advised_labels(inspection, "no background")))[0] == square(1)).all()


def cells(numbers):
    """Up to 16 separate squares, which hold these numbers."""
    grid = np.pad(numbers, (0, 16 - len(numbers))).reshape(4, 4)
    return np.kron(grid, np.pad(np.ones((3, 3), int), (0, 1))).astype(np.uint8)


def test_raters_who_number_objects_in_their_own_order_are_stopped(tmp_path):
    numbers = np.arange(1, 7)
    inspection = look(study_of(tmp_path, {"x": {"a": cells(numbers), "b": cells(numbers[::-1])}}))
    assert found(inspection, "error") == [("object numbers", "", "")]
    study = clean(tmp_path, labels=advised_labels(inspection, "object numbers"))
    assert (masks_of(study) == (cells(numbers) > 0)).all()


def test_one_raters_object_numbers_get_a_warning_and_the_highest_is_no_stray(tmp_path):
    inspection = look(many(tmp_path, cells(np.arange(1, 4)), cells(np.arange(1, 9)), cells(np.arange(1, 6)), cases=50))
    assert found(inspection, "warning") == [("object numbers", "", "")]
    assert masks_of(inspection.study).max() == 8


def test_organs_that_keep_their_values_are_classes(tmp_path):
    organs = cells(np.arange(1, 7))
    inspection = look(study_of(tmp_path, {case: {"a": organs, "b": np.roll(organs, 1, 0)} for case in "xyz"}))
    assert found(inspection, "warning") == found(inspection, "error") == []


def drawn(root, *names):
    """A LabelMe file with a square for each name."""
    save(root / "x.png", noise("x"))
    shapes = [
        {"label": name, "shape_type": "rectangle", "points": [[5 * n, 2], [5 * n + 3, 5]]}
        for n, name in enumerate(names)
    ]
    content = {"shapes": shapes, "imagePath": "x.png", "imageHeight": 16, "imageWidth": 16}
    (root / "x.json").write_text(json.dumps(content))
    return root


@pytest.mark.parametrize("names", [("0",), ("0", "1"), ("1", "255"), ("liver", "1"), ("liver", "spleen", "7")])
def test_segments_named_like_values_keep_a_class_each(tmp_path, names):
    mask = masks_of(clean(drawn(tmp_path, *names)))[0]
    assert sorted(mask[3, 1::5][: len(names)]) == list(range(1, len(names) + 1))
    assert mask[-1, -1] == 0


def test_a_segment_that_no_structure_takes_is_named(tmp_path):
    drawn(tmp_path, "liver", "tumour", "spleen")
    (tmp_path / "s.csv").write_text("image,structure,mask\nx.png,liver,x.json\nx.png,tumour,x.json\n")
    (unused,) = (problem for problem in look(tmp_path / "s.csv").problems if problem.kind == "unused segment")
    assert unused.severity == "warning" and "'spleen'" in unused.cause


@pytest.mark.parametrize("ending", ["png", "nii.gz"])
def test_a_stray_pixel_is_given_with_its_position(tmp_path, ending):
    for case in range(5):
        mask = square(1) + square(2, 9)
        mask[14, 1] = 7 * (case == 0)
        save(tmp_path / f"images/{case}.{ending}", noise(case)), save(tmp_path / f"masks/{case}.{ending}", mask)
    (stray,) = (problem for problem in look(tmp_path).problems if problem.kind == "undeclared label")
    assert f"7 (1 pixel at {'x=1, y=14' if ending == 'png' else 'x=14, y=1'}, counting from 0)" in stray.cause


@pytest.mark.parametrize(
    ("top", "scaled"), [(12, lambda k: np.rint(k * 255 / 12) * 12 / 255), (15, lambda k: k * 0.9882)]
)
def test_labels_that_are_stored_scaled_keep_their_classes(tmp_path, top, scaled):
    labels = cells(np.arange(1, top + 1))
    inspection = look(study_of(tmp_path, {"x": {"a": scaled(labels.astype(np.float32))}}, "npy"))
    assert (masks_of(inspection.study)[0] == labels).all()
    assert any("stored scaled" in problem.cause for problem in inspection.problems)


@pytest.mark.parametrize("spoil", [lambda labels: gaussian_filter(labels, 0.7), lambda labels: labels / 255])
def test_no_threshold_is_advised_for_class_numbers_that_became_fractions(tmp_path, spoil):
    inspection = look(study_of(tmp_path, {"x": {"a": spoil(cells(np.arange(1, 13)).astype(np.float32))}}, "npy"))
    assert ("blurred mask", "x", "a") in found(inspection, "error") and "--threshold" not in advice(inspection)
