import numpy as np
import pytest

from trustseg.tuning.confirmation import compare

OLD = {"ece_top": 0.1, "ece_network": 0.1, "dice": 0.7, "confidence": 0.9, "error": 0.2}
TUNED = OLD | {"ece_network": 0.05}
GROUPS = list("aaaabbbbcccc")


@pytest.mark.parametrize(
    ("change", "training_error", "outcome"),
    [
        ({"ece_top": 0.05, "confidence": 0.85}, 0.02, "helped"),
        ({"ece_top": 0.05, "confidence": 0.85}, 0.2, "helped"),
        ({"ece_top": 0.05, "confidence": 0.95}, 0.02, "helped"),
        ({"ece_top": 0.05, "confidence": 0.95}, 0.2, "too alike"),
        ({"ece_top": 0.05, "dice": 0.696}, 0.02, "helped"),
        ({"ece_top": 0.05, "dice": 0.694}, 0.02, "costs Dice"),
        ({"ece_top": 0.0995}, 0.02, "no gain"),
        ({"ece_top": 0.05, "ece_network": 0.1}, 0.02, "no gain"),
        ({"ece_top": 0.11}, 0.02, "no gain"),
        ({"ece_top": np.nan}, 0.02, "no gain"),
    ],
)
def test_what_counts_as_help(change, training_error, outcome):
    assert compare([OLD] * 12, [TUNED | change] * 12, GROUPS, training_error).outcome == outcome


def test_a_gain_in_one_group_of_three_is_chance_however_many_cases_it_has():
    groups = ["a"] * 100 + ["b", "c"] * 4
    after = [TUNED | {"ece_top": 0.02 if group == "a" else 0.11} for group in groups]
    assert compare([OLD] * len(groups), after, groups, 0.02).outcome == "no gain"


@pytest.mark.parametrize("groups", [GROUPS, ["a"] * 12, list("abcdefghijkl")])
def test_noise_is_seldom_taken_for_a_gain(groups):
    noise = np.random.default_rng(0).normal(0.1, 0.03, (150, 12))
    found = [compare([OLD] * 12, [TUNED | {"ece_top": ece} for ece in row], groups, 0.02).helped for row in noise]
    assert np.mean(found) < 0.1
