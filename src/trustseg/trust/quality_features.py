"""What a prediction shows of its own quality: it is scored against panels of raters drawn from itself."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import special

from trustseg.arrays import flat
from trustseg.geometry import Geometry
from trustseg.metrics.overlap import mean_over_classes, overlaps, soft_dices
from trustseg.trust.location import locate
from trustseg.trust.maps import Maps
from trustseg.trust.sampling import LOWEST_LEVEL, draw_outlines
from trustseg.trust.shapes import Shape, measure_shapes
from trustseg.trust.sizes import Size
from trustseg.votes import majority

EMPTY_PEAK = 0.15  # a prediction whose foreground probability stays below this is confidently empty
_MOST_PIXELS = 50_000
_OUTLINES = 64


@dataclass(frozen=True)
class DiceFeatures:
    sampled_dice: float
    sampled_spread: float
    size: float  # the expected number of foreground pixels
    peak: float

    @classmethod
    def of(cls, scores: np.ndarray, probability: np.ndarray, weight: float) -> "DiceFeatures":
        """From the score against each panel, and the probability at pixels that each stand for `weight`."""
        return cls(
            float(scores.mean()), float(scores.std()), float(probability.sum() * weight), float(probability.max())
        )

    @property
    def empty(self) -> bool:
        return self.peak < EMPTY_PEAK

    def vector(self) -> np.ndarray:
        """Each varies by about 1 between cases, so that one penalty suits all."""
        own = special.logit(np.clip(self.sampled_dice, 0.02, 0.995))
        return np.array([own, 10 * self.sampled_spread, math.log1p(self.size) / 1.5, 4 * self.peak])


@dataclass(frozen=True)
class QualityFeatures:
    """All that the trust reads of one structure's maps."""

    dice_features: dict[str, DiceFeatures]  # for each measure, and with several classes for each of those, by its index
    sizes: list[Size]  # like `shapes`, for each foreground class
    shapes: list[Shape | None]
    where: str  # the place where the mask is most likely wrong, in words
    unit: str = ""  # of the sizes in `shapes`
    chances: tuple[float, ...] = ()  # as in `Maps`, like `panel`
    panel: int = 1

    @property
    def unmarked(self) -> bool:
        return self.dice_features["soft"].empty or not any(self.shapes)


def mask_scores(mask: np.ndarray, references: np.ndarray, classes: int) -> dict[str, np.ndarray]:
    """A mask's Dice with each of (n, *spatial) references, by the keys of `QualityFeatures.dice_features`."""
    shared, total = (values[:, 0] for values in overlaps(mask[None], references, classes))
    by_class = np.where(total > 0, 2 * shared / np.maximum(total, 1), 1)
    scores = {"mask": mean_over_classes(2 * shared, total), "class": by_class.min(0)}
    return scores | {str(label): row for label, row in enumerate(by_class, start=1) if classes > 2}


def quality_features(maps: Maps) -> QualityFeatures:
    """On a sample of the pixels where anything may be marked."""
    rng, classes = np.random.default_rng(0), len(maps.probability)
    possible = (maps.probability[0] <= 1 - LOWEST_LEVEL / len(maps.heads)) | (maps.mask > 0)
    possible.flat[0] = True
    places = np.flatnonzero(possible)
    chosen = rng.choice(places, _MOST_PIXELS, replace=False) if places.size > _MOST_PIXELS else places
    few = maps.moved(Geometry((chosen.size,)), lambda values: _pixels(values, chosen))
    count, weight = int(np.clip(_OUTLINES // maps.panel, 4, 10)), places.size / chosen.size
    outlines = np.stack(list(draw_outlines(few, count * maps.panel, rng)))
    panels = outlines.reshape(count, maps.panel, -1)

    scores = mask_scores(few.mask, majority(panels.swapaxes(0, 1), classes), classes)
    scores |= {"soft": soft_dices(few.probability, panels), "left-out": scores["mask"]}
    marked = {str(label): own for label, own in enumerate(few.probability)}
    signs = {key: DiceFeatures.of(own, marked.get(key, 1 - few.probability[0]), weight) for key, own in scores.items()}
    drawn = weight * np.array(
        [[np.count_nonzero(outline == label) for label in range(1, classes)] for outline in outlines]
    )
    ranges = enumerate(np.quantile(drawn, [0.05, 0.95], axis=0).T.tolist(), start=1)
    sizes = [Size(int(np.count_nonzero(maps.mask == label)), low, high) for label, (low, high) in ranges]
    wrong = 1 - np.take_along_axis(few.probability, few.mask[None], 0)[0]
    where = locate(maps.grid, chosen, wrong, few.mask > 0)
    shapes = measure_shapes(maps.mask, classes, maps.grid)
    return QualityFeatures(signs, sizes, shapes, where, maps.grid.size_unit, maps.chances, maps.panel)


def _pixels(values: np.ndarray, places: np.ndarray) -> np.ndarray:
    """(C, *spatial) -> (C, n), with floats as float32."""
    if values.flags.c_contiguous:
        picked = flat(values).take(places, axis=1)
    else:  # a turned volume, which flattening would copy
        picked = np.moveaxis(values, 0, -1)[np.unravel_index(places, values.shape[1:])].T
    return np.ascontiguousarray(picked, np.float32 if values.dtype.kind == "f" else None)
