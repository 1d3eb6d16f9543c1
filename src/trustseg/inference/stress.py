"""How an epistemic map answers to a spoiled image: the FGRM paper's PR and BR."""

from collections.abc import Callable, Sequence

import numpy as np

from trustseg.data.corruptions import CORRUPTIONS, SEVERITIES, Corruption, pasted, random_box, spoil
from trustseg.metrics.anomaly import box_ratio, pixel_ratio

BOX_SIDE = 0.25  # of each axis


def stress(
    epistemic: Callable[[np.ndarray], np.ndarray],
    array: np.ndarray,
    number: int,
    corruptions: Sequence[Corruption] = CORRUPTIONS,
) -> dict[str, float]:
    """Spoil a (C, *spatial) image as a whole, and in a box. As `number` counts up, kinds and severities take turns."""
    rng = np.random.default_rng(number)
    severity, kind = divmod(number, len(corruptions))
    spoiled = spoil(array, corruptions[kind], severity % SEVERITIES, rng)
    patched, inside = pasted(array, spoiled, random_box(array.shape[1:], BOX_SIDE, rng))
    clean, with_box = epistemic(array), epistemic(patched)
    return {
        "pr": pixel_ratio(epistemic(spoiled), clean),
        "pr_box": pixel_ratio(with_box, clean),
        "br": box_ratio(with_box, inside),
        "br_flat": float(inside.mean()),
    }
