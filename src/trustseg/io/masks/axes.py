"""Telling an image's slices from its channels by its mask, where the image's own file doesn't say."""

from dataclasses import replace

import numpy as np

from trustseg.errors import InputError
from trustseg.image import ImageRef
from trustseg.io.masks.mask import MaskRef, OverlapError
from trustseg.io.masks.read import read_mask
from trustseg.io.read import open_forms, read_image


def fitted_to(image: ImageRef, mask: MaskRef) -> ImageRef:
    """The image, to be read in the way that its mask fits. What is wrong with either is left for reading to report."""
    for form in open_forms(image):
        if _fits(replace(image, form=form), mask):
            return replace(image, form=form)
    return image


def _fits(image: ImageRef, mask: MaskRef) -> bool:
    try:
        labels = read_mask(mask, read_image(image)).array
    except InputError as error:
        return isinstance(error, OverlapError)
    # Planes that share out every pixel between them are one class each, and no slices.
    return labels.ndim == 2 or not (np.count_nonzero(labels, axis=int(np.argmin(labels.shape))) == 1).all()
