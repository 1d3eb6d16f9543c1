"""Features from which a prediction's quality is estimated without raters.

Panels of raters are drawn from the prediction's own maps, and the prediction is scored against them.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage, special

from trustseg.arrays import class_sizes, flat, memory_order
from trustseg.geometry import Geometry
from trustseg.metrics.overlap import areas, mean_over_classes, overlaps, soft_dices
from trustseg.runtime.parallel import in_threads
from trustseg.trust.diagnosis import Diagnosis, Suspect, locate_differences, swapped
from trustseg.trust.intervals import Size
from trustseg.trust.location import Location, labels_to_locate, locate
from trustseg.trust.maps import CaseMaps, LabelMap, Maps
from trustseg.trust.margins import sample_label_map
from trustseg.trust.reader_maps import Agreement, ReaderMaps
from trustseg.trust.sampling import LOWEST_LEVEL, draw_outlines
from trustseg.trust.shapes import Shape, measure_shapes
from trustseg.votes import majority

EMPTY_PEAK = 0.15  # a prediction whose foreground probability stays below this is confidently empty
_MOST_PIXELS = 50_000
_OUTLINES = 64
_WINDOWS_DEEP = 8  # is each slab of the patch score


@dataclass(frozen=True)
class DiceFeatures:
    """The inputs of the regression that estimates one kind of Dice."""

    sampled_dice: float  # a first guess: the mean over the drawn panels, unless a second reader gives it
    sampled_spread: float  # the standard deviation over them
    size: float  # the expected number of foreground pixels
    peak: float  # the highest probability
    at_most: float = 1.0  # an upper bound on the estimate

    @property
    def empty(self) -> bool:
        return self.peak < EMPTY_PEAK

    def vector(self) -> np.ndarray:
        """The features, scaled to vary by about 1 between cases, so that one ridge penalty suits all."""
        dice = special.logit(np.clip(self.sampled_dice, 0.02, 0.995))
        return np.array([dice, 10 * self.sampled_spread, math.log1p(self.size) / 1.5, 4 * self.peak])


@dataclass(frozen=True)
class QualityFeatures:
    """All that the assessor needs to know of one structure's maps."""

    dice_features: dict[str, DiceFeatures]  # by measure, and with several classes also by each class's index
    sizes: list[Size]  # for each foreground class
    shapes: list[Shape | None]  # for each foreground class
    locations: Mapping[int, Location]  # where the mask is most likely wrong, by `labels_to_locate`, if that is known
    unit: str = ""  # of the sizes in `shapes`
    chances: tuple[float, ...] = ()  # that a rater marks each object, highest first
    mask_only: bool = False  # whether they are of a label map, which shows no doubt
    agreement: Sequence[Agreement] = ()  # with the second reader, for each foreground class; empty without one
    confidence: Sequence[float] = ()  # for each foreground class: the mask's soft Dice against its own probability
    suspects: Sequence[Suspect] = ()  # the faults that could explain a disagreement with that reader
    pixel_size: float = 1.0  # in `unit`

    @property
    def unmarked(self) -> bool:
        """Whether the prediction is confidently empty, or its mask holds no class."""
        return self.dice_features["soft"].empty or not any(self.shapes)

    def location(self, label: int) -> Location:
        """Where a class, or for 0 the whole mask, is most likely wrong."""
        own = self.locations.get(label, Location())
        return own if own.pixel else self.locations.get(0, Location())


def dice_by_measure(shared: np.ndarray, total: np.ndarray) -> dict[str, np.ndarray]:
    """Turn each class's |A ∩ B| and |A| + |B|, (K − 1, ...), into Dice by the keys of `dice_features`."""
    by_class = np.where(total > 0, 2 * shared / np.maximum(total, 1), 1)
    scores = {"mask": mean_over_classes(2 * shared, total), "class": by_class.min(0)}
    if len(by_class) > 1:
        scores |= {str(label): row for label, row in enumerate(by_class, start=1)}
    return scores


