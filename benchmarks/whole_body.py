"""Time and memory on a generated whole-body label map of 100 classes, beside the surface-distance package.

pip install surface-distance
python benchmarks/whole_body.py WORK [--shape 512 512 300] [--checker CHECKER]

The folders of `predict` stay in WORK, so that `trustseg review` can be tried on them.
"""

import argparse
import csv
import json
import os
import shutil
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import nibabel
import numpy as np

BODY_MM = np.array([400.0, 400.0, 450.0])
SMALL_CASES = 11  # with the large one they make the calibration study, at a quarter of its size along each axis

# For each kind of class: how many, and the ranges of their three radii and of their length in mm. Later ones lie on
# top. A class with a length is swept along a curve.
KINDS = {
    "organ": (5, (55, 95), (0, 0)),  # as the liver and the lobes of the lungs, 0.7 to 3 litres
    "muscle": (12, (14, 32), (120, 260)),
    "viscus": (15, (20, 45), (0, 0)),  # as the kidneys and the spleen
    "vertebra": (24, (14, 26), (0, 0)),
    "rib": (24, (4, 8), (150, 280)),
    "vessel": (12, (4, 13), (80, 320)),
    "gland": (8, (6, 14), (0, 0)),
}
NAMES = [f"{kind}_{number}" for kind, (count, _, _) in KINDS.items() for number in range(1, count + 1)]


def label_map(shape, seed, error_mm):
    """The same anatomy for every seed, with each class moved, resized and roughened by about `error_mm`."""
    anatomy, rng = np.random.default_rng(0), np.random.default_rng(seed)
    labels, spacing = np.zeros(shape, np.uint8, order="F"), BODY_MM / shape
    for label, name in enumerate(NAMES, start=1):
        _, radii, lengths = KINDS[name.split("_")[0]]
        radii, length = anatomy.uniform(*radii, 3), anatomy.uniform(*lengths)
        along, bend = np.linalg.qr(anatomy.normal(size=(3, 3)))[0][:2]
        steps = np.linspace(-0.5, 0.5, 1 + int(2 * length / radii.min()))[:, None]
        centres = BODY_MM * anatomy.uniform(0.15, 0.85, 3) + length * (steps * along + steps**2 * bend)
        centres, radii = centres + rng.normal(0, error_mm, 3), np.maximum(radii + rng.normal(0, error_mm, 3), 3)
        waves = np.r_[anatomy.normal(0, 2 / radii.mean(), (3, 3)), rng.normal(0, 0.15, (2, 3))]
        heights = [0.07] * 3 + [error_mm / radii.mean() / 2] * 2
        for centre in centres:
            low = ((centre - 1.4 * radii) / spacing).astype(int).clip(0)
            high = np.minimum((centre + 1.4 * radii) / spacing + 1, shape).astype(int)
            box = tuple(slice(start, max(start, stop)) for start, stop in zip(low, high, strict=True))
            axes = [(axis * step).astype(np.float32) for axis, step in zip(np.ogrid[box], spacing, strict=True)]
            distance = np.sqrt(sum(((axis - at) / r) ** 2 for axis, at, r in zip(axes, centre, radii, strict=True)))
            for wave, height in zip(waves, heights, strict=True):
                distance += height * np.sin(sum(axis * rate for axis, rate in zip(axes, wave, strict=True)))
            labels[box][distance < 1] = label
    return labels


def save(path, array):
    path.parent.mkdir(parents=True, exist_ok=True)
    nibabel.save(nibabel.Nifti1Image(array, np.diag([*BODY_MM / array.shape, 1])), path)


def write_case(work, name, shape, seed):
    """The image, and a simulated rater's and a model's mask, each as one file and as a file for each organ."""
    drawn, predicted = label_map(shape, 2 * seed, 0.7), label_map(shape, 2 * seed + 1, 0.7)
    rng = np.random.default_rng(seed)
    image = np.r_[-100, rng.integers(-50, 400, len(NAMES))].astype(np.int16)[drawn]
    save(work / "study/imagesTr" / f"{name}_0000.nii.gz", image + rng.integers(0, 40, shape, np.int16))
    save(work / "study/labelsTr" / f"{name}.nii.gz", drawn)
    save(work / "one-file" / f"{name}.nii.gz", predicted)
    for label, organ in enumerate(NAMES if name == "large" else (), start=1):
        save(work / "each-organ" / name / f"{organ}.nii.gz", (predicted == label).view(np.uint8))
        save(work / "rated-organs" / name / f"{organ}.nii.gz", (drawn == label).view(np.uint8))


