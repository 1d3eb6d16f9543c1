"""How well a checker orders other models' outputs, and what memory its reader takes. own_model.md has the figures.

    python benchmarks/own_model.py DATA WORK hearts lungs nnunet medium large [--nnunet NNUNET] [--readers FOLDER]

NNUNET is the folder that nnunet.py wrote. A set's reader is trained by its first `calibrate`, and serves the others,
which would train the same one. FOLDER may hold those of an earlier run, as `hearts-reader` and so on.
"""

import argparse
import json
import shutil
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import whole_body
from PIL import Image
from sets import manifest, table

import trustseg
from trustseg.metrics import aurc

REDRAWS = 1000
BRIEFLY = (  # the memory of a reader's networks doesn't depend on how long they train
    "import runpy; from trustseg.training import loop, reader; loop._CHECKS = (); "
    "reader._MOST_PIXELS, reader._LEAST_STEPS = 2e5, 1; "
    "runpy.run_module('trustseg', run_name='__main__')"
)
HEADER = ["Outputs", "Order", "Gain in the weakest class's Dice", "Gain in mean Dice"]


def gain(risks: np.ndarray, doubts: np.ndarray) -> float:
    """The share of what a perfect order gains in AURC over a random one."""
    random = aurc(risks, np.zeros(len(risks)))
    return (random - aurc(risks, doubts)) / (random - aurc(risks, risks))


def gains(rows: list[dict], doubts: list[float] | None = None) -> list[str]:
    """Of the list's own order, or of other `doubts`, with 95% intervals over the groups."""
    order = np.array(doubts or [-row["rank"] for row in rows])
    weakest = [min(row[key] for key in row if key == "dice" or key.startswith("dice_")) for row in rows]
    groups = np.array([row["group"] for row in rows])
    members, rng = [np.flatnonzero(groups == group) for group in np.unique(groups)], np.random.default_rng(0)
    draws = [np.concatenate([members[at] for at in own]) for own in rng.choice(len(members), (REDRAWS, len(members)))]
    cells = []
    for risks in (1 - np.array(weakest), 1 - np.array([row["dice"] for row in rows])):
        low, high = np.quantile([gain(risks[own], order[own]) for own in draws], [0.025, 0.975])
        cells.append(f"{gain(risks, order):.0%} ({low:.0%} to {high:.0%})")
    return cells


def confidence(probability: np.ndarray) -> list[float]:
    """The soft Dice confidence (arXiv 2402.10665) of each foreground class."""
    mask = probability.argmax(0)
    pairs = [(own, mask == label) for label, own in enumerate(probability) if label]
    return [2 * own[marked].sum() / (own.sum() + marked.sum()) for own, marked in pairs]


def calibrate(given: argparse.Namespace, name: str, outputs: Path, study: Path, title: str, **options):
    reader = (given.readers or given.work) / f"{name}-reader"
    checker = given.work / f"{name}-{title}"
    result = trustseg.calibrate(outputs, study, checker, reader=reader if reader.exists() else None, **options)
    if not reader.exists():
        shutil.copytree(checker / "reader", reader)
    print(name, title, "reader's Dice", [fit.reader_dice for fit in result.model.assessor.structures.values()])
    return result


def coverage(split: str, rows: list[dict]) -> list[list[object]]:
    """A row for each class. An unfamiliar image or a class of odd size has no range."""
    lines = []
    for column in (column for column in rows[0] if column.startswith("sizes_covered_")):
        name = column.removeprefix("sizes_covered_")
        covered = np.array([row[column] for row in rows], float)
        missed = np.nanmean(np.array([row[f"outer_missed_{name}"] for row in rows], float))
        stated = np.isfinite(covered).sum()
        lines.append([split, name, f"{stated} of {len(rows)}", np.nanmean(covered), missed])
    return lines


def hearts(given: argparse.Namespace) -> None:
    study, outputs = manifest(given.data, "hearts-outputs"), given.data / "hearts-outputs/small-unet"
    model = calibrate(given, "hearts", outputs, study, "checker").model
    test = trustseg.evaluate(model, study, predictions=outputs, min_dice=0.7)
    print(table(HEADER, [["hearts-outputs", "trustseg, from masks", *gains(test.rows)]]))
    print(table(["Split", "Class", "Cases with a range", "Share that it holds", "Missed"], coverage("test", test.rows)))
    print({key: test.metrics[key] for key in ("accepted_share", "accepted_poor_share", "expected_dice_absolute_error")})


