import json
import math
from dataclasses import replace

import numpy as np
import pytest

from trustseg.errors import InputError
from trustseg.metrics.calibration import calibration_bins
from trustseg.metrics.scoring import CaseScore, score_case
from trustseg.metrics.summary import Record, summarise
from trustseg.votes import vote_share

NAMES = ["rater-a", "rater-b", "rater-c"]
BARS = np.stack([np.pad(np.ones((1, n), np.uint8), ((3, 3), (2, 12 - n))) for n in (2, 4, 6)])


def score(masks=BARS, **changes):
    share = vote_share(BARS, 2)[0]
    arguments = {
        "probability": share,
        "mask": BARS[1],
        "aleatoric": share[0] * share[1],
        "samples": lambda n: BARS[np.arange(n) % 3],
        "masks": masks,
        "raters": NAMES[: len(masks)],
        "predicted_raters": dict(zip(NAMES, BARS, strict=True)),
        "classes": ("background", "bar"),
        "spacing": (1, 1),
    }
    return score_case(**arguments | changes)


def test_a_model_that_is_the_panel():
    result = score()
    assert (result.dice, result.soft_dice, result.hd95, result.surface_dice) == (1, 1, 0, 1)
    assert (result.hm_iou, result.ncc, result.calibration_near.ece) == pytest.approx((1, 1, 0), abs=1e-6)
    assert result.ged == pytest.approx(0, abs=1e-3)
    # Two others tie where they differ, so their majority is the longer bar: 6, 6 and 4 pixels.
    assert result.left_out_rater_dice == pytest.approx((4 / 8 + 8 / 10 + 8 / 10) / 3)
    assert result.left_out_model_dice == pytest.approx((8 / 10 + 8 / 10 + 1) / 3)
    first = result.raters["rater-a"]
    assert (first.dice, first.predicted_dice, first.drawn_area, first.predicted_area) == pytest.approx((2 / 3, 1, 2, 2))


def test_sample_counts():
    asked = []
    score(samples=lambda n: asked.append(n) or BARS)
    assert asked == [50, 18]


@pytest.mark.parametrize("masks", [BARS, np.zeros_like(BARS), np.where(BARS > 0, 255, BARS).astype(np.uint8)])
def test_samples_that_come_one_by_one_score_the_same(masks):
    outlines = np.stack([np.roll(BARS[n % 3], n % 4 - 1, (0, 1)) * (n % 5 > 0) for n in range(50)])
    stacked, streamed = score(masks, samples=lambda n: outlines[:n]), score(masks, samples=lambda n: iter(outlines[:n]))
    assert (streamed.ged, streamed.hm_iou) == pytest.approx((stacked.ged, stacked.hm_iou))


def test_a_single_rater_and_absent_classes():
    probability = np.concatenate([vote_share(BARS, 2)[0], np.zeros((1, 7, 14))])
    columns = score(BARS[:1], probability=probability, classes=("background", "bar", "other")).columns()
    assert columns["dice"] == columns["dice_bar"] == pytest.approx(2 / 3)
    assert columns["dice_other"] is columns["ncc"] is columns["left_out_rater_dice"] is None


def test_raters_sizes_and_anonymity():
    def structure(result):
        return summarise([Record("a", "a", {"bar": result}, 0)]).to_json()["structures"]["bar"]

    named = structure(score(predicted_raters=dict(zip(NAMES, BARS[::-1], strict=True))))
    assert [(own["drawn_size"], own["predicted_size"]) for own in named["raters"].values()] == [
        (0.5, 1.5),
        (1, 1),
        (1.5, 0.5),
    ]
    assert named["size_correlation"] == pytest.approx(-1)
    assert structure(score(predicted_raters=None))["raters"] == {}
    partly = structure(score(predicted_raters=dict(zip(NAMES[:2], BARS, strict=False))))["raters"]
    sizes = [(own["drawn_size"], own["predicted_size"]) for own in partly.values()]
    assert sizes == [(0.5, 0.5), (1, 1), (1.5, None)] and partly["rater-c"]["dice"] == pytest.approx(0.8)


def records(qualities):
    return [
        Record(f"c{n}", f"g{n // 2}", {"s": CaseScore(soft_dice=q)}, -q, q, q + 0.1, (0.25, 1))
        for n, q in enumerate(qualities)
    ]


