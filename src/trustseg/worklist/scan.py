"""A case's image and the model's maps at full size, as (slices, rows, columns) in the order of their display."""

import math
import warnings
from collections.abc import Iterator
from dataclasses import replace
from functools import cache, lru_cache, partial
from os.path import exists
from pathlib import Path

import numpy as np

from trustseg.arrays import in_c_order, memory_order
from trustseg.errors import InputError
from trustseg.image import Image, ImageRef
from trustseg.io.masks.mask import MaskRef
from trustseg.io.masks.read import fitted_to
from trustseg.io.read import read_image
from trustseg.report.display import Display, IntensityWindow, quantise
from trustseg.report.review.packing import STEPS
from trustseg.worklist.folder import Worklist
from trustseg.worklist.maps import READER, WrittenMaps, has_outline, load_outline
from trustseg.worklist.records import CaseRecord, labels_digest, pixels_digest

_CACHE_BYTES = 2**29  # of maps, beside the image
_PUT_BACK = "Put it back, or run predict with its new place and the same --out."


def image_places(worklist: Worklist, case: CaseRecord) -> Iterator[ImageRef]:
    """Yield where a case's image was, and then wherever the end of its path is found in or above the predict folder.

    A file's name alone will do only where the pixels can be checked.
    """
    if case.image is None:
        return
    paths = case.image.paths
    if all(map(exists, paths)):
        yield case.image
    shortest = min(len(path.parts) for path in paths)
    for dropped in range(1, shortest if case.pixels else shortest - 1):
        for root in (worklist.path, *worklist.path.parents):
            moved = tuple(root.joinpath(*path.parts[dropped:]) for path in paths)
            if moved != paths and all(map(exists, moved)):
                yield replace(case.image, paths=moved)


def _open_image(worklist: Worklist, case: CaseRecord, mask: Path | None) -> Image:
    """`mask` tells the axes of a file that doesn't name them."""
    errors = []
    for place in image_places(worklist, case):
        place = replace(place, fill_gaps=True)  # had it been refused for its gaps, it would not be a case
        try:
            with warnings.catch_warnings(action="ignore"):
                image = read_image(fitted_to(place, MaskRef(mask)) if mask else place)
        except InputError as error:
            errors.append(error)
            continue
        if case.may_have_pixels(pixels_digest(image)):
            return image
        errors.append(InputError(f"{place} is not the image from which {case.name} was predicted.", _PUT_BACK))
    if errors:
        raise errors[0]
    raise InputError(f"The image of {case.name} is not found: it was {case.image or 'not recorded'}.", _PUT_BACK)


def displayed(array: np.ndarray, image: Image) -> np.ndarray:
    """Bring an array that is on the image's grid into the order of display, as uint8."""
    return in_c_order(image.geometry.to_display_slices(array)).astype(np.uint8, copy=False)


def _read_layer(folder: Path, case: CaseRecord, image: Image, structure: int, kind: str, number: int) -> np.ndarray:
    """Read what `Scan.layer` returns."""
    described = case.structures[structure]
    written = WrittenMaps(folder, case, described.folder)
    if kind in ("probability", "sample") and not written.path("probability"):
        raise InputError(f"{case.name} came as a mask alone, with no probability.", "Paint or erase instead.")
    if kind == READER and not has_outline(folder, case.name, structure, READER):
        raise InputError(f"{case.name} has no second reader's outline.", "Paint or erase instead.")
    if kind == "model":
        values = load_outline(folder, case.name, structure)
        if labels_digest(values) != described.digest:
            fix = "If predict is running, wait for it. Otherwise run it again."
            raise InputError(f"The model's mask of {case.name} is no longer in {folder}.", fix)
    elif kind in ("sample", READER):
        values = load_outline(folder, case.name, structure, READER if kind == READER else number)
    elif kind == "probability":
        (values,) = written.probabilities(len(described.classes), [number])
        values = quantise(values, 1.0, 255)
    elif kind == "outer":
        values = written.read(kind) > 0
    else:
        values = quantise(written.read(kind), math.log(len(described.classes)) if kind == "aleatoric" else 1.0, STEPS)
    if values.squeeze().shape != tuple(side for side in image.geometry.shape if side > 1):
        raise InputError(f"The maps of {case.name} don't fit its image {image.source}.", "Run predict again.")
    values = displayed(values.reshape(image.geometry.shape), image)
    values.flags.writeable = False
    return values


class Scan:
    """Opens a case's image, and reads each of its maps when that is first asked for."""

    def __init__(self, worklist: Worklist, case: CaseRecord) -> None:
        if not case.structures:
            raise InputError(f"The files of {case.name} are incomplete.", "Run predict again.")
        self.worklist = worklist
        self.case = case
        self._written = [WrittenMaps(worklist.path, case, structure.folder) for structure in case.structures]
        self.image = _open_image(worklist, case, self._written[0].path("mask"))
        self.pixels = pixels_digest(self.image)
        self.channels = self.image.geometry.to_display_slices(self.image.array)
        self.shape: tuple[int, ...] = self.channels.shape[1:]
        self._display = Display(self.image)
        self.spacing = self._display.spacing
        self.is_colour = self._display.is_colour
        # A cached method would refer back to the scan, whose memory would then wait for the garbage collector.
        read = partial(_read_layer, worklist.path, case, self.image)
        self._models = cache(read)
        self._other_layers = lru_cache(max(_CACHE_BYTES // math.prod(self.shape) - len(case.structures), 1))(read)

    def shows(self, case: CaseRecord) -> bool:
        """Whether a newer record of the case still describes this image and these maps."""
        parts = ("structures", "files", "image", "pixels")
        return all(getattr(case, part) == getattr(self.case, part) for part in parts)

    def on_grid(self, labels: np.ndarray) -> np.ndarray:
        """Undo `displayed`."""
        geometry = self.image.geometry
        array = np.empty(geometry.shape, labels.dtype, order="F" if geometry.columns_first else "C")
        shown = geometry.to_display_slices(array)
        order = memory_order(shown)
        shown.transpose(order)[...] = in_c_order(labels.transpose(order))
        return array

    def colours(self, plane: tuple[slice | int, ...]) -> np.ndarray:
        """A colour image's plane as (rows, columns, 3) of uint8. More bits are spread over the page's first window."""
        colours = np.moveaxis(self.channels, 0, -1)[plane]
        if colours.dtype == np.uint8:
            return colours
        return IntensityWindow.measure(self._display.channels()[0], self._display).windowed(colours)

    def model(self, structure: int) -> np.ndarray:
        """The model's labels."""
        return self._models(structure, "model", 0)

    def has(self, structure: int, kind: str) -> bool:
        """Whether the case has that kind of `layer`. A mask alone has neither a probability nor samples."""
        if kind == READER:
            return has_outline(self.worklist.path, self.case.name, structure, READER)
        return kind == "model" or bool(self._written[structure].path("probability" if kind == "sample" else kind))

    def layer(self, structure: int, kind: str, number: int = 0) -> np.ndarray:
        """Return one of a structure's maps as uint8, which must not be changed. The kinds are:

        - "model", "reader", and "sample" with its `number`: labels
        - "probability" of the class `number`, from 0 to 255
        - "outer": the outer outline
        - "aleatoric", "epistemic" and "novelty", in the page's steps
        """
        return self.model(structure) if kind == "model" else self._other_layers(structure, kind, number)
