"""What the benchmarks share: the data sets, running a command, and printing a table. README.md describes the sets."""

import csv
import os
import platform
import subprocess
import sys
import time
from pathlib import Path

from trustseg.study.loading import load_case

READING = {"lidc": {"raters": "anonymous"}, "cells": {}, "fundus": {"raters": "anonymous"}}
READING |= {"surgery": {"ignore": "255,7"}, "streets": {"ignore": "11"}, "hearts": {}, "hippocampus": {}}


def manifest(data: Path, name: str) -> Path:
    return data / name / "manifest.csv"


def read_rows(path: Path) -> list[dict[str, str]]:
    with path.open(newline="", encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def part_of(source: Path, target: Path, split_of) -> Path:
    """A manifest of the rows to which `split_of` gives a split."""
    rows = [row | {"split": split_of(row)} for row in read_rows(source)]
    with target.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        for row in rows:
            if row["split"]:
                writer.writerow(row | {column: source.parent.resolve() / row[column] for column in ("image", "mask")})
    return target


def flags(name: str) -> list[str]:
    return [word for key, value in READING[name].items() for word in (f"--{key}", value)]


def rated_cases(study, cases):
    """The image and the masks of each case, for studies of one structure."""
    for case in cases:
        loaded = load_case(study, case)
        (masks,) = loaded.drawn.values()
        yield loaded.image, masks


def hardware() -> str:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return f"{platform.machine()}, {os.environ.get('OMP_NUM_THREADS', cores)} core(s)"


def table(header: list[str], rows: list[list[object]]) -> str:
    """Markdown."""
    cells = [[f"{cell:.3f}" if isinstance(cell, float) else str(cell) for cell in row] for row in rows]
    return "\n".join("| " + " | ".join(row) + " |" for row in [header, ["---"] * len(header), *cells])


def command_line(*words: object) -> list[str]:
    return [sys.executable, "-m", "trustseg", *map(str, words)]


def command(*words: object) -> tuple[float, float]:
    """Run trustseg as a user would. Returns its seconds and its peak memory in GB."""
    started, process = time.monotonic(), subprocess.Popen(command_line(*words))
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"trustseg {words[0]} failed.")
    return time.monotonic() - started, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9
