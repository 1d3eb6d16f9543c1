import json
import math
import pickle

import numpy as np
import pytest
from scipy import ndimage

from trustseg.raters import annotation_errors, traits
from trustseg.raters.agreement import Alpha
from trustseg.raters.audit import Auditor
from trustseg.strict_json import plain

NAMES = [f"rater-{letter}" for letter in "abcde"]


def simulated(cases=12, shape=(64, 64), raters=5):
    """(cases, raters, *shape): lobed blobs, whose edges each simulated rater draws a little differently."""
    random = np.random.default_rng(0)
    grid = np.moveaxis(np.indices(shape), 0, -1) / shape
    panels = []
    for _ in range(cases):
        lobes = random.uniform(0.25, 0.75, (3, len(shape)))
        distance = np.min([np.linalg.norm(grid - lobe, axis=-1) for lobe in lobes], axis=0)
        panels.append([distance < 0.13 + random.normal(0, 0.003, shape) for _ in range(raters)])
    return np.array(panels, np.uint8)


def audit(panels, **options):
    auditor = Auditor(**options)
    for number, masks in enumerate(panels):
        auditor.add(f"case{number}", "blob", np.asarray(masks, np.uint8), NAMES[: len(masks)])
    return auditor.result().structures[0]


def found(result):
    return {(error.case, error.rater): error.kind for error in result.annotation_errors}


def test_alpha_of_krippendorffs_example_with_missing_ratings():
    rows = ["123321412---", "1233224125-3", "-3332342251-", "12332441251-"]
    alpha = Alpha()
    alpha.add(np.array([[255 if vote == "-" else int(vote) for vote in row] for row in rows], np.uint8), np.ones(12), 6)
    assert alpha.value == pytest.approx(0.743, abs=5e-4)


def test_background_flatters_alpha_but_not_alpha_near():
    def bars(length):
        return audit([[[1] * 4 + [0] * (length - 4), [1] * 2 + [0] * (length - 2)]])

    # 9 pixels lie near the bars: 18 votes, 6 of them foreground, and two pixels in dispute.
    assert bars(20).alpha_near == bars(2000).alpha_near == pytest.approx(1 - 17 * 4 / (2 * 6 * 12))
    assert bars(2000).alpha > bars(20).alpha > bars(20).alpha_near


def test_agreement_when_raters_skip_cases():
    auditor = Auditor()
    auditor.add("one", "bar", np.array([[1, 1, 1, 0], [1, 0, 0, 0]], np.uint8), ["rater-b", "rater-a"])
    auditor.add("two", "bar", np.array([[1, 0, 0, 0], [0] * 4, [255] * 4], np.uint8), ["rater-b", "rater-c", "rater-a"])
    auditor.add("three", "bar", np.array([[1, 1, 0, 0]], np.uint8), ["rater-a"])
    auditor.add("four", "bar", np.array([[1, 255], [255, 1]], np.uint8), ["rater-a", "rater-c"])
    result = json.loads(json.dumps(plain(auditor.result()), allow_nan=False))["structures"][0]
    assert (result["cases"], result["compared"], result["dice"]) == (4, 2, 0.25)
    assert result["pairwise_dice"] == [[None, 0.5, None], [0.5, None, 0], [None, 0, None]]
    assert [(rater["cases"], rater["size"]) for rater in result["raters"]] == [(3, 0.5), (2, 1.75), (2, 0)]
    assert [(case["case"], case["empty"]) for case in result["disputed"]] == [("two", 1), ("one", 0)]


def test_sound_raters_raise_no_alarm():
    result = audit(simulated(40))
    assert (result.annotation_errors, result.outliers) == ((), ())


def test_a_spoiled_rater_and_slipped_masks_are_found():
    panels = simulated()
    panels[:, 4] = [ndimage.binary_dilation(mask, iterations=3) for mask in panels[:, 4]]
    panels[0, 0] = panels[0, 0, :, ::-1]
    panels[1, 1] = np.roll(panels[1, 1], (5, -4), (0, 1))
    panels[[2, 3], 2] = panels[[3, 2], 2]
    panels[4, 3] = np.rot90(panels[4, 3])
    panels[5, 0] = 1 - panels[5, 0]
    panels[6, 1] = np.pad(np.ones((4, 40)), ((0, 60), (0, 24)))
    result = audit(panels)
    assert [rater.name for rater in result.outliers] == ["rater-e"]
    assert result.outliers[0] is min(result.raters, key=lambda rater: rater.specificity)
    assert result.outliers[0] is max(result.raters, key=lambda rater: rater.size)
    assert found(result) == {
        ("case0", "rater-a"): "flipped",
        ("case1", "rater-b"): "shifted",
        ("case2", "rater-c"): "other case",
        ("case3", "rater-c"): "other case",
        ("case4", "rater-d"): "rotated",
        ("case5", "rater-a"): "inverted",
        ("case6", "rater-b"): "stray",
    }
    by_case = {error.case: error for error in result.annotation_errors}
    assert (by_case["case2"].other_case, by_case["case3"].other_case) == ("case3", "case2")
    assert "left to right" in by_case["case0"].explanation
    assert "5 px up and 4 px right" in by_case["case1"].explanation
    assert "90° clockwise" in by_case["case4"].explanation


