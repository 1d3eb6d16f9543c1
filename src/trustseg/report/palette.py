"""The colours and names that every page and figure shares."""

import colorsys
from dataclasses import dataclass

import numpy as np


def _further_colour(index: int) -> str:
    """Step round the hues by the golden angle, at three lightnesses, so that successive classes differ."""
    rgb = colorsys.hls_to_rgb(index * 0.381966 % 1, (0.55, 0.7, 0.82)[index % 3], 0.85)
    return "#" + "".join(f"{round(255 * channel):02x}" for channel in rgb)


# One for each class that a byte can hold, light enough to read on a dark image.
CLASS_COLOURS = (
    "#3fd8ff", "#ffd83d", "#ff7ac8", "#5cf2a6", "#ff8f40", "#a99bff",
    "#ffffff", "#bbcc33", "#5a8dff", "#ff6161", "#d9b38c", "#2fb5a0",
    *map(_further_colour, range(12, 255)),
)  # fmt: skip
RATER_COLOURS = (
    "#ffb000", "#ff7ac8", "#5cf2a6", "#8fa8ff", "#f5f56b", "#ff6148",
    "#d9a6ff", "#2fb5a0", "#ffd0b5", "#a3c23a", "#c98a5b", "#c9d3dc",
)  # fmt: skip


@dataclass(frozen=True)
class MapLayer:
    """A map on a fixed scale, from 0 to its greatest possible value."""

    key: str
    title: str
    meaning: str
    low: str
    high: str
    colormap: str

    def colours(self, steps: int) -> np.ndarray:
        """(steps + 1, 4) uint8 RGBA. The lowest values fade out, so that the image shows through."""
        from matplotlib import colormaps

        values = np.linspace(0, 1, steps + 1)
        colours = colormaps[self.colormap](values)
        colours[:, 3] = np.minimum(1, values / 0.25)
        return np.rint(colours * 255).astype(np.uint8)


LAYERS = (
    MapLayer(
        "probability",
        "Probability",
        "The share of raters expected to mark each point.",
        "no rater",
        "every rater",
        "viridis",
    ),
    MapLayer(
        "aleatoric",
        "Disagreement",
        "Aleatoric uncertainty: where raters would differ.",
        "raters agree",
        "even split",
        "inferno",
    ),
    MapLayer(
        "epistemic",
        "Model doubt",
        "Epistemic uncertainty: where the model has little to go on.",
        "sure",
        "no evidence",
        "plasma",
    ),
    MapLayer(
        "novelty",
        "Novelty",
        "Where the image is unlike those that the model knows. Familiar images rarely pass 0.5.",
        "familiar",
        "unfamiliar",
        "cool",
    ),
    MapLayer(
        "difference",
        "Difference",
        "Where the given outline and the second reader's differ.",
        "the same",
        "different",
        "autumn",
    ),
)


def class_colour(index: int) -> str:
    return CLASS_COLOURS[index % len(CLASS_COLOURS)]


def rater_colour(index: int) -> str:
    return RATER_COLOURS[index % len(RATER_COLOURS)]
