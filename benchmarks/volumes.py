"""Volumes with the plain commands. volumes.md has the figures.

    python benchmarks/volumes.py DATA WORK hearts hippocampus lidc

A model that is already in WORK is used again. `lidc` needs DATA/lidc-scanners.csv, with the columns group, pixel_mm and
slice_mm.
"""

import argparse
import csv
import json
import re
from collections import defaultdict
from functools import partial
from pathlib import Path

import nibabel
import numpy as np
from folds import evaluated, show, trained
from PIL import Image
from sets import flags, manifest, part_of

import trustseg
from trustseg import metrics

SCORES = ("dice", "hd95", "steps", "network")


def scored(model: Path, study: Path, split: str) -> dict:
    description = json.loads((model / "model.json").read_text())
    network = "3D" if description["plan"]["input"]["slices"] is None else "slices"
    found = evaluated(model, study, model.with_name(f"{model.name}-{split}"), "--split", split)
    return found | {"steps": description["provenance"]["steps"], "network": network}


def plain(name: str, options: argparse.Namespace) -> None:
    study = manifest(options.data, name)
    model = trained(study, options.work / name, "--minutes", options.minutes or 10)
    show(name, {split: scored(model, study, split) for split in ("val", "test")}, SCORES)


def stack(source: Path, scanners: Path, folder: Path) -> list[Path]:
    """Write each nodule's slices as a volume, with a manifest for each form. Returns the test nodules' folders."""
    with scanners.open(encoding="utf-8") as file:
        spacings = {row["group"]: (row["pixel_mm"], row["pixel_mm"], row["slice_mm"]) for row in csv.DictReader(file)}
    nodules, split_of = defaultdict(lambda: defaultdict(dict)), {}
    with source.open(encoding="utf-8") as file:
        for row in csv.DictReader(file):
            name, number = re.fullmatch(r"(.*)_slice-(\d+)", row["case"]).groups()
            files = nodules[name, row["group"], row["split"]]
            files["image"][int(number)], files[f"mask-{row['rater']}"][int(number)] = row["image"], row["mask"]
    # One slice is no volume.
    nodules = {key: own for key, own in nodules.items() if len(own["image"]) > 1 and all(spacings.get(key[1], [""]))}
    rows = [["case", "group", "split", "image", "rater", "mask"]]
    for (name, group, split), files in nodules.items():
        (folder / name).mkdir(parents=True, exist_ok=True)
        split_of[name] = split
        for kind, slices in files.items():
            if not (target := folder / name / f"{kind}.nii.gz").exists():
                volume = np.dstack([Image.open(source.parent / slices[n]).convert("L") for n in sorted(slices)])
                nibabel.save(nibabel.Nifti1Image(volume, np.diag([*map(float, spacings[group]), 1])), target)
            if kind != "image":
                rows.append([name, group, split, f"{name}/image.nii.gz", kind, f"{name}/{kind}.nii.gz"])
    with (folder / "manifest.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(rows)
    part_of(source, folder / "slices.csv", lambda row: split_of.get(row["case"].rpartition("_slice")[0]))
    return [folder / name for name, _, split in nodules if split == "test"]


def read(path: Path) -> np.ndarray:
    return np.asarray(nibabel.load(path).dataobj)


def by_slice(model: trustseg.Model, nodules: list[Path], as_volume: bool) -> dict:
    slices, volumes = [], []
    for nodule in nodules:
        masks, path = (
            np.array([read(path) > 0 for path in sorted(nodule.glob("mask-*"))], np.uint8),
            nodule / "image.nii.gz",
        )
        if as_volume:
            probability, aleatoric = (result := model.predict(path)).probability, result.aleatoric
        else:
            results = [model.predict(plane) for plane in np.moveaxis(read(path), -1, 0)]
            probability, aleatoric = (
                np.stack([getattr(r, key) for r in results], -1) for key in ("probability", "aleatoric")
            )
        volumes.append(metrics.soft_dice(probability, masks))
        for z in range(masks.shape[-1]):
            panel = masks[..., z]
            slices.append((metrics.soft_dice(probability[..., z], panel), metrics.ncc(aleatoric[..., z], panel)))
    soft_dice, ncc = np.nanmean(slices, 0).tolist()
    return {"slices": len(slices), "soft_dice": soft_dice, "ncc": ncc, "soft_dice_by_nodule": float(np.mean(volumes))}


def lidc(options: argparse.Namespace) -> None:
    """The same slices as volumes and as pictures, trained for the same time."""
    folder, rows = options.work / "volumes", {}
    nodules = stack(manifest(options.data, "lidc"), options.data / "lidc-scanners.csv", folder)
    for name, study in (("3D", "manifest.csv"), ("2D", "slices.csv")):
        model = trained(folder / study, options.work / name, "--minutes", options.minutes or 5, *flags("lidc"))
        loaded = trustseg.load(model)
        rows[name] = by_slice(loaded, nodules, name == "3D") | {"steps": loaded.provenance["steps"]}
    show(f"lidc, {len(nodules)} test nodules", rows, tuple(rows["3D"]))


if __name__ == "__main__":
    parts = {name: partial(plain, name) for name in ("hearts", "hippocampus")} | {"lidc": lidc}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("parts", nargs="+", choices=parts)
    parser.add_argument("--minutes", type=float)
    arguments = parser.parse_args()
    arguments.work.mkdir(parents=True, exist_ok=True)
    for part in arguments.parts:
        parts[part](arguments)
