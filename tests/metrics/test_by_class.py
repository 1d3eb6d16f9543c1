import math

import numpy as np
import pytest
from report_samples import box

from trustseg.metrics import centre_lines
from trustseg.metrics.by_class import class_scores
from trustseg.metrics.scoring import score_case
from trustseg.metrics.summary import Record, summarise

SHAPE = (12, 30)


def scores(mask, reference, **options):
    return class_scores(mask, reference, ("background", "a"), **options)["a"]


def test_overlap_volumes_and_parts():
    reference = box(SHAPE, (0, 10), (0, 10))
    mask = box(SHAPE, (0, 10), (4, 10)) | box(SHAPE, (0, 10), (20, 22))
    found = scores(mask, reference, voxel_size=0.5)
    del found["cl_dice"]
    assert found == pytest.approx(
        {"sensitivity": 0.6, "precision": 0.75, "volume": 40, "reference_volume": 50, "parts": 2, "reference_parts": 1}
        | {"volume_error": -10, "absolute_volume_error": 10}
        | {"relative_volume_error": -0.2, "absolute_relative_volume_error": 0.2}
    )


def test_cl_dice_minds_a_gap_and_not_the_width():
    line = box(SHAPE, (5, 6), (5, 25))
    broken = line & ~box(SHAPE, (0, 12), (10, 15))
    assert scores(broken, line)["cl_dice"] == pytest.approx(2 * 0.75 / 1.75)
    branched = broken | box(SHAPE, (9, 10), (0, 10))
    assert scores(branched, line)["cl_dice"] == pytest.approx(2 * 0.6 * 0.75 / 1.35)
    assert scores(box((9, 9, 30), (3, 6), (3, 6), (5, 25)), box((9, 9, 30), (4, 5), (4, 5), (5, 25)))["cl_dice"] == 1


@pytest.mark.parametrize("sides", [(1, 1, 1), (2, 2, 2), (1, 4, 4), (4, 4, 10), (6, 6, 6)])
def test_shapes_that_thinning_erases_have_a_centre(sides):
    block = box((20, 8, 12), *((1, 1 + side) for side in sides))
    assert scores(block, block)["cl_dice"] == 1
    assert scores(block, block | np.roll(block, 10, 0))["cl_dice"] == pytest.approx(2 / 3)


def test_a_bulky_part_counts_by_its_length_on_a_coarser_grid(monkeypatch):
    shape = (60, 2600)
    bar, line = box(shape, (0, 51), (0, 2600)), box(shape, (55, 56), (0, 2600))
    coarse = scores(bar, bar | line)["cl_dice"]
    monkeypatch.setattr(centre_lines, "_LARGE", math.inf)
    assert coarse == pytest.approx(scores(bar, bar | line)["cl_dice"], abs=0.002) == pytest.approx(2 / 3, abs=0.01)


def test_empty_masks_get_no_figure_that_means_nothing():
    nothing, square = np.zeros(SHAPE, np.uint8), box(SHAPE, (0, 2), (0, 2))
    missed, invented = scores(nothing, square), scores(square, nothing)
    assert [key for key, value in missed.items() if math.isnan(value)] == ["precision"]
    assert [missed[key] for key in ("sensitivity", "cl_dice", "relative_volume_error", "parts")] == [0, 0, -1, 0]
    undefined = {"sensitivity", "relative_volume_error", "absolute_relative_volume_error"}
    assert {key for key, value in invented.items() if math.isnan(value)} == undefined
    assert [invented[key] for key in ("precision", "cl_dice", "volume_error")] == [0, 0, 4]
    assert class_scores(nothing, nothing, ("background", "a")) == {}


def test_ignored_pixels_are_background_in_both():
    ignored = 255 * box(SHAPE, (0, 12), (10, 30))
    found = scores(box(SHAPE, (0, 2), (0, 20)), box(SHAPE, (0, 2), (0, 10)) | ignored)
    assert (found["precision"], found["volume_error"], found["cl_dice"]) == (1, 0, 1)
    assert class_scores(ignored // 255, ignored, ("background", "a")) == {}


def record(name, mask, reference, voxel_size=None):
    score = score_case(
        probability=None,
        mask=np.uint8([mask]),
        aleatoric=None,
        samples=None,
        masks=np.uint8([[reference]]),
        raters=["r"],
        predicted_raters={},
        classes=("background", "a", "error"),
        voxel_size=voxel_size,
    )
    return Record(name, name, {"s": score}, 0)


def test_means_over_classes_and_cases():
    records = [
        record("both", [1, 2, 2, 2], [1, 1, 2, 2], 2.0),
        record("one", [1, 0, 0, 1], [1, 1, 1, 1], 2.0),
        record("none", [0, 0, 0, 0], [0, 0, 0, 0], 2.0),
    ]
    cells = records[0].scores["s"].columns()
    assert [cells[key] for key in ("volume_error", "absolute_volume_error", "sensitivity")] == [0, 2, 0.75]
    assert (cells["sensitivity_a"], cells["volume_error_error"], cells["volume_error_"]) == (0.5, 2, 6)
    result = summarise(records, repeats=50).to_json()
    assert [result[key] for key in ("sensitivity", "volume_error", "parts")] == [0.625, -2, 1.5]
    assert result["skipped"]["sensitivity"] == 1 and result["intervals"]["sensitivity"] == [0.5, 0.75]
    first, second = result["structures"]["s"]["classes"].values()
    assert (first["cases"], first["volume_error"], first["intervals"]["volume_error"]) == (2, -3, [-4, -2])
    assert (second["cases"], second["precision"]) == (1, pytest.approx(2 / 3))


def test_volumes_in_different_units_have_no_mean():
    result = summarise([record("mm", [1, 0], [1, 1], 2.0), record("px", [1, 1], [1, 1])], repeats=5).to_json()
    assert result["volume_error"] is result["structures"]["s"]["classes"]["a"]["volume"] is None
    assert result["relative_volume_error"] == -0.25


def test_a_large_volume_of_many_classes_is_scored_as_each_class_alone():
    mask, reference = np.zeros((2, 170, 170, 150), np.uint8)
    mask[10:130, 20:41, 20:41], reference[10:160, 20:41, 20:41] = 40, 40
    mask[5:9, 100:104, 100:104] = 2
    scores = class_scores(mask, reference, [str(label) for label in range(41)])
    assert list(scores) == ["2", "40"] and (scores["2"]["volume"], scores["2"]["precision"]) == (64, 0)
    alone = class_scores(mask // 40, reference // 40, ("0", "40"))["40"]
    assert scores["40"] == pytest.approx(alone, abs=0.02) and 0.85 < alone["cl_dice"] < 0.95
