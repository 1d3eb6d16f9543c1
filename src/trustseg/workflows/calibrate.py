"""`trustseg calibrate`: fit all trust anew on rated cases, for a new site or for another model's outputs."""

import logging
import math
import time
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from trustseg.errors import InputError
from trustseg.inference.model import Model
from trustseg.inference.prediction_files import PredictionFiles
from trustseg.inference.reader import Reader
from trustseg.inference.trust_fitting import AssessorFitter
from trustseg.io.tables import write_csv
from trustseg.metrics.summary import summarise
from trustseg.outputs.folder import output_folder
from trustseg.runtime.clock import Clock
from trustseg.runtime.memory import memory_explained
from trustseg.runtime.progress import Progress, silent
from trustseg.store.description import DESCRIPTION, EXPORT_DESCRIPTION, READER, WEIGHTS, is_model
from trustseg.store.export_folder import FITTED, GRAPH
from trustseg.store.loading import save
from trustseg.strict_json import plain
from trustseg.study.cases import Case, CheckedStudy, LoadedCase
from trustseg.study.in_memory import Data
from trustseg.study.problems import count
from trustseg.study.roles import Roles
from trustseg.study.splits import spread_over_groups
from trustseg.training.fitting import refit_model
from trustseg.trust.fit import RatedCase
from trustseg.trust.maps import CaseMaps
from trustseg.trust.settings import PredictOptions
from trustseg.trust.true_scores import observed_scores
from trustseg.workflows.evaluate.promises import how_they_held
from trustseg.workflows.evaluate.results import EvaluateResult, write_results
from trustseg.workflows.evaluate.scoring import SECONDS_TO_REPORT, Scored, Watched, left_out_scores, record_of, watcher
from trustseg.workflows.messages import by_case_folder, holding_by_case_folder, promise_lines
from trustseg.workflows.rated_cases import ModelArgument, ModelOrPredictions, check_promisable, unseen
from trustseg.workflows.result import Result, Row, as_table
from trustseg.workflows.second_reader import open_reader, trained_reader
from trustseg.workflows.studies import files_of

log = logging.getLogger(__name__)

EVALUATION = "calibration"
_FILES = (DESCRIPTION, WEIGHTS, EXPORT_DESCRIPTION, GRAPH, FITTED, "plan.yaml", "calibration.csv", EVALUATION, READER)
_LEAST_GROUPS = 3
_NOVELTY_MAP_SHARE, _READER_SHARE = 0.1, 0.8  # of a time limit
_LEAST_SECONDS = 60.0  # to calibrate in, after training a reader
FIGURES = {
    "unfamiliar_share": "Share of unfamiliar images",
    "ece_near": "Calibration error near the structure",
    "expected_dice_absolute_error": "Error of the expected Dice",
    "expected_dice_coverage": "Dice inside its 90% interval",
    "size_coverage": "Sizes inside their range, weakest class",
    "outer_missed": "Marks outside outer outline, at worst",
    "accepted_share": "Share of cases accepted",
    "accepted_dice": "Their mean Dice",
    "accepted_poor_share": "Share accepted though poor",
}


@dataclass(frozen=True, eq=False, repr=False)
class CalibrateResult(Result):
    """From `trustseg.calibrate`. `model` is the new model, and `rows` has each figure before and after.

    `evaluation` scores every case with what was fitted to the other groups.
    """

    model: Model
    rows: list[Row]
    evaluation: EvaluateResult
    report: Path | None

    @cached_property
    def summary(self) -> str:
        statistics = self.evaluation.statistics
        headline = f"Calibrated on {count(statistics.cases, 'case')}, whose Dice is {statistics.scores['dice']:.3f}."
        return "\n".join([headline, *promise_lines(self.model)])


