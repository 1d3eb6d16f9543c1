"""A generated study, with simulated raters and a simulated review, for trying the product without any data."""

from pathlib import Path

import numpy as np
from PIL import Image
from scipy import ndimage

from trustseg.io.atomic import replacing
from trustseg.io.tables import write_csv
from trustseg.worklist.decisions import ACCEPT
from trustseg.worklist.folder import Worklist
from trustseg.worklist.reviews import Reviews

SIDE = 64
# How far outside the true edge each simulated rater draws, in pixels, and the faintest spot that they still mark.
RATERS = {
    "simulated-a": (-1.3, 0.21),
    "simulated-b": (-0.3, 0.17),
    "simulated-c": (0.5, 0.13),
    "simulated-d": (1.5, 0.09),
}
REVIEWER = "simulated-c"
_SPLITS = {"train": 240, "val": 200, "test": 120}


def _smooth_noise(rng: np.random.Generator, width: float) -> np.ndarray:
    noise = ndimage.gaussian_filter(rng.normal(size=(SIDE, SIDE)), width, mode="wrap")
    return noise / noise.std()


def _case(rng: np.random.Generator) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """A spot of some size, strength and sharpness. Raters differ most where it is faint or its edge is blurred."""
    rows, columns = np.indices((SIDE, SIDE)) - rng.uniform(20, SIDE - 20, (2, 1, 1))
    inside = rng.uniform(6, 14) - np.hypot(rows * rng.uniform(0.8, 1.25), columns) + 1.2 * _smooth_noise(rng, 6)
    strength, blur = rng.uniform(0.1, 0.6), rng.uniform(0.5, 1.8)
    image = 0.3 + 0.03 * _smooth_noise(rng, 4) + strength / (1 + np.exp(-inside / blur))
    masks = {
        rater: (inside + 0.7 * blur * (reach + 0.4 * _smooth_noise(rng, 5)) > 0)
        & (strength > faintest + rng.normal(0, 0.02))
        for rater, (reach, faintest) in RATERS.items()
    }
    return image + rng.normal(0, 0.03, image.shape), masks


def _save(path: Path, values: np.ndarray) -> None:
    with replacing(path) as temporary:
        Image.fromarray((values.clip(0, 1) * 255).astype(np.uint8)).save(temporary)


def simulate(folder: Path) -> tuple[Path, Path, dict[str, np.ndarray]]:
    """Write a study, and a folder of new images of which two are corrupted.

    Returns the manifest, that folder, and what REVIEWER would draw on each new image that is not corrupted.
    """
    rng, rows = np.random.default_rng(0), []
    for number, split in enumerate((name for name, count in _SPLITS.items() for _ in range(count)), start=1):
        case, (image, masks) = f"case-{number:03}", _case(rng)
        _save(folder / "images" / f"{case}.png", image)
        for rater, mask in masks.items():
            if split == "test" or rng.random() > 0.05:  # raters skip a case now and then
                _save(folder / "masks" / rater / f"{case}.png", mask)
                rows.append((case, split, f"images/{case}.png", rater, "spot", f"masks/{rater}/{case}.png"))
    write_csv(folder / "study.csv", ("case", "split", "image", "rater", "structure", "mask"), rows)
    outlines = {}
    for case in (f"new-{number:02}" for number in range(1, 23)):
        image, masks = _case(rng)
        _save(folder / "new" / f"{case}.png", image)
        outlines[case] = masks[REVIEWER]
    _save(folder / "new" / "new-noisy.png", _case(rng)[0] + rng.normal(0, 0.2, (SIDE, SIDE)))
    _save(folder / "new" / "new-inverted.png", 1 - _case(rng)[0])
    return folder / "study.csv", folder / "new", outlines


def simulate_review(out: Path, outlines: dict[str, np.ndarray]) -> tuple[Path, list[str]]:
    """Redraw a predict folder's spot checks and its cases to review, through the editor that the review page uses.

    Returns the folder of corrections, and the cases that were redrawn.
    """
    reviews = Reviews(Worklist(out))
    listed = (
        case for case in reviews.worklist.cases().values() if case.row.decision == "review" or case.row.spot_check
    )
    cases = [case for case in listed if case.name in outlines]
    for case in cases:
        reviews.editor(REVIEWER, case).set_labels(0, outlines[case.name][None].astype(np.uint8))
        reviews.decide(REVIEWER, case, ACCEPT, "Redrawn by a simulated rater.")
    reviews.sync()
    return out / reviews.worklist.corrections.name, [case.name for case in cases]
