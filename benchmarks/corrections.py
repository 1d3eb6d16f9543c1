"""Rounds of review at a new site: a stare model goes on from corrections of drive. corrections.md has the figures.

    python benchmarks/corrections.py DATA STARE_MODEL WORK

drive's published masks stand in for a reviewer. Corrections are picked among photos 1 to 25, and Dice is measured on
photos 26 to 40. With --val it is measured on 16 to 25 and they are picked among 1 to 15, for choosing settings.
"""

import argparse
import csv
from pathlib import Path

import numpy as np
from sets import command, hardware, manifest, table

import trustseg
from trustseg.io.read import read_image

ROUNDS, EACH = 3, 5


def dice(model: Path, rows: list[dict]) -> float:
    loaded = trustseg.load(model)
    pairs = ((loaded.predict(row["image"]).mask, read_image(row["mask"]).array[0] > 0) for row in rows)
    return float(np.mean([trustseg.metrics.dice(*pair) for pair in pairs]))


def write(path: Path, rows: list[dict], columns: list[str]) -> Path:
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, columns, restval="corrected", extrasaction="ignore")
        writer.writeheader()
        writer.writerows(rows)
    return path


def suggested(model: Path, pool: list[dict], out: Path) -> list[str]:
    command("predict", model, write(out.with_suffix(".csv"), pool, ["case", "image"]), "--out", out)
    with (out / "outline-next.csv").open(encoding="utf-8-sig") as file:
        return [row["case"] for row in csv.DictReader(file)][:EACH]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("data", "model", "work"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--minutes", type=float, default=1.0, help="for each training")
    parser.add_argument("--arms", nargs="+", default=["suggested", "random", "from the start"])
    parser.add_argument("--val", action="store_true")
    options = parser.parse_args()
    work, drive = options.work, manifest(options.data, "retina/drive").resolve()
    work.mkdir(parents=True, exist_ok=True)
    with drive.open(encoding="utf-8") as file:
        rows = [row | {key: drive.parent / row[key] for key in ("image", "mask")} for row in csv.DictReader(file)]
    pool, held_out = (rows[:15], rows[15:25]) if options.val else (rows[:25], rows[25:])
    shuffled, first, results = (
        np.random.default_rng(0).permutation([r["case"] for r in pool]),
        dice(options.model, held_out),
        [],
    )
    for arm in options.arms:
        model, chosen, scores = options.model, [], []
        for number in range(1, ROUNDS + 1):
            out = work / f"{arm.replace(' ', '-')}-{number}"
            if arm == "from the start":  # on the very cases that were suggested
                command(
                    "train", work / f"suggested-{number}-corrections.csv", "--out", out, "--minutes", options.minutes
                )
            else:
                picked = (
                    suggested(model, pool, work / f"{out.name}-review")
                    if arm == "suggested"
                    else shuffled[len(chosen) :][:EACH]
                )
                chosen += [row for row in pool if row["case"] in picked]
                data = write(work / f"{out.name}-corrections.csv", chosen, ["case", "image", "rater", "mask", "origin"])
                command("train", data, "--from", model, "--out", out, "--minutes", options.minutes)
            scores.append(dice(model := out, held_out))
        results.append([arm, "-" if arm == "from the start" else first, *scores])
    print(f"\n{hardware()}, {options.minutes:g} min for each training, Dice on {len(held_out)} photos\n")
    print(table(["", "before", *(f"round {number}" for number in range(1, ROUNDS + 1))], results))


if __name__ == "__main__":
    main()
