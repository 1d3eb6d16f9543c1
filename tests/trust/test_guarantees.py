import numpy as np
import pytest

from trustseg.trust.fitted import StructureTrust, Trust
from trustseg.trust.guarantees import LEVELS, Misses, Results, miss_curve, outer_outline


def test_the_curve_counts_what_the_outline_misses():
    rng = np.random.default_rng(0)
    foreground = np.r_[LEVELS, rng.random(200) ** 6].astype(np.float32)
    probability = np.stack([1 - foreground, foreground / 2, foreground / 2])
    masks = rng.choice(np.array([0, 1, 2, 255], np.uint8), (3, foreground.size))
    marks = np.isin(masks, [1, 2])
    expected = [(marks & ~outer_outline(probability, level)).sum() / marks.sum() for level in LEVELS]
    assert miss_curve(probability, masks) == pytest.approx(expected)
    assert miss_curve(probability, np.where(marks, 0, masks)) is None


@pytest.mark.parametrize(("groups", "least"), [(9, 0), (20, 0.04), (100, 0.07)])
def test_the_outer_outline_keeps_its_promise_when_large_groups_are_the_easy_ones(groups, least):
    rng = np.random.default_rng(groups)
    misses = []
    for _ in range(300):
        ease = rng.uniform(0.2, 2, groups)  # a case misses level ** ease of its marks
        group = np.repeat(range(groups), np.ceil(4 * ease**2).astype(int))
        level = Misses.of(LEVELS ** ease[group, None], group).level(0.1)
        misses.append(np.mean(level ** np.linspace(0.2, 2, 200)))
    assert least <= np.mean(misses) <= 0.1


def cases(rng, groups, size, worst, best):
    expected = np.clip(rng.random((groups, 1)) + rng.normal(0, 0.15, (groups, size)), 0, 1)
    mean = worst + (best - worst) * expected
    return expected, rng.beta(5 * mean, 5 * (1 - mean))


def accepted_dice(groups, size, worst, best):
    """Over many calibration sets: the share that give a threshold, and the mean Dice of future patients' accepted."""
    rng = np.random.default_rng(0)
    future_expected, future_dice = cases(rng, 2000, size, worst, best)
    means = []
    for _ in range(150):
        expected, dice = cases(rng, groups, size, worst, best)
        threshold = Results(groups, np.repeat(range(groups), size), expected.ravel(), dice.ravel()).threshold(0.8)
        if threshold is not None:
            accepted = future_expected >= threshold
            some = accepted.any(1)
            means.append((future_dice * accepted).sum(1)[some] / accepted.sum(1)[some])
    return len(means) / 150, np.concatenate(means).mean()


@pytest.mark.parametrize(("groups", "size"), [(20, 1), (100, 1), (40, 4)])
def test_accepted_cases_keep_their_promise_where_the_best_are_well_above_it(groups, size):
    share, dice = accepted_dice(groups, size, 0.4, 0.95)
    assert share > 0.15 and 0.8 <= dice < 0.86


def test_without_good_cases_only_luck_gives_a_threshold():
    share, dice = accepted_dice(100, 1, 0.75, 0.75)
    assert share < 0.12 and dice < 0.8


def results(expected, dice, group=None):
    group = group or range(len(dice))
    return Results(len(set(group)), tuple(group), tuple(expected), tuple(dice))


def test_thresholds_by_hand():
    assert results([0.9] * 9, [1] * 9).threshold(0.9) == 0.9
    assert results([0.9] * 8, [1] * 8).threshold(0.5) is None
    assert results([0.9] * 9 + [0.7, 0.6], [1] * 9 + [0.4, 0.1]).threshold(0.8) == 0.7
    # Enough surplus for a group that scores 0, but t = 1.22 where 1.83 is needed.
    assert results([0.9] * 9 + [0.7, 0.6], [1] * 9 + [0.1, 0.1]).threshold(0.8) == 0.9
    assert results([0.9] * 9 + [0.7, 0.7], [1] * 9 + [0.1, 0.1]).threshold(0.8) == 0.9
    assert results([0.9] * 58, [0.8] * 8 + [1] * 50, [*range(8), *[8] * 50]).threshold(0.8) is None
    assert Results(20).threshold(0.8) is None


def terms(groups, dice=1.0):
    misses = Misses.of([LEVELS] * groups, list(map(str, range(groups))))
    trust = Trust({"lesion": StructureTrust(misses=misses)}, 3.0, results=results([0.9] * groups, [dice] * groups))
    return trust.terms(0.1, 0.8)


@pytest.mark.parametrize("groups", [0, 8])
def test_too_few_groups_promise_nothing_and_say_how_many_are_needed(groups):
    found = terms(groups)
    assert (found.outer_levels, found.accept_from) == ({"lesion": None}, None)
    assert all("9 calibration groups" in line and f"has {groups}" in line for line in found.promises)


def test_promises_name_their_assumptions():
    found = terms(29)
    assert (found.outer_levels, found.accept_from) == ({"lesion": 0.06}, 0.9)
    assert "not for each case" in found.promises[2] and "well above 0.8" in found.promises[3]
    assert "whole image" in terms(9).promises[0]
    assert "well above" not in " ".join(terms(29, dice=0.5).promises)


def test_good_cases_do_not_carry_a_poor_one_past_review():
    scores = (0.99,) * 30 + (0.85, 0.6)
    assert Results(32, tuple(range(32)), scores, scores).accept_from(0.8) == 0.8