def write_data(work, shape):
    """`study` has every case, as an nnU-Net raw data set, and `large-study` only the large one."""
    labels = {name: label for label, name in enumerate(["background", *NAMES])}
    write_case(work, "large", shape, 0)
    (work / "study/dataset.json").write_text(json.dumps({"labels": labels, "channel_names": {"0": "CT"}}))
    shutil.copytree(work / "study", work / "large-study")
    shutil.copytree(work / "one-file", work / "large-one-file")
    for number in range(1, SMALL_CASES + 1):
        write_case(work, f"small{number}", tuple(side // 4 for side in shape), number)


def peer(work):
    """Dice and HD95 of each class, as the package's README computes them."""
    import surface_distance

    reference = nibabel.load(work / "large-study/labelsTr/large.nii.gz")
    drawn = np.asarray(reference.dataobj)
    predicted = np.asarray(nibabel.load(work / "large-one-file/large.nii.gz").dataobj)
    scores = []
    for label in range(1, len(NAMES) + 1):
        theirs, ours = drawn == label, predicted == label
        if theirs.any() and ours.any():
            distances = surface_distance.compute_surface_distances(theirs, ours, reference.header.get_zooms())
            dice = surface_distance.compute_dice_coefficient(theirs, ours)
            scores.append((dice, surface_distance.compute_robust_hausdorff(distances, 95)))
    print("surface-distance: mean Dice {:.4f}, mean HD95 {:.2f} mm".format(*np.mean(scores, 0)))


def review(folder):
    """Open the case as the page does, use each tool, accept it, and import a mask that another program saved."""
    from starlette.testclient import TestClient

    from trustseg.review.app import make_app
    from trustseg.worklist.folder import Worklist
    from trustseg.worklist.reviews import Reviews

    reviews = Reviews(Worklist(folder))
    app = make_app(reviews, reviews.register("reviewer"), "token", lambda case: None)
    page = TestClient(app, "http://127.0.0.1/token/api/")
    case = {"case": "large"}
    middle = [side // 2 for side in page.get("case", params=case).json()["shape"]]
    for axis, index in enumerate(middle):
        for layer in ("image", "mask", "model"):
            page.get("plane", params=case | {"layer": layer, "axis": axis, "index": index}).raise_for_status()
    edits = [{"op": "runs", "runs": [0, 50, 7]}, {"op": "remove", "at": middle}, {"op": "undo", "target": "1"}]
    for number, edit in enumerate(edits):
        page.post("edit", json=case | edit | {"id": str(number)}).raise_for_status()
    page.post("decision", json=case | {"decision": "accepted"}).raise_for_status()
    reviews.sync()
    shutil.copy(folder / "large/mask.nii.gz", folder / "corrections/reviewer/large")
    reviews.sync()
    assert not reviews.problems and reviews.final_masks(reviews.worklist.cases()["large"])[0] == "accepted by reviewer"


def measure(title, *words):
    """Run Python with these arguments, and print a row of the table."""
    started = time.monotonic()
    process = subprocess.Popen([sys.executable, *map(str, words)], stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    output = process.stdout.read().decode()
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{title} failed:\n{output}")
    gigabytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9
    cells = f"{time.monotonic() - started:.0f} | {usage.ru_utime + usage.ru_stime:.0f} | {gigabytes:.2f}"
    print(f"| {title} | {cells} |", flush=True)
    return output


def trustseg(title, out, *words):
    shutil.rmtree(out, ignore_errors=True)
    measure(title, "-m", "trustseg", *words, "--out", out)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("work", type=Path)
    parser.add_argument("--shape", type=int, nargs=3, default=(512, 512, 300))
    parser.add_argument("--checker", type=Path, help="one for these classes, in place of running calibrate")
    parser.add_argument("--peer", action="store_true", help="run only the peer, on data that is there")
    parser.add_argument("--review", action="store_true", help="run only the review, of a folder that is there")
    options = parser.parse_args()
    work = options.work
    if options.review:
        return review(work / "predict-large-one-file")
    if options.peer:
        return peer(work)
    if not (work / "study").exists():
        with ProcessPoolExecutor(1) as pool:  # a command's peak memory starts from that of this process
            pool.submit(write_data, work, tuple(options.shape)).result()
    print("| Command | Seconds | CPU seconds | Peak GB |\n|---|---|---|---|")
    peer_scores = measure("surface-distance, Dice and HD95", __file__, work, "--peer")
    layouts = {"one file": "large-one-file", "a file for each organ": "each-organ"}
    for title, folder in layouts.items():
        trustseg(f"evaluate, {title}", work / f"evaluate-{folder}", "evaluate", work / folder, work / "large-study")
    images, masks = work / "large-study/imagesTr/{case}_0000.nii.gz", work / "rated-organs/{case}/{structure}.nii.gz"
    words = "evaluate", work / "each-organ", "--images", images, "--masks", masks
    trustseg("evaluate, each organ a structure of the study too", work / "evaluate-structures", *words)
    checker = options.checker or work / "checker"
    if not options.checker:
        trustseg("calibrate, with 11 small cases", checker, "calibrate", work / "one-file", work / "study")
    for title, folder in layouts.items():
        words = "predict", checker, work / "large-study/imagesTr", "--predictions", work / folder
        trustseg(f"predict, {title}", work / f"predict-{folder}", *words)
    measure("review: open, edit, save and import", __file__, work, "--review")
    print("\n" + peer_scores.splitlines()[-1])
    for title, folder in layouts.items():
        with (work / f"evaluate-{folder}/cases.csv").open(encoding="utf-8-sig") as file:
            row = next(csv.DictReader(file))
        print(f"evaluate, {title}: mean Dice {float(row['dice']):.4f}, mean HD95 {float(row['hd95']):.2f} mm")


if __name__ == "__main__":
    main()
