"""From a checked study and a plan to a model folder."""

import copy
import logging
import math
import platform
from collections import Counter
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch

from trustseg.errors import InputError
from trustseg.inference.model import Model
from trustseg.inference.torch_source import TorchSource
from trustseg.inference.trust_fitting import AssessorFitter, Watcher
from trustseg.io.tables import write_csv
from trustseg.networks.encoders import pretraining
from trustseg.plan.backing import planned_roles
from trustseg.plan.config import write_plan
from trustseg.plan.heads import Task, assign_heads
from trustseg.plan.measure import Measured
from trustseg.plan.planner import make_plan
from trustseg.plan.presets import Config
from trustseg.plan.schema import Plan
from trustseg.report.training.page import write_training
from trustseg.runtime.clock import Clock
from trustseg.runtime.device import describe
from trustseg.runtime.progress import Progress, silent
from trustseg.store.model_folder import save_model
from trustseg.study.cases import Case, CheckedStudy, digest_of, identities
from trustseg.study.roles import Roles, assign_roles, checkpoint_identities, images_of_groups
from trustseg.training.cache import Cache
from trustseg.training.checkpoint import Checkpoint, Learner, TrainState, remove_checkpoints, study_digest
from trustseg.training.distributed import ALONE, Processes
from trustseg.training.fine_tuning import StartingModel, training_cache
from trustseg.training.fitting import fit_model
from trustseg.training.folds import FoldTrainer
from trustseg.training.loop import Loop
from trustseg.training.new_network import new_learner, new_source
from trustseg.training.time_limit import OutOfTimeError, Reserve, before_writing, too_short

log = logging.getLogger(__name__)

_MOST_VALIDATION_CASES = 2000
_MOST_FOR_CURVES = 200
_FEW_RATINGS = 5


def planner_for(study: CheckedStudy, measured: list[Measured], device: torch.device) -> Callable[[Config], Plan]:
    """Makes any number of plans from one measurement of the study."""
    if not (cases := len(study.split("train"))):
        raise InputError(f"{study.source} has no cases in the train split.", "Mark some, or remove the split column.")
    data = {"data": study.options.model_dump()}
    outputs = sum(len(task.raters) * task.classes for task in assign_heads(study))

    def plan(config: Config) -> Plan:
        name = config.get("network", {}).get("encoder")
        return make_plan(measured, cases, describe(device), config | data, outputs, pretraining(name) if name else None)

    return plan


def decode(
    study: CheckedStudy, roles: Roles, plan: Plan, folder: Path, progress: Progress, start: StartingModel | None = None
) -> tuple[Cache, Cache]:
    """The training and the validation cases."""
    train = training_cache(study, roles.train, plan, folder, progress, start)
    val = roles.choose[:_MOST_VALIDATION_CASES] or roles.calibrate[:_MOST_FOR_CURVES]
    return train, training_cache(study, val, plan, folder, progress)


def run_training(
    study: CheckedStudy,
    plan: Plan,
    folder: Path,
    device: torch.device,
    clock: Clock,
    checkpoint: Checkpoint | None = None,
    progress: Progress = silent,
    decoded: tuple[Cache, Cache] | None = None,
    processes: Processes = ALONE,
    reserve: float | None = None,
    start: StartingModel | None = None,
) -> Model[TorchSource]:
    """Train a network, fit its assessor, and write the model folder.

    The other `processes` call `help_training`. `reserve` fixes the seconds for calibrating, with writing off the clock.
    """
    learned = start.trained(study) if start else frozenset()
    roles, tasks = planned_roles(study, plan, learned), assign_heads(study)
    processes.share((study, plan))
    train, val = decoded or decode(study, roles, plan, folder, progress, start)
    Cache.shared(processes, partial(copy.copy, train))
    digest = _study_digest(study, roles, train)
    warn_of_idle_raters(study, roles, tasks)
    learner = new_learner(study, plan, device, digest, checkpoint, start)
    source = learner.source
    write_plan(folder / "plan.yaml", source.plan)
    processes.share((source.plan, checkpoint))
    fitter = AssessorFitter(study, roles, before_writing(clock) if reserve is None else clock, progress)
    no_panel = _lacks_panel(roles.choose or roles.calibrate, tasks, start)
    kept = reserve_for(fitter, source, clock)
    seconds = kept.within(clock.budget) if reserve is None else reserve
    try:
        Loop(learner, train, val, folder, clock, seconds, progress, processes, keep_last=no_panel).run()
    except OutOfTimeError as error:
        remove_checkpoints(folder)  # this run's own, which would stand in the way of a longer one
        minutes = plan.training.minutes or clock.budget / 60
        raise too_short(error, kept if reserve is None else Reserve(), minutes, source.method.members) from None
    trained = images_of_groups(study, roles.train) | learned
    held_out = val.identities | images_of_groups(study, roles.calibrate)
    seen = frozenset(trained | held_out | (start.model.seen_in_training if start else set()))
    facts = provenance_of(roles, learner.state, device, clock) | {"never_trained_on": sorted(seen - trained)}
    facts["backed_by"] = sorted(identities(roles.calibrate))
    del train, val
    trust = plan.trust.model_copy(update={"calibrate": False}) if no_panel else plan.trust
    model, _ = fit_model([source], fitter, seen, facts, plan.training.seed, trust)
    history = learner.state.history
    write_csv(folder / "history.csv", list(history[0]), history)
    write_training(folder, history, learner.state.best_step, held_out=roles.choose != roles.train)
    save_model(model, folder)
    remove_checkpoints(folder)
    return model


