"""Small images and masks for the tests of the mask readers."""

import json

import numpy as np

from trustseg.geometry import Geometry
from trustseg.image import Image
from trustseg.io.masks.mask import MaskRef
from trustseg.io.masks.read import read_mask


def blank(*shape):
    return Image(np.zeros((1, *shape), np.uint8), Geometry(shape))


def block(shape, *ranges):
    """True in a box, given as (start, stop) for each axis."""
    array = np.zeros(shape, bool)
    array[tuple(slice(*each) for each in ranges)] = True
    return array


def read(path, image, **choice):
    return read_mask(MaskRef(path, **choice), image)


def areas(mask):
    """Pixels by name, or by value where the file has no names. The background is left out."""
    values, counts = np.unique(mask.array, return_counts=True)
    return {(mask.names or {}).get(v, v): n for v, n in zip(values.tolist(), counts.tolist(), strict=True) if v}


def said(mask):
    return " ".join(mask.notes)


def save_json(path, content):
    path.write_text(json.dumps(content))
    return path