def lungs(given: argparse.Namespace) -> None:
    study, cells = manifest(given.data, "lungs"), []
    for maps in sorted((given.data / "lungs/outputs").iterdir()):
        (masks := given.work / f"{maps.name}-masks").mkdir()
        for path in maps.iterdir():
            Image.fromarray(np.uint8(np.asarray(Image.open(path).convert("L")) > 127)).save(masks / path.name)
        for kind, outputs in (("masks", masks), ("maps", maps)):
            model = calibrate(given, "lungs", outputs, study, f"{maps.name}-{kind}").model
            rows = trustseg.evaluate(model, study, predictions=outputs).rows
            cells.append([f"lungs, {maps.name}", f"trustseg, from {kind}", *gains(rows)])
    print(table(HEADER, cells))


def nnunet(given: argparse.Namespace) -> None:
    """Val and test together, each group judged by the others."""
    study, outputs, cells = manifest(given.data, "hippocampus"), given.work / "nnunet-outputs", []
    for split in ("val", "test"):
        shutil.copytree(given.nnunet / "predicted" / split, outputs, dirs_exist_ok=True)
    for kind, pattern in (("masks", "{case}.nii.gz"), ("probabilities", "")):
        rows = calibrate(given, "hippocampus", outputs / pattern, study, kind, split="all").evaluation.rows
        cells.append(["nnU-Net", f"trustseg, from {kind}", *gains(rows)])
    by_class = np.array([confidence(np.load(outputs / f"{row['case']}.npz")["probabilities"]) for row in rows])
    for title, own in (("mean", by_class.mean(1)), ("lowest", by_class.min(1))):
        cells.append(["nnU-Net", f"Soft Dice confidence, the classes' {title}", *gains(rows, (1 - own).tolist())])
    print(table(HEADER, cells))


def peak_gigabytes(*words: object) -> float:
    """Of a command and the processes that it starts, together."""
    line = [sys.executable, "-c", BRIEFLY, *map(str, words)]
    process, peak = psutil.Popen(line, stdout=subprocess.DEVNULL), 0
    while process.poll() is None:
        with suppress(psutil.Error):
            peak = max(peak, sum(one.memory_info().rss for one in (process, *process.children(recursive=True))))
        time.sleep(0.2)
    if process.returncode:
        raise SystemExit(f"trustseg {words[0]} failed.")
    return peak / 1e9


def generate(folder: Path, shape: tuple[int, ...], classes: int, seeds: range) -> None:
    """Write an nnU-Net raw data set of whole_body.py's anatomy, and a model's masks of it."""
    levels = np.r_[-100, np.random.default_rng(0).integers(-50, 400, classes)].astype(np.int16)
    for seed in seeds:
        drawn = whole_body.label_map(shape, seed, 0.7)
        drawn[drawn > classes] = 0
        image = levels[drawn] + np.random.default_rng(seed).integers(0, 40, shape, np.int16)
        whole_body.save(folder / f"study/imagesTr/case{seed}_0000.nii.gz", image)
        whole_body.save(folder / f"study/labelsTr/case{seed}.nii.gz", drawn)
        whole_body.save(folder / f"outputs/case{seed}.nii.gz", np.roll(drawn, 1, 0))
    labels = {name: label for label, name in enumerate(["background", *whole_body.NAMES[:classes]])}
    (folder / "study/dataset.json").write_text(json.dumps({"labels": labels, "channel_names": {"0": "CT"}}))


def briefly_calibrated(folder: Path, shape: tuple[int, ...], classes: int) -> Path:
    if not (folder / "study/dataset.json").exists():
        generate(folder, shape, classes, range(6))
    peak = peak_gigabytes("calibrate", folder / "outputs", folder / "study", "--out", folder / "checker")
    print(f"calibrate, {shape}, {classes} classes: {peak:.2f} GB; reader: {(folder / 'checker/reader').exists()}")
    return folder / "checker"


def medium(given: argparse.Namespace) -> None:
    briefly_calibrated(given.work / "medium", (256, 256, 200), 25)


def large(given: argparse.Namespace) -> None:
    checker, body = briefly_calibrated(given.work / "small", (96, 96, 40), 100), given.work / "body"
    if not body.exists():
        whole_body.write_data(body, (512, 512, 300))
    words = "predict", checker, body / "large-study/imagesTr", "--predictions", body / "large-one-file"
    print(f"predict, 512×512×300, 100 classes: {peak_gigabytes(*words, '--out', given.work / 'review'):.2f} GB")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (hearts, lungs, nnunet, medium, large)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for argument in ("data", "work", "--nnunet", "--readers"):
        parser.add_argument(argument, type=Path)
    parser.add_argument("parts", nargs="+", choices=parts)
    arguments = parser.parse_args()
    arguments.work.mkdir(parents=True, exist_ok=True)
    for part in arguments.parts:
        parts[part](arguments)
