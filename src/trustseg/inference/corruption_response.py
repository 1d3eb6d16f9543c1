"""How an epistemic map answers to a corrupted image: the FGRM paper's PR and BR."""

from collections.abc import Callable, Sequence

import numpy as np

from trustseg.metrics.anomaly import box_ratio, pixel_ratio
from trustseg.transforms.corruptions import CORRUPTIONS, SEVERITIES, Corruption, corrupt, pasted, random_box

BOX_SIDE = 0.25  # of each axis


def stress(
    epistemic: Callable[[np.ndarray], np.ndarray],
    array: np.ndarray,
    number: int,
    corruptions: Sequence[Corruption] = CORRUPTIONS,
) -> dict[str, float]:
    """Corrupt a (C, *spatial) image as a whole, and in a box. Kinds and severities take turns by `number`."""
    rng = np.random.default_rng(number)
    severity, kind = divmod(number, len(corruptions))
    corrupted = corrupt(array, corruptions[kind], severity % SEVERITIES, rng)
    patched, inside = pasted(array, corrupted, random_box(array.shape[1:], BOX_SIDE, rng))
    clean, with_box = epistemic(array), epistemic(patched)
    return {
        "pr": pixel_ratio(epistemic(corrupted), clean),
        "pr_box": pixel_ratio(with_box, clean),
        "br": box_ratio(with_box, inside),
        "br_flat": float(inside.mean()),
    }
