"""The TMS paper's tables, on test.

    python benchmarks/tms.py DATA WORK [--sets cells fundus lidc] [--parts search table]
        [--minutes N] [--seeds N] [--without RIVAL ...]

The search gives every training the same three learning rates on val. Without it, all take the default's. Every run is
a `trustseg compare` in WORK, so a second call does only what is missing.
"""

import argparse
import json
import logging
from pathlib import Path

import numpy as np
import yaml
from sets import READING, hardware, manifest, part_of, read_rows, table

from trustseg.metrics.paired import best_row, differences, summarise_method
from trustseg.plan.config import combine
from trustseg.plan.presets import PRESETS
from trustseg.workflows.compare.folder import RUNS, SETUP, Run
from trustseg.workflows.compare.run import compare

BUDGETS = {"cells": (3, 3), "fundus": (3, 3), "lidc": (10, 1)}  # minutes and seeds
RIVALS = {"cells": ("mrnet", "tab"), "fundus": ("mrnet", "tab"), "lidc": ("prob-unet", "hu2019", "mose")}
SEARCHED_ON = {"cells": "cells", "fundus": "cells", "lidc": "lidc"}  # fundus has only five val cases
RATES = (0.002, 0.001, 0.004)
SEARCH_MINUTES = 1 / 3
MEMBERS = 5
PUBLISHED = {"method": PRESETS["paper-riga"]["method"]}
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
        rows[label] = summarise_method(
            label, records, failures, [(scores.steps, scores.minutes) for scores in runs.values()]
        )
    return rows


def scores_table(rows):
    """The best is bold, and ≈ marks those whose paired 95% interval against it holds 0. Steps are of all members."""
    level = {(gap.label, gap.metric) for gap in differences(rows) if gap.may_be_none}

    def cell(row, metric):
        score = row.score(metric)
        text = f"{score.mean:.3f}" + (f" ± {score.sd:.3f}" if len(row.records) > 1 else "")
        if row is best_row(rows, metric):
            return f"**{text}**"
        return f"{text} ≈" if (row.label, metric) in level else text

    def structures(row):
        return [row.score(metric, name).mean for name, metric in parts]

    def label(row):
        return f"{row.label} ({len(row.failures)} failed)" if row.failures else row.label

    names = list(rows[0].structures) if len(rows[0].structures) > 1 else []
    parts = [(name, metric) for metric in ("soft_dice", "ncc") for name in names]
    lines = [[label(row), *(cell(row, key) for key in SCORES), *structures(row), f"{row.steps:.0f}"] for row in rows]
    return table(["", *SCORES, *map(" ".join, parts), "steps"], lines)


def thinned_study(study, folder, split, step):
    """A manifest with only every `step`-th case of one split."""
    cases = list(dict.fromkeys(row["case"] for row in read_rows(study) if row["split"] == split))
    dropped = set(cases) - set(cases[::step])
    folder.mkdir(parents=True, exist_ok=True)
    return part_of(study, folder / "manifest.csv", lambda row: "" if row["case"] in dropped else row["split"])


def trainings(name):
    """The settings of each. Only the default keeps trustseg's calibration and review order."""
    trust = {"trust": PRESETS["paper-lidc" if name == "lidc" else "paper-riga"]["trust"]}
    one_head = {key: value for key, value in PUBLISHED["method"].items() if key != "fusion"}
    rivals = {method: {"method": one_head | {"name": method}} | trust for method in ("edl-mv", "edl-ls")}
    rivals |= {method: {"method": {"name": method}} | trust for method in (*RIVALS[name], "ensemble")}
    as_listed = {"training": {"slots": "as-listed"}} if name == "lidc" else {}
    return {"default": {}, "tms": PUBLISHED | as_listed | trust} | rivals


def under_fusions(label, settings, fusions):
    return {f"{label}, {fusion}": combine(settings, {"method": {"fusion": fusion}}) for fusion in fusions}


def run(study, rows, out, split="test", **options):
    files = out.with_name(f"{out.name}-rows")
    files.mkdir(parents=True, exist_ok=True)
    for label, settings in rows.items():
        (files / f"{label}.yaml").write_text(yaml.safe_dump(settings))
    compare(study, [files / f"{label}.yaml" for label in rows], out, split=split, **options)
    return stored_rows(out, rows, split)


