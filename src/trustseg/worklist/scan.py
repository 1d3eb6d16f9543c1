"""A case's image and the model's maps at full size, as (slices, rows, columns) in the order of their display."""

import threading
import warnings
from collections import OrderedDict
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import wraps
from os.path import exists
from pathlib import Path
from typing import TypeVarTuple

import numpy as np

from trustseg.errors import InputError
from trustseg.image import Image, ImageRef
from trustseg.io.masks.mask import MaskRef
from trustseg.io.masks.read import fitted_to
from trustseg.io.read import read_image
from trustseg.report.display import Display, IntensityWindow, quantise
from trustseg.report.review.packing import STEPS
from trustseg.worklist.folder import Worklist
from trustseg.worklist.maps import READER, WrittenMaps, has_outline, load_outline
from trustseg.worklist.records import CaseRecord, contiguous, copy_into, labels_digest, pixels_digest

_CACHE_BYTES = 2**29  # of maps, beside the image
_PUT_BACK = "Put it back, or run predict with its new place and the same --out."

Ts = TypeVarTuple("Ts")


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
        if case.pixels in ("", pixels_digest(image)):
            return image
        errors.append(InputError(f"{place} is not the image from which {case.name} was predicted.", _PUT_BACK))
    if errors:
        raise errors[0]
    raise InputError(f"The image of {case.name} is not found: it was {case.image or 'not recorded'}.", _PUT_BACK)


def _cached(read: Callable[["Scan", *Ts], np.ndarray]) -> Callable[["Scan", *Ts], np.ndarray]:
    """Keep the maps that a method of `Scan` reads. When room runs out, the longest unused go, but never the model's."""

    @wraps(read)
    def cached(scan: "Scan", *which: *Ts) -> np.ndarray:
        key = (read.__name__, *which)
        with scan._lock:
            if key in scan._cache:
                scan._cache.move_to_end(key)
                return scan._cache[key]
        made = read(scan, *which)  # without the lock, so that a stroke never waits for a map that is being read
        made.flags.writeable = False
        with scan._lock:
            scan._cache[key] = made
            maps = [other for other in scan._cache if other != key and other[0] != "model"]
            while maps and sum(array.nbytes for array in scan._cache.values()) > _CACHE_BYTES:
                del scan._cache[maps.pop(0)]
        return made

    return cached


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
        self._cache: OrderedDict[tuple[object, ...], np.ndarray] = OrderedDict()
        self._lock = threading.RLock()

    def shows(self, case: CaseRecord) -> bool:
        """Whether a newer record of the case still describes this image and these maps."""
        parts = ("structures", "files", "image", "pixels")
        return all(getattr(case, part) == getattr(self.case, part) for part in parts)

    def displayed(self, array: np.ndarray) -> np.ndarray:
        """Copy an array that is on the image's grid into the order of display, as uint8."""
        grid = self.image.geometry.shape
        if [side for side in array.shape if side > 1] != [side for side in grid if side > 1]:
            raise InputError(
                f"The maps of {self.case.name} don't fit its image {self.image.source}.", "Run predict again."
            )
        return contiguous(self.image.geometry.to_display_slices(array.reshape(grid)))

    def on_grid(self, labels: np.ndarray) -> np.ndarray:
        """Undo `displayed`."""
        geometry = self.image.geometry
        array = np.empty(geometry.shape, labels.dtype, order="F" if geometry.columns_first else "C")
        copy_into(self.image.geometry.to_display_slices(array), labels)
        return array

    def as_bytes(self, colours: np.ndarray) -> np.ndarray:
        """Colours of more than 8 bits are spread over the window in which the page opens the picture."""
        if colours.dtype == np.uint8:
            return colours
        return IntensityWindow.measure(self._display.channels()[0], self._display).windowed(colours)

    @_cached
    def model(self, structure: int) -> np.ndarray:
        """The model's labels."""
        labels = load_outline(self.worklist.path, self.case.name, structure)
        if labels_digest(labels) != self.case.structures[structure].digest:
            raise InputError(
                f"The model's mask of {self.case.name} is no longer in {self.worklist.path}.",
                "If predict is running, wait for it. Otherwise run it again.",
            )
        return self.displayed(labels)

    def has(self, structure: int, kind: str) -> bool:
        """Whether the model gave a map such as "probability" or "outer". A mask alone has no probability."""
        return self._written[structure].path(kind) is not None

    @_cached
    def probability(self, structure: int, index: int) -> np.ndarray:
        """The probability of one class, from 0 to 255."""
        self._require_probability(structure)
        (values,) = self._written[structure].probabilities(len(self.case.structures[structure].classes), [index])
        return self.displayed(quantise(values, 1.0, 255))

    @_cached
    def outline(self, structure: int, which: int | str) -> np.ndarray:
        """One of the plausible outlines by its number, or with `READER` the second reader's."""
        if which != READER:
            self._require_probability(structure)
        elif not self.has_reader(structure):
            raise InputError(f"{self.case.name} has no second reader's outline.", "Paint or erase instead.")
        return self.displayed(load_outline(self.worklist.path, self.case.name, structure, which))

    def has_reader(self, structure: int) -> bool:
        return has_outline(self.worklist.path, self.case.name, structure, READER)

    @_cached
    def layer(self, structure: int, kind: str) -> np.ndarray:
        """The outer outline, or a map of uncertainty or novelty in the page's steps."""
        values = self._written[structure].read(kind)
        top = float(np.log(len(self.case.structures[structure].classes))) if kind == "aleatoric" else 1.0
        return self.displayed(values > 0 if kind == "outer" else quantise(values, top, STEPS))

    def _require_probability(self, structure: int) -> None:
        if not self.has(structure, "probability"):
            raise InputError(f"{self.case.name} came as a mask alone, with no probability.", "Paint or erase instead.")
