"""`trustseg train` and `trustseg.train`."""

import itertools
import logging
import math
import os
import time
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from trustseg.errors import InputError
from trustseg.inference.model import Model
from trustseg.io.names import PathLike
from trustseg.methods import warn_of_unread, with_defaults
from trustseg.outputs.folder import OutputFolder, output_folder
from trustseg.outputs.write_log import FileStatus
from trustseg.plan.backing import backing, planned_roles
from trustseg.plan.config import combine, validated
from trustseg.plan.measure import Measured, measure
from trustseg.plan.planner import without_one_sided_flips
from trustseg.plan.presets import Config
from trustseg.plan.schema import Plan, within_slices
from trustseg.plan.volumes import choose_network
from trustseg.runtime.clock import Clock
from trustseg.runtime.device import able_to_run, choose_device, describe
from trustseg.runtime.launch import current_launch
from trustseg.runtime.memory import memory_explained
from trustseg.runtime.progress import Progress, silent
from trustseg.store.description import DESCRIPTION, WEIGHTS, refuse_export
from trustseg.store.model_folder import load_torch_model
from trustseg.study import in_memory
from trustseg.study.cases import CheckedStudy
from trustseg.study.in_memory import Data, as_data
from trustseg.study.problems import count
from trustseg.study.roles import fully_rated_groups, groups_of
from trustseg.training.batches import widened
from trustseg.training.checkpoint import remove_checkpoints, starting_point, unfinished
from trustseg.training.distributed import Processes, joined
from trustseg.training.fine_tuning import StartingModel
from trustseg.training.folds import seconds_trained
from trustseg.training.run import help_training, planner_for, run_training
from trustseg.trust.guarantees import groups_needed
from trustseg.trust.settings import TrustSettings
from trustseg.workflows.cross_validation import EVALUATION, cross_validate, with_shipping
from trustseg.workflows.messages import (
    by_case_folder,
    full_disk_explained,
    holding_by_case_folder,
    log_promises,
    logged_to,
    warn_of_lost_site,
)
from trustseg.workflows.next_steps import suggest_using
from trustseg.workflows.old_against_new import TIME_SHARE, old_against_new
from trustseg.workflows.rated_cases import check_promisable
from trustseg.workflows.studies import files_of
from trustseg.workflows.training_data import TrainingData

log = logging.getLogger(__name__)

_FILES = (WEIGHTS, "plan.yaml", "history.csv", "report.html", "train.log", EVALUATION)
_SHOWN_AMONG = 3  # cases, from which the plan line takes its example of a size
_FINE_TUNING_SHORTER = 5  # times, than training from the start
_FINISH = 0.45  # of a training with folds, for the network that is shipped
_ROOM = "Free some space, then add --resume to go on from the last checkpoint, which is untouched."
_LESS_MEMORY = "Set a smaller training.batch, training.patch or training.tile in --config."

Studies = PathLike | in_memory.Study | Sequence[PathLike | in_memory.Study] | None


@torch.inference_mode(False)  # the caller may have turned gradients off
def train_with(
    data: Studies,
    out: Path,
    config: Config,
    *,
    start: Path | None = None,
    resume: bool = False,
    device: str | None = None,
    started: float | None = None,
    progress: Progress = silent,
) -> Model:
    """`started` is when the command began, on time.monotonic, if that was before this call.

    Under torchrun, every process calls this, and every process gets the model.
    """
    started = started or time.monotonic()
    place = choose_device(device)
    launch = current_launch()
    if place.type == "mps" and launch.size > 1:  # which has no way to add up gradients
        place = torch.device("cpu")
    several = isinstance(data, Sequence) and not isinstance(data, str)
    paths = [as_data(one) for one in (data if several else [data])] or [None]  # type: ignore[arg-type,union-attr]
    earlier = StartingModel.load(start, place) if start else None
    trained = None
    with (
        joined(launch, place) as processes,
        memory_explained("training", _LESS_MEMORY),
        full_disk_explained(out, _ROOM),
    ):
        if launch.leads:
            trained = _lead(paths, out, config, earlier, resume, place, started, progress, processes)
        else:
            help_training(processes, out, place, earlier)
    return trained or load_torch_model(out, place)


