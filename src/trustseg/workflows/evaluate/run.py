"""`trustseg evaluate`: score a model, or another model's outputs, against raters."""

import logging
import warnings
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

from trustseg.errors import InputError
from trustseg.inference.function_outputs import FunctionOutputs
from trustseg.inference.model import Model
from trustseg.outputs.folder import output_folder
from trustseg.runtime.memory import memory_explained
from trustseg.runtime.progress import Progress, silent
from trustseg.study.cases import CheckedStudy
from trustseg.study.in_memory import Data
from trustseg.study.listing.rows import split_name
from trustseg.study.problems import some
from trustseg.trust.settings import PredictOptions
from trustseg.workflows.evaluate.lesions import lesion_classes
from trustseg.workflows.evaluate.results import FILES, EvaluateResult, ReferenceRater, write_results
from trustseg.workflows.evaluate.scoring import score_cases
from trustseg.workflows.rated_cases import ModelArgument, ModelOrPredictions, unseen
from trustseg.workflows.studies import files_of

log = logging.getLogger(__name__)

_TIMED_SECONDS = 3.0


def evaluate(
    argument: ModelArgument,
    data: Data,
    reading: Mapping[str, Any],
    out: Path | None,
    options: PredictOptions,
    *,
    predictions: Sequence[str | Path] = (),
    split: str | None = None,
    reference: str | None = None,
    corruptions: bool = False,
    device: str | None = None,
    progress: Progress = silent,
) -> EvaluateResult:
    """Masks are read as they were for training, except where `reading` gives other data options.

    `reference` names a rater to score against, in place of all of them.
    """
    opened = ModelOrPredictions.open(argument, predictions, device)
    if corruptions and (opened.function or (opened.model and isinstance(opened.model.files, FunctionOutputs))):
        raise InputError("A function gives no epistemic map for corruptions to be measured on.", "Drop corruptions.")
    if opened.model and not opened.places:
        opened.model.thresholds(options)  # bad options are refused before any work
    elif corruptions:
        raise InputError("Saved predictions can't be made again on corrupted images.", "Drop --corruptions.")
    with (
        output_folder(out, "evaluate", FILES) if out else nullcontext() as output,
        memory_explained("evaluating", "Use a machine with more memory."),
        warnings.catch_warnings(),  # threads that read outputs set these filters, and could leave them set
    ):
        model, study, split, missing = _held_out(opened, data, reading, split, progress)
        if output:
            output.protect([*files_of(study), *model.files.paths()])
        lesions = lesion_classes(model, study)
        study, rater = (study, None) if reference is None else _only_rater(study, reference)
        scored = list(score_cases(model, options, study, study.cases, progress, corruptions, lesions, _TIMED_SECONDS))
        if seen := sum(case.seen for case in scored):
            flatters = "were used to make the model, or their patients were. That flatters it"
            log.warning("%d of these %d images %s.", seen, len(scored), flatters)
        assessments = [case.assessment for case in scored]  # which would be one batch in `predict`
        shifted = model.batch_alarm([(one.novelty, one.agreement, one.fault) for one in assessments])
        titles = opened.name, split
        result = write_results(
            out, model, options, study, scored, titles, reference=rater, missing=missing, shifted=shifted
        )
        return replace(result, report=output.latest(output.path / "report.html")) if output else result


def _held_out(
    opened: ModelOrPredictions, data: Data, reading: Mapping[str, Any], split: str | None, progress: Progress
) -> tuple[Model, CheckedStudy, str, list[str]]:
    """By default the test split, where the data name one; else every group that the model has seen nothing of.

    Also returns the split's name, and its cases that have no prediction.
    """
    has_test = split is None and opened.has_test_split(data, reading)
    if has_test and not opened.places:
        split = "test"
    whole = opened.study(data, reading, split, progress)
    model, study = opened.on_study(whole, split)
    if split is None and has_test and study.split("test"):
        split = "test"
    if split is None:
        wanted = {case.name for case in unseen(whole.cases, model.seen)}
    else:
        wanted = {case.name for case in whole.cases if split == "all" or case.split == split_name(split)}
    if not (cases := tuple(case for case in study.cases if case.name in wanted)):
        raise InputError(
            f"Every group in {study.source} was used to make the model.",
            "Evaluate on other cases, or add --split all to score these all the same.",
        )
    split = split or ("unseen" if len(cases) < len(study.cases) else "all")
    return model, replace(study, cases=cases), split, sorted(wanted - {case.name for case in cases})


def _only_rater(study: CheckedStudy, name: str) -> tuple[CheckedStudy, ReferenceRater]:
    """Keep the cases that this rater rated, with nobody else's masks."""
    if study.anonymous:
        raise InputError(
            f"The raters of {study.source} are anonymous, so '{name}' is not one person in every case.",
            "Drop --reference. If each name does stand for one person, add --raters named.",
        )
    cases = (replace(case, ratings=tuple(r for r in case.ratings if r.rater == name)) for case in study.cases)
    if not (rated := tuple(case for case in cases if case.ratings)):
        present = {rating.rater for case in study.cases for rating in case.ratings}
        raise InputError(
            f"No case to evaluate in {study.source} has a mask by '{name}'.",
            f"Give --reference one of their raters: {some((rater for rater in study.raters if rater in present), 20)}.",
        )
    return replace(study, cases=rated), ReferenceRater(name, len(study.cases) - len(rated))
