"""How often each class's 90% size range holds the raters' size, for another model's masks. promises.md has the figures.

    python benchmarks/size_ranges.py hearts-outputs/small-unet hearts-outputs/manifest.csv WORK

`calibrate` uses the val split, and judges each patient by the others. The test split then judges the checker.
"""

import argparse
from pathlib import Path

import numpy as np
from sets import table

import trustseg

PREFIX = "sizes_covered_"


def coverage(split: str, rows: list[dict]) -> list[list[object]]:
    """A row for each class. An unfamiliar image or a class of odd size has no range."""
    lines = []
    for column in (column for column in rows[0] if column.startswith(PREFIX)):
        name = column.removeprefix(PREFIX)
        covered = np.array([row[column] for row in rows], float)
        missed = np.nanmean(np.array([row[f"outer_missed_{name}"] for row in rows], float))
        stated = np.isfinite(covered).sum()
        lines.append([split, name, f"{stated} of {len(rows)}", np.nanmean(covered), missed])
    return lines


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("outputs", "manifest", "work"):
        parser.add_argument(name, type=Path)
    given = parser.parse_args()
    checker = given.work / "checker"
    val = trustseg.calibrate(given.outputs, given.manifest, checker).evaluation
    test = trustseg.evaluate(checker, given.manifest, given.work / "test", predictions=given.outputs, split="test")
    header = ["Split", "Class", "Cases with a range", "Share that it holds", "Marks outside the outer outline"]
    print(table(header, coverage("val", val.rows) + coverage("test", test.rows)))
    print(test.summary)


if __name__ == "__main__":
    main()
