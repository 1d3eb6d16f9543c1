"""A folder of another model's outputs as a source of maps. Nothing here needs torch."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

import numpy as np

from trustseg.errors import InputError
from trustseg.image import Image, ImageRef, check_values
from trustseg.inference.source import Source
from trustseg.io.held import Held, HeldImage
from trustseg.io.predictions import Member, match_predictions, read_prediction
from trustseg.io.predictions.read import Predicted
from trustseg.study.cases import Structure
from trustseg.trust.maps import CaseMaps, LabelMap, Maps
from trustseg.trust.novelty import image_summary
from trustseg.votes import winner

BARE = (
    "These are bare masks, so nothing is known of the model's own doubt: there are no maps of uncertainty, and no "
    "scores of calibration or of spread. Cases are judged by their image and by the size and shape of their outline. "
    "Saved probabilities would tell more."
)
_PICTURE_SCALE, _CT_SCALE = (128.0, 64.0), (0.0, 400.0)

_Key = tuple[tuple[Path, ...], str | None] | Held


def _key(image: ImageRef) -> _Key:
    return image.held if isinstance(image, HeldImage) else (image.paths, image.series)


@dataclass(frozen=True)
class PredictionFiles:
    """Which files hold each image's masks or probabilities."""

    places: tuple[str, ...] = ()
    files: Mapping[_Key, Mapping[str, list[Member]]] = field(default_factory=dict)

    @classmethod
    def matched(
        cls, places: Sequence[str | Path], cases: Sequence[tuple[str, ImageRef]], structures: Sequence[Structure]
    ) -> Self:
        found = match_predictions(places, cases, [structure.name for structure in structures])
        return cls(tuple(map(str, places)), {_key(image): found[name] for name, image in cases if name in found})

    def paths(self, image: ImageRef | None = None) -> list[Path]:
        """Of one image, or of all."""
        cases = self.files.values() if image is None else [self.files.get(_key(image), {})]
        members = (member for case in cases for members in case.values() for member in members)
        return [path for member in members for path in (member.file, member.mask) if path]

    def read(self, image: Image, structures: Sequence[Structure]) -> dict[str, Predicted]:
        if not self.places:
            raise InputError(
                "This model checks another model's outputs, and has no network of its own.",
                "Give those outputs to trustseg predict or evaluate with --predictions. If that model is a Python "
                "function, open this one with trustseg.load(folder, function=...).",
            )
        found, read = self.files.get(_key(image.source), {}) if image.source else {}, {}
        for structure in structures:
            name = structure.name
            if not (members := found.get(name) or found.get("")):
                raise InputError(
                    f"{', '.join(self.places)} holds no prediction of {name} for {image.source or 'the array'}.",
                    "Name its file after the image or the case.",
                )
            inside = name if len(structures) > 1 and name not in found else ""
            read[name] = read_prediction(members, image, structure.classes, structure.values, inside)
        return read

    def masks(self, image: Image, structures: Sequence[Structure]) -> dict[str, np.ndarray]:
        return {name: _mask(one) for name, one in self.read(image, structures).items()}


@dataclass(frozen=True)
class PredictionsSource(Source):
    structures: tuple[Structure, ...]
    form: tuple[int, int]  # the images' number of axes and of channels
    bare: bool  # whether the trust is for masks alone
    files: PredictionFiles = field(default_factory=PredictionFiles)

    stored_as = "checker"

    def image_form(self) -> tuple[int, int]:
        return self.form

    def with_files(self, files: PredictionFiles) -> Self:
        return replace(self, files=files)

    def maps(self, images: Iterable[Image]) -> Iterator[CaseMaps]:
        for image in images:
            if (ndim := len(image.geometry.shape)) != self.form[0]:
                raise InputError(
                    f"{image.source or 'The image'} is {ndim}D, and the other images are not.",
                    "Give it a run of its own.",
                )
            check_values(image)
            read = self.files.read(image, self.structures)
            picture = ndim == 2 and image.array.dtype == np.uint8  # like CT, it has one scale in every image
            scale = _PICTURE_SCALE if picture else _CT_SCALE if image.modality == "CT" else None
            yield CaseMaps(
                {name: self._maps(one, image) for name, one in read.items()},
                [image_summary(image.array, None, scale)],
                tuple(note for one in read.values() for note in one.notes),
            )

    def _maps(self, predicted: Predicted, image: Image) -> Maps | LabelMap:
        mask, grid = _mask(predicted), image.geometry
        if self.bare:
            outlines = [winner(member) for member in predicted.members] if predicted.bare else [mask]
            return LabelMap.of(grid, predicted.members.shape[1], *outlines)
        if predicted.bare and mask.any():
            raise InputError(
                f"The prediction for {image.source or 'the array'} is a bare mask, where probabilities are expected.",
                "Save its probabilities too, or run trustseg calibrate on masks alone.",
            )
        return replace(Maps.of(grid, *predicted.members), fixed_mask=mask)


def _mask(predicted: Predicted) -> np.ndarray:
    return winner(predicted.members.mean(0)) if predicted.mask is None else predicted.mask
