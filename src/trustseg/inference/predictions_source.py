"""A folder of another model's outputs as a source of maps. Nothing here needs torch."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import Self

import numpy as np

from trustseg.errors import InputError
from trustseg.image import Image, check_values
from trustseg.inference.prediction_files import Codings, PredictionFiles
from trustseg.inference.reader import Reader
from trustseg.inference.source import Source
from trustseg.io.predictions.read import Predicted
from trustseg.study.cases import OnDemand, Structure
from trustseg.trust.maps import CaseMaps, LabelMap, Maps
from trustseg.trust.novelty import image_summary
from trustseg.votes import winner

MASK_ONLY_NOTE = (
    "These are judged as bare masks, so nothing is known of the model's own doubt: there are no maps of uncertainty, "
    "and no scores of calibration or of spread. Saved probabilities would tell more, unless they are too large to hold."
)
_PICTURE_SCALE, _CT_SCALE = (128.0, 64.0), (0.0, 400.0)


@dataclass(frozen=True)
class PredictionsSource(Source):
    """Gives another model's label maps or probabilities for each image."""

    structures: tuple[Structure, ...]
    form: tuple[int, int]  # the images' number of axes and of channels
    mask_only: bool  # whether the outputs that it was calibrated on were judged as masks
    files: PredictionFiles = field(default_factory=PredictionFiles)
    codings: Codings = field(default_factory=dict)  # how the outputs that it was calibrated on were read
    reader: Reader | None = None
    novelty_by_reader: bool = False  # whether the reader's model says which images are unfamiliar
    is_ct: bool | None = None  # what it was calibrated on, as a NIfTI can't say; format 2 goes by each image's modality

    stored_as = "checker"

    def image_form(self) -> tuple[int, int]:
        return self.form

    def with_files(self, files: PredictionFiles) -> Self:
        return replace(self, files=files, codings=files.codings or self.codings)

    def maps(self, images: Iterable[Image]) -> Iterator[CaseMaps]:
        for image in images:
            if (ndim := len(image.geometry.shape)) != self.form[0]:
                raise InputError(
                    f"{image.source or 'The image'} is {ndim}D, and the other images are not.",
                    "Give it a run of its own.",
                )
            check_values(image)
            notes: list[str] = []
            classes = {each.name: len(each.classes) for each in self.structures}
            maps = {name: self._maps(models, classes[name], image) for name, models in self.files.read(image, notes)}
            picture = ndim == 2 and image.array.dtype == np.uint8  # like CT, it has one scale in every image
            is_ct = image.modality == "CT" if self.is_ct is None else self.is_ct
            scale = _PICTURE_SCALE if picture else _CT_SCALE if is_ct else None
            case = CaseMaps(maps, [image_summary(image.array, None, scale)], tuple(notes))
            yield self._with_reader(case, image, self.reader) if self.reader else case

    def _with_reader(self, case: CaseMaps, image: Image, reader: Reader) -> CaseMaps:
        """The reader runs only once its maps are asked for, which some passes over a study never do."""
        read = cache(partial(reader.read, image))
        maps = OnDemand({name: partial(lambda name: read().structures[name], name) for name in case.structures})
        return replace(case, reader=maps, summaries=read().summaries if self.novelty_by_reader else case.summaries)

    def _maps(self, models: Sequence[Predicted], classes: int, image: Image) -> Maps | LabelMap:
        if self.mask_only:
            return LabelMap.of(image.geometry, classes, *(each.labels() for each in models))
        if all(each.probabilities is None for each in models) and any(each.labels().any() for each in models):
            raise InputError(
                f"The prediction for {image.source or 'the array'} is a bare mask, where probabilities are expected.",
                "Save its probabilities too, or run trustseg calibrate on masks alone.",
            )
        members = [each.as_probabilities(classes) for each in models]
        mask = models[0].labels() if len(models) == 1 else winner(np.sum(members, axis=0))
        return replace(Maps.of(image.geometry, *members), fixed_mask=mask)
