import math
import statistics

import numpy as np
import pytest

from trustseg.metrics import paired
from trustseg.metrics.paired import differences, mean_referral, summarise_method
from trustseg.metrics.scoring import CaseScore
from trustseg.metrics.summary import Record


@pytest.fixture(autouse=True)
def few_draws(monkeypatch):
    monkeypatch.setattr(paired, "REPEATS", 200)


def records(dice, ranking=None, per_group=1):
    ranking = np.zeros(len(dice)) if ranking is None else ranking
    return [
        Record(f"c{n:03}", f"g{n // per_group}", {"ball": CaseScore(soft_dice=value)}, rank)
        for n, (value, rank) in enumerate(zip(dice, ranking, strict=True))
    ]


def row(label, *seeds):
    return summarise_method(label, dict(enumerate(seeds)), {}, [(10, 1.0)] * len(seeds))


def gap(metric, *rows):
    (found,) = [difference for difference in differences(rows) if difference.metric == metric]
    return found


def test_means_and_spreads_are_over_seeds():
    score = row("a", records([0.5, 0.7]), records([0.8, 0.8]), records([0.9, 0.5])).score("soft_dice")
    assert (score.mean, score.sd) == pytest.approx((0.7, statistics.stdev([0.6, 0.8, 0.7])))
    assert math.isnan(row("a", records([0.5, 0.7])).score("soft_dice").sd)


def test_pairing_finds_a_small_steady_gap_among_varied_cases_in_any_order():
    dice = np.random.default_rng(0).uniform(0.2, 0.9, 20)
    found = gap(
        "soft_dice", row("worse", records(dice - 0.01)[::-1], records(dice - 0.03)), row("better", records(dice))
    )
    assert (found.label, found.best, found.may_be_none) == ("worse", "better", False)
    assert (found.value, found.low, found.high) == pytest.approx((-0.02,) * 3)


def test_the_interval_is_as_wide_as_the_groups_standard_error():
    noise = np.random.default_rng(1).normal(0, 0.05, 30)
    noise -= noise.mean() + 0.001
    rows = (row(name, records(0.5 + np.repeat(own, 4), per_group=4)) for name, own in (("a", noise), ("b", 0 * noise)))
    found = gap("soft_dice", *rows)
    assert found.high - found.low == pytest.approx(2 * 1.96 * noise.std() / math.sqrt(30), rel=0.2)
    assert found.may_be_none


def test_aurc_is_worked_out_on_each_draw_and_less_is_better():
    dice = np.linspace(0.1, 0.9, 15)
    found = gap("aurc", row("backwards", records(dice, dice)), row("perfect", records(dice, -dice)))
    risks = np.sort(1 - dice)
    kept = (np.cumsum(risks[::-1]) - np.cumsum(risks)) / np.arange(1, 16)
    assert found.best == "perfect" and found.value == pytest.approx((kept[1:] + kept[:-1]).sum() / 2 / 15)
    assert 0 < found.low < found.value < found.high


def test_one_group_gives_no_interval_and_a_failed_row_no_difference():
    failed = summarise_method("failed", {}, {0: "diverged"}, [])
    found = gap("soft_dice", failed, *(row(str(top), records([0.5, top], per_group=2)) for top in (0.7, 0.9)))
    assert found.value == pytest.approx(-0.1) and math.isnan(found.low) and not found.may_be_none


def test_referral_curves_are_averaged_over_seeds():
    referred, kept = mean_referral(row("a", records([0.2, 0.8], [1, 0]), records([0.4, 0.8], [0, 1])))
    assert referred == pytest.approx([0, 0.5]) and kept == pytest.approx([0.55, 0.6])
