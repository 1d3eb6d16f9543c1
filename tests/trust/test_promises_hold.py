"""Seeded simulations of the whole fit, as with folds: the same cases fit the estimates and back the promises."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from held_out_samples import BASE, HARDER, ORGAN, SETTINGS, Site
from scipy import stats

from trustseg.errors import InputError
from trustseg.trust import left_out
from trustseg.trust.fit import fit_assessor, true_score
from trustseg.trust.guarantees import LEVELS
from trustseg.trust.intervals import Size
from trustseg.trust.left_out import assess_left_out, left_out_assessors
from trustseg.trust.quality_features import DiceFeatures
from trustseg.trust.settings import TrustSettings

ASKED = {measure: TrustSettings(measure=measure) for measure in ("soft", "mask", "class")}
ASKED["left-out"] = TrustSettings(min_dice="raters")  # which is 0.8 too
STUDIES = {(5, 3): 30, (20, 1): 25, (100, 1): 8}  # groups and their size: how many such studies


def thresholds_for(assessor, *asked):
    return assessor.thresholds([ORGAN], *asked)


@cache
def studies(groups, size):
    """Fitted trusts, each with future cases of its site."""
    rng = np.random.default_rng(groups)
    sites = [Site(rng) for _ in range(STUDIES[groups, size])]
    return [(site.fitted(groups, size), site.cases(800 // len(sites))) for site in sites]


@cache
def judged(groups, size, measure):
    """For each study, what its trust says of the future cases beside how they turned out."""
    return [
        [(trust.assess([ORGAN], case.features, case.novelty, terms), case.observed["organ"]) for case in future]
        for trust, future in studies(groups, size)
        for terms in [thresholds_for(trust, ASKED[measure])]
    ]


def familiar(*study):
    """The cases that get figures: neither unfamiliar nor odd."""
    pairs = [(said.estimates["organ"], truth) for own in judged(*study) for said, truth in own if not said.unfamiliar]
    return [(estimate, truth) for estimate, truth in pairs if not estimate.oddities]


@pytest.mark.parametrize(("study", "least"), [((20, 1), 0.03), ((100, 1), 0.07)])
def test_the_outer_outline_misses_no_more_than_promised(study, least):
    pairs = [(truth.misses, np.searchsorted(LEVELS, one.outer_level)) for one, truth in familiar(*study, "soft")]
    head, tail = (np.mean([misses[label][level] for misses, level in pairs]) for label in (1, 2))
    assert head < tail and least < tail <= 0.1


def long_and_ordinary(luck):
    """The most ordinary patient has more cases than all the others together."""
    return np.where(abs(luck) == abs(luck).min(), 60, 1)


def long_and_lucky(luck):
    return np.where(luck > np.quantile(luck, 0.8), 10, 1)


@pytest.mark.parametrize("groups", [10, 30])
@pytest.mark.parametrize("sizes", [long_and_ordinary, long_and_lucky])
def test_patients_with_many_cases_do_not_set_everybodys_ranges(groups, sizes):
    rng, held, missed = np.random.default_rng(groups), [], []
    for site in (Site(rng) for _ in range(15)):
        assessor = site.fitted(groups, sizes)
        thresholds = thresholds_for(assessor, SETTINGS)
        for case in site.cases(60):
            estimate = assessor.assess([ORGAN], case.features, -9, thresholds).estimates["organ"]
            truth = case.observed["organ"]
            ranges = [estimate.interval, *(size[1:] for size in estimate.sizes)]
            values = [truth.scores["class"], *truth.sizes[:, 0]]
            held.append([low <= value <= high for value, (low, high) in zip(values, ranges, strict=True)])
            missed.append(truth.misses[2][np.searchsorted(LEVELS, estimate.outer_level)])
    assert all(0.86 < share < 0.97 for share in np.mean(held, 0)) and np.mean(missed) <= 0.1


def test_the_outer_outline_is_promised_only_for_the_classes_that_its_scores_back():
    cases = Site(np.random.default_rng(0)).cases(20)
    assessor = fit_assessor(BASE, [], cases, SETTINGS)
    assert "each class by itself" in thresholds_for(assessor, SETTINGS).promises[0]
    pooled = replace(assessor, structures={"organ": replace(assessor.structures["organ"], class_misses={})})
    assert "all classes together" in thresholds_for(pooled, SETTINGS).promises[0]
    for case in cases[8:]:
        del case.observed["organ"].misses[2]
    assert "each class but tail" in thresholds_for(fit_assessor(BASE, [], cases, SETTINGS), SETTINGS).promises[0]


@pytest.mark.parametrize(
    ("novelty", "shape", "no_range"),
    [(99, (7.0, 0.0, 0.5, 0.5), True), (-9, (2.0, 0.0, 0.5, 0.5), True), (-9, (7.0, 0.0, 0.1, 0.5), False)],
    ids=["unfamiliar", "small", "misplaced"],
)
def test_an_unfamiliar_image_and_an_odd_mask_lose_the_figures_that_mean_nothing(novelty, shape, no_range):
    assessor, (case, *_) = studies(20, 1)[0]
    features = {"organ": replace(case.features["organ"], shapes=[shape, shape])}
    said = assessor.assess([ORGAN], features, novelty, thresholds_for(assessor, SETTINGS))
    estimate = said.estimates["organ"]
    assert said.decision.action == "review" and said.unfamiliar == (novelty > 0)
    assert np.isnan([estimate.dice, *estimate.all_dice.values()]).all() and estimate.interval == (0, 1)
    assert np.isnan(estimate.sizes).tolist() == [[False, no_range, no_range]] * 2


@pytest.mark.parametrize("measure", ASKED)
@pytest.mark.parametrize("study", STUDIES, ids=str)
def test_nine_in_ten_scores_lie_in_their_interval(study, measure):
    covered = [one.interval[0] <= truth.scores[measure] <= one.interval[1] for one, truth in familiar(*study, measure)]
    assert 0.86 < np.mean(covered) < (0.94 if study[0] >= 20 else 0.98)


@pytest.mark.parametrize("study", STUDIES, ids=str)
def test_nine_in_ten_raters_sizes_lie_in_a_range_that_calibrating_made_narrow(study):
    pairs = [pair for one, truth in familiar(*study, "soft") for pair in zip(one.sizes, truth.sizes, strict=True)]
    covered = np.mean([(low <= drawn) & (drawn <= high) for (_, low, high), drawn in pairs])
    assert 0.86 < covered < (0.94 if study[0] >= 20 else 0.98)
    assert np.mean([high / low for (_, low, high), _ in pairs]) < 1.5  # from 4.75


@pytest.mark.parametrize("measure", ASKED)
@pytest.mark.parametrize(("study", "least"), [((20, 1), 0.3), ((100, 1), 0.45)], ids=str)
def test_good_cases_are_accepted_and_few_poor_ones(study, least, measure):
    """The promise is about the mean over studies, which so few of them give only roughly."""
    shares = [
        np.mean(
            [(said.decision.action == "accept") * np.array([1, truth.scores[measure] < 0.8]) for said, truth in own], 0
        )
        for own in judged(*study, measure)
    ]
    accepted, poor = np.transpose(shares)
    assert accepted.mean() > least and stats.ttest_1samp(poor, 0.05, alternative="greater").pvalue > 0.05


def rare_disasters(rng, logit):
    return {key: 0.0 if rng.random() < 0.12 else rng.uniform(0.96, 1) for key in HARDER}


def test_the_promise_holds_where_the_signs_tell_nothing():
    """A fit that had seen a case's score would pick out the lucky ones."""
    rng, shares = np.random.default_rng(0), []
    for site in (Site(rng, rare_disasters) for _ in range(20)):
        trust = site.fitted(40)
        terms = thresholds_for(trust, SETTINGS)
        said = [trust.assess([ORGAN], case.features, case.novelty, terms) for case in site.cases(40)]
        shares += [0.12 * (one.decision.action == "accept") for one in said]
    assert 0 < np.mean(shares) <= 0.05


