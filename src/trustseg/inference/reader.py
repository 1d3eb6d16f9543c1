"""The second reader: a trained model whose probability another model's masks are held against."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from trustseg.arrays import with_background
from trustseg.errors import InputError
from trustseg.image import Image
from trustseg.inference.network_source import NetworkSource
from trustseg.io.predictions.names import organ_key
from trustseg.study.cases import Case, Structure, as_identity, identities
from trustseg.study.checks.case_facts import fingerprint
from trustseg.transforms.preprocess import prepare, restore
from trustseg.transforms.resample import resize
from trustseg.trust.reader_maps import MOST_VALUES, ReaderMaps

if TYPE_CHECKING:
    from trustseg.inference.model import Model

HELD_OUT = "held_out_by_fold"  # in a reader's provenance: for each of its networks, the images that it never saw
_FAINT = 0.1  # a lower probability counts as none, or a haze over the background would outweigh a small class

_Channel = tuple[str, int]  # a structure of the reader's model, and the index of one of its classes


@dataclass(frozen=True)
class Reading:
    """What the reader makes of one image."""

    structures: dict[str, ReaderMaps]
    summaries: list[np.ndarray]  # by which its model judges novelty


@dataclass(frozen=True)
class Reader:
    """Reads images for a checker, in the checker's own structures and classes."""

    model: "Model[NetworkSource]"
    channels: dict[str, list[_Channel]]  # for each structure of the checker, those of its foreground classes

    @classmethod
    def of(cls, model: "Model", structures: Sequence[Structure]) -> "Reader":
        """Match each class with one of the model's, or raise InputError."""
        known = model.source.structures
        return cls(model, {one.name: list(_channels(one, known, len(structures) == 1)) for one in structures})

    def can_judge(self, cases: Sequence[Case]) -> list[Case]:
        """Return those of a study's cases that are read by a network which never saw their group."""
        seen = self.model.seen_in_training
        folds = [set(held_out) for held_out in self.model.provenance.get(HELD_OUT, ())]
        met = defaultdict[str, set[int]](set)  # the images of each group that the reader has seen
        for case in cases:
            met[case.group] |= identities([case]) & seen
        return [
            case
            for case in cases
            if not met[case.group] or any(identities([case]) & fold and met[case.group] <= fold for fold in folds)
        ]

    def read(self, image: Image) -> Reading:
        """Average the reader's networks. An image that one of them held out is read by that one alone."""
        source, folds = self.model.source, self.model.provenance.get(HELD_OUT, ())
        digest = fingerprint(image) if folds else None
        for number, held_out in enumerate(folds):
            if digest and as_identity(digest) in held_out:
                source = source.fold(number)

        prepared = prepare(image, source.plan.input)
        slices = source.plan.input.slices
        classes = sum(task.classes for task in source.tasks)
        if folds and slices is not None:  # its plan bounds the size of a slice, but not their number
            count, *sides = prepared.shape[1:]
            most = max(MOST_VALUES // (classes * math.prod(sides)), 1)
            prepared = resize(prepared, (min(count, most), *sides))
        case = source.maps_of_prepared(prepared)
        found = {}
        for name, maps in case.probability_maps.items():
            if maps.invalid_map():
                cause = f"The second reader's map of {image.source or 'the array'} holds NaN or impossible values."
                raise InputError(cause, "Check the image's values. If other images fail too, the model is damaged.")
            found[name] = self.model.assessor.structures[name].calibration.calibrated(maps, in_place=True).probability

        shape = _bounded(image.geometry.canonical().shape, MOST_VALUES // classes)
        structures = {}
        for name, channels in self.channels.items():
            foreground = np.stack([found[structure][label] for structure, label in channels])
            foreground = restore(foreground, image.geometry, slices, shape)
            foreground *= foreground >= _FAINT
            structures[name] = ReaderMaps(image.geometry, with_background(foreground))
        return Reading(structures, [source.summary(image), *case.summaries])


def _bounded(shape: Sequence[int], pixels: int) -> tuple[int, ...]:
    """Shorten the longest sides until the shape holds at most this many pixels."""
    longest = max(shape)
    while math.prod(min(side, longest) for side in shape) > pixels:
        longest -= 1
    return tuple(min(side, longest) for side in shape)


def _channels(structure: Structure, known: Sequence[Structure], alone: bool) -> Iterator[_Channel]:
    """Find each foreground class among the model's structures `known`: by its name, or else by its mask value."""
    if structure in known:  # whose names may differ only in a sign, as "CD8+" and "CD8-" do
        yield from ((structure.name, label) for label in range(1, len(structure.classes)))
        return
    twin = next((one for one in known if organ_key(one.name) == organ_key(structure.name)), None)
    twin = twin or (known[0] if alone and len(known) == 1 else None)
    named = {
        key: (one.name, label)
        for one in sorted(known, key=lambda one: one is twin)
        for label in range(1, len(one.classes))
        for key in _names(one, label)
    }
    for label, value in enumerate(structure.values[1:], start=1):
        if keys := [key for key in _names(structure, label) if key in named]:
            yield named[keys[0]]
        elif twin and len(twin.classes) == len(structure.classes) == 2:
            yield twin.name, 1
        elif twin and value in twin.values[1:]:
            yield twin.name, twin.values.index(value)
        else:
            raise InputError(
                f"The second reader doesn't outline the class '{structure.classes[label]}' of {structure.name}.",
                "Give a model that outlines every class, or drop --reader to have one trained.",
            )


def _names(structure: Structure, label: int) -> list[str]:
    """The keys by which a class is known. The only class of a structure goes by the structure's name first."""
    names = [structure.name, structure.classes[1]] if len(structure.classes) == 2 else [structure.classes[label]]
    return [organ_key(name) for name in names if not name.isdecimal()]
