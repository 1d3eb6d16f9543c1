"""Whether decisions move when trust that was fitted in bf16 is used in float32, as by an export or another processor.

    python benchmarks/precision.py DATA WORK

A default network is trained briefly on lidc, and its trust is fitted in bf16. The test split is then predicted in both
precisions, at four targets for the Dice. So that this runs on any processor, a convolution in bf16 is emulated: its
operands and its result are rounded to bf16, and its sums are made in float32, as the instructions make them.
"""

import csv
import sys
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
from sets import manifest, part_of, table

import trustseg
from trustseg.runtime.hardware import Hardware

TARGETS = (0.5, 0.6, 0.7, 0.8)
EPOCHS = 4


def split_of(row: dict[str, str]) -> str | None:
    """One slice of each nodule."""
    return row["split"] if row["case"].endswith("slice-1") else None


def emulated(convolution):
    def convolve(image, weight, bias, *layout):
        if not torch.is_autocast_enabled("cpu"):
            return convolution(image, weight, bias, *layout)
        with torch.autocast("cpu", enabled=False):
            rounded = (None if values is None else values.bfloat16().float() for values in (image, weight, bias))
            return convolution(*rounded, *layout).bfloat16()

    return convolve


def in_precision(precision: str):
    return patch("trustseg.inference.torch_source.describe", lambda device: Hardware(precision=precision))


def measure(data: Path, work: Path, name: str) -> list[object]:
    study, folder = part_of(manifest(data, name), work / f"{name}.csv", split_of), work / name
    if not (folder / "model.json").exists():
        with in_precision("bf16"):
            config = {"training": {"predict_bf16": True}}
            trustseg.train(study, folder, epochs=EPOCHS, config=config, resume=True)
    with study.open(encoding="utf-8") as file:
        images = sorted({row["image"] for row in csv.DictReader(file) if row["split"] == "test"})
    found = []
    for precision in ("bf16", "fp32"):
        with in_precision(precision):
            model = trustseg.load(folder)
        results = [result for target in TARGETS for result in model.predict_many(images, min_dice=target)]
        accepted = np.array([result.decision == "accept" for result in results])
        found.append((accepted, np.array([result.expected_dice for result in results], float)))
    (accepted, expected), (accepted_exactly, expected_exactly) = found
    moved, change = np.count_nonzero(accepted != accepted_exactly), np.abs(expected - expected_exactly)
    return [name, len(accepted), accepted.sum(), moved, f"{np.nanmean(change):.4f}", f"{np.nanmax(change):.4f}"]


if __name__ == "__main__":
    data, work = map(Path, sys.argv[1:3])
    torch.nn.functional.conv2d, torch.nn.functional.conv3d = emulated(torch.conv2d), emulated(torch.conv3d)
    work.mkdir(parents=True, exist_ok=True)
    header = ["Set", "Decisions", "Accepted in bf16", "Moved", "Mean change of expected Dice", "Largest change"]
    print(table(header, [measure(data, work, "lidc")]))
