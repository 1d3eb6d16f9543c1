from dataclasses import replace

import numpy as np
import pytest
from scipy import special

from trustseg.geometry import Geometry
from trustseg.plan.presets import PRESETS
from trustseg.study.cases import Structure
from trustseg.trust.assessor import Assessor, StructureFit
from trustseg.trust.guarantees import LEVELS, CalibrationScores, RiskCurve, miss_curves, outer_outline
from trustseg.trust.maps import Maps
from trustseg.trust.novelty import Reference
from trustseg.trust.quality_features import quality_features
from trustseg.trust.settings import TrustSettings
from trustseg.trust.true_scores import observed_scores

LESION = Structure("lesion", ("background", "lesion"), (0, 1))


def test_the_curve_counts_what_the_outline_misses():
    rng = np.random.default_rng(0)
    foreground = np.r_[LEVELS, rng.random(200) ** 6].astype(np.float32)
    probability = np.stack([1 - foreground, foreground / 2, foreground / 2])
    masks = rng.choice(np.array([0, 1, 2, 255], np.uint8), (3, foreground.size))
    curves = miss_curves(probability, masks)
    for label, marks in enumerate([np.isin(masks, [1, 2]), masks == 1, masks == 2]):
        expected = [(marks & ~outer_outline(probability, level)).sum() / marks.sum() for level in LEVELS]
        assert curves[label] == pytest.approx(expected)
    assert list(miss_curves(probability, np.where(masks == 1, 0, masks))) == [0, 2]
    assert not miss_curves(probability, np.where(masks == 255, masks, 0))


@pytest.mark.parametrize(("groups", "least"), [(9, 0), (20, 0.04), (100, 0.07)])
def test_the_outer_outline_keeps_its_promise_when_large_groups_are_the_easy_ones(groups, least):
    rng = np.random.default_rng(groups)
    misses = []
    for _ in range(300):
        ease = rng.uniform(0.2, 2, groups)  # a case misses level ** ease of its marks
        group = np.repeat(range(groups), np.ceil(4 * ease**2).astype(int))
        level = RiskCurve.of(LEVELS ** ease[group, None], group).level(0.1)
        misses.append(np.mean(level ** np.linspace(0.2, 2, 200)))
    assert least <= np.mean(misses) <= 0.1


def results(expected, dice, group=None, sizes=None):
    group = group or range(len(dice))
    sizes = sizes or np.bincount(group).tolist()
    return CalibrationScores(len(sizes), tuple(group), tuple(expected), tuple(dice), sum(sizes), tuple(sizes))


def just_above(score):
    return np.nextafter(score, 2)


def test_thresholds_by_hand():
    assert results([0.9] * 18, [1] * 18).accept_from(0.8, 0.05) is None
    assert results([0.9] * 19, [1] * 19).accept_from(0.8, 0.05) == 0.8
    assert results([0.9] * 9, [0.8] * 9).accept_from(0.8, 0.1) == 0.8  # the floor itself is not poor
    expected, dice = [0.93, 0.88, 0.84, 0.7], [0.5] * 4
    # (poor + 1) / (n + 1) ≤ 0.05 allows one poor case from 39 patients, two from 59 and three from 79.
    for groups, threshold in ((38, just_above(0.93)), (39, just_above(0.88)), (59, just_above(0.84)), (79, 0.8)):
        good = [0.95] * (groups - 4)
        assert results(expected + good, dice + good).accept_from(0.8, 0.05) == threshold


def test_poor_cases_of_one_score_are_let_through_together_or_not_at_all():
    assert results([0.9] * 39, [0.5] * 2 + [1] * 37).accept_from(0.8, 0.05) == just_above(0.9)
    assert results([1.0] * 19, [0.5] * 19).accept_from(0.8, 0.05) > 1


def test_cases_and_patients_that_something_else_sends_to_review_count_too():
    assert results([], [], sizes=[1] * 19).accept_from(0.8, 0.05) == 0.8
    # One poor case of a patient's two is a loss of 0.5, and (0.5 + 1) / 30 = 0.05.
    scores = results([0.9], [0.5], sizes=[2] * 29)
    assert scores.accept_from(0.8, 0.05) == 0.8
    assert replace(scores, group_sizes=()).accept_from(0.8, 0.05) == just_above(0.9)  # format 2
    assert replace(scores, group_sizes=(), cases=0).accept_from(0.8, 0.05) == just_above(0.9)  # format 1


