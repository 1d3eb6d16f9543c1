"""The TMS paper's tables, on test, and whether its fusion helps against careless raters.

    python benchmarks/tms.py DATA WORK [--sets cells fundus lidc] [--parts search table careless]
        [--minutes N] [--seeds N]

The search gives every training the same three learning rates on val, for a third of the time. Without it, all take the
default's. Every run is a `trustseg compare` in WORK, so a second call does only what is missing. All of it takes
about eleven hours.
"""

import argparse
import csv
import json
import logging
from pathlib import Path

import numpy as np
import yaml
from PIL import Image
from scipy import ndimage
from sets import READING, hardware, manifest, table

from trustseg.data.config import combine
from trustseg.data.presets import PRESETS
from trustseg.workflows.compare import compare

BUDGETS = {"cells": (3, 3), "fundus": (3, 3), "lidc": (10, 1)}  # minutes and seeds
RATES = (0.002, 0.0007, 0.006)
SCORES = ["soft_dice", "hm_iou", "ged", "ncc", "aucref", "aurc", "ece"]
RIVALS = ("edl-mv", "edl-ls", "mrnet", "tab", "mose", "prob-unet", "hu2019", "ensemble")
RAW = {"trust": {"calibrate": False}}
PUBLISHED = {"method": PRESETS["paper-riga"]["method"]}


def trainings(name):
    """The settings of each. Only the default keeps trustseg's calibration and review order."""
    trust = {"trust": PRESETS["paper-lidc" if name == "lidc" else "paper-riga"]["trust"]}
    rivals = {method: {"method": {"name": method}} | trust for method in RIVALS}
    one_head = {key: value for key, value in PUBLISHED["method"].items() if key != "fusion"}
    rivals |= {method: combine(rivals[method], {"method": one_head}) for method in ("edl-mv", "edl-ls")}
    staple = combine(rivals["edl-mv"], {"method": {"targets": "staple"}})
    return {"default": {}, "tms": PUBLISHED | trust, "edl-mv, STAPLE": staple} | rivals


def under_fusions(label, settings, fusions):
    return {f"{label}, {fusion}": combine(settings, {"method": {"fusion": fusion}}) for fusion in fusions}


def run(study, rows, out, **options):
    files = out.with_name(f"{out.name}-rows")
    files.mkdir(parents=True, exist_ok=True)
    for label, settings in rows.items():
        (files / f"{label}.yaml").write_text(yaml.safe_dump(settings))
    results = compare(study, [files / f"{label}.yaml" for label in rows], out, **options)
    return {row["method"]: row for row in results}


def run_set(name, study, rows, out, **options):
    """MRNet and TAB need named raters, so where those are anonymous, they run apart and take each slot for a rater."""
    named = {label: row for label, row in rows.items() if READING[name] and label.startswith(("mrnet", "tab"))}
    others = {label: row for label, row in rows.items() if label not in named}
    found = run(study, others, out, reading=READING[name], **options)
    return found | (run(study, named, out.with_name(f"{out.name}-named"), **options) if named else {})


def with_rate(settings, rate):
    return combine(settings, {"training": {"learning_rate": rate}})


def search(study, name, work, minutes):
    """An ensemble takes the rate of a single member."""
    own = trainings(name)
    own["ensemble"] = combine(own["ensemble"], {"method": {"name": "softmax"}})
    rows = {f"{label} at {rate}": with_rate(settings, rate) for label, settings in own.items() for rate in RATES}
    found = run_set(name, study, rows, work / "search", minutes=minutes / 3, split="val")
    scores = {label: [np.nan_to_num(found[f"{label} at {rate}"]["soft_dice"]) for rate in RATES] for label in own}
    (work / "rates.json").write_text(json.dumps({label: RATES[np.argmax(row)] for label, row in scores.items()}))
    print(table(["val soft Dice", *map(str, RATES)], [[label, *row] for label, row in scores.items()]))


