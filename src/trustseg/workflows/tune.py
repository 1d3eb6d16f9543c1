"""`trustseg tune` and `trustseg.tune`."""

import logging
import math
import time
from collections.abc import Mapping
from dataclasses import asdict, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import torch

from trustseg.errors import InputError
from trustseg.inference.model import Model
from trustseg.inference.torch_source import KeptFold, TorchSource
from trustseg.inference.trust_fitting import AssessorFitter
from trustseg.io.tables import write_csv
from trustseg.outputs.folder import output_folder
from trustseg.plan.backing import planned_roles
from trustseg.plan.config import options_as_trained, validated
from trustseg.report.tuning.page import FEW_STEPS, cautions, changes, gained, write_tuning
from trustseg.runtime.clock import Clock
from trustseg.runtime.device import choose_device
from trustseg.runtime.launch import current_launch
from trustseg.runtime.memory import memory_explained
from trustseg.runtime.progress import Progress, silent
from trustseg.store.description import DESCRIPTION, WEIGHTS, refuse_export
from trustseg.store.model_folder import load_torch_model, save_model
from trustseg.strict_json import plain
from trustseg.study.cases import CheckedStudy, digest_of, identities
from trustseg.study.checks.inspection import Inspection
from trustseg.study.in_memory import Data
from trustseg.study.problems import count
from trustseg.study.roles import (
    Roles,
    groups_of,
    set_aside,
    unlearned_groups,
    with_fair_splits,
    with_learned_in_train,
    with_one_split,
)
from trustseg.training.checkpoint import checkpoints
from trustseg.training.fine_tuning import fold_models, trained_images
from trustseg.training.fitting import fit_model
from trustseg.training.folds import fold_roles
from trustseg.training.run import reserve_for
from trustseg.training.time_limit import Reserve, before_writing
from trustseg.tuning.confirmation import Confirmer
from trustseg.tuning.rescaling import rescale_alike
from trustseg.tuning.settings import Tuning
from trustseg.tuning.tuner import (
    DICE_TOLERANCE,
    Tuned,
    Tuner,
    presence_rows,
    ready_for,
    roles_for_tuning,
    split_for_tuning,
)
from trustseg.workflows.messages import full_disk_explained, log_promises, logged_to, warn_of_lost_site
from trustseg.workflows.next_steps import suggest_using
from trustseg.workflows.studies import files_of, log_problems, read_study
from trustseg.workflows.train import make_room_for_model

log = logging.getLogger(__name__)

_FILES = (WEIGHTS, "plan.yaml", "tuning.csv", "report.html", "tune.log")
_OUTDATED_FACTS = ("calibrated_on", "calibrations", "familiar_from")  # tuning fits the assessor anew
_SHARE_TO_CONFIRM = 0.08  # of a time limit, for each of the two models


@torch.inference_mode(False)  # the caller may have turned gradients off
def tune_with(
    given: Path | Model,
    data: Data,
    reading: Mapping[str, Any],
    out: Path,
    settings: Mapping[str, Any],
    *,
    device: str | None = None,
    started: float | None = None,
    progress: Progress = silent,
) -> Model:
    """Masks are read as they were for training, except where `reading` gives other data options."""
    tuning = validated(Tuning, settings)
    clock = Clock(started or time.monotonic(), 60 * (tuning.minutes or math.inf))
    old = load_torch_model(given, choose_device(device)) if isinstance(given, Path) else _copied(given, device)
    _check(old.source, tuning, out)
    old = replace(old, source=old.source.frozen())  # in the precision that its trust was fitted in
    with (
        output_folder(out, "tune", _FILES) as output,
        memory_explained("tuning", "Use a machine with more memory."),
        full_disk_explained(out, "Free some space, and tune again."),
    ):
        inspection = _inspected(old.source, data, reading, progress)
        output.protect(files_of(inspection.study))
        study, learner, roles, backing = _assigned(old, inspection.study, tuning)
        make_room_for_model(output)
        with logged_to(out / "tune.log"):
            if tuning.reward == "calibration":
                confirmer = Confirmer(learner, inspection, roles, _SHARE_TO_CONFIRM * clock.budget)
                clock = replace(clock, budget=clock.budget - confirmer.seconds)
            model, tuned = _tuned(old, learner, study, roles, backing, tuning, out, clock, progress)
            if tuning.reward == "ood":
                confirmation = None
                _log_result(tuned)
            elif (confirmation := confirmer.confirm(_like(learner, model) if tuned.kept["step"] else learner)).helped:
                log.info("Kept step %d of %d. %s", tuned.kept["step"], tuned.history[-1]["step"], confirmation.reason)
            else:
                log.warning("%s The weights and probabilities are kept as they were.", confirmation.reason)
                model, tuned = old, replace(tuned, kept=tuned.history[0])
            if old.source.ood_branch and not model.source.ood_branch:
                log.warning("This undoes the tuning for corrupted images. Tune the new model with --reward ood again.")
            if model is not old:
                warn_of_lost_site(old, study)
                _warn_of_missing_groups(old, study)
            confirmed = asdict(confirmation) if confirmation else None
            records = [*old.provenance.get("tunings", ()), _record(tuning, tuned, confirmed)]
            model = replace(model, provenance=model.provenance | {"tunings": records})
            log_promises(model)
        write_csv(out / "tuning.csv", list(tuned.history[0]), tuned.history)
        held_out = roles.choose != roles.train
        write_tuning(out, tuned.history, tuned.kept, tuning.reward, DICE_TOLERANCE, tuning.minutes, held_out, confirmed)
        save_model(model, out)
        log.info("The new model is in %s, and its curves in %s.", out, output.latest(out / "report.html"))
        suggest_using(out, model.seen, data, study, reading, "--corruptions")
        return model