def calibrate(
    argument: ModelArgument,
    data: Data,
    reading: Mapping[str, Any],
    out: Path | None,
    options: PredictOptions,
    *,
    predictions: Sequence[str | Path] = (),
    split: str | None = None,
    reader: Path | Model | None = None,
    minutes: float | None = None,
    device: str | None = None,
    started: float | None = None,
    progress: Progress = silent,
) -> CalibrateResult:
    """What `options` asks for becomes the new model's default. Without `out`, nothing is written."""
    if minutes is not None and not minutes > 0:
        raise InputError(f"--minutes can't be {minutes}.", "Give a time above 0.")
    clock = Clock(started or time.monotonic(), 60 * (minutes or math.inf) - SECONDS_TO_REPORT)
    opened = ModelOrPredictions.open(argument, predictions, device)
    _check(opened, out, reader is not None)
    given = None if reader is None else open_reader(reader, device)
    with (
        output_folder(out, "calibrate", _FILES) if out else nullcontext() as output,
        holding_by_case_folder(out) if out else nullcontext(),
        memory_explained("calibrating", "Use a machine with more memory."),
    ):
        whole = opened.study(data, reading, split, progress)
        old, study = opened.on_study(whole, split)
        if output:
            output.protect([*files_of(whole), *old.files.paths()])
        second = Reader.of(given, study.structures) if given else None
        keep_test = split is None and opened.has_test_split(data, reading)
        cases = _usable(old, study, whole, second, keep_test)
        old.files.check_readable(case.image for case in cases)  # before minutes go into training a reader
        settings = old.settings.overridden_by(options)
        check_promisable(settings, study.source, cases, old.mask_only)
        before = _Before(old.without_network(), replace(study, cases=()), _promisable(old, options))
        if old.source.files:
            if not second:
                learned = _without_test(whole, cases) if keep_test or split else whole
                second = trained_reader(learned, cases, minutes and _READER_SHARE * minutes, out, device, progress)
                clock = replace(clock, budget=max(clock.budget, clock.elapsed + _LEAST_SECONDS))
            old = _with_reader(old, second)
        after = watcher(old, study)

        def watch(loaded: LoadedCase, rated: RatedCase, calibrated: CaseMaps) -> Watched:
            return after(loaded, rated, calibrated)._replace(before=before.score(loaded, rated))

        fitting = replace(clock, budget=clock.budget * (1 - _NOVELTY_MAP_SHARE)) if old.plan else clock
        fitter = AssessorFitter(study, Roles([], [], cases), fitting, progress)
        if minutes:
            fitter.estimate_seconds(old.source, watch)
        model, kept = refit_model(old, fitter, settings, clock, watch)
        titles = out.resolve().name if out else "model", "each group left out in turn"
        by_case, summary_to = (by_case_folder(out), out / EVALUATION) if out else (None, None)
        evaluation = write_results(
            by_case, model, PredictOptions(), study, left_out_scores(kept), titles, summary_to=summary_to
        )
        earlier = before.figures([case.watched.before for case in kept]) or {
            "ece_near": evaluation.metrics["ece_near_before"]
        }
        rows = [{"figure": key, "before": earlier.get(key), "after": evaluation.metrics[key]} for key in FIGURES]
        if out and output:
            write_csv(out / "calibration.csv", list(rows[0]), rows)
            output.sweep(out / READER)  # that of a run which was stopped could be opened in place of this one's
            save(model, out)
        _log_reader(model)
    if opened.places:  # the outputs that it was fitted on are not those that it will judge
        model = model.with_files(PredictionFiles())
    return CalibrateResult(model, as_table(rows), evaluation, evaluation.report)


def _promisable(old: Model, options: PredictOptions) -> PredictOptions:
    """Return the options, or none if the old trust can't promise in the terms that the new one will."""
    try:
        old.thresholds(options)
    except InputError:
        return PredictOptions()
    return options


@dataclass(frozen=True)
class _Before:
    """How the old trust does on the same cases, if there is one."""

    old: Model
    study: CheckedStudy
    options: PredictOptions

    def score(self, loaded: LoadedCase, rated: RatedCase) -> Scored | None:
        if not self.old.assessor.references:
            return None
        reader = self.old.source.reader
        maps = replace(rated.maps, reader=reader.read(loaded.image).structures if reader else {})
        prediction = self.old.assess(loaded.image, maps, self.options)
        record = record_of(self.old, self.study, loaded, rated.maps, prediction.maps)
        truths = {name: observed_scores(prediction.maps[name], masks) for name, masks in rated.masks.items()}
        return Scored.of(record, prediction.assessment, truths)

    def figures(self, scored: Sequence[Scored]) -> dict[str, Any]:
        if not self.old.assessor.references:
            return {}
        scores = summarise([case.record for case in scored], repeats=2).scores
        return plain(scores | how_they_held(scored, self.old.thresholds(self.options)))


