"""A study: its cases, raters and structures."""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TypeVar

import numpy as np

from trustseg.arrays import IGNORE
from trustseg.image import Image, ImageRef
from trustseg.io.masks.mask import MaskRef
from trustseg.study.options import DataOptions
from trustseg.votes import took_part

T = TypeVar("T")
# A case's masks as the check decoded them: the `pixels_key` of its files, and each mask's compressed layers.
PackedMasks = tuple[str, list[list[bytes]]]

DEFAULT_STRUCTURE = "foreground"
CORRECTED = "corrected"  # a model's mask that a reviewer edited
ACCEPTED = "accepted"  # a model's mask that a reviewer accepted as it was


@dataclass(frozen=True, slots=True)
class Structure:
    """One segmentation task of K ≥ 2 exclusive classes. Class 0 is the background."""

    name: str
    classes: tuple[str, ...]  # a name for each class
    values: tuple[int, ...]  # the value that stands for each class in the masks we write


def tuple_text(items: Sequence[str]) -> str:
    return f"({', '.join(items)}{',' if len(items) == 1 else ''})"


def structure_text(structure: Structure) -> str:
    """Spell a structure as the digests of checkpoints and comparisons hold it. This text must never change."""
    return f"Structure(name={structure.name!r}, classes={structure.classes!r}, values={structure.values!r})"


@dataclass(frozen=True, slots=True)
class Codebook:
    """Which class each value, colour or segment name in a structure's masks stands for."""

    classes: dict[str, int]  # from `label_key` to a class index or IGNORE
    others: int | None = None  # the class of everything else; None if nothing else may occur
    by_colour: bool = False  # read palette images by their colours, not their indices
    snap: bool = False  # in a blurred mask, a value counts as the nearest one listed

    def class_of(self, key: str) -> int | None:
        return self.classes.get(key, self.others)

    def renumbered(self, indices: Mapping[int, int]) -> "Codebook":
        """The same codebook, with a new index for each class."""
        indices = {**indices, IGNORE: IGNORE}
        classes = {key: indices[index] for key, index in self.classes.items()}
        return replace(self, classes=classes, others=None if self.others is None else indices[self.others])


@dataclass(frozen=True, slots=True)
class Rating:
    rater: str
    structure: str
    mask: MaskRef
    origin: str = ""  # such as "row 87 of study.csv", for messages
    provenance: str = ""  # CORRECTED or ACCEPTED for a mask that began as a model's; empty for a rater's own
    unlabelled: frozenset[str] = frozenset()  # the study's classes that this mask's model didn't have yet


@dataclass(frozen=True, slots=True)
class Case:
    name: str
    image: ImageRef
    ratings: tuple[Rating, ...]
    group: str  # once the study is inspected, groups that share an image are one
    split: str | None = None  # "train", "val", "calibration" or "test"
    fingerprint: bytes | None = None  # of its pixels, once the study is inspected; a blank image has none
    joined_from: str | None = None  # its group in the data, where a shared image joined that to another
    packed_masks: PackedMasks | None = field(default=None, compare=False, repr=False)
    # Where studies were joined, how its own study's masks are read.
    reading: tuple[DataOptions, dict[str, Codebook]] | None = field(default=None, compare=False, repr=False)
    # The (structure, class index) pairs that its own study doesn't outline, so that its background may hold them.
    unlabelled: frozenset[tuple[str, int]] = frozenset()
    voxels: int = 0  # of its image, once the study is inspected

    @property
    def backs_promises(self) -> bool:
        """Whether a model may be judged by it: raters outlined every class, from scratch."""
        return not self.reviewed and not self.unlabelled

    @property
    def reviewed(self) -> bool:
        """Whether a mask began as a model's. Such a case is no random sample of raters' work."""
        return any(rating.provenance for rating in self.ratings)

    @property
    def listed_group(self) -> str:
        """The group as the data give it, which is what the digests of checkpoints and comparisons hold."""
        return self.joined_from or self.group


def sendable_count(cases: Sequence[Case]) -> int:
    """The number of these cases, if all lie in files. Else 0: what a user holds in memory stays in this process."""
    in_files = all(case.image.paths and all(rating.mask.paths for rating in case.ratings) for case in cases)
    return len(cases) if in_files else 0


def identities(cases: Iterable[Case]) -> set[int]:
    """The numbers by which a model knows these cases' images again, without reading them."""
    return {as_identity(case.fingerprint) for case in cases if case.fingerprint}


def as_identity(fingerprint: bytes) -> int:
    return int.from_bytes(fingerprint[:8], "big", signed=True)


@dataclass(frozen=True)
class CheckedStudy:
    """The cases, raters and structures that `inspect` found. The public `Study` is in in_memory.py."""

    source: str  # what the user pointed at, for messages
    cases: tuple[Case, ...]
    raters: tuple[str, ...]  # R names; for anonymous raters, as many slots as the largest panel needs
    structures: tuple[Structure, ...]
    anonymous: bool = False
    options: DataOptions = field(default_factory=DataOptions)  # the user's, plus a layout's labels and stray values
    codebooks: dict[str, Codebook] = field(default_factory=dict)  # by structure
    tables: tuple[Path, ...] = ()  # the manifest, if there is one
    kept_heads: dict[str, tuple[str, ...]] = field(default_factory=dict)  # by structure: an earlier model's raters

    def split(self, name: str) -> list[Case]:
        return [case for case in self.cases if case.split == name]


class OnDemand(Mapping[str, T]):
    """Values by name, each made anew when it is asked for. A hundred structures' masks would not fit in memory."""

    def __init__(self, makers: Mapping[str, Callable[[], T]]) -> None:
        self._makers = makers

    def __getitem__(self, name: str) -> T:
        return self._makers[name]()

    def __iter__(self) -> Iterator[str]:
        return iter(self._makers)

    def __len__(self) -> int:
        return len(self._makers)


@dataclass(frozen=True)
class LoadedCase:
    """A case's pixels. `drawn` and `rated` have one entry per structure, by name."""

    case: Case
    image: Image
    drawn: Mapping[str, np.ndarray]  # (N, *spatial) uint8 class indices or IGNORE, from the N raters who rated it
    rated: dict[str, np.ndarray]  # (R,) bool: which of the study's raters those are

    def panels(self) -> Mapping[str, np.ndarray]:
        """The masks that hold a rated pixel, for each structure that has any and whose classes are all labelled."""
        incomplete = {name for name, _ in self.case.unlabelled}
        names = [name for name, masks in self.drawn.items() if name not in incomplete and took_part(masks).any()]
        return OnDemand({name: partial(self._panel, name) for name in names})

    def _panel(self, structure: str) -> np.ndarray:
        masks = self.drawn[structure]
        present = took_part(masks)
        return masks if present.all() else masks[present]


def digest_of(images: set[int]) -> str:
    return hashlib.sha256(repr(sorted(images)).encode()).hexdigest()