def run_set(name, study, rows, out, minutes, **options):
    """Two kinds of row run apart.

    MRNet and TAB need named raters, so where those are anonymous, they take each slot for a rater. And `compare` gives
    its budget to each of an ensemble's members, whereas here they share it.
    """
    methods = {label: row.get("method", {}).get("name") for label, row in rows.items()}
    named = {label: rows[label] for label, method in methods.items() if READING[name] and method in ("mrnet", "tab")}
    shared = {label: rows[label] for label, method in methods.items() if method == "ensemble"}
    others = {label: row for label, row in rows.items() if label not in named | shared}
    found = run(study, others, out, reading=READING[name], minutes=minutes, **options) if others else {}
    if named:
        found |= run(study, named, out.with_name(f"{out.name}-named"), minutes=minutes, **options)
    if shared:
        apart = out.with_name(f"{out.name}-ensemble")
        found |= run(study, shared, apart, reading=READING[name], minutes=minutes / MEMBERS, **options)
    return found


def with_rate(settings, rate):
    return combine(settings, {"training": {"learning_rate": rate}})


def stored_rates(work):
    return json.loads(file.read_text()) if (file := work / "rates.json").exists() else {}


def search(study, name, work, without):
    """An ensemble takes the rate of a single member."""
    own = trainings(name)
    own["ensemble"] = combine(own["ensemble"], {"method": {"name": "softmax"}})
    own = {label: settings for label, settings in own.items() if label not in without}
    rows = {f"{label} at {rate}": with_rate(settings, rate) for rate in RATES for label, settings in own.items()}
    if name == "lidc":
        study = thinned_study(study, work / "search-study", "val", 10)
    found = run_set(name, study, rows, work / "search", SEARCH_MINUTES, split="val")
    dice = {label: np.nan_to_num(row.score("soft_dice").mean) for label, row in found.items()}
    scores = {label: [dice[f"{label} at {rate}"] for rate in RATES] for label in own}
    best = {label: RATES[np.argmax(row)] for label, row in scores.items()}
    (work / "rates.json").write_text(json.dumps(stored_rates(work) | best))
    print(table(["val soft Dice", *map(str, RATES)], [[label, *row] for label, row in scores.items()]))


def searched(name, work):
    """Each training's settings, with the rate that its search chose."""
    rates = stored_rates(work.with_name(SEARCHED_ON[name]))
    if unsearched := [label for label in trainings(name) if label not in rates]:
        print(f"No search on {SEARCHED_ON[name]} chose a rate for {', '.join(unsearched)}. They take {RATES[0]}.")
    return {label: with_rate(settings, rates.get(label, RATES[0])) for label, settings in trainings(name).items()}


def whole_table(study, name, work, minutes, seeds, without):
    """The default runs as it is shipped, whatever its search found, and again with the other rows' read-out."""
    own = searched(name, work)
    rows = under_fusions("tms", own["tms"], () if "tms" in without else ("weighted", "averaging", "constraint"))
    rows |= {label: settings for label, settings in own.items() if label not in ("default", "tms", *without)}
    rows |= {"default": {}, "default, uncalibrated": {"trust": own["tms"]["trust"]}}
    if name == "lidc":
        study = thinned_study(study, work / "table-study", "test", 3)
    found = run_set(name, study, rows, work / "table", minutes, seeds=seeds)
    print(f"{minutes:g} min a run\n\n{scores_table(list(found.values()))}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--sets", nargs="+", default=list(BUDGETS))
    parser.add_argument("--parts", nargs="+", default=["search", "table"])
    parser.add_argument("--minutes", type=float)
    parser.add_argument("--seeds", type=int)
    parser.add_argument("--without", nargs="+", default=[], help="rivals to leave out")
    arguments = parser.parse_args()
    logging.basicConfig(format="%(asctime)s %(message)s")
    logging.getLogger("trustseg.workflows.compare").setLevel(logging.INFO)
    for name in arguments.sets:
        study, work = manifest(arguments.data, name), arguments.work / name
        minutes, seeds = arguments.minutes or BUDGETS[name][0], arguments.seeds or BUDGETS[name][1]
        print(f"\n{name}, {seeds} seed(s), {hardware()}\n")
        if "search" in arguments.parts and SEARCHED_ON[name] == name:
            search(study, name, work, arguments.without)
        if "table" in arguments.parts:
            whole_table(study, name, work, minutes, seeds, arguments.without)


if __name__ == "__main__":
    main()