def test_a_patient_counts_with_all_their_cases_though_some_go_to_review():
    cases = Site(np.random.default_rng(0)).cases(19, 2)
    cases = [replace(case, novelty=9.0 if index < 3 else 0.0) for index, case in enumerate(cases)]
    scores = fit_assessor(BASE, [], cases, SETTINGS, level=1.0).other_results["class"]
    assert (scores.groups, scores.group_sizes, scores.group[:2]) == (19, (2,) * 19, (1, 2))


def test_the_estimate_that_backs_the_promise_ignores_its_own_groups_scores():
    cases = [replace(case, novelty=0.0) for case in Site(np.random.default_rng(0)).cases(10, 2)]
    ruined = replace(cases[0].observed["organ"], scores=dict.fromkeys(HARDER, 0.0))
    changed = [replace(cases[0], observed={"organ": ruined}), *cases[1:]]
    one, other = (fit_assessor(BASE, [], own, SETTINGS).results.expected for own in (cases, changed))
    assert len(one) == 20 and one[:2] == other[:2] and one[2] != other[2]


@pytest.mark.parametrize("groups", [3, 25, 60])
def test_each_case_is_judged_once_by_a_fit_without_its_group(monkeypatch, groups):
    monkeypatch.setattr(
        left_out, "fit_assessor", lambda base, choose, kept, *_: {case.group for case in [*choose, *kept]}
    )
    cases = Site(np.random.default_rng(0)).cases(groups, 2)
    parts, everyone = list(left_out_assessors(BASE, cases, SETTINGS)), {case.group for case in cases}
    assert sorted(index for indices, _ in parts for index in indices) == list(range(len(cases)))
    assert all(seen == everyone - {cases[index].group for index in indices} for indices, seen in parts)