def whole_table(study, name, work, **budget):
    rates = json.loads((work / "rates.json").read_text()) if (work / "rates.json").exists() else {}
    rows = {label: with_rate(settings, rates.get(label, RATES[0])) for label, settings in trainings(name).items()}
    fusions = under_fusions("tms", rows.pop("tms"), ("weighted", "averaging", "constraint"))
    show(run_set(name, study, fusions | rows, work / "table", **budget))


def careless(mask, rng):
    """A simulated slip of the hand: off by a third of the structure's radius, and up to as much too large or small."""
    radius, angle = np.sqrt(mask.sum() / np.pi), rng.uniform(0, 2 * np.pi)
    depth = ndimage.distance_transform_edt(mask) - ndimage.distance_transform_edt(~mask)
    moved = ndimage.shift(depth, radius / 3 * np.array([np.sin(angle), np.cos(angle)]), order=1, mode="nearest")
    return moved > radius / 3 * rng.uniform(-1, 1)


def spoiled_study(study, folder, spoiled, dropped):
    """Only train and val change. Test is always the same eight raters, who are never spoiled."""
    with study.open(newline="") as file:
        rows = list(csv.DictReader(file))
    rng, kept = np.random.default_rng(0), []
    suspects = rng.choice(sorted({row["rater"] for row in rows}), 2, replace=False).tolist()
    (folder / "masks").mkdir(parents=True, exist_ok=True)
    for case in dict.fromkeys(row["case"] for row in rows):
        own = [row for row in rows if row["case"] == case]
        if own[0]["split"] == "test":
            own = [row for row in own if row["rater"] not in suspects]
        else:
            own = [own[index] for index in sorted(rng.permutation(len(own))[round(dropped * len(own)) :])]
        for row in own:
            image, mask = (study.parent.resolve() / row[key] for key in ("image", "mask"))
            if row["rater"] in suspects[:spoiled]:
                values, mask = np.asarray(Image.open(mask)), folder.resolve() / "masks" / f"{len(kept)}.png"
                Image.fromarray(careless(values > 0, rng) * values.max()).save(mask)
            kept.append(row | {"image": image, "mask": mask})
    with (folder / "manifest.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, list(kept[0]))
        writer.writeheader()
        writer.writerows(kept)
    return folder / "manifest.csv"


def careless_raters(study, work, **budget):
    rows = under_fusions("published loss", PUBLISHED | RAW, ("weighted", "averaging"))
    rows |= under_fusions("our loss", RAW, ("pooled", "weighted", "averaging"))
    panels = {"as drawn": (0, 0), "one careless": (1, 0), "two careless": (2, 0), "half the ratings": (0, 0.5)}
    for label, faults in panels.items():
        print(f"\n{label}\n")
        show(run(spoiled_study(study, work / label, *faults), rows, work / label / "comparison", **budget))


def show(found):
    def cell(row, key):
        return f"{row[key]:.3f}" + (f" ± {row[f'{key}_sd']:.3f}" if row["seeds"] > 1 else "")

    rows = [[label, *(cell(row, key) for key in SCORES), f"{row['steps']:.0f}"] for label, row in found.items()]
    print(table(["", *SCORES, "steps"], rows), flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--sets", nargs="+", default=list(BUDGETS))
    parser.add_argument("--parts", nargs="+", default=["search", "table", "careless"])
    parser.add_argument("--minutes", type=float)
    parser.add_argument("--seeds", type=int)
    arguments = parser.parse_args()
    logging.basicConfig(format="%(asctime)s %(message)s")
    logging.getLogger("trustseg.workflows.compare").setLevel(logging.INFO)
    for name in arguments.sets:
        study, work = manifest(arguments.data, name), arguments.work / name
        minutes, seeds = arguments.minutes or BUDGETS[name][0], arguments.seeds or BUDGETS[name][1]
        print(f"\n{name}, {minutes:g} min, {seeds} seed(s), {hardware()}\n")
        if "search" in arguments.parts:
            search(study, name, work, minutes)
        if "table" in arguments.parts:
            whole_table(study, name, work, minutes=minutes, seeds=seeds)
        if "careless" in arguments.parts and name == "cells":
            careless_raters(study, work, minutes=minutes, seeds=seeds)


if __name__ == "__main__":
    main()