def quality_features(
    maps: Maps | LabelMap, slice_numbers: Sequence[int] = (), reader: ReaderMaps | None = None
) -> QualityFeatures:
    """Measure calibrated maps, on a sample of the pixels where anything may be marked."""
    rng = np.random.default_rng(0)
    classes = maps.classes
    mask = maps.mask
    agreement: list[Agreement] = []
    locations: dict[int, Location] = {}
    if reader:
        labels = reader.on_reader_grid(mask)
        agreement, locations = reader.agreement(labels), locate_differences(labels, reader, slice_numbers)
    if isinstance(maps, LabelMap):
        sample, weights = _sample_label_map(maps)
        scale = 1.0
    else:
        sample, scale, places = _sample_maps(maps, rng)
        locations = locations or _locate_doubts(maps.grid, places, sample, slice_numbers)
        weights = None
    count = int(np.clip(_OUTLINES // maps.panel, 4, 10))
    outlines = np.stack(list(draw_outlines(sample, count * maps.panel, rng)))
    panels = outlines.reshape(count, maps.panel, -1)

    shared, total = overlaps(sample.mask[None], majority(panels.swapaxes(0, 1), classes), classes, weights)
    scores = dice_by_measure(shared[:, 0], total[:, 0])
    scores |= {"soft": soft_dices(sample.probability, panels, weights), "left-out": scores["mask"]}
    dice_features = {}
    for key, dice in scores.items():
        probability = sample.probability[int(key)] if key.isdigit() else 1 - sample.probability[0]
        size = scale * (probability.sum() if weights is None else probability @ weights)
        dice_features[key] = DiceFeatures(float(dice.mean()), float(dice.std()), float(size), float(probability.max()))

    sizes = []
    for label, size in enumerate(class_sizes(mask, classes).tolist(), start=1):
        low, high = np.quantile(scale * areas(outlines == label, weights), [0.05, 0.95]).tolist()
        if agreement:
            low, high = min(low, agreement[label - 1].reader_size), max(high, agreement[label - 1].reader_size)
        sizes.append(Size(size, low, high))
    shapes = measure_shapes(mask, classes, maps.grid)
    mask_only = isinstance(maps, LabelMap)
    return QualityFeatures(
        dice_features,
        sizes,
        shapes,
        locations,
        maps.grid.size_unit,
        sample.chances,
        mask_only,
        agreement,
        [1.0] * len(sizes) if mask_only else _confidence(sample),
        pixel_size=maps.grid.voxel_size or 1.0,
    )


def case_features(case: CaseMaps, slice_numbers: Sequence[int] = ()) -> dict[str, QualityFeatures]:
    """Measure each structure of a case's calibrated maps. With a second reader, also look for faults.

    `slice_numbers` are what a reason calls a volume's slices, in the order in which the page shows them.
    """
    features = {}
    diagnoses = {}
    for name, maps in case.structures.items():
        reader = case.reader.get(name)
        features[name] = found = quality_features(maps, slice_numbers, reader)
        if reader:
            diagnoses[name] = Diagnosis(name, maps.mask, reader, found.agreement)
            features[name] = replace(found, suspects=diagnoses[name].suspects(slice_numbers))
    if swap := swapped(diagnoses):
        name = swap.fault.structures[0]
        features[name] = replace(features[name], suspects=[*features[name].suspects, swap])
    return features


def _confidence(sample: Maps) -> list[float]:
    """The soft Dice confidence of each class (Borges et al., arXiv 2402.10665)."""
    chosen = np.take_along_axis(sample.probability, sample.mask[None], 0)[0]
    shared, marked = (np.bincount(sample.mask, values, sample.classes) for values in (chosen, None))
    return (2 * shared / (marked + sample.probability.sum(1)).clip(1e-9))[1:].tolist()


def _may_be_marked(maps: Maps) -> np.ndarray:
    """Return the flat indices of the pixels that a drawn outline may hold, and always that of the first pixel."""
    possible = (maps.probability[0] <= 1 - LOWEST_LEVEL / len(maps.heads)) | (maps.mask > 0)
    possible.flat[0] = True
    return np.flatnonzero(possible)


def _sample_maps(maps: Maps, rng: np.random.Generator) -> tuple[Maps, float, np.ndarray]:
    """The maps of evenly sampled pixels, how many pixels each stands for, and their flat indices."""
    places = _may_be_marked(maps)
    chosen = rng.choice(places, _MOST_PIXELS, replace=False) if places.size > _MOST_PIXELS else places
    return _at(maps, chosen), places.size / chosen.size, chosen


def _locate_doubts(
    grid: Geometry, places: np.ndarray, sample: Maps, slice_numbers: Sequence[int]
) -> dict[int, Location]:
    """Find where the mask is most in doubt, from the `sample` of its maps at these flat indices."""
    wrong = 1 - np.take_along_axis(sample.probability, sample.mask[None], 0)[0]
    locations = {}
    for label in labels_to_locate(sample.classes):
        marked = sample.mask == label if label else sample.mask > 0
        doubt = np.abs(marked - sample.probability[label]) if label else wrong
        locations[label] = locate(grid, places, doubt, marked, slice_numbers)
    return locations


def _sample_label_map(maps: LabelMap) -> tuple[Maps, np.ndarray]:
    """The maps of pixels that were sampled class by class, and how many pixels each stands for."""
    sample, weights = sample_label_map(maps, LOWEST_LEVEL / len(maps.cropped), 2 * _MOST_PIXELS)
    places = _may_be_marked(sample)
    return _at(sample, places), weights[places]


def _at(maps: Maps, places: np.ndarray) -> Maps:
    """The maps at these flat indices, with floats as float32."""

    def pick(values: np.ndarray) -> np.ndarray:
        if values.flags.c_contiguous:
            picked = flat(values).take(places, axis=1)
        else:  # a turned volume, which flattening would copy
            picked = np.moveaxis(values, 0, -1)[np.unravel_index(places, values.shape[1:])].T
        return np.ascontiguousarray(picked, np.float32 if values.dtype.kind == "f" else None)

    return maps.moved(Geometry((places.size,)), pick)


def patch_score(uncertainty: np.ndarray, sides: Sequence[int], more: np.ndarray | float = 0.0) -> float:
    """The highest mean over any window with these sides that fits in the (*spatial) map. Short axes count whole.

    `more` is added to the map. It is done in overlapping slabs, so a large scan needs no room for a copy.
    """
    order = memory_order(uncertainty)
    uncertainty, more = uncertainty.transpose(order), np.broadcast_to(more, uncertainty.shape).transpose(order)
    sizes = np.minimum(np.take(sides, order), uncertainty.shape).tolist()
    step = _WINDOWS_DEEP * sizes[0]

    def highest(start: int) -> float:
        slab = slice(start, start + step + sizes[0] - 1)
        means = uncertainty[slab] + more[slab]
        for axis, (size, length) in enumerate(zip(sizes, means.shape, strict=True)):
            whole = (slice(None),) * axis + (slice(size // 2, length - (size - 1) // 2),)
            means = ndimage.uniform_filter1d(means, size, axis, means)[whole]
        return float(means.max())

    return max(in_threads(highest, range(0, len(uncertainty) - sizes[0] + 1, step), uncertainty.size))


def case_patch_score(structures: Iterable[Maps | LabelMap], sides: Sequence[int]) -> float:
    """The TMS paper's score of a case: the highest `patch_score` of aleatoric + epistemic. NaN without both maps."""
    known = (
        patch_score(maps.aleatoric, sides, maps.epistemic)
        for maps in structures
        if maps.aleatoric is not None and maps.epistemic is not None
    )
    return max(known, default=math.nan)