def test_a_small_outline_is_another_cases_only_in_a_swap():
    def discs(*radii):
        return [np.hypot(*(np.indices((64, 64)) - 32)) < radius for radius in radii]

    assert found(audit([discs(20, 20, 20, 14), discs(14, 14, 14, 14)])) == {}
    swapped = found(audit([discs(20, 20, 20, 14), discs(14, 14, 14, 20)]))
    assert swapped == {("case0", "rater-d"): "other case", ("case1", "rater-d"): "other case"}


def test_slips_in_volumes():
    panels = simulated(6, (24, 32, 28), 3)
    panels[0, 0] = panels[0, 0, ::-1]
    panels[1, 1] = np.roll(panels[1, 1], 4, 2)
    panels[2, 2] = panels[5, 2]
    expected = {("case0", "rater-a"): "flipped", ("case1", "rater-b"): "shifted", ("case2", "rater-c"): "other case"}
    assert found(audit(panels)) == expected


def test_two_raters_share_the_suspicion():
    panels = simulated(3, raters=2)
    panels[0, 1] = panels[0, 1, :, ::-1]
    result = audit(panels)
    assert found(result) == {("case0", "rater-a"): "flipped", ("case0", "rater-b"): "flipped"}
    assert "either mask" in result.annotation_errors[0].explanation


def test_slips_outlive_the_limit_on_suspects(monkeypatch):
    monkeypatch.setattr(annotation_errors, "MAX_SUSPECTS", 2)
    panels = simulated()
    panels[:, 0] = np.roll(panels[:, 0], 7, 1)
    assert list(found(audit(panels)).values()) == ["shifted"] * 12


def test_anonymous_and_quick_audits():
    panels = simulated()
    panels[0, 0] = panels[0, 0, :, ::-1]
    full, anonymous, quick = audit(panels), audit(panels, anonymous=True), audit(panels, quick=True)
    assert (
        anonymous.raters == ()
        and anonymous.pairwise_dice.size == 0
        and anonymous.annotation_errors == full.annotation_errors != ()
    )
    assert quick.annotation_errors == () and math.isnan(quick.raters[0].sensitivity)
    assert full.alpha_near == anonymous.alpha_near == quick.alpha_near
    assert full.disputed[0].case == "case0"


@pytest.mark.parametrize("pool", [traits.POOL_VOTES, 500])
def test_staple_recovers_error_rates_across_cases_with_changing_panels(pool, monkeypatch):
    monkeypatch.setattr(traits, "POOL_VOTES", pool)
    random, auditor = np.random.default_rng(0), Auditor()
    misses, extras = np.array([0.05, 0.1, 0.2, 0.3, 0.1]), np.array([0.2, 0.05, 0.1, 0.05, 0.15])
    for number in range(30):
        truth, panel = random.random(500) < 0.4, random.permutation(5)[:4]
        wrong = random.random((4, 500)) < np.where(truth, misses[panel, None], extras[panel, None])
        auditor.add(str(number), "dots", (truth ^ wrong).view(np.uint8), [NAMES[index] for index in panel])
    raters = auditor.result().structures[0].raters
    assert [rater.sensitivity for rater in raters] == pytest.approx(1 - misses, abs=0.025)
    assert [rater.specificity for rater in raters] == pytest.approx(1 - extras, abs=0.025)


def test_no_pixels_are_kept():
    auditor, sizes = Auditor(), []
    for number, masks in enumerate(simulated(60)):
        auditor.add(f"case{number}", "blob", masks, NAMES)
        sizes.append(len(pickle.dumps(auditor)))
    assert (sizes[-1] - sizes[29]) / 30 < 300  # bytes a case, whose masks take 20,480


def test_an_empty_mask_among_outlines_is_a_error_unless_the_rater_often_finds_nothing():
    panels = simulated()
    panels[3, 1] = panels[4:10, 2] = 0
    assert found(audit(panels)) == {("case3", "rater-b"): "empty"}
