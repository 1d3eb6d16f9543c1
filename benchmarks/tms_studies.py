"""Changed copies of a study, for tms.py. Each is a manifest that points to the study's own files."""

import csv

import numpy as np
from PIL import Image
from scipy import ndimage


def read_rows(study):
    with study.open(newline="") as file:
        rows = list(csv.DictReader(file))
    return [row | {key: study.parent.resolve() / row[key] for key in ("image", "mask")} for row in rows]


def write_rows(folder, rows):
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "manifest.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    return folder / "manifest.csv"


def thinned_study(study, folder, split, step):
    """With only every `step`-th case of one split."""
    rows = read_rows(study)
    kept = set(list(dict.fromkeys(row["case"] for row in rows if row["split"] == split))[::step])
    return write_rows(folder, [row for row in rows if row["split"] != split or row["case"] in kept])


def careless(mask, rng):
    """A simulated slip of the hand: off by a third of the structure's radius, and up to as much too large or small."""
    radius, angle = np.sqrt(mask.sum() / np.pi), rng.uniform(0, 2 * np.pi)
    depth = ndimage.distance_transform_edt(mask) - ndimage.distance_transform_edt(~mask)
    moved = ndimage.shift(depth, radius / 3 * np.array([np.sin(angle), np.cos(angle)]), order=1, mode="nearest")
    return moved > radius / 3 * rng.uniform(-1, 1)


def faulty_study(study, folder, corrupted, dropped):
    """Test is always the same eight raters, who are never corrupted."""
    rows, rng, kept = read_rows(study), np.random.default_rng(0), []
    suspects = rng.choice(sorted({row["rater"] for row in rows}), 2, replace=False).tolist()
    (folder / "masks").mkdir(parents=True, exist_ok=True)
    for case in dict.fromkeys(row["case"] for row in rows):
        own = [row for row in rows if row["case"] == case]
        if own[0]["split"] == "test":
            own = [row for row in own if row["rater"] not in suspects]
        else:
            own = [own[index] for index in sorted(rng.permutation(len(own))[round(dropped * len(own)) :])]
        for row in own:
            mask = row["mask"]
            if row["rater"] in suspects[:corrupted]:
                values, mask = np.asarray(Image.open(mask)), folder.resolve() / "masks" / f"{len(kept)}.png"
                Image.fromarray(careless(values > 0, rng) * values.max()).save(mask)
            kept.append(row | {"mask": mask})
    return write_rows(folder, kept)