def _log_reader(model: Model) -> None:
    if dice := [one for fit in model.assessor.structures.values() for one in fit.reader_dice]:
        weakest = f", and {min(dice):.2f} in its weakest class" if len(dice) > 1 else ""
        log.info("The second reader's own Dice is %.2f%s.", sum(dice) / len(dice), weakest)


def _without_test(study: CheckedStudy, calibration: Sequence[Case]) -> CheckedStudy:
    """Drop the test split, except where it is calibrated on."""
    names = {case.name for case in calibration}
    return replace(study, cases=tuple(case for case in study.cases if case.split != "test" or case.name in names))


def _with_reader(checker: Model, reader: Reader | None) -> Model:
    source, assessor = replace(checker.source, reader=reader), replace(checker.assessor, needs_reader=True)
    return replace(checker, source=source, assessor=assessor, seen=reader.model.seen if reader else frozenset())


def _check(opened: ModelOrPredictions, out: Path | None, has_reader: bool) -> None:
    try:
        import sklearn  # noqa: F401  an installation that only predicts with exports lacks it
    except ModuleNotFoundError as error:
        raise InputError("Calibrating needs the package scikit-learn.", "Run: pip install scikit-learn") from error
    if out and is_model(out):
        raise InputError(f"{out} already holds a model.", "Calibrating writes a new one: choose another --out.")
    if has_reader and opened.model and not opened.model.source.files:
        raise InputError(
            "A trained model is calibrated without a second reader.",
            "Drop --reader, or give the folder of another model's outputs in place of MODEL.",
        )
    if opened.model and opened.model.source.files and not (opened.places or opened.model.files.places):
        raise InputError(
            "A checker is calibrated on another model's outputs, and none are given.",
            "Add --predictions DIR, or give that folder or the function in place of MODEL.",
        )
    if opened.model and opened.places and not opened.model.source.files:
        raise InputError(
            "A trained model is calibrated on its own outlines, not on --predictions.",
            "To check another model, give the folder of its outputs in place of MODEL.",
        )


def _usable(
    model: Model, study: CheckedStudy, whole: CheckedStudy, reader: Reader | None, keep_test: bool
) -> list[Case]:
    """No case that made the model or its reader, and no test case. An earlier `calibrate`'s may serve again.

    The `whole` study also has the cases that are left out, through which a network may have seen a patient.
    """
    cases = [case for case in study.cases if not (keep_test and case.split == "test")]
    if len(cases) < len(study.cases):
        log.info("Left out: %s of the test split.", count(len(study.cases) - len(cases), "case"))
    if reviewed := sum(case.reviewed for case in cases):
        log.warning(
            "Left out: %s from a review. Masks that began as a model's outline back no promise.",
            count(reviewed, "case"),
        )
        cases = [case for case in cases if not case.reviewed]
    made = "second reader" if reader else "model"
    if model.source.files:
        judged = reader.can_judge(whole.cases) if reader else cases
    else:
        judged = unseen(whole.cases, model.seen_in_training)
    names = {case.name for case in judged}
    new = [case for case in cases if case.name in names]
    if len(new) < len(cases):
        log.warning("Left out: %s whose groups helped to make the %s.", count(len(cases) - len(new), "case"), made)
    if (groups := len({case.group for case in new})) < _LEAST_GROUPS:
        raise InputError(
            f"{study.source} has {count(groups, 'group')} to calibrate on, and that takes {_LEAST_GROUPS} or more.",
            f"Give rated cases that the {made} has not seen. To use those of the test split, add --split test.",
        )
    if model.source.files:
        log.info("The promises hold only if the other model was not trained on these cases, which trustseg can't see.")
    rated = {rating.structure for case in new for rating in case.ratings}
    if unrated := [name for name in model.structures if name not in rated]:
        raise InputError(
            f"No case to calibrate on in {study.source} has a mask of {unrated[0]}, so its promises can't be renewed.",
            "Give masks of every structure that the model outlines.",
        )
    log.info("Calibrating on %s in %s.", count(len(new), "case"), count(groups, "group"))
    return spread_over_groups(new)