def _assigned(
    old: Model[TorchSource], study: CheckedStudy, tuning: Tuning
) -> tuple[CheckedStudy, Model[TorchSource], Roles, list[Roles]]:
    """Return the study as it is split, the model that is tuned with its roles, and the roles that refit the trust.

    A model with folds has learned all its cases, so its first fold finds the rescaling. The last roles are then the
    model's own, and each fold's.
    """
    if not (folds := fold_models(old)):
        study = _fairly_split(old, study)
        held = planned_roles(study, old.source.plan, trained_images(old, study))
        roles = roles_for_tuning(held, tuning)
        if (left := len(groups_of(roles.calibrate))) == (had := len(groups_of(held.calibrate))):
            return study, old, roles, [held]
        log.warning("This recipe learns from held-out cases, so %d groups will back the promises, not %d.", left, had)
        return study, old, roles, [roles]
    study = with_one_split(with_learned_in_train(study, trained_images(old, study)))
    learned = [trained_images(fold, study) for fold in folds]
    if not all(unlearned_groups(study, images) for images in learned):
        cause = f"{study.source} lacks the cases that the model's folds held out, so nothing can judge a tuning."
        raise InputError(cause, "Give the study that backs the model's promises.")
    *of_folds, whole = fold_roles(study, learned, one_more=True)
    if tuning.recipe == "branch":
        return study, old, Roles(*set_aside(whole.train, len(of_folds) + 1), []), [whole, *of_folds]
    return study, folds[0], roles_for_tuning(of_folds[0], tuning), [whole, *of_folds]


def _warn_of_missing_groups(old: Model[TorchSource], study: CheckedStudy) -> None:
    backers = set(old.provenance.get("backed_by", ())).union(*(fold.unseen for fold in old.source.kept_folds))
    if (missing := backers - identities(study.cases)) and "calibrated_on" not in old.provenance:
        log.warning(
            "The study lacks %s that backed the old promises, so the new ones may rest on fewer. To keep them, tune on "
            "one manifest of all the studies that trained the model.",
            count(len(missing), "case"),
        )


def _like(learner: Model[TorchSource], model: Model[TorchSource]) -> Model[TorchSource]:
    """The new model's counterpart of the one that was tuned."""
    return model if len(learner.source.kept_folds) == len(model.source.kept_folds) else fold_models(model)[0]


def _tuned(
    old: Model[TorchSource],
    learner: Model[TorchSource],
    study: CheckedStudy,
    roles: Roles,
    backing: list[Roles],
    tuning: Tuning,
    out: Path,
    clock: Clock,
    progress: Progress,
) -> tuple[Model[TorchSource], Tuned]:
    """A tuned copy of the model, with its trust fitted anew. See `_assigned` for the arguments."""
    source = ready_for(tuning, _copied(learner, None).source)
    seen = old.seen_in_training | identities(roles.train + roles.choose + roles.calibrate)
    backers = identities(case for own in backing for case in own.calibrate) if len(backing) == 1 else set()
    learned = identities(backing[0].train + split_for_tuning(roles, tuning.reward)[0]) - backers
    fitter = AssessorFitter(study, backing, before_writing(clock), progress)
    tuner = Tuner(source, study, roles, tuning, out, progress)
    reserve = reserve_for(fitter, source, clock)
    tuned = tuner.run(replace(clock, budget=clock.budget - reserve.within(clock.budget)))
    _log_limits(tuned, tuning, reserve)
    sources = [source if learner is old else _copied(old, None).source, *(fold.source for fold in fold_models(old))]
    if learner is not old:
        rescale_alike(learner.source.network, source.network, [one.network for one in sources], presence_rows(source))
    facts = {key: value for key, value in old.provenance.items() if key not in _OUTDATED_FACTS}
    facts["never_trained_on"] = sorted(seen - trained_images(old, study) - learned)
    model, _ = fit_model(sources, fitter, seen, facts, tuning.seed)
    if not fitter.folds:
        return model, tuned
    # A fold hasn't learned the images that it held out of other studies either.
    folds = zip(sources[1:], backing[1:], old.source.kept_folds, strict=True)
    kept = tuple(KeptFold.of(one.network, fold.unseen | identities(own.calibrate)) for one, own, fold in folds)
    return replace(model, source=replace(model.source, kept_folds=kept)), tuned


