"""Small generated studies, and settings that train on them in seconds."""

import csv

import nibabel
import numpy as np
from PIL import Image

# `select` keeps a study of any size to one network, which is quickest.
TINY = {
    "network": {"encoder": None, "widths": [8, 12, 16]},
    "training": {"batch": 8, "learning_rate": 0.02, "head_rate": 2, "precision": "fp32", "select": "soft_dice"},
    "augmentation": {"rotation": 0, "zoom": 0, "shift": 0, "intensity": 0},
}
REACH = {"small": -1.5, "middle": 0.0, "large": 1.5}  # simulated raters


def tiny(**sections):
    return {name: TINY.get(name, {}) | sections.get(name, {}) for name in {*TINY, *sections}}


def blob(rng, shape=(32, 32)):
    """An image of a bright ball, and the signed distance to its edge, positive inside."""
    centre = [rng.uniform(0.35, 0.65) * side for side in shape]
    distance = np.sqrt(sum((axis - at) ** 2 for axis, at in zip(np.indices(shape), centre, strict=True)))
    inside = rng.uniform(5, 8) - distance
    return (60 + 130 / (1 + np.exp(-inside)) + rng.normal(0, 5, shape)).astype(np.uint8), inside


def save(path, array, affine=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.name.endswith(".nii.gz"):
        nibabel.save(nibabel.Nifti1Image(array, np.eye(4) if affine is None else affine), path)
    else:
        Image.fromarray(array).save(path)
    return path


def by_reach(inside, number):
    return {(rater, "ball"): inside + reach > 0 for rater, reach in REACH.items()}


def write_study(folder, draw=by_reach, splits=(24, 6, 6), shapes=((32, 32),), ending=".png", affine=None, seed=0):
    """`draw(inside, number)` gives {(rater, structure): mask}. Returns the manifest."""
    rng, rows = np.random.default_rng(seed), []
    names = [name for name, count in zip(("train", "val", "test"), splits, strict=True) for _ in range(count)]
    for number, split in enumerate(names):
        image, inside = blob(rng, shapes[number % len(shapes)])
        case = f"c{number:02}"
        save(folder / "images" / f"{case}{ending}", image, affine)
        for (rater, structure), mask in draw(inside, number).items():
            path = f"masks/{structure}/{rater}/{case}{ending}"
            save(folder / path, mask.astype(np.uint8), affine)
            rows.append([case, split, f"images/{case}{ending}", rater, structure, path])
    return write_rows(folder / "study.csv", [["case", "split", "image", "rater", "structure", "mask"], *rows])


def write_rows(path, rows):
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(rows)
    return path


def read_rows(path):
    with path.open(encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))
