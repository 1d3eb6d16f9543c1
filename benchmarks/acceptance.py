"""How many reviews does a plain `train` spare, and at what Dice, beside an earlier release in the same minutes?

    python benchmarks/acceptance.py DATA WORK --release CHECKOUT --minutes 10 --sets hippocampus cells hearts lidc

Each version trains and evaluates with its own code and defaults. A case is poor if the Dice of its weakest class is
below 0.8, which the release doesn't report. lidc is evaluated on every fourth slice. Finished steps are not repeated.
"""

import argparse
import json
import os
import subprocess
import time
from pathlib import Path

from sets import command_line, flags, hardware, manifest, part_of, read_rows

_EVERY = {"lidc": 4}
_COLUMNS = ("Set", "Version", "Minutes", "Steps", "Dice", "Accepted", "Accepted and poor", "Patients behind it")


def run(checkout: Path, log: Path, *words: object) -> None:
    with log.open("a", encoding="utf-8") as file:
        environment = os.environ | {"PYTHONPATH": str(checkout.resolve() / "src")}
        if subprocess.run(command_line(*words), env=environment, stdout=file, stderr=file, check=False).returncode:
            raise SystemExit(f"trustseg {words[0]} failed: see {log}.")


def to_evaluate(source: Path, target: Path, split: str, every: int) -> Path:
    names = list(dict.fromkeys(row["case"] for row in read_rows(source) if row["split"] == split))
    chosen = set(names[::every])
    return part_of(source, target, lambda row: split if row["case"] in chosen else None)


def measure(name: str, checkout: Path, folder: Path, arguments: argparse.Namespace) -> list[object]:
    folder.mkdir(parents=True, exist_ok=True)
    study, model, scores = manifest(arguments.data, name), folder / "model", folder / arguments.split
    length = ("--epochs", arguments.epochs) if arguments.epochs else ("--minutes", arguments.minutes)
    if not (model / "model.json").exists():
        started = time.monotonic()
        run(checkout, folder / "log.txt", "train", study, *flags(name), *length, "--out", model)
        (folder / "seconds.txt").write_text(str(time.monotonic() - started), encoding="utf-8")
    if not (scores / "metrics.json").exists():
        cases = to_evaluate(study, folder / "cases.csv", arguments.split, _EVERY.get(name, 1))
        run(checkout, folder / "log.txt", "evaluate", model, cases, "--split", arguments.split, "--out", scores)
    stored, metrics = (json.loads(path.read_bytes()) for path in (model / "model.json", scores / "metrics.json"))
    minutes = float((folder / "seconds.txt").read_text(encoding="utf-8")) / 60
    figures = (metrics.get(key) for key in ("dice", "accepted_share", "accepted_poor_share"))
    shown = ["" if figure is None else f"{figure:.3f}" for figure in figures]
    return [f"{minutes:.1f}", stored["provenance"]["steps"], *shown, stored["trust"]["results"]["groups"]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--release", type=Path, help="a checkout of the release to compare with")
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--epochs", type=int, help="in place of --minutes")
    parser.add_argument("--sets", nargs="+", default=["hippocampus", "cells", "hearts", "lidc"])
    parser.add_argument("--split", default="test")
    arguments = parser.parse_args()
    versions = {"this": Path(__file__).parents[1]} | ({"release": arguments.release} if arguments.release else {})
    length = f"{arguments.epochs}-epochs" if arguments.epochs else f"{arguments.minutes:g}-minutes"
    print(f"{hardware()}\n\n| {' | '.join(_COLUMNS)} |\n|{' --- |' * len(_COLUMNS)}", flush=True)
    for name in arguments.sets:
        for version, checkout in versions.items():
            row = [name, version, *measure(name, checkout, arguments.work / f"{name}-{length}-{version}", arguments)]
            print(f"| {' | '.join(map(str, row))} |", flush=True)


if __name__ == "__main__":
    main()
