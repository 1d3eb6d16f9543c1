"""Memory for a large volume, and how time and memory grow with the number of cases. All on generated data.

python benchmarks/scale.py WORK
"""

import argparse
from concurrent.futures import ProcessPoolExecutor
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


def write_large(work):
    save(work / "large", ball(np.random.default_rng(1), LARGE)[0])


def volume(work):
    with ProcessPoolExecutor(1) as pool:  # a command's peak memory starts from this process's, so keep that low
        pool.submit(write_large, work).result()
    cost = command("predict", work / "model-3d", work / "large.nii", "--out", work / "out")
    print(table(["predict", "seconds", "peak GB"], [[f"{'×'.join(map(str, LARGE))}, {RATERS} raters", *cost]]))


def cases(work):
    studies = {count: write_study(work / str(count), count, (64, 64)) for count in (200, 2000)}
    rows = []
    for name in ("check", "predict"):
        inputs = {
            n: [study] if name == "check" else [work / "model-2d", study / "images"] for n, study in studies.items()
        }
        few, many = (command(name, *words, "--out", work / f"{name}-{count}") for count, words in inputs.items())
        rows.append([name, few[0], many[0], many[0] / few[0], few[1], many[1]])
    print(table(["", "seconds, 200", "seconds, 2,000", "ratio", "peak GB, 200", "peak GB, 2,000"], rows))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path)
    parser.add_argument("--parts", nargs="+", choices=("volume", "cases"), default=("volume", "cases"))
    work = (options := parser.parse_args()).work
    for name, count, shape, minutes in (("2d", 50, (64, 64), 0.5), ("3d", 16, (96, 96, 96), 1.5)):
        if not (work / f"model-{name}" / "model.json").exists():
            command(
                "train", write_study(work / name, count, shape), "--out", work / f"model-{name}", "--minutes", minutes
            )
    for part in options.parts:
        {"volume": volume, "cases": cases}[part](work)
    print(hardware())


if __name__ == "__main__":
    main()