def test_review_order_and_estimates():
    summary = summarise(records([0.9, 0.8, 0.7, 0.6]), repeats=50)
    assert summary.scores["aurc"] == summary.scores["aurc_perfect"] == pytest.approx(0.13125)
    assert summary.scores["aurc_random"] == pytest.approx(0.1875)
    assert summary.scores["aurc_patch_score"] == pytest.approx(0.24375)
    assert summary.scores["expected_dice_error"] == pytest.approx(0.1)
    assert summary.intervals["soft_dice"] == pytest.approx((0.65, 0.85))
    assert summary.referral["model"][1] == pytest.approx([0.75, 0.8, 0.85, 0.9])


def test_bad_cases_are_the_worst_fifth():
    scores = summarise(records(np.arange(10) / 10), repeats=1).scores
    assert [scores[f"bad_caught_{key}"] for key in ("10", "20", "20_random")] == pytest.approx([0.5, 1, 0.2])
    assert (scores["bad_soft_dice"], scores["expected_dice_coverage"]) == pytest.approx((0.1, 0.7))
    assert summarise(records([0.5] * 10), repeats=1).scores["bad_caught_20"] == pytest.approx(0.2)


def test_structures_weigh_alike_and_skipped_cases_are_counted():
    good, poor = score(), replace(score(), soft_dice=0.5, ncc=math.nan)
    unrated = score(np.full_like(BARS, 255))
    before = {"disc": calibration_bins(np.full((2, 4), 0.5), np.ones((1, 4)))}
    summary = summarise(
        [
            Record("a", "a", {"disc": good, "cup": poor}, 1, calibration_before=before),
            Record("b", "b", {"disc": good}, 0),
            Record("c", "c", {"disc": unrated}, 0),
        ],
        repeats=20,
    )
    result = json.loads(json.dumps(summary.to_json(), allow_nan=False))
    assert (result["soft_dice"], result["ncc"], result["ece_before"]) == pytest.approx((0.75, 1, 0.5))
    assert (result["cases"], result["skipped"]["ncc"], result["structures"]["cup"]["skipped"]["ncc"]) == (2, 1, 3)
    assert result["structures"]["cup"]["ncc"] is result["aurc_patch_score"] is None
    assert result["structures"]["disc"]["classes"]["bar"].items() >= {"dice": 1, "cases": 2}.items()


def test_nothing_to_summarise():
    with pytest.raises(InputError, match="nothing to score"):
        summarise([])


def test_the_nested_outlines_judge_the_same_order_by_their_own_error():
    scores = [CaseScore(soft_dice=0.5, nested_soft_dice=1 - risk) for risk in (0.1, 0.2, 0.3, 0.4)]
    records = [Record(str(at), str(at), {"nodule": score}, ranking=at) for at, score in enumerate(scores)]
    assert summarise(records, repeats=2).scores["nested_aurc"] == pytest.approx(0.13125)


def test_an_interval_of_0_to_1_covers_its_case_unless_every_case_has_that_one():
    wide = [replace(record, expected_dice_range=(0.0, 1.0)) for record in records([0.1] * 8)]
    assert math.isnan(summarise(wide, repeats=1).scores["expected_dice_coverage"])
    assert summarise(records([0.1] * 2) + wide[2:], repeats=1).scores["expected_dice_coverage"] == 0.75


def test_a_case_without_the_measure_has_no_say_in_the_figures_of_the_order():
    rated = [replace(record, measured=record.quality) for record in records([0.9, 0.8, 0.7, 0.6])]
    lone = [replace(record, measured=math.nan) for record in records([0.1, 0.2])]
    summary = summarise(rated + lone, repeats=20)
    keys = "aurc", "aurc_perfect", "bad_soft_dice", "expected_dice_coverage"
    assert [summary.scores[key] for key in keys] == pytest.approx([0.13125, 0.13125, 0.6, 1])
    assert (summary.cases, summary.cases_with("aurc")) == (6, 4)


@pytest.mark.parametrize("measured", [[0.5], [math.nan, math.nan]])
def test_fewer_than_two_cases_have_no_order(measured):
    cases = [replace(record, measured=dice) for record, dice in zip(records([0.5, 0.6]), measured, strict=False)]
    scores = summarise(cases, repeats=2).scores
    assert all(math.isnan(value) for key, value in scores.items() if "aur" in key or "auc" in key or "caught" in key)