def _copied(model: Model, device: str | None) -> Model[TorchSource]:
    source = model.source.torch_copy(device)
    if source is None:
        raise InputError("An export can't be tuned, nor can a checker.", "Tune the model that train made.")
    return replace(model, source=source)


def _check(source: TorchSource, tuning: Tuning, out: Path) -> None:
    if not source.method.evidential:
        raise InputError(
            f"The model is of the method {source.plan.method.name}, which gives no evidence to tune.",
            "Tune a model of an evidential method, such as the default.",
        )
    if source.plan.training.cross_fits and (source.plan.training.networks > 1 or not source.kept_folds):
        raise InputError(
            "The model is a mean of folds, or its release kept no fold, so no case is left to judge a tuning.",
            "Train it again, without --ship folds.",
        )
    if source.kept_folds and tuning.recipe not in ("branch", "scale"):
        raise InputError(
            f"The model's promises rest on its folds, and can't follow what the recipe {tuning.recipe} changes.",
            "Drop --recipe, or tune a model that was trained with training.select: soft_dice in --config.",
        )
    refuse_export(out, "Choose another --out.")
    if (out / DESCRIPTION).exists() or checkpoints(out):
        raise InputError(f"{out} already holds a model.", "Tuning writes a new one: choose another --out.")
    if current_launch().size > 1:
        raise InputError("Tuning takes one process.", "Run it without torchrun.")


def _inspected(source: TorchSource, data: Data, reading: Mapping[str, Any], progress: Progress) -> Inspection:
    inspection = read_study(data, options_as_trained(source.plan.data, reading), progress, structures=source.structures)
    log_problems(inspection)
    if not inspection.study.split("train"):
        raise InputError(
            f"{inspection.study.source} has no cases in the train split, which novelty is measured from.",
            "Give the study that the model was trained on.",
        )
    return inspection


def _fairly_split(model: Model, study: CheckedStudy) -> CheckedStudy:
    """If the study is split otherwise than for training, hold out no group that trained the model."""
    if model.provenance.get("train_digest") in (None, digest_of(identities(study.split("train")))):
        return study
    return with_fair_splits(study, trained_images(model, study), model.provenance.get("backed_by", ()))


def _log_limits(tuned: Tuned, tuning: Tuning, reserve: Reserve) -> None:
    for caution in cautions(tuned.history, tuned.kept, tuning.minutes):
        log.warning("%s", caution)
    if tuned.seconds_needed is not None:
        minutes = reserve.minutes_for(tuned.seconds_needed)
        log.info("The usual %d steps need about --minutes %d here.", tuning.usual_steps, minutes)


def _log_result(tuned: Tuned) -> None:
    before, last = tuned.history[0], tuned.history[-1]
    if tuned.kept is before:
        log.warning(
            "Tuning didn't make the held-out cases better at the same Dice (%s), so the weights are kept as they were.",
            changes(before, last),
        )
        return
    log.info(
        "Kept step %d of %d. On held-out cases: %s.", tuned.kept["step"], last["step"], changes(before, tuned.kept)
    )
    if "share" in tuned.kept:
        log.info("Only %.0f%% of the change is kept, as all of it cost too much Dice.", 100 * tuned.kept["share"])
    elif tuned.kept is not last:
        log.info("Later steps were worse: %s.", changes(tuned.kept, last))


def _record(tuning: Tuning, tuned: Tuned, confirmation: dict[str, Any] | None) -> dict[str, Any]:
    steps = tuned.history[-1]["step"]
    record = tuning.model_dump() | {"before": tuned.history[0], "after": tuned.kept, "steps_taken": steps}
    record |= {"gain": tuned.gain, "negligible": not gained(tuned.history, tuned.kept)}
    record |= {"out_of_time": bool(tuning.minutes) and steps < FEW_STEPS}
    record |= {"confirmation": confirmation} if confirmation else {}
    return plain(record) | {"date": datetime.now(UTC).date().isoformat()}
