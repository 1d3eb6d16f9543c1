"""Keeping what the check decoded, so that later steps need not read a case's files again."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from trustseg.geometry import Geometry
from trustseg.image import Image, ImageRef
from trustseg.io.masks.mask import MaskRef, RawMask
from trustseg.io.packed import Packed, Packer
from trustseg.io.unchanged import stamp, stands_alone
from trustseg.runtime.disk_cache import code_version, key_of
from trustseg.study.cases import Case, CheckedStudy
from trustseg.study.labels.values import Layer
from trustseg.study.options import DataOptions

BYTES_A_PIXEL = 24  # that reading or preparing an image takes at most, with one mask at a time


def masks_of(case: Case) -> list[MaskRef]:
    """List a case's mask files, each once, however many structures it holds."""
    return list(dict.fromkeys(rating.mask for rating in case.ratings))


def mask_numbers(case: Case) -> list[int]:
    """For each rating, its place among `masks_of`."""
    places: dict[MaskRef, int] = {}
    return [places.setdefault(rating.mask, len(places)) for rating in case.ratings]


def in_files(case: Case) -> bool:
    """Whether a case is read from files. What the user holds in memory goes neither to disk nor to a worker."""
    return bool(case.image.paths) and all(rating.mask.paths for rating in case.ratings)


def pixels_key(case: Case, options: DataOptions) -> str | None:
    """A digest of all that a case's decoded pixels depend on, or None where that can't be told.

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
    """Whether a case's `pixels_key` covers every file that it is read from."""
    return all(map(stands_alone, {*case.image.paths, *(rating.mask.path for rating in case.ratings)}))


def study_key(study: CheckedStudy, case: Case) -> str | None:
    return pixels_key(case, case.reading[0] if case.reading else study.options)


def pack_image(image: Image) -> bytes:
    """Compress an image with its grid. The header that writing files on that grid needs is left out."""
    packer, grid = Packer(), image.geometry
    affine = None if grid.affine is None else grid.affine.tolist()
    spacing = grid.spacing and list(map(float, grid.spacing))
    place = packer.add(image.array)
    return packer.pack([place, spacing, affine, grid.columns_first, image.format, image.modality, image.orientation])


def unpack_image(content: bytes, source: ImageRef) -> Image:
    packed = Packed(content)
    place, spacing, affine, columns_first, kind, modality, orientation = packed.notes
    array = packed.array(place)
    grid = Geometry(array.shape[1:], spacing and tuple(spacing), affine and np.array(affine), columns_first)
    return Image(array, grid, kind, modality, source, orientation=orientation)


class MaskPacker:
    """Compresses a case's masks as they are read, so that none has to stay in memory."""

    def __init__(self) -> None:
        self._packer = Packer()
        self._layers: dict[MaskRef, list[Any]] = {}

    def recording(self, mask: MaskRef, layers: Iterable[Layer]) -> Iterator[Layer]:
        """Yield a mask's layers, and keep each unless that mask was seen before."""
        is_new = mask not in self._layers
        kept = self._layers.setdefault(mask, [])
        for layer in layers:
            if is_new:
                fields = {name: self._stored(value) for name, value in vars(layer.mask).items()}
                box = [(side.start, side.stop) for side in layer.box]
                kept.append([fields, box, layer.shape, layer.values, layer.sizes, layer.overlaps])
            yield layer

    def pack(self) -> bytes:
        return self._packer.pack(list(self._layers.values()))

    def _stored(self, value: Any) -> Any:
        if isinstance(value, np.ndarray):
            return {"array": self._packer.add(value)}
        if isinstance(value, dict):
            return {"pairs": [(int(key), each) for key, each in value.items()]}
        return value.item() if isinstance(value, np.generic) else value


def unpack_layers(packed: Packed, number: int) -> Iterator[Layer]:
    """Restore the layers of one of the masks that a `MaskPacker` recorded, by its place among `masks_of`."""

    def restored(value: Any) -> Any:
        if isinstance(value, dict):
            return packed.array(value["array"]) if "array" in value else dict(value["pairs"])
        return tuple(value) if isinstance(value, list) else value

    for fields, box, shape, values, sizes, overlaps in packed.notes[number]:
        mask = RawMask(**{name: restored(value) for name, value in fields.items()})
        yield Layer(mask, tuple(slice(*side) for side in box), tuple(shape), tuple(values), tuple(sizes), overlaps)
