"""A case's image and the model's maps at full size, as (slices, rows, columns) in the order in which they are shown."""

import threading
from collections import OrderedDict
from collections.abc import Callable
from pathlib import PurePosixPath
from typing import Any

import numpy as np

from trustseg.errors import InputError
from trustseg.report.display import Display, Tones, quantise
from trustseg.report.review.packing import STEPS
from trustseg.review.cases import PredictedCase, labels_digest, pixels_digest
from trustseg.review.copying import contiguous, copy_into
from trustseg.review.images import open_image
from trustseg.review.outlines import kept_labels
from trustseg.review.places import Places
from trustseg.review.written_maps import WrittenMaps, as_indices, likeliest
from trustseg.trust.maps import Maps
from trustseg.trust.sampling import level_sets

SAMPLES = 8
_KEPT_BYTES = 2**29  # of maps, beside the image


class Scan:
    def __init__(self, places: Places, case: PredictedCase) -> None:
        self.places, self.case = places, case
        folders = (str(PurePosixPath(case.name, structure.folder)) for structure in case.structures)
        self._written = [WrittenMaps(places, case.files, folder) for folder in folders]
        self.image = open_image(places, case, self._written[0].path("mask"))
        self.pixels = pixels_digest(self.image)
        self.channels = self._upright(self.image.array)
        self.shape: tuple[int, ...] = self.channels.shape[1:]
        self.is_colour = Display(self.image).is_colour
        self._kept: OrderedDict[tuple[object, ...], np.ndarray] = OrderedDict()
        self._lock = threading.RLock()

    def shown(self, array: np.ndarray) -> np.ndarray:
        """A contiguous copy of an array on the image's grid."""
        grid = self.image.geometry.shape
        if [side for side in array.shape if side > 1] != [side for side in grid if side > 1]:
            raise InputError(
                f"The maps of {self.case.name} don't fit its image {self.image.source}.", "Run predict again."
            )
        return contiguous(self._upright(array.reshape(grid)))

    def on_grid(self, labels: np.ndarray) -> np.ndarray:
        """Undo `shown`."""
        geometry = self.image.geometry
        array = np.empty(geometry.shape, labels.dtype, order="F" if geometry.columns_first else "C")
        copy_into(self._upright(array), labels)
        return array

    def description(self) -> dict[str, Any]:
        display, spacing = Display(self.image), self.image.geometry.display_spacing
        tones = [Tones.measure(channel, display) for channel in display.channels()]
        return {
            "shape": self.shape,
            "spacing": spacing and (1.0, *spacing)[-3:],
            "colour": display.is_colour,
            "ct": display.is_ct,
            "channels": [{"window": each.window, "range": each.levels[[0, -1]].tolist()} for each in tones],
        }

    def as_bytes(self, colours: np.ndarray) -> np.ndarray:
        """Colours of more than 8 bits are spread over the window in which the page opens the picture."""
        if colours.dtype == np.uint8:
            return colours
        display = Display(self.image)
        return Tones.measure(display.channels()[0], display).windowed(colours)

    def model(self, structure: int) -> np.ndarray:
        return self._once(("model", structure), lambda: self.shown(self._model_labels(structure)))

    def probability(self, structure: int, index: int | None = None) -> np.ndarray:
        """Of one class, or of any but the background, from 0 to 255."""
        index = 1 if index is None and len(self.case.structures[structure].classes) == 2 else index

        def make() -> np.ndarray:
            foreground = self._foreground(structure)
            chosen = foreground[index - 1] if index else foreground.sum(axis=0)
            return self.shown(quantise(1 - chosen if index == 0 else chosen, 1.0, 255))

        return self._once(("probability", structure, index), make)

    def likeliest_foreground(self, structure: int) -> np.ndarray:
        def make() -> np.ndarray:
            if len(self.case.structures[structure].classes) == 2:
                return np.ones(self.shape, np.uint8)
            return self.shown(self._foreground(structure).argmax(axis=0).astype(np.uint8) + 1)

        return self._once(("likeliest", structure), make)

    def sample(self, structure: int, number: int) -> np.ndarray:
        """Where `predict` kept none, as an older release didn't, they are level sets of the probability."""

        def make() -> np.ndarray:
            if (labels := kept_labels(self.places.outlines(self.case.name), structure, number)) is None:
                heads = self._foreground(structure)[None]
                maps = Maps(self.image.geometry, heads[0], None, None, heads)  # only `heads` are read
                drawn = level_sets(maps, SAMPLES, np.random.default_rng(0))
                labels = next(outline for index, outline in enumerate(drawn) if index == number)
            return self.shown(labels)

        return self._once(("sample", structure, number), make)

    def doubt(self, structure: int, kind: str) -> np.ndarray | None:
        if self._written[structure].path(kind) is None:
            return None
        top = float(np.log(len(self.case.structures[structure].classes))) if kind == "aleatoric" else 1.0
        written = self._written[structure]
        return self._once((kind, structure), lambda: self.shown(quantise(written.read(kind), top, STEPS)))

    def outer(self, structure: int) -> np.ndarray | None:
        if (written := self._written[structure]).path("outer") is None:
            return None
        return self._once(("outer", structure), lambda: self.shown((written.read("outer") > 0).view(np.uint8)))

    def _model_labels(self, index: int) -> np.ndarray:
        """Another program may have saved over the mask file, so each source is checked against the record."""
        structure = self.case.structures[index]
        sources: tuple[Callable[[], np.ndarray | None], ...] = (
            lambda: kept_labels(self.places.outlines(self.case.name), index),
            lambda: as_indices(self._written[index].read("mask"), structure.values),
            lambda: likeliest(self._written[index].probability(len(structure.classes)))[0],
        )
        for source in sources:
            try:
                if (labels := source()) is not None and labels_digest(labels) == structure.digest:
                    return labels
            except InputError:
                continue
        raise InputError(
            f"The model's mask of {self.case.name} is no longer in {self.places.folder}.",
            "If predict is running, wait for it. Otherwise run it again.",
        )

    def _foreground(self, structure: int) -> np.ndarray:
        """Of another model's plain masks there is no probability, so each voxel's class is certain."""
        written, count = self._written[structure], len(self.case.structures[structure].classes)
        if written.path("probability"):
            return written.probability(count)
        labels = self.on_grid(self.model(structure))
        return np.stack([labels == index for index in range(1, count)], dtype=np.float32)

    def _upright(self, array: np.ndarray) -> np.ndarray:
        upright = self.image.geometry.to_display(array)
        return upright if len(self.image.geometry.shape) == 3 else upright[..., None, :, :]

    def _once(self, key: tuple[object, ...], make: Callable[[], np.ndarray]) -> np.ndarray:
        with self._lock:
            if key in self._kept:
                self._kept.move_to_end(key)
                return self._kept[key]
        made = make()  # without the lock, so that a stroke never waits for a map that is being read
        made.flags.writeable = False
        with self._lock:
            self._kept[key] = made
            maps = [other for other in self._kept if other != key and other[0] != "model"]
            while maps and sum(array.nbytes for array in self._kept.values()) > _KEPT_BYTES:
                del self._kept[maps.pop(0)]
        return made
