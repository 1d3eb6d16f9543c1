"""Opening a model, or another model's outputs, together with the rated cases to try it on."""

import logging
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from trustseg.errors import InputError
from trustseg.image import ImageRef
from trustseg.inference.function_outputs import FunctionOutputs, name_of
from trustseg.inference.model import Model
from trustseg.inference.prediction_files import PredictionFiles, targets_of
from trustseg.io.predictions.coding import Target
from trustseg.plan.config import options_as_trained
from trustseg.runtime.progress import Progress
from trustseg.store.description import is_model
from trustseg.store.loading import open_model
from trustseg.study.cases import Case, CheckedStudy, identities
from trustseg.study.in_memory import Data
from trustseg.study.listing.inputs import names_a_test_split
from trustseg.study.listing.rows import split_name
from trustseg.study.options import DataOptions
from trustseg.study.problems import count
from trustseg.trust.assessor import Assessor
from trustseg.trust.settings import RATERS, TrustSettings
from trustseg.workflows.numbering import checked_against_raters
from trustseg.workflows.studies import log_problems, read_study

log = logging.getLogger(__name__)

ModelArgument = Path | Model | Callable[..., Any]  # what stands for MODEL


@dataclass(frozen=True)
class ModelOrPredictions:
    """What a command is given: a model, another model's outputs in `places`, both, or a function."""

    model: Model | None
    places: tuple[str | Path, ...]
    name: str
    function: Callable[..., Any] | None = None

    @classmethod
    def open(
        cls, argument: ModelArgument, predictions: Sequence[str | Path], device: str | None
    ) -> "ModelOrPredictions":
        if isinstance(argument, Model):
            return cls(argument, tuple(predictions), "model")
        if callable(argument):
            if predictions:
                raise InputError("Both a function and predictions are given.", "Give one of them as the model.")
            return cls(None, (), name_of(argument), argument)
        if "{case}" in str(argument) or (argument.is_dir() and not is_model(argument) and any(argument.iterdir())):
            return cls(None, (argument, *predictions), argument.resolve().name)
        return cls(open_model(argument, device), tuple(predictions), argument.resolve().name)

    def options(self, reading: Mapping[str, Any]) -> DataOptions:
        """Return the model's options for reading masks, with those in `reading` in their place."""
        return options_as_trained(self.model.reading if self.model else DataOptions(), reading)

    def has_test_split(self, data: Data, reading: Mapping[str, Any]) -> bool:
        return names_a_test_split(data, self.options(reading))

    def study(self, data: Data, reading: Mapping[str, Any], split: str | None, progress: Progress) -> CheckedStudy:
        only = None if split == "all" or self.places else split  # names are matched against the whole study
        structures = self.model.source.structures if self.model else None
        harmless = ("splits",) if only is None else ()  # the splits that were made up play no part
        inspection = read_study(data, self.options(reading), progress, harmless, structures, only)
        log_problems(inspection)
        return inspection.study

    def on_study(self, study: CheckedStudy, split: str | None) -> tuple[Model, CheckedStudy]:
        """Return the model to try, and the study with only the cases that it can be tried on."""
        if self.model and not self.places:
            return self.model, study
        targets = targets_of(study.structures, study.options, study.codebooks)
        if self.function:
            files: PredictionFiles = FunctionOutputs.of(self.function, targets)
        else:
            files = self._files(study, targets)
            study = _with_predictions(study, files, split)
        files = _as_judged_by(self.model, files) if self.model else files
        source = checked_against_raters(files, study, self.model.source.codings if self.model else {})
        unfitted = Model(source, Assessor.unfitted(study.structures), TrustSettings(), study.options)
        model = (self.model or unfitted).with_files(source.files)
        return replace(model, provenance=model.provenance | {"models": source.files.models}), study

    def _files(self, study: CheckedStudy, targets: Mapping[str, Target]) -> PredictionFiles:
        try:
            return PredictionFiles.matched(self.places, [(case.name, case.image) for case in study.cases], targets)
        except InputError as error:
            if self.model:
                raise
            cause = f"{self.places[0]} is not a model folder, so it is taken for predictions. {error.cause}"
            raise InputError(cause, error.fix) from error


def _with_predictions(study: CheckedStudy, files: PredictionFiles, split: str | None) -> CheckedStudy:
    """Keep the cases of a split, or of all, that have a prediction."""
    wanted = study.cases if split in (None, "all") else study.split(split_name(split or "") or "")
    if not (cases := tuple(case for case in wanted if files.has(case.image))):
        raise InputError(
            f"No case in the split '{split}' of {study.source} has a prediction in {', '.join(files.places)}.",
            "Choose another --split, or leave it out.",
        )
    if len(cases) < len(wanted):
        log.info("%d of %s have a prediction. The others are not scored.", len(cases), count(len(wanted), "case"))
    return replace(study, cases=cases)


def _as_judged_by(model: Model, files: PredictionFiles) -> PredictionFiles:
    """A checker of masks reads masks alone, at any size. So does a trained model that gives a second opinion."""
    return replace(files, as_masks=model.mask_only or not model.source.files)


def reading_outputs(model: Model, places: Sequence[str | Path], cases: Sequence[tuple[str, ImageRef]]) -> Model:
    """Return the model with another model's outputs for unrated cases. A checker reads them as it was calibrated to."""
    files = PredictionFiles.matched(places, cases, targets_of(model.source.structures, model.reading))
    files = _as_judged_by(model, files).settled(model.source.codings)
    files.log_codings()
    calibrated_with = model.provenance.get("models", files.models)
    if model.source.files and calibrated_with != files.models:
        why = f"the checker was calibrated on the outputs of {count(calibrated_with, 'model')}, not of {files.models}"
        model = replace(model, why_no_promises=why)
    return model.with_files(files)


def check_promisable(settings: TrustSettings, source: str, cases: Sequence[Case], mask_only: bool = False) -> None:
    """Refuse, before any work, settings that no calibration on these cases could meet."""
    if mask_only and settings.measure == "soft":
        raise InputError("A mask alone has no soft Dice to estimate.", "Choose --measure mask or class.")
    panels = (size for case in cases for size in Counter(rating.structure for rating in case.ratings).values())
    if settings.min_dice == RATERS and max(panels, default=0) < 2:
        raise InputError(
            f"No case of {source} has two raters, so the level of a left-out rater can't be known.",
            "Give min_dice a number, such as 0.8.",
        )


def unseen(cases: Sequence[Case], seen: frozenset[int]) -> list[Case]:
    """Return the cases whose group has no image among the fingerprints `seen`."""
    met = {case.group for case in cases if identities([case]) & seen}
    return [case for case in cases if case.group not in met]
