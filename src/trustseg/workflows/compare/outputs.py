"""Scoring another model's saved outputs as a row of a comparison."""

import math
from dataclasses import replace
from pathlib import Path

from trustseg.errors import InputError
from trustseg.inference.model import Model
from trustseg.inference.prediction_files import PredictionFiles, targets_of
from trustseg.runtime.memory import memory_explained
from trustseg.runtime.progress import Progress
from trustseg.study.cases import CheckedStudy
from trustseg.trust.assessor import Assessor
from trustseg.trust.settings import PredictOptions, TrustSettings
from trustseg.workflows.compare.folder import Scores
from trustseg.workflows.evaluate.scoring import score_cases
from trustseg.workflows.numbering import checked_against_raters


def open_outputs(place: Path, study: CheckedStudy, split: str) -> tuple[Model, CheckedStudy]:
    """Return an uncalibrated model that reads the outputs in `place`, and the cases of the split that have one."""
    targets = targets_of(study.structures, study.options, study.codebooks)
    files = PredictionFiles.matched([place], [(case.name, case.image) for case in study.cases], targets)
    if not (cases := tuple(case for case in study.cases if split in ("all", case.split) and files.has(case.image))):
        cause = f"No case in the split '{split}' of {study.source} has a prediction in {place}."
        raise InputError(cause, "Run that model on those cases, or choose another --split.")
    study = replace(study, cases=cases)
    source = checked_against_raters(files, study, {})
    return Model(source, Assessor.unfitted(study.structures), TrustSettings(measure="mask"), study.options), study


def score_outputs(model: Model, study: CheckedStudy, progress: Progress) -> Scores:
    """Score the outputs as `evaluate` does. Bare masks say nothing of which case to check first, so they rank none."""
    records = []
    with memory_explained("scoring these outputs", "Use a machine with more memory."):
        for scored in score_cases(model, PredictOptions(), study, study.cases, progress):
            ranking = math.nan if model.mask_only else scored.record.ranking
            records.append(replace(scored.record, ranking=ranking, measured=None))
    return Scores(records, math.nan, math.nan)