def _lacks_panel(cases: Sequence[Case], tasks: Sequence[Task], start: StartingModel | None) -> bool:
    """Whether a network of several raters has only corrections, or one new rater's masks, to be validated on.

    Choosing its weights by those, or calibrating to them, would sharpen the raters' disagreement away.
    """
    if all(len(task.raters) == 1 for task in tasks):
        return False
    return all(case.reviewed or (start and len({rating.rater for rating in case.ratings}) == 1) for case in cases)


def help_training(processes: Processes, folder: Path, device: torch.device, start: StartingModel | None = None) -> None:
    """Take the steps of the first process's `run_training` with it, if it has any to take."""
    if (job := processes.share()) is None:
        return
    study, plan = job
    if not folder.is_dir():
        raise InputError(f"{folder} is not on this machine.", "Choose an --out on a disk that all machines share.")
    if plan.training.cross_fits:
        trainer = FoldTrainer(study, plan, folder, device, start=start, processes=processes)
        trainer.plan, seconds = processes.share()
        trainer.train(processes.launch, seconds)
        processes.largest(0)
        return
    tasks = assign_heads(study)
    roles = planned_roles(study, plan, start.trained(study) if start else frozenset())
    train = Cache.shared(processes, partial(training_cache, study, roles.train, plan, folder, start=start))
    plan, checkpoint = processes.share()
    learner = Learner(new_source(plan, tasks, device, fresh=False), "")
    if checkpoint:
        learner.restore(checkpoint)
    Loop(learner, train, train, folder, Clock(0), processes=processes).run()


def began_with(checkpoint: Checkpoint, study: CheckedStudy, folder: Path) -> bool:
    """Whether a checkpoint's run began with these cases, masks and classes. It decodes the training cases."""
    roles = assign_roles(study)
    train = training_cache(study, roles.train, checkpoint.plan, folder)
    return checkpoint.study == _study_digest(study, roles, train)


def _study_digest(study: CheckedStudy, roles: Roles, train: Cache) -> str:
    names = [case.name for case in roles.train]
    return study_digest(assign_heads(study), names, checkpoint_identities(study), train.checksum)


def warn_of_idle_raters(study: CheckedStudy, roles: Roles, tasks: tuple[Task, ...]) -> None:
    counts = Counter((rating.structure, rating.rater) for case in roles.train for rating in case.ratings)
    for task in tasks:
        known = task.raters if task.anonymous else study.kept_heads.get(task.structure.name, ())
        ratings = {rater: counts[task.structure.name, rater] for rater in task.raters if rater not in known}
        if idle := [rater for rater, count in ratings.items() if count < min(_FEW_RATINGS, max(ratings.values()) / 4)]:
            log.warning(
                "%s rated fewer than %d training cases of %s, yet will count as much as the others in every map. "
                "Consider --raters anonymous.",
                ", ".join(idle),
                _FEW_RATINGS,
                task.structure.name,
            )


def reserve_for(fitter: AssessorFitter, source: TorchSource, clock: Clock, watch: Watcher | None = None) -> Reserve:
    return Reserve(*fitter.estimate_seconds(source.frozen(), watch)) if math.isfinite(clock.budget) else Reserve()


def provenance_of(roles: Roles, state: TrainState, device: torch.device, clock: Clock) -> dict[str, Any]:
    kept = next(row for row in state.history if row["step"] == state.best_step)
    return {
        "date": datetime.now(UTC).date().isoformat(),
        "cases": {role: len(cases) for role, cases in vars(roles).items()},
        "groups": {role: len({case.group for case in cases}) for role, cases in vars(roles).items()},
        "held_out": roles.choose != roles.train,
        "steps": state.step,
        "kept_step": state.best_step,
        "val_soft_dice": kept["val_soft_dice"],
        "minutes": clock.elapsed / 60,
        "device": device.type,
        "train_digest": digest_of(identities(roles.train)),
        "versions": {"python": platform.python_version()} | {p: version(p) for p in ("trustseg", "torch", "timm")},
    }