def test_neither_a_large_good_patient_nor_a_large_poor_one_slips_past_the_promise():
    many = [*range(39), *[38] * 50]
    assert results([0.9] * 89, [0.5] * 2 + [1] * 87, many).accept_from(0.8, 0.05) > 0.9  # 2 in 39 patients
    assert results([0.9] * 89, [1] * 38 + [0.5] * 51, many).accept_from(0.8, 0.05) > 0.9  # 51 in 89 cases


@pytest.mark.parametrize("large_are", [-1, 0, 1], ids=["hard", "usual", "easy"])
@pytest.mark.parametrize("groups", [19, 30, 100])
def test_at_most_five_in_a_hundred_are_accepted_though_poor_with_patients_of_uneven_size(groups, large_are):
    rng = np.random.default_rng(groups)

    def patients(count):
        luck = rng.normal(0, 1, count)
        sizes = np.ceil(np.exp(0.8 + 0.7 * (large_are * luck if large_are else rng.normal(0, 1, count)))).astype(int)
        group = np.repeat(range(count), sizes)
        seen = 2.2 + 0.2 * luck[group] + rng.normal(0, 0.5, group.size)
        return special.expit(seen), special.expit(seen + 0.3 * luck[group] + rng.normal(0, 0.3, group.size)), group

    expected, dice, group = patients(5000)
    sets = (patients(groups) for _ in range(300))
    thresholds = [results(*scores, own.tolist()).accept_from(0.8, 0.05) for *scores, own in sets]
    accepted = np.mean(expected >= np.array(thresholds)[:, None], 0)  # each future case's chance
    wrongly = accepted * (dice < 0.8)
    assert wrongly.mean() <= 0.05 and np.mean(np.bincount(group, wrongly) / np.bincount(group)) <= 0.05
    assert accepted.mean() > {19: 0.15, 30: 0.4, 100: 0.5}[groups]


def terms(groups, rater_dice=None, **asked):
    misses = RiskCurve.of([LEVELS] * groups, list(map(str, range(groups))))
    scores = results([0.9] * groups, [1] * groups) if groups else CalibrationScores()
    others, references = dict.fromkeys(("class", "left-out"), scores), (Reference(*np.ones((3, 2))),)
    trust = Assessor({"lesion": StructureFit(misses=misses)}, 3.0, 0.5, scores, others, rater_dice)
    return replace(trust, references=references).thresholds([LESION], TrustSettings(**asked))


@pytest.mark.parametrize("groups", [0, 8])
def test_too_few_groups_promise_nothing_and_say_how_many_are_needed(groups):
    found = terms(groups)
    assert (found.outer_levels, found.accept_from) == ({"lesion": None}, None)
    for needed, line in zip((9, 19), found.promises, strict=True):
        assert f"{needed} calibration groups" in line and f"has {groups}" in line and "--max-poor" not in line


@pytest.mark.parametrize("groups", [9, 18])
def test_a_refusal_names_the_share_that_could_be_promised(groups):
    assert "--max-poor 0.1 can be promised" in terms(groups).acceptance
    assert terms(groups, max_poor=0.1).accept_from == 0.8


def test_promises_name_their_assumptions():
    found = terms(29)
    assert (found.outer_levels, found.accept_from) == ({"lesion": 0.06}, 0.8)
    assert found.promises[1] == "On average, at most 5 in 100 cases are accepted though their Dice is below 0.8."
    assert "each patient counts once" in found.promises[2]
    assert "whole image" in terms(9).promises[0]


def test_raters_who_do_not_reach_the_floor_are_named_with_the_way_out():
    assert "0.71 against the others. --min-dice raters" in terms(29, 0.71).acceptance
    assert "--min-dice" not in terms(29, 0.85).acceptance + terms(29, 0.7104, min_dice="raters").acceptance


def test_the_default_measure_is_the_weakest_class_but_in_the_papers_presets():
    assert TrustSettings().measure == "class"
    assert {TrustSettings(**preset["trust"]).measure for preset in PRESETS.values()} == {"soft"}


def test_a_class_that_mask_and_raters_both_lack_does_not_count_against_a_case():
    mask, drawn = np.zeros((2, 8, 8), np.uint8)
    mask[:4], drawn[:3] = 1, 1
    maps = Maps.of(Geometry((8, 8)), np.stack([mask == label for label in range(3)]).astype(np.float32))
    assert observed_scores(maps, drawn[None]).scores["class"] == pytest.approx(6 / 7)
    assert quality_features(maps).dice_features["class"].sampled_dice == 1
    drawn[7, 7] = 2
    assert observed_scores(maps, drawn[None]).scores["class"] == 0
