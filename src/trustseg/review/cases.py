"""What a review needs to know of a predicted case, and the digests by which it knows a mask or an image again."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from trustseg.image import Image, ImageRef
from trustseg.report.views import ReviewRow
from trustseg.review.copying import contiguous


@dataclass(frozen=True)
class PredictedStructure:
    name: str
    classes: tuple[str, ...]
    values: tuple[int, ...]  # the value that stands for each class in its mask files
    folder: str  # within the case's folder; empty for a model's only structure
    digest: str  # of the model's labels


@dataclass(frozen=True)
class PredictedCase:
    row: ReviewRow
    structures: tuple[PredictedStructure, ...]
    files: tuple[str, ...]  # by their paths in the predict folder
    image: ImageRef | None
    pixels: str = ""  # the image's `pixels_digest`, unless an older release predicted it
    group: str = ""

    @property
    def name(self) -> str:
        return self.row.case


@dataclass(frozen=True)
class Worklist:
    """A predict folder at one moment."""

    cases: dict[str, PredictedCase]  # most in need of review first
    promises: tuple[str, ...] = ()
    failures: tuple[tuple[str, str], ...] = ()
    model: str = "model"
    cautions: tuple[str, ...] = ()
    measure: str = "soft Dice"


def labels_digest(labels: np.ndarray) -> str:
    """Of class indices on the file's own grid, so that it doesn't depend on how a program saved them."""
    plain = contiguous(labels.squeeze())
    digest = hashlib.sha256(repr(plain.shape).encode())
    digest.update(plain.data)
    return digest.hexdigest()[:16]


def mask_digest(content: str, structures: Iterable[PredictedStructure]) -> str:
    """What a decision is tied to. `content` is a digest of the image, since two images may have the same empty mask."""
    return hashlib.sha256(repr((content, [structure.digest for structure in structures])).encode()).hexdigest()[:16]


def pixels_digest(image: Image) -> str:
    """Of a sample of the pixels as they are displayed. It tells one scan from another, in any place and format."""
    upright = image.geometry.to_display(image.array)
    sample = upright[(slice(None), *(slice(None, None, 1 + side // 128) for side in upright.shape[1:]))]
    return hashlib.sha256(repr(upright.shape).encode() + sample.astype("<f4").tobytes()).hexdigest()[:16]
