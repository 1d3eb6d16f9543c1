"""A case's pixels as the check decoded them, which the cache keeps for the planner, the audit and training."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from trustseg.geometry import Geometry
from trustseg.image import Image
from trustseg.io.masks.mask import MaskRef, RawMask
from trustseg.io.packed import Packed, Packer
from trustseg.io.unchanged import stamp, stands_alone
from trustseg.runtime.disk_cache import DiskCache, code_version, key_of
from trustseg.study.cases import Case, LoadedCase, Study
from trustseg.study.labels.values import Layer
from trustseg.study.loading import load_case, with_masks
from trustseg.study.options import DataOptions

BYTES_A_PIXEL = 24  # that reading or preparing an image takes at most, with one mask at a time


def masks_of(case: Case) -> list[MaskRef]:
    """Each once, however many structures it holds."""
    return list(dict.fromkeys(rating.mask for rating in case.ratings))


def mask_numbers(case: Case) -> list[int]:
    """For each rating, its place among `masks_of`."""
    places: dict[MaskRef, int] = {}
    return [places.setdefault(rating.mask, len(places)) for rating in case.ratings]


def in_files(case: Case) -> bool:
    """What the user holds in memory goes neither to the disk nor to another process."""
    return bool(case.image.paths) and all(rating.mask.paths for rating in case.ratings)


def pixels_key(case: Case, options: DataOptions) -> str | None:
    """A digest of all that its decoded pixels depend on, or None where that can't be told.

    The image's form is no part of it, since the check settles that from the same files.
    """
    if not in_files(case):
        return None
    image, masks = case.image, masks_of(case)
    files = [*(image.slices if len(image.paths) == 1 and image.slices else image.paths), *(mask.path for mask in masks)]
    if None in (stamps := [stamp(file) for file in files]):
        return None
    return key_of(
        code_version(),
        stamps,
        all(file.is_absolute() for file in files) or str(Path.cwd()),
        (list(map(str, image.paths)), image.series, image.fill_gaps, len(image.slices)),
        [(mask.item, mask.annotator, mask.segment) for mask in masks],
        options.threshold and (options.threshold, options.ignore),
    )


def can_be_kept(case: Case) -> bool:
    """Whether its key covers every file that it is read from."""
    return all(map(stands_alone, {*case.image.paths, *(rating.mask.path for rating in case.ratings)}))


class Pixels:
    """Packs a case's image and masks as they are read, so that none has to stay in memory."""

    def __init__(self, image: Image) -> None:
        self._packer, grid = Packer(), image.geometry
        affine = None if grid.affine is None else grid.affine.tolist()
        self._image = (self._packer.add(image.array), image.format, image.modality, image.orientation)
        self._grid = (list(map(int, grid.shape)), grid.spacing and list(map(float, grid.spacing)), affine)
        self._columns_first = grid.columns_first
        self._layers: dict[MaskRef, list[dict[str, Any]]] = {}

    def passing(self, mask: MaskRef, layers: Iterable[Layer]) -> Iterator[Layer]:
        again, own = mask in self._layers, self._layers.setdefault(mask, [])
        for layer in layers:
            if not again:
                raw = {name: self._stored(value) for name, value in vars(layer.mask).items() if value is not None}
                own.append({"mask": raw, "values": layer.values, "sizes": layer.sizes, "overlaps": layer.overlaps})
            yield layer

    def pack(self) -> bytes:
        return self._packer.pack([self._image, self._grid, self._columns_first, list(self._layers.values())])

    def _stored(self, value: Any) -> Any:
        if isinstance(value, np.ndarray):
            return {"array": self._packer.add(value)}
        if isinstance(value, dict):
            return {"pairs": [(int(key), each) for key, each in value.items()]}
        return value.item() if isinstance(value, np.generic) else value


def load_decoded(study: Study, case: Case, cache: DiskCache, key: str | None = None) -> LoadedCase:
    """Like `load_case`, but from the cache if it has the case. Such an image has no header to write files by."""
    key = key or (study_key(study, case) if cache.folder else None)
    if (content := cache.get(key)) is None:
        return load_case(study, case)
    cache.touch(key)
    packed = Packed(content)
    (place, kind, modality, orientation), (shape, spacing, affine), columns_first, masks = packed.notes
    grid = Geometry(tuple(shape), spacing and tuple(spacing), affine and np.array(affine), columns_first)
    image = Image(packed.array(place), grid, kind, modality, case.image, orientation=orientation)
    stored = dict(zip(masks_of(case), masks, strict=True))
    return with_masks(study, case, image, lambda mask: (_layer(each, packed) for each in stored[mask]))


def study_key(study: Study, case: Case) -> str | None:
    return pixels_key(case, case.reading[0] if case.reading else study.options)


def _layer(stored: dict[str, Any], packed: Packed) -> Layer:
    def restored(value: Any) -> Any:
        if isinstance(value, dict):
            return packed.array(value["array"]) if "array" in value else dict(value["pairs"])
        return tuple(value) if isinstance(value, list) else value

    mask = RawMask(**{name: restored(value) for name, value in stored["mask"].items()})
    return Layer(mask, tuple(stored["values"]), tuple(stored["sizes"]), stored["overlaps"])
