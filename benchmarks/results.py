"""The headline figures: the plain train and evaluate commands on the test splits.

    python benchmarks/results.py DATA WORK [--sets lidc cells ...] [--minutes N]

Steps whose results are already in WORK are not run again.
"""

import argparse
import json
from pathlib import Path

from sets import command, flags, hardware, manifest, table

MINUTES = {"lidc": 20, "cells": 8, "fundus": 4, "hearts": 10, "hippocampus": 10}
BY_STRUCTURE = [
    "dice",
    "nested_soft_dice",
    "soft_dice",
    "ncc",
    "ged",
    "hm_iou",
    "hd95",
    "ece_near_before",
    "ece_near",
    "ece",
]
BY_STRUCTURE += ["left_out_model_dice", "left_out_rater_dice", "left_out_ratio", "size_correlation"]
BY_CASE = ["nested_aurc", "aurc", "aurc_patch_score", "aurc_random", "aurc_perfect", "aucref", "bad_caught_20"]
BY_CASE += ["expected_dice_error", "expected_dice_absolute_error", "expected_dice_coverage"]
BY_CASE += ["outer_missed", "accepted_share", "accepted_poor_share", "unfamiliar_share"]


def with_interval(scores, key):
    if scores[key] is None:
        return "–"
    interval = scores["intervals"].get(key)
    return f"{scores[key]:.3f}" + (" ({:.3f} to {:.3f})".format(*interval) if interval else "")


def train(data, work, name, minutes):
    if not (cost := work / name / "cost.json").exists():
        options = ["--out", work / name / "model", "--minutes", minutes or MINUTES[name], *flags(name)]
        seconds, memory = command("train", manifest(data, name), *options)
        cost.write_text(json.dumps({"minutes": seconds / 60, "GB": memory, "on": hardware()}))


def headline(data, work, name, minutes):
    train(data, work, name, minutes)
    if not (measured := work / name / "test" / "metrics.json").exists():
        command("evaluate", work / name / "model", manifest(data, name), "--out", measured.parent)
    return json.loads(measured.read_text())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--sets", nargs="+", default=list(MINUTES))
    parser.add_argument("--minutes", type=float, help="in place of each set's own")
    arguments = parser.parse_args()
    for name in arguments.sets:
        metrics = headline(arguments.data, arguments.work, name, arguments.minutes)
        parts = metrics["structures"]
        print(f"\n{name}: {(arguments.work / name / 'cost.json').read_text()}\n")
        print(table(["", *parts], [[key, *(with_interval(p, key) for p in parts.values())] for key in BY_STRUCTURE]))
        print(table(["", name], [[key, with_interval(metrics, key)] for key in BY_CASE]))
        sizes = [
            [rater, scores["drawn_size"], scores["predicted_size"]]
            for p in parts.values()
            for rater, scores in p["raters"].items()
        ]
        if sizes:
            print(table(["rater", "drawn size", "predicted size"], sizes), flush=True)


if __name__ == "__main__":
    main()