def _lead(
    paths: Sequence[Data],
    out: Path,
    config: Config,
    start: StartingModel | None,
    resume: bool,
    place: torch.device,
    started: float,
    progress: Progress,
    processes: Processes,
) -> Model | None:
    """None if the model had been written already, by a run that was killed as it tidied up."""
    _refuse_to_replace(out, resume)  # before the folder is touched
    with output_folder(out, "train", _FILES, recognised=bool(unfinished(out))) as output:
        _refuse_to_replace(out, resume)  # another run may have ended just now
        if _is_whole(out):
            remove_checkpoints(out)
            log.info("The model is in %s.", out)
            return processes.share(None)
        checkpoint = starting_point(out, resume, config, start.digest if start else None)
        asked = checkpoint.plan.training.model_dump() if checkpoint else config.get("training", {})
        if asked.get("ship") and not (asked.get("folds") or asked.get("finish")):
            raise InputError("--ship says what to keep of a cross-validation.", "Add --folds, or drop --ship.")
        flips_given = "flips" in config.get("augmentation", {})
        config = start.config(config) if start else combine(config, {"training": {"start": None}})
        data = TrainingData(paths, config.get("data", {}), bool(asked.get("folds")), start, checkpoint)
        study, size = data.study(out, progress), processes.launch.size
        output.protect(files_of(study))
        make_room_for_model(output)
        by_case = data.folds or start
        with holding_by_case_folder(out) if by_case else nullcontext(), logged_to(out / "train.log"):
            measured = measure(study, _SHOWN_AMONG) if checkpoint else measure(study)
            if checkpoint:
                plan = checkpoint.plan
            else:
                config = _with_backing(config, study, start)
                in_folds = data.folds or config["training"].get("finish")
                plan = _plan(study, measured, place, config, 1 if in_folds else size)
            if start and start.lacks_classes(study) and not (checkpoint or flips_given):
                plan = without_one_sided_flips(plan, measured)
            if folds := plan.training.cross_fits:
                plan, earlier = with_shipping(plan, study), seconds_trained(out, size)
            else:
                _check_batch(plan, size)
                if start:
                    roles = planned_roles(study, plan, start.trained(study), quiet=True)
                    _warn_of_lost_promises(start.model, len(groups_of(roles.calibrate) & fully_rated_groups(study)))
                check_promisable(
                    plan.trust, study.source, study.split("calibration") + study.split("val") or study.cases
                )
                earlier = checkpoint.notes["tally"]["seconds"] if checkpoint else 0.0
            clock = Clock(started - earlier, 60 * (plan.training.minutes or math.inf))
            place, evaluation = able_to_run(place, plan.input.network_ndim), None
            _log_plan(plan, measured, place, size, None if checkpoint or start else config)
            if folds:
                model, evaluation = cross_validate(study, plan, out, place, clock, progress, processes, start)
            else:
                training_clock = replace(clock, budget=clock.budget * (1 - TIME_SHARE)) if start else clock
                model = run_training(
                    study, plan, out, place, training_clock, checkpoint, progress, processes=processes, start=start
                )
                if start:
                    held_out = roles.calibrate + (roles.choose if roles.choose != roles.train else [])
                    old_against_new(lambda case: (start.model, model), study, held_out, out, clock)
            if start:
                warn_of_lost_site(start.model, study)
            _log_result(model)
        if evaluation:
            log.info("Out of fold, the Dice is %.3f. Open %s.", evaluation.statistics.scores["dice"], evaluation.report)
        if by_case:
            log.info("The results by case, which name your patients, are in %s.", by_case_folder(out))
        log.info("The model is in %s, and its training curves in %s.", out, output.latest(out / "report.html"))
        suggest_using(out, model.seen, paths[0], study, {}, scored=bool(evaluation or start or len(paths) > 1))
        return model


def make_room_for_model(output: OutputFolder) -> None:
    """A model loads only from these two names, so a changed file of either is renamed, not written around."""
    for path in (output.path / DESCRIPTION, output.path / WEIGHTS):
        if output.write_log.status(path) in (FileStatus.EDITED, FileStatus.FOREIGN):
            names = (path.with_stem(f"{path.stem}.earlier-{number}") for number in itertools.count(1))
            aside = path.rename(next(name for name in names if not os.path.lexists(name)))
            log.warning("Kept %s as %s: it was changed, and is not part of a whole model.", path, aside.name)


def _refuse_to_replace(out: Path, resume: bool) -> None:
    """Checkpoints beside a model mean that its training was cut short at the very end."""
    refuse_export(out, "Choose another --out.")
    if (out / DESCRIPTION).exists() and not (resume and unfinished(out)):
        fix = "It is finished, so use it as it is" if resume else "Choose another --out"
        raise InputError(f"{out} already holds a trained model.", f"{fix}.")


def _is_whole(out: Path) -> bool:
    try:
        load_torch_model(out, torch.device("cpu"))
    except InputError:
        return False
    return True


