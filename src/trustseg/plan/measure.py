"""Facts about the training cases, from which the plan is made. All in canonical orientation."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage

from trustseg.arrays import IGNORE
from trustseg.geometry import Geometry
from trustseg.image import matched_channels
from trustseg.plan.schema import within_slices
from trustseg.runtime.disk_cache import DiskCache
from trustseg.study.cases import CheckedStudy, LoadedCase
from trustseg.study.loading import load_case
from trustseg.study.splits import spread_over_groups
from trustseg.trust.lesion_classes import LesionSurvey

_MOST_CASES = 200
_MOST_PIXELS = 3e8
_VALUES_PER_CASE = 5000


@dataclass(frozen=True)
class Outline:
    """One class, as one rater drew it on one image. Lengths are in that image's pixels."""

    label: tuple[str, int]  # structure and class
    extent: np.ndarray  # of its box, per axis
    centre: np.ndarray  # per axis, as a share of the image's side, with 0 in the middle
    spread: np.ndarray  # the standard deviation of its pixels' positions, in the same unit
    faces: np.ndarray  # of its surface that lie across each axis, for each of its pixels

    @property
    def thickness(self) -> float:
        """The radius of a disc or ball with the same ratio of size to surface."""
        staircase = 4 / np.pi if len(self.faces) == 2 else 1.5  # which is longer than the curve that it follows
        return len(self.faces) * staircase / self.faces.sum()


@dataclass(frozen=True)
class Measured:
    geometry: Geometry
    modality: str | None
    photo: bool  # stored in 8 bits
    values: np.ndarray  # (C, n) sampled from the whole image
    near_values: np.ndarray  # (n,) sampled from the first channel in and around what raters marked
    outlines: tuple[Outline, ...]
    disputed: bool = False  # whether one rater marked a class that another did not
    lesions: bool = False  # whether a class comes as lesions, in all the measured cases together

    def within_slices(self, axis: int) -> "Measured":
        """A volume as a 2D network sees it."""
        shape, spacing = within_slices(self.geometry.shape, axis), within_slices(self.geometry.spacing or (), axis)
        outlines = (
            Outline(
                one.label, *(np.delete(by_axis, axis) for by_axis in (one.extent, one.centre, one.spread, one.faces))
            )
            for one in self.outlines
        )
        return replace(self, geometry=Geometry(shape, spacing or None), outlines=tuple(outlines))


def measure(study: CheckedStudy, most: int = _MOST_CASES) -> list[Measured]:
    """Measure a sample of the training cases."""
    rng, measured, pixels, cache = np.random.default_rng(0), [], 0.0, DiskCache.open()
    surveys = {structure: LesionSurvey(structure) for structure in study.structures}
    for case in spread_over_groups(study.split("train"))[:most]:
        measured.append(measure_case(loaded := load_case(study, case, cache), rng))
        for structure, survey in surveys.items():
            if len(masks := loaded.drawn[structure.name]):
                survey.add(masks, loaded.image.geometry)
        pixels += float(np.prod(measured[-1].geometry.shape))
        if pixels > _MOST_PIXELS and len(measured) >= 10:
            break
    lesions = any(survey.has_small_varying_lesions() for survey in surveys.values())
    return [replace(case, lesions=lesions) for case in measured]


def measure_case(loaded: LoadedCase, rng: np.random.Generator) -> Measured:
    image, geometry = loaded.image, loaded.image.geometry
    array = matched_channels(image, len(image.array))
    outlines: list[Outline] = []
    near = [np.empty(0, np.float32)]
    disputed = False
    for name, masks in loaded.drawn.items():
        marked = set()
        for rater in rng.permutation(len(masks))[:3]:
            mask = geometry.to_canonical(masks[rater])
            boxes = ndimage.find_objects(np.where(mask == IGNORE, 0, mask))
            marked.add(tuple(box is None for box in boxes))
            disputed |= len(marked) > 1
            for index, box in enumerate(boxes, start=1):
                if box is not None:
                    outlines.append(_outline((name, index), mask[box] == index, box, mask.shape))
                    around = array[0][tuple(slice(max(side.start - 4, 0), side.stop + 4) for side in box)]
                    near.append(around.flat[rng.integers(around.size, size=500)])
    values = array.reshape(len(array), -1)[:, rng.integers(array[0].size, size=_VALUES_PER_CASE)]
    photo = image.array.dtype == np.uint8
    facts = values, np.concatenate(near), tuple(outlines), disputed
    return Measured(geometry.canonical(), image.modality, photo, *facts)


def _outline(label: tuple[str, int], inside: np.ndarray, box: tuple[slice, ...], shape: tuple[int, ...]) -> Outline:
    centre, spread, faces = [], [], []
    for axis, (side, span) in enumerate(zip(shape, box, strict=True)):
        counts = inside.sum(tuple(other for other in range(inside.ndim) if other != axis))
        places = (np.arange(span.start, span.stop) + 0.5) / side - 0.5
        centre.append(np.average(places, weights=counts))
        spread.append(np.sqrt(np.average((places - centre[-1]) ** 2, weights=counts)))
        faces.append(np.count_nonzero(np.diff(inside, axis=axis, prepend=False, append=False)) / counts.sum())
    return Outline(label, np.array(inside.shape), np.array(centre), np.array(spread), np.array(faces))
