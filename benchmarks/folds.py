"""Trust from cross-validation, and at a new site, with the product's own commands. folds.md has the figures.

    python benchmarks/folds.py DATA WORK hippocampus stare site

A model that is already in WORK is used again.
"""

import argparse
import csv
import json
from pathlib import Path

import numpy as np
from PIL import Image
from sets import command, hardware, manifest, part_of, table

from trustseg.transforms.corruptions import corrupt, noise

HELD = ("outer_missed", "expected_dice_coverage", "size_coverage", "unfamiliar_share", "accepted_share")
NOISY = ("noisy_unfamiliar", "noisy_for_review")
CALIBRATED_ON = 15


def trained(data: Path, out: Path, *options: object) -> Path:
    if not (out / "model.json").exists():
        command("train", data, "--out", out, *options)
    return out


def evaluated(model: Path, data: Path, out: Path, *options: object) -> dict:
    command("evaluate", model, data, "--out", out, *options)
    return json.loads((out / "metrics.json").read_text())


def out_of_fold(model: Path) -> dict:
    return json.loads((model / "cross-validation" / "metrics.json").read_text())


def show(title: str, rows: dict[str, dict], keys: tuple[str, ...]) -> None:
    cells = [[name, *("-" if own.get(key) is None else own[key] for key in keys)] for name, own in rows.items()]
    print(f"\n## {title} ({hardware()})\n\n{table(['', *keys], cells)}\n", flush=True)


def hippocampus(data: Path, work: Path) -> None:
    study = manifest(data, "hippocampus")
    model = trained(study, work / "hippocampus", "--folds", 3, "--minutes", 20)
    rows = {"out of fold": out_of_fold(model), "test": evaluated(model, study, work / "hippocampus-test")}
    for measure in ("mask", "class"):
        rows[f"test, --measure {measure}"] = evaluated(
            model, study, work / f"hippocampus-{measure}", "--measure", measure
        )
    show("hippocampus", rows, ("dice", "soft_dice", "expected_dice_error", *HELD, "accepted_dice"))


def stare_model(data: Path, work: Path) -> Path:
    return trained(manifest(data, "retina/stare"), work / "stare", "--folds", 4, "--minutes", 10)


def stare(data: Path, work: Path) -> None:
    show(
        "stare",
        {"out of fold": out_of_fold(stare_model(data, work))},
        ("dice", "soft_dice", "left_out_rater_dice", *HELD),
    )


def site(data: Path, work: Path) -> None:
    """The stare model on drive: calibrated on the first photos, and measured on the others."""
    drive, old, new = manifest(data, "retina/drive"), stare_model(data, work), work / "stare-on-drive"
    study = part_of(drive, work / "drive.csv", lambda row: "val" if int(row["case"]) <= CALIBRATED_ON else "test")
    if not (new / "model.json").exists():
        command("calibrate", old, study, "--out", new)
    noisy, rows = work / "noisy", {}
    noisy.mkdir(exist_ok=True)
    for path in sorted((drive.parent / "images").iterdir())[CALIBRATED_ON:]:
        array = corrupt(np.array(Image.open(path)), noise, 0, np.random.default_rng(0))  # the mildest of five
        Image.fromarray(array).save(noisy / f"{path.stem}.png")
    for name, model in (("before", old), ("after", new)):
        rows[name] = evaluated(model, study, work / f"drive-{name}")
        command("predict", model, noisy, "--out", work / f"noisy-{name}")
        with (work / f"noisy-{name}" / "review.csv").open(encoding="utf-8-sig") as file:
            flags = [(row["unfamiliar"] == "True", row["decision"] == "review") for row in csv.DictReader(file)]
        rows[name] |= dict(zip(NOISY, np.mean(flags, 0).tolist(), strict=True))
    show("stare's model on drive", rows, ("dice", "ece_near", "expected_dice_absolute_error", *HELD, *NOISY))


if __name__ == "__main__":
    parts = {part.__name__: part for part in (hippocampus, stare, site)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("parts", nargs="+", choices=parts)
    arguments = parser.parse_args()
    arguments.work.mkdir(parents=True, exist_ok=True)
    for name in arguments.parts:
        parts[name](arguments.data, arguments.work)
