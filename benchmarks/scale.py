"""Memory for a large volume, and how time and memory grow with the number of cases. All on generated data.

python benchmarks/scale.py WORK [--only volume|cases]
"""

import argparse
from pathlib import Path

import nibabel
import numpy as np
from PIL import Image
from sets import command, hardware, table

LARGE = (512, 512, 300)
RATERS = 6


def ball(rng, shape):
    """A noisy image of a ball, and the distance from its edge, positive inside."""
    centre = rng.uniform(0.3, 0.7, len(shape)) * shape
    squares = (
        np.square(axis - at, dtype=np.float32) for axis, at in zip(np.indices(shape, sparse=True), centre, strict=True)
    )
    inside = rng.uniform(0.08, 0.12) * min(shape) - np.sqrt(sum(squares))
    return np.where(inside > 0, np.uint8(150), np.uint8(50)) + rng.integers(0, 40, shape, np.uint8), inside


def save(path, array):
    path.parent.mkdir(parents=True, exist_ok=True)
    if array.ndim == 2:
        Image.fromarray(array).save(path.with_suffix(".png"))
    else:
        nibabel.save(nibabel.Nifti1Image(array, np.eye(4)), path.with_suffix(".nii"))


def write_study(folder, cases, shape):
    """With simulated raters who draw from small to large."""
    rng = np.random.default_rng(0)
    for case in range(cases):
        image, inside = ball(rng, shape)
        save(folder / "images" / str(case), image)
        for rater in range(RATERS):
            save(folder / "masks" / f"rater-{rater}" / str(case), (inside > 1 - 0.4 * rater).astype(np.uint8))
    return folder


def volume(work):
    study = write_study(work / "study", 8, (96, 96, 96))
    command("train", study, "--out", work / "model", "--minutes", 1.5)
    save(work / "large", ball(np.random.default_rng(1), LARGE)[0])
    cost = command("predict", work / "model", work / "large.nii", "--out", work / "out")
    print(table(["predict", "seconds", "peak GB"], [[f"{'×'.join(map(str, LARGE))}, {RATERS} raters", *cost]]))


def cases(work):
    studies = {count: write_study(work / str(count), count, (64, 64)) for count in (200, 2000)}
    command("train", studies[200], "--out", work / "model", "--minutes", 0.6)
    rows = []
    for name in ("check", "predict"):
        inputs = {n: [study] if name == "check" else [work / "model", study / "images"] for n, study in studies.items()}
        few, many = (command(name, *words, "--out", work / f"{name}-{count}") for count, words in inputs.items())
        rows.append([name, few[0], many[0], many[0] / few[0], few[1], many[1]])
    print(table(["", "seconds, 200", "seconds, 2,000", "ratio", "peak GB, 200", "peak GB, 2,000"], rows))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path)
    parser.add_argument("--only", choices=["volume", "cases"])
    arguments = parser.parse_args()
    print(hardware())
    for part in (volume, cases):
        if arguments.only in (None, part.__name__):
            part(arguments.work / part.__name__)


if __name__ == "__main__":
    main()
