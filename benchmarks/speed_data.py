"""What speed.py works on: generated stand-ins for the real sets, briefly trained models, and folders of inputs."""

import csv
import itertools
import shutil
import subprocess
from pathlib import Path

import nibabel
import numpy as np
from PIL import Image
from scale import ball
from sets import command_of, flags, manifest, part_of

import trustseg

OWN = Path(trustseg.__file__).parents[1]
# The shape of an image, the simulated raters, and the cases in train, val and test.
STAND_INS = {
    "lidc": ((128, 128), 4, (1500, 200, 300)),
    "cells": ((256, 256), 10, (73, 19, 24)),
    "hearts": ((192, 192, 10), 1, (20, 8, 32)),
}
_MOST_CASES = {"train": 600, "val": 150}  # of a model's training, which would otherwise go on reading


def generate(data):
    """Noisy balls in images of the real sets' sizes."""
    rng = np.random.default_rng(0)
    for name, (shape, raters, counts) in STAND_INS.items():
        if manifest(data, name).exists():
            continue
        (folder := data / name).mkdir(parents=True, exist_ok=True)
        splits, rows = np.repeat(["train", "val", "test"], counts), []
        for case, split in enumerate(splits):
            image, inside = ball(rng, shape[:2])
            masks = [(inside > 1 - 0.4 * rater).astype(np.uint8) for rater in range(raters)]
            own, *drawn = (_save(folder / f"{case}-{at}", one, shape) for at, one in enumerate([image, *masks]))
            rows += [[f"c{case}", split, own, rater, mask] for rater, mask in enumerate(drawn)]
        with manifest(data, name).open("w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows([["case", "split", "image", "rater", "mask"], *rows])
    return data


def _save(path, plane, shape):
    if len(shape) == 2:
        Image.fromarray(plane).save(path := path.with_suffix(".png"), compress_level=1)
    else:
        stack = np.stack([np.roll(plane, shift, 0) for shift in range(shape[2])], -1)
        nibabel.save(nibabel.Nifti1Image(stack, np.diag([1.5, 1.5, 10, 1])), path := path.with_suffix(".nii.gz"))
    return path.name


def images(data, name, *splits):
    with manifest(data, name).open(newline="", encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    return list(dict.fromkeys(data / name / row["image"] for split in splits for row in rows if row["split"] == split))


def inputs(work, data, name, count):
    """A folder of `count` images, held-out ones first."""
    if not (folder := work / f"{name}-{count}").exists():
        folder.mkdir()
        for number, path in zip(range(count), itertools.cycle(images(data, name, "test", "val", "train"))):
            shutil.copyfile(path, folder / f"{number:04d}{''.join(path.suffixes)}")
    return folder


def model(work, data, name, minutes, device, source=OWN):
    """With the default settings of the version in `source`. It is trained once, and kept in `work`."""
    folder = work / f"model-{name}{'' if source == OWN else '-release'}"
    if not (folder / "model.json").exists():
        shutil.rmtree(folder, ignore_errors=True)
        chosen = set()
        for split, most in _MOST_CASES.items():
            chosen |= set((own := images(data, name, split))[:: -(-len(own) // most)])
        part = part_of(
            manifest(data, name),
            work / f"{name}.csv",
            lambda row: row["split"] * (data / name / row["image"] in chosen),
        )
        options = "--minutes", minutes, "--device", device, *(flags(name) if name != "hearts" else ())
        train = command_of(source, "train", part, "--out", folder, *options)
        subprocess.run(**train, stdout=subprocess.DEVNULL, check=True)
    return folder