def test_the_share_of_reviews_spared_is_that_of_new_cases_even_with_just_enough_patients():
    rng, said, found = np.random.default_rng(0), [], []
    for site in (Site(rng) for _ in range(4)):
        cases, asked = site.cases(19), TrustSettings(min_dice=0.65)
        trust = fit_assessor(BASE, [], cases, asked)
        assessed, spared = assess_left_out(trust, [ORGAN], cases, asked)
        assert list(spared) == ["0.6", "0.65", "0.7", "0.8", "0.85", "0.9", "raters"] and spared["0.9"] < spared["0.6"]
        assert spared["0.65"] == np.mean([case.left_out.decision.action == "accept" for case in assessed])
        terms = thresholds_for(trust, asked)
        new = [trust.assess([ORGAN], case.features, case.novelty, terms) for case in site.cases(100)]
        said.append(spared["0.65"])
        found.append(np.mean([one.decision.action == "accept" for one in new]))
    assert np.mean(said) == pytest.approx(np.mean(found), abs=0.08) and np.mean(found) > 0.5


def test_cases_are_judged_by_the_alarm_level_that_the_model_keeps():
    cases = Site(np.random.default_rng(0)).cases(3)
    assert {trust.alarm_level for _, trust in left_out_assessors(BASE, cases, SETTINGS, 0.25)} == {0.25}


@pytest.mark.parametrize(("groups", "words"), [(4, "has no interval"), (5, "only 5 groups"), (19, None)])
def test_few_groups_are_owned_up_to_however_many_cases_they_hold(groups, words):
    site = Site(np.random.default_rng(0))
    trust, case = site.fitted(groups, 6), site.cases(1)[0]
    terms = thresholds_for(trust, SETTINGS)
    said = [line for line in terms.promises if "interval" in line]
    assert [words in line for line in said] == [True] * bool(words)
    assert (trust.assess([ORGAN], case.features, 0, terms).estimates["organ"].interval == (0, 1)) == (groups < 5)


def test_a_measure_or_a_class_that_few_groups_show_is_owned_up_to():
    cases = Site(np.random.default_rng(0)).cases(20)
    for case in cases[3:]:
        del case.observed["organ"].scores["left-out"]
        case.observed["organ"].sizes[1] = 0
        case.features["organ"].sizes[1] = replace(case.features["organ"].sizes[1], mask=0)
    trust = fit_assessor(BASE, [], cases, SETTINGS)
    assert "has no interval" in thresholds_for(trust, ASKED["left-out"]).promises[-1]
    thresholds = thresholds_for(trust, SETTINGS)
    assert "Not every class of organ has a size range" in thresholds.promises[-1]
    head, tail = trust.assess([ORGAN], cases[0].features, -9, thresholds).estimates["organ"].sizes
    assert head[1] < head[0] < head[2] and np.isnan(tail[1:]).all()


