"""Telling an image's slices from its channels by its mask, where the image's own file doesn't say."""

from contextlib import suppress
from dataclasses import replace

from trustseg.errors import InputError
from trustseg.io.image import ImageRef
from trustseg.io.masks.mask import MaskRef, OverlapError
from trustseg.io.masks.read import read_mask
from trustseg.io.read import read_image
from trustseg.io.sniff import reading, sniff


def fitted_to(image: ImageRef, mask: MaskRef) -> ImageRef:
    """The image, to be read in the way that its mask fits. What is wrong with either is left for reading to report."""
    forms = []
    if len(image.paths) == 1 and sniff(image.paths[0]) == "tiff":
        from trustseg.io.formats import tiff

        with suppress(InputError), reading(image.paths[0], "TIFF"):
            forms = tiff.open_forms(image.paths[0])
    for form in sorted(forms, reverse=True):  # slices first, since a mask of three planes would also pass for colours
        with suppress(InputError):
            with suppress(OverlapError):
                read_mask(mask, read_image(replace(image, form=form)))
            return replace(image, form=form)
    return image
