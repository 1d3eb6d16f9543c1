import numpy as np
import pytest

from trustseg.trust.agreement_fit import ReadCase, by_agreement, fit_agreement
from trustseg.trust.quality_features import DiceFeatures, QualityFeatures
from trustseg.trust.reader_maps import Agreement

USUAL = np.r_[0.55, np.full(19, 0.9)]  # the reader is weak in the first of 20 classes


def features(agreement, confidence=0.9, sizes=(1000, 1000)):
    guess = DiceFeatures(0.9, 0.01, 1000, 1)
    found = [Agreement(one * sum(sizes) / 2, *sizes) for one in agreement]
    keys = "mask", "class", *map(str, range(1, len(found) + 1))
    sure = np.broadcast_to(confidence, len(found)).tolist()
    return QualityFeatures(dict.fromkeys(keys, guess), [None] * len(found), [], {}, agreement=found, confidence=sure)


def guess(fits, key, *arguments, **options):
    return by_agreement(fits, features(*arguments, **options))[key].sampled_dice


@pytest.fixture(scope="module")
def fits():
    """Of a model that is always good, whose Dice shows in its confidence and not in the reader's noise."""
    rng, cases = np.random.default_rng(0), []
    for group in range(20):
        dice = rng.normal(0.92, 0.015, 20)
        cases.append(ReadCase(str(group), features(USUAL + rng.normal(0, 0.02, 20), dice), dice))
    return fit_agreement(cases, USUAL)


def test_a_usual_case_is_expected_to_score_as_usual_and_confidence_counts(fits):
    assert guess(fits, "mask", USUAL, 0.92) == pytest.approx(0.92, abs=0.01)
    assert guess(fits, "mask", USUAL, 0.88) == pytest.approx(0.88, abs=0.015)


def test_one_broken_class_among_many_pulls_the_estimate_down_however_sure_the_model_is(fits):
    agreements = np.linspace(0.02, 0.9, 45)
    weakest = [guess(fits, "class", np.r_[USUAL[:-1], one], 1.0) for one in agreements]
    assert (np.diff(weakest) >= 0).all()
    assert (np.array(weakest) < agreements / 0.9 + 0.05).all()


def test_a_larger_outline_is_expected_to_score_higher_but_a_dilated_one_is_not():
    sizes = np.geomspace(200, 5000, 20)
    cases = [ReadCase(str(n), features([0.8], sizes=(n, n)), np.array([1 - 5 / n**0.5])) for n in sizes]
    fits = fit_agreement(cases, [0.85])
    usual, large = (guess(fits, "mask", [0.8], sizes=(size, size)) for size in (500, 2000))
    assert usual + 0.05 < large and guess(fits, "mask", [0.4], sizes=(2000, 500)) < 0.5


def test_a_class_that_was_always_there_is_not_rightly_absent_whatever_the_reader_sees(fits):
    assert guess(fits, "class", 0 * USUAL, sizes=(0, 0)) <= 0


def test_a_class_that_is_often_absent_may_be_so_unless_the_reader_sees_it():
    empty, marked = features([0], sizes=(0, 0)), features([0.9])
    cases = [ReadCase(str(n), marked if n % 2 else empty, np.array([0.9 if n % 2 else 1.0])) for n in range(20)]
    fits = fit_agreement(cases, [0.9])
    assert guess(fits, "mask", [0], sizes=(0, 0)) > 0.9 and guess(fits, "mask", [0], sizes=(0, 500)) < 0.01


@pytest.mark.parametrize(("hazy", "expected"), [(30, 0.64), (1, 0.0)])
def test_what_the_reader_often_sees_of_an_absent_class_does_not_condemn_an_empty_mask(hazy, expected):
    """In `hazy` of 30 rightly empty masks, the reader sees up to 800 pixels of a class that usually has 1000."""
    seen = np.r_[np.zeros(30 - hazy), np.linspace(800, 100, hazy)]
    cases = [ReadCase(str(n), features([0], sizes=(0, size)), np.ones(1)) for n, size in enumerate(seen)]
    cases += [ReadCase(str(n), features([0.9]), np.array([0.9])) for n in range(30, 60)]
    fits = fit_agreement(cases, [0.7])
    assert guess(fits, "mask", [0], sizes=(0, 300)) == pytest.approx(expected, abs=0.01)
