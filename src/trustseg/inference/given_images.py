"""Reading the arguments of `Model.predict` and `Model.predict_many` as images."""

import logging
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from trustseg.errors import InputError
from trustseg.image import Image, ImageRef
from trustseg.io.formats.arrays import Form
from trustseg.io.held import Held, HeldImage, as_array, described, image_in, image_of, is_a, is_placed, with_spacing
from trustseg.io.read import from_array, read_image
from trustseg.study.in_memory import Study, listing_of, paths_in

log = logging.getLogger(__name__)

_MANY = "For several images, call predict_many."


@dataclass(frozen=True)
class GivenImages:
    """Reads paths, arrays, tensors and other libraries' images for one model."""

    form: Form | None  # the number of axes and of channels that the model takes
    fill_gaps: bool
    spacing: Sequence[float] | None

    def one(self, image: Any) -> Image:
        """Read one image. A list counts as its channels."""
        if isinstance(image, Study) or is_a(image, "torch.utils.data", "Dataset") or isinstance(image, Iterator):
            raise InputError(f"The image is {described(image)}, and predict takes one image.", _MANY)
        image = image_in(image)
        if not (isinstance(image, list | tuple) and len(image) > 1):
            return self._read(image, "The array")
        try:
            read = self._read(image, "The list")
        except InputError as error:
            raise InputError(error.cause, f"{error.fix} A list holds the channels of one image. {_MANY}") from error
        of_numbers = isinstance(image[0], list | tuple)
        if self.form and len(image) != self.form[1] and not of_numbers:
            log.warning("The list of %d was taken for the parts of one image. %s", len(image), _MANY)
        return read

    def many(self, images: Any) -> Iterator[Image]:
        if isinstance(images, Study):
            refs = dict.fromkeys(row.image for row in listing_of(images).rows if row.image)
            return (self._stored(ref) for ref in refs)
        return (self._named(item, f"images[{index}]") for index, item in enumerate(self._items(images)))

    def _items(self, images: Any) -> Iterable[Any]:
        if is_a(images, "torch.utils.data", "DataLoader") and (images.batch_size or 1) > 1:
            raise InputError("A DataLoader gives batches, not images.", "Give its dataset.")
        is_batch = getattr(images, "is_batch", False) or len(getattr(images, "shape", ())) > 4
        is_one = isinstance(images, str | os.PathLike | Mapping) or (is_placed(images) and not is_batch)
        if is_one or not (isinstance(images, Iterable) or hasattr(images, "__getitem__")):
            raise InputError(
                f"The images are {described(images)}, not a sequence.",
                "Give a list, a Dataset or a Study. For one image call predict, and for a folder trustseg.predict.",
            )
        if hasattr(images, "shape") and self.form and len(images) > 1:
            alone = None
            with suppress(InputError):
                alone = from_array(as_array(images, "The array"), *self.form)
            if alone:
                raise InputError(
                    f"The array of the shape {tuple(images.shape)} could be one image, or {len(images)}.",
                    "For one call predict. For several, give list(images).",
                )
        return images if isinstance(images, Iterable) else (images[index] for index in range(len(images)))

    def _named(self, item: Any, name: str) -> Image:
        try:
            image = self._read(image_in(item), name)
        except InputError as error:
            fix = error.fix
            if isinstance(item, tuple):
                fix += " For pairs of an image and its masks, give trustseg.Study(images)."
            raise InputError(error.cause.replace("The array", name), fix) from error
        if image.source:
            return image
        array = image.array.copy("K")  # the next images are read before this one is done, perhaps into the same array
        return replace(image, array=array, source=HeldImage((), held=Held(name, "", partial(np.asarray, array))))

    def _read(self, image: Any, name: str) -> Image:
        if paths := paths_in(image):
            return self._stored(ImageRef(paths))
        if any(map(is_placed, image if isinstance(image, list | tuple) else [image])):
            return self._spaced(image_of(image, name), name)
        array = as_array(image, name if name.startswith("images") else "The image", picture=True)
        return self._spaced(from_array(array, *(self.form or (array.ndim, 1))), "the array")

    def _stored(self, ref: ImageRef) -> Image:
        return self._spaced(read_image(replace(ref, fill_gaps=self.fill_gaps, form=self.form)), str(ref))

    def _spaced(self, image: Image, name: str) -> Image:
        return image if self.spacing is None else with_spacing(image, self.spacing, name)
