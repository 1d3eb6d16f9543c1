"""Generated scans with many lesions, another model's probabilities for them, and simulated raters."""

import numpy as np
from report_samples import box
from studies import save, write_rows

from trustseg.geometry import Geometry
from trustseg.trust.maps import Maps

AFFINE = np.array([[-0.5, 0, 0, 10], [0, 0.5, 0, 20], [0, 0, 2, 30], [0, 0, 0, 1]])
SHAPE = (40, 40, 8)
PLACES = [((x, x + 4), (y, y + 4), (z, z + 2)) for x in (4, 16, 28) for y in (4, 16, 28) for z in (1, 5)]


def maps_from(probability, grid=None):
    return Maps.of(grid or Geometry(probability.shape), np.stack([1 - probability, probability]))


def painted(shape, boxes):
    """From (value, ranges) pairs."""
    return sum((np.float32(value) * box(shape, *ranges) for value, ranges in boxes), np.zeros(shape, np.float32))


def write_lesion_study(folder, val=20, test=4):
    """Returns the manifest and the folder of probabilities.

    In a val scan, both raters mark a faint lesion and one to three clear ones, and nobody marks a fainter spot.
    In a test scan there is one more, which only Ann marks and the model doesn't see at all.
    """
    rng, rows = np.random.default_rng(0), [["case", "split", "image", "rater", "mask"]]
    for number, split in enumerate(["val"] * val + ["test"] * test):
        unseen, spot, faint, *clear = PLACES[: 4 + number % 3] if split == "val" else PLACES[:5]
        case, probability = f"c{number:02}", painted(SHAPE, [(0.02, spot), (0.3, faint), *((0.95, c) for c in clear)])
        save(folder / "outputs" / f"{case}.nii.gz", probability, AFFINE)
        save(folder / f"{case}.nii.gz", (100 * probability + rng.normal(0, 5, SHAPE)).astype(np.int16), AFFINE)
        for rater, own in (("Ann", [unseen] * (split == "test")), ("<b>Bo", [])):
            mask = painted(SHAPE, [(1, place) for place in (faint, *clear, *own)]).astype(np.uint8)
            path = save(folder / f"{case}-{len(rater)}.nii.gz", mask, AFFINE)
            rows.append([case, split, f"{case}.nii.gz", rater, path.name])
    return write_rows(folder / "study.csv", rows), folder / "outputs"
