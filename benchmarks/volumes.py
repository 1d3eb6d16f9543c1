"""3D beside 2D: lidc's nodules are stacked into volumes, and both models are scored on the same test slices.

    python benchmarks/volumes.py DATA WORK [--minutes 5] [--flat MODEL]

Both models train for the same time, unless --flat gives a 2D one. The export has no spacing, so the volumes are given
a nominal 1 × 1 × 2 mm.
"""

import argparse
import csv
import re
from collections import defaultdict
from pathlib import Path

import nibabel
import numpy as np
from PIL import Image
from sets import command, flags, hardware, manifest, table

import trustseg
from trustseg import metrics


def stack(source, folder):
    """Write the volumes and their manifest. Returns the test nodules' folders."""
    nodules = defaultdict(lambda: defaultdict(dict))
    with source.open(encoding="utf-8") as file:
        for row in csv.DictReader(file):
            name, number = re.fullmatch(r"(.*)_slice-(\d+)", row["case"]).groups()
            files = nodules[name, row["group"], row["split"]]
            files["image"][int(number)], files[f"mask-{row['rater']}"][int(number)] = row["image"], row["mask"]
    nodules = {key: files for key, files in nodules.items() if len(files["image"]) > 1}  # one slice is no volume
    rows = [["case", "group", "split", "image", "rater", "mask"]]
    for (name, group, split), files in nodules.items():
        (folder / name).mkdir(parents=True, exist_ok=True)
        for kind, slices in files.items():
            if not (target := folder / name / f"{kind}.nii.gz").exists():
                volume = np.dstack([Image.open(source.parent / slices[n]).convert("L") for n in sorted(slices)])
                nibabel.save(nibabel.Nifti1Image(volume, np.diag([1.0, 1, 2, 1])), target)
            if kind != "image":
                rows.append([name, group, split, f"{name}/image.nii.gz", kind, f"{name}/{kind}.nii.gz"])
    with (folder / "manifest.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(rows)
    return [folder / name for name, _, split in nodules if split == "test"]


def read(path):
    return np.asarray(nibabel.load(path).dataobj)


def predict(model, path, by_slice):
    if by_slice:
        results = [model.predict(plane) for plane in np.moveaxis(read(path), -1, 0)]
        return np.stack([r.probability for r in results], -1), np.stack([r.aleatoric for r in results], -1)
    result = model.predict(path)
    return result.probability, result.aleatoric


def score(model, nodules, by_slice):
    slices, volumes = [], []
    for nodule in nodules:
        masks = np.array([read(path) > 0 for path in sorted(nodule.glob("mask-*"))], np.uint8)
        probability, aleatoric = predict(model, nodule / "image.nii.gz", by_slice)
        volumes.append(metrics.soft_dice(probability, masks))
        for z in range(masks.shape[-1]):
            panel = masks[..., z]
            slices.append((metrics.soft_dice(probability[..., z], panel), metrics.ncc(aleatoric[..., z], panel)))
    return [len(slices), *np.nanmean(slices, 0).tolist(), float(np.mean(volumes))]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--minutes", type=float, default=5)
    parser.add_argument("--flat", type=Path)
    arguments = parser.parse_args()
    source, work = manifest(arguments.data, "lidc"), arguments.work
    nodules, rows = stack(source, work / "volumes"), []
    for name, study in (("3D", work / "volumes" / "manifest.csv"), ("2D", source)):
        model = arguments.flat if name == "2D" and arguments.flat else work / name
        if not (model / "model.json").exists():
            command("train", study, "--out", model, "--minutes", arguments.minutes, *flags("lidc"))
        rows.append([name, *score(trustseg.load(model), nodules, by_slice=name == "2D")])
        print(rows[-1], flush=True)
    print(f"{len(nodules)} test nodules, {hardware()}\n")
    print(table(["", "slices", "soft Dice by slice", "NCC by slice", "soft Dice by volume"], rows))


if __name__ == "__main__":
    main()