def _with_backing(config: Config, study: CheckedStudy, start: StartingModel | None) -> Config:
    """Settle which cases back the promises, unless the settings give val a say in the weights."""
    training, decided = config["training"], {"select": "last", "finish": _FINISH}
    steered = training.get("select", "last") != "last" or training.get("schedule") == "plateau"
    if steered:
        return config
    if training.get("folds") or "finish" in training:
        return combine({"training": decided}, config)
    settings = validated(TrustSettings, config.get("trust", {}))
    learned = [one.trained(study) for one in (start, *start.folds)] if start else [frozenset[int]()] * 2
    found = backing(study, settings, learned[0], frozenset.intersection(*learned[1:]), training.get("minutes"))
    if found.roles is None:
        if start:
            _warn_of_lost_promises(start.model, min(found.groups, len(fully_rated_groups(study))))
        log.info("Too few groups can be held out, so short folds let %d back the promises.", found.groups)
        return combine({"training": decided}, config)
    if found.roles.choose:
        return config
    spared = len(groups_of(case for case in found.roles.calibrate if case.split == "train"))
    log.info("Held out to back the promises: %s, %d of them from train.", count(found.groups, "group"), spared)
    return combine({"training": {"select": "last"}}, config)


def _plan(
    study: CheckedStudy, measured: list[Measured], device: torch.device, config: Config, processes: int = 1
) -> Plan:
    config, cases = with_defaults(config), len(study.split("train"))
    plan = planner_for(study, measured, device)(config)
    training = config.get("training", {})
    if not training.get("start"):
        warn_of_unread(config)
    elif not (training.get("epochs") or training.get("minutes")):
        epochs = max(10, (plan.training.epochs or 0) // _FINE_TUNING_SHORTER)
        plan = plan.with_training(epochs=epochs)
    return plan if training.get("batch") else widened(plan, cases, processes)


def _check_batch(plan: Plan, processes: int) -> None:
    if plan.training.batch < processes:
        raise InputError(
            f"A training.batch of {plan.training.batch} can't be split among {processes} processes.",
            "Start fewer processes, or a new run with a larger training.batch in --config.",
        )


def _warn_of_lost_promises(old: Model, groups: int) -> None:
    if groups < min(had := old.assessor.results.groups, groups_needed(old.settings.max_poor)):
        log.warning(
            "The old model's promises rest on %s, but the new one's can rest on at most %d. Corrections, and cases "
            "that trained the old model or lack a structure, can't back accepting. Give the old study too, or "
            "calibrate the new model on new cases, or train on all your studies without --from.",
            count(had, "group"),
            groups,
        )


def _log_plan(
    plan: Plan, measured: Sequence[Measured], device: torch.device, processes: int, config: Config | None
) -> None:
    """`config` is the one that the plan was just made from."""
    training, network = plan.training, plan.network
    length = f"{training.minutes:g} min in all" if training.minutes else count(training.epochs or 0, "epoch")
    name = f"{network.name} on {network.encoder}" if network.encoder else network.name
    if plan.input.ndim == 3:
        neighbours = f" with {count(plan.input.context, 'neighbour')} on each side" if plan.input.context else ""
        name = f"3D {name}" if plan.input.slices is None else f"{name}, slice by slice{neighbours}"
        name += "" if config is None else f" ({choose_network(measured, describe(device), config).why})"
    patch = "×".join(map(str, training.patch))
    where = f"{device.type} in {processes} processes" if processes > 1 else device
    parts = [name, *_resizing(plan, measured), f"batches of {training.batch} at {patch}"]
    if training.folds:
        kept = "kept together" if training.networks > 1 else "then one network on all cases"
        length = f"{training.folds} folds, {kept}, {length}{'' if training.minutes else ' each'}"
    elif training.finish:
        length = f"short folds, then one network on all cases, {length}"
    log.info("Plan: %s, %s on %s, %s.", ", ".join(parts), training.precision, where, length)


def _resizing(plan: Plan, measured: Sequence[Measured]) -> list[str]:
    """How the network's grid differs from the images' own, shown on the middle one of a few."""
    geometries = [case.geometry for case in measured[:_SHOWN_AMONG]]
    inputs = plan.input
    pairs = [
        (within_slices(one.shape, inputs.slices), inputs.working_shape(one)[-inputs.network_ndim :])
        for one in geometries
    ]
    own, working = sorted(pairs, key=lambda pair: math.prod(pair[1]) / math.prod(pair[0]))[(len(pairs) - 1) // 2]
    factor = (math.prod(working) / math.prod(own)) ** (1 / len(own))
    if np.allclose(working, own, rtol=0.02):
        return []
    change = f"shrunk to {factor:.0%}" if factor < 0.98 else "resampled"
    return [f"images {change} (such as {'×'.join(map(str, own))} to {'×'.join(map(str, working))})"]


def _log_result(model: Model) -> None:
    facts = model.provenance
    if not model.assessor.folds:
        score = "val soft Dice" if facts["held_out"] else "soft Dice on training cases"
        log.info("Kept step %d of %d, with %s %.3f.", facts["kept_step"], facts["steps"], score, facts["val_soft_dice"])
    if model.settings.calibrate and math.isfinite(facts["ece_near_before"]):
        before, after = facts["ece_near_before"], facts["ece_near_after"]
        log.info("Calibration error near the structure: %.3f before calibrating, %.3f after.", before, after)
    log_promises(model)