def test_a_model_with_folds_says_how_far_its_promises_carry():
    trust = replace(studies(20, 1)[0][0], folds=5)
    for networks, words in ((5, "it is their mean"), (1, "it is one more network")):
        assert any(
            words in line and "not proven" in line for line in thresholds_for(trust, SETTINGS, networks).promises
        )


@pytest.mark.parametrize(
    ("lacking", "asked", "words"),
    [({"rater_dice": None}, "left-out", "two raters"), ({"other_results": {}}, "mask", "soft Dice alone")],
)
def test_what_was_never_measured_is_not_promised(lacking, asked, words):
    with pytest.raises(InputError, match=words):
        thresholds_for(replace(studies(20, 1)[0][0], **lacking), ASKED[asked])


def with_kidney(case, rng, lacking, overlooked):
    """Add a second organ. `lacking` of the scans don't show it, and in `overlooked` of all the model misses it."""
    features, truth, draw = case.features["organ"], case.observed["organ"], rng.random()
    if draw < lacking + overlooked:
        signs, dice = dict.fromkeys(HARDER, DiceFeatures(1, 0, 0, 0.01)), dict.fromkeys(HARDER, float(draw < lacking))
        features = replace(features, dice_features=signs, sizes=[Size(0, 0, 0)] * 2, shapes=[None] * 2)
        truth = replace(truth, scores=dice, empty_scores=dice, sizes=truth.sizes * (draw >= lacking))
    return replace(case, features=case.features | {"kidney": features}, observed=case.observed | {"kidney": truth})


@pytest.mark.parametrize(("lacking", "overlooked", "least"), [(0.6, 0, 0.4), (0.6, 0.12, 0), (0, 0.1, 0)])
def test_scans_that_lack_an_organ_are_accepted_only_as_far_as_the_promise_allows(lacking, overlooked, least):
    rng, structures = np.random.default_rng(0), [ORGAN, replace(ORGAN, name="kidney")]
    base, outcomes = replace(BASE, structures=BASE.structures | {"kidney": BASE.structures["organ"]}), []
    for site in (Site(rng) for _ in range(12)):
        cases = [with_kidney(case, rng, lacking, overlooked) for case in site.cases(120)]
        assessor = fit_assessor(base, [], cases[:60], SETTINGS)
        thresholds = assessor.thresholds(structures, SETTINGS)
        assert sum("outer outline" in promise for promise in thresholds.promises) == 1
        for case in cases[60:]:
            decision = assessor.assess(structures, case.features, case.novelty, thresholds).decision
            is_poor = true_score(case.observed, "class") < 0.8
            outcomes.append((decision.action == "accept", is_poor, case.features["kidney"].unmarked))
    accepted, poor, empty = np.transpose(outcomes)
    assert (accepted & poor).mean() <= 0.05
    assert least <= accepted[empty].mean() <= (1 if lacking else 0)


@pytest.mark.parametrize("measure", ["mask", "soft"])
def test_the_other_organs_mean_does_not_excuse_one_that_is_seldom_rightly_absent(measure):
    rng, structures = np.random.default_rng(0), [ORGAN, replace(ORGAN, name="kidney")]
    base = replace(BASE, structures=BASE.structures | {"kidney": BASE.structures["organ"]})
    cases = [with_kidney(case, rng, 0.05, 0.2) for case in Site(rng).cases(100)]
    assessor = fit_assessor(base, [], cases, SETTINGS)
    thresholds = assessor.thresholds(structures, TrustSettings(measure=measure, min_dice=0.4))
    empty = [case for case in cases if case.features["kidney"].unmarked]
    said = [assessor.assess(structures, case.features, -9, thresholds) for case in empty]
    assert assessor.structures["kidney"].may_be_absent and {one.decision.action for one in said} == {"review"}
