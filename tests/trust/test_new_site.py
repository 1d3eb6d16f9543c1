"""The novelty alarm after refitting at a new site, and the warning for a whole batch."""

from dataclasses import replace

import numpy as np
import pytest
from held_out_samples import BASE, SETTINGS, Site, with_summaries

from trustseg.trust.fit import refit_assessor
from trustseg.trust.novelty import alarm_level, fit_references, novelty


def summaries(rng, count, offset=0.0, noise=0.0):
    """Of an image and of a network's features. A few things about a patient move many of the values."""
    return [
        [offset + np.repeat(rng.normal(size=4), width) + rng.normal(0, 0.3 + noise, 4 * width) for width in (3, 8)]
        for _ in range(count)
    ]


def scores(trust, images):
    return np.array([novelty(trust.references, own) for own in images])


@pytest.fixture(scope="module")
def old():
    rng, groups = np.random.default_rng(0), list(map(str, range(100)))
    trust = replace(BASE, references=fit_references(summaries(rng, 100), groups))
    held_out = scores(trust, summaries(rng, 100))
    return replace(trust, alarm_level=alarm_level(held_out, groups, 0.05), novelties=tuple(held_out))


def refitted(old, images, anew=False):
    cases = with_summaries(Site(np.random.default_rng(0)).cases(len(images)), images, scores(old, images))
    return refit_assessor(old, BASE, cases, SETTINGS, anew)[0]


def flagged(trust, images):
    return np.mean(scores(trust, images) > trust.alarm_level)


@pytest.mark.parametrize("groups", [15, 40])
def test_a_new_site_becomes_familiar_and_its_noisy_images_do_not(old, groups):
    rng = np.random.default_rng(groups)
    assert flagged(old, summaries(rng, 50, 5)) > 0.9
    trusts = [refitted(old, summaries(rng, groups, 5)) for _ in range(8)]
    clean, noisy = (np.mean([flagged(own, summaries(rng, 60, 5, noise)) for own in trusts]) for noise in (0, 1.5))
    assert clean <= 0.08 and noisy > 0.9


def test_a_familiar_site_keeps_the_old_alarm(old):
    new = refitted(old, summaries(np.random.default_rng(1), 30))
    assert new.references is old.references and new.alarm_level == old.alarm_level


def test_a_site_just_under_a_generous_alarm_gets_references_of_its_own(old):
    images = summaries(np.random.default_rng(1), 15, 5)
    generous = replace(old, alarm_level=scores(old, images).max() + 1)
    assert refitted(generous, images).references is not old.references


def test_refitting_on_the_same_cases_again_does_not_make_their_site_look_shifted(old):
    rng = np.random.default_rng(0)
    images, batch = summaries(rng, 15, 5), summaries(rng, 40, 5)
    once = refitted(old, images)
    twice, flattered = refitted(once, images, anew=True), refitted(once, images)
    assert twice.novelties == once.novelties and not twice.batch_alarm(scores(twice, batch), 0.05)
    assert np.median(flattered.novelties) < np.median(once.novelties) - 1


def shifted_share(groups, size, shift):
    rng, found = np.random.default_rng(0), []
    for _ in range(200):
        held_out = rng.normal(size=groups)
        level = alarm_level(held_out, list(map(str, range(groups))), 0.05)
        trust = replace(BASE, alarm_level=level, novelties=tuple(held_out))
        found.append(bool(trust.batch_alarm(rng.normal(shift, 1, size), 0.05)))
    return np.mean(found)


@pytest.mark.parametrize(("groups", "size"), [(10, 10), (20, 500), (100, 30)])
def test_a_batch_like_the_calibration_cases_seldom_looks_shifted(groups, size):
    assert shifted_share(groups, size, 0) <= 0.01


@pytest.mark.parametrize(("groups", "size"), [(20, 30), (100, 10)])
def test_a_batch_two_standard_deviations_off_does(groups, size):
    assert shifted_share(groups, size, 2) > 0.9


def test_a_shift_shows_without_any_image_standing_out_but_not_in_a_handful(old):
    just_below = old.alarm_level - np.linspace(0.01, 0.1, 20)
    assert "taken together" in old.batch_alarm(just_below, 0.05)
    assert "8 of these 8" in old.batch_alarm([np.nan] * 8, 0.05) and not old.batch_alarm([99] * 7, 0.05)
