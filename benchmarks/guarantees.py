"""Whether the promises hold: thresholds are set on a random half of the test groups, and measured on the other.

    python benchmarks/guarantees.py MODEL MANIFEST [--repeats 500] [--split test]

Half of the groups can't show whether one threshold broke its promise. So for accepting, calibration sets are also drawn
with replacement from all groups, whose true mean is then known.

Also compares the spread of sampled outlines and sizes with the raters'. For a model of one structure.
"""

import argparse
from pathlib import Path

import numpy as np
import torch
from sets import predicted, table

from trustseg.metrics.overlap import pairwise_iou, soft_dice
from trustseg.store.model_folder import load_torch_model
from trustseg.study.checks.inspection import inspect
from trustseg.study.loading import load_case
from trustseg.trust.guarantees import LEVELS, CalibrationScores, RiskCurve, miss_curves
from trustseg.trust.novelty import alarm_level
from trustseg.trust.quality_features import quality_features

TARGETS = (0.6, 0.65, 0.7, 0.75, 0.8, 0.85)
SIZES = (30, 60, 200)


def spread(outlines):
    """The mean of 1 − IoU over all pairs, and the share of outlines that are empty."""
    return 1 - pairwise_iou(outlines, outlines).mean(), np.mean([not outline.any() for outline in outlines])


def measure(model, study):
    cases = []
    for case in study.cases:
        loaded = load_case(study, case)
        prediction, maps = predicted(model, loaded.image)
        (masks,), probability, (size,) = loaded.drawn.values(), maps.probability, prediction.sizes.values()
        areas, curve = (
            np.count_nonzero(masks.reshape(len(masks), -1) == 1, axis=1),
            miss_curves(probability, masks).get(0),
        )
        cases.append(
            {
                "group": case.group,
                "curve": np.full(len(LEVELS), np.nan) if curve is None else curve,
                "dice": soft_dice(probability, masks),
                "expected": prediction.expected_dice,
                "novelty": prediction.novelty,
                "open": not prediction.unfamiliar and not quality_features(maps).unmarked,
                "drawn": spread(masks),
                "sampled": spread(prediction.sample(len(masks), len(cases))),
                "sizes": np.mean((size.low <= areas) & (areas <= size.high)),
            }
        )
    return {key: np.array([case[key] for case in cases]) for key in cases[0]}


def by_group(values, groups):
    return [values[groups == group].mean() for group in np.unique(groups)]


def outline(cases, setting, max_miss):
    marked = ~np.isnan(cases["curve"][:, 0])
    own, others = setting & marked, ~setting & marked
    level = RiskCurve.of(cases["curve"][own], cases["group"][own]).level(max_miss)
    if level is None:
        return []
    return by_group(cases["curve"][others, np.searchsorted(LEVELS, level)], cases["group"][others])


def threshold_from(cases, groups, min_dice):
    """A group that is named twice counts twice."""
    members = [np.flatnonzero(cases["open"] & (cases["group"] == group)) for group in groups]
    own, group = np.concatenate(members), np.repeat(range(len(groups)), list(map(len, members)))
    results = CalibrationScores(len(groups), tuple(group), tuple(cases["expected"][own]), tuple(cases["dice"][own]))
    return results.accept_from(min_dice)


def dice_from(cases, among, threshold):
    taken = among & cases["open"] & (cases["expected"] >= (threshold or np.inf))
    return by_group(cases["dice"][taken], cases["group"][taken])


def accepted(cases, setting, min_dice):
    return dice_from(cases, ~setting, threshold_from(cases, np.unique(cases["group"][setting]), min_dice))


def broken_promises(cases, size, min_dice, repeats, rng):
    """The shares of calibration sets that give a threshold, and that give one whose true mean is below the promise."""
    groups = np.unique(cases["group"])
    thresholds = [threshold_from(cases, rng.choice(groups, size), min_dice) for _ in range(repeats)]
    broken = {given for given in set(thresholds) - {None} if np.mean(dice_from(cases, True, given)) < min_dice}
    return f"{np.mean([bool(t) for t in thresholds]):.0%} / {np.mean([t in broken for t in thresholds]):.1%}"


def alarms(cases, setting, rate):
    level = alarm_level(cases["novelty"][setting], cases["group"][setting], rate)
    return by_group(cases["novelty"][~setting] > level, cases["group"][~setting])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("manifest", type=Path)
    parser.add_argument("--repeats", type=int, default=500)
    parser.add_argument("--split", default="test")
    arguments = parser.parse_args()
    model = load_torch_model(arguments.model, torch.device("cpu"))
    structures = model.source.structures
    study = inspect(arguments.manifest, model.source.plan.data, structures=structures, split=arguments.split).study
    cases, rng = measure(model, study), np.random.default_rng(0)
    groups = np.unique(cases["group"])
    halves = [np.isin(cases["group"], rng.permutation(groups)[: len(groups) // 2]) for _ in range(arguments.repeats)]
    promises = [("share of marks missed, at most", outline, share) for share in (0.05, 0.1, 0.2)]
    promises += [("soft Dice of accepted cases, at least", accepted, dice) for dice in TARGETS]
    promises += [("false alarms, about", alarms, rate) for rate in (0.05, 0.1)]
    rows = []
    for label, rule, promised in promises:
        splits = [rule(cases, half, promised) for half in halves]
        pooled = [value for split in splits for value in split]
        measured = float(np.mean(pooled)) if pooled else "–"
        rows.append([label, str(promised), measured, f"{np.mean([bool(split) for split in splits]):.0%}"])
    print(f"{len(groups)} groups, {arguments.repeats} splits\n")
    print(table(["promise", "asked", "measured", "splits with a threshold"], rows), "\n")
    rows = [[size, *(broken_promises(cases, size, dice, arguments.repeats, rng) for dice in TARGETS)] for size in SIZES]
    print(table(["calibration groups: with a threshold / broken", *map(str, TARGETS)], rows), "\n")
    pairs = [[name, *cases[key].mean(0).tolist()] for name, key in (("raters", "drawn"), ("samples", "sampled"))]
    print(table(["", "mean 1 − IoU between outlines", "empty outlines"], pairs))
    print(f"\nRaters' areas within the size range: {cases['sizes'].mean():.3f}")


if __name__ == "__main__":
    main()
