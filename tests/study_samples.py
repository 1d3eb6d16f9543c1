"""Tiny studies on disk, for the tests of manifests, layouts, labels and checks."""

import zlib

import nibabel
import numpy as np
from PIL import Image

from trustseg.arrays import IGNORE
from trustseg.study.checks.inspection import inspect
from trustseg.study.loading import load_case
from trustseg.study.options import DataOptions

SIDE = 16


def square(value=255, start=4, side=4, dtype=np.uint8):
    mask = np.zeros((SIDE, SIDE), dtype)
    mask[start : start + side, start : start + side] = value
    return mask


def save(path, array):
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.name.endswith(".nii.gz"):
        nibabel.save(nibabel.Nifti1Image(array, np.eye(4)), path)
    elif path.suffix == ".npy":
        np.save(path, array)
    else:
        (array if isinstance(array, Image.Image) else Image.fromarray(array)).save(path)
    return path


def noise(key, shape=(SIDE, SIDE)):
    return np.random.default_rng(zlib.crc32(str(key).encode())).integers(0, 256, shape, dtype=np.uint8)


def files(root, images=(), masks=()):
    """Distinct images, and masks that each hold one square."""
    for name in images:
        save(root / name, noise(name))
    for name in masks:
        save(root / name, square())
    return root


def study_of(root, masks, ending="png"):
    """Write {case: {rater: mask}} as images/ and masks/<rater>/."""
    for case, drawn in masks.items():
        first = next(iter(drawn.values()))
        save(root / "images" / f"{case}.png", noise(case, np.shape(first)[:2]))
        for rater, mask in drawn.items():
            save(root / "masks" / rater / f"{case}.{ending}", mask)
    return root


def manifest(root, *lines, name="study.csv"):
    (root / name).write_text("\n".join(lines) + "\n", encoding="utf-8")
    return root / name


def look(data, structures=None, split=None, seed=0, **options):
    return inspect(data, DataOptions(**options), structures=structures, split=split, seed=seed)


def clean(data, **options):
    inspection = look(data, **options)
    inspection.raise_errors()
    return inspection.study


def found(inspection, severity):
    return sorted((p.kind, p.case, p.rater) for p in inspection.problems if p.severity == severity)


def outline(study):
    """{case: raters}"""
    return {case.name: sorted(rating.rater for rating in case.ratings) for case in study.cases}


def masks_of(study, case=0, structure="foreground"):
    """(R, *spatial), all IGNORE for whoever did not rate."""
    loaded = load_case(study, study.cases[case])
    masks = np.full((len(study.raters), *loaded.image.geometry.shape), IGNORE, np.uint8)
    masks[loaded.rated[structure]] = loaded.drawn[structure]
    return masks
