"""The tables of tms.py, from the stored runs of one or more comparisons."""

import json

from sets import table

from trustseg.metrics.paired import best_row, differences, standing
from trustseg.workflows.compare.folder import RUNS, SETUP, Run

SCORES = ["soft_dice", "hm_iou", "ged", "ncc", "aucref", "aurc", "ece", "ece_near"]


def stored_run(folder, label, seed, split="test"):
    place = json.loads((folder / SETUP).read_text())["rows"][label]["folder"]
    return Run(folder / RUNS / place / f"seed-{seed}", split)


def stored_rows(folder, labels, split):
    """By label, with every seed that the comparison in `folder` has finished."""
    setup, rows = json.loads((folder / SETUP).read_text()), {}
    for label in labels:
        runs = {seed: stored_run(folder, label, seed, split).read() for seed in setup["seeds"]}
        failures = {seed: scores.failure for seed, scores in runs.items() if scores and scores.failure}
        runs = {seed: scores for seed, scores in runs.items() if scores and not scores.failure}
        records = {seed: scores.records for seed, scores in runs.items()}
        rows[label] = standing(label, records, failures, [(scores.steps, scores.minutes) for scores in runs.values()])
    return rows


def scores_table(rows):
    """The best is bold, and ≈ marks those whose paired 95% interval against it holds 0. Steps are of all members."""
    level = {(gap.label, gap.metric) for gap in differences(rows) if gap.may_be_none}

    def cell(row, metric):
        score = row.score(metric)
        text = f"{score.mean:.3f}" + (f" ± {score.sd:.3f}" if len(row.records) > 1 else "")
        return f"**{text}**" if row is best_row(rows, metric) else text + " ≈" * ((row.label, metric) in level)

    def structures(row):
        return [row.score(metric, name).mean for name, metric in parts]

    def label(row):
        return row.label + f" ({len(row.failures)} failed)" * bool(row.failures)

    names = list(rows[0].structures) if len(rows[0].structures) > 1 else []
    parts = [(name, metric) for metric in ("soft_dice", "ncc") for name in names]
    lines = [[label(row), *(cell(row, key) for key in SCORES), *structures(row), f"{row.steps:.0f}"] for row in rows]
    return table(["", *SCORES, *map(" ".join, parts), "steps"], lines)
