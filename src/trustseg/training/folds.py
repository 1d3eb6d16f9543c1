"""Training a network for each fold of a cross-validation. The folds run side by side where they can."""

import math
import time
from collections.abc import Sequence, Set
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import torch
from safetensors import torch as safetensors

from trustseg.errors import InputError
from trustseg.inference.torch_source import TorchSource
from trustseg.plan.heads import Task, assign_heads
from trustseg.plan.schema import Plan
from trustseg.runtime.clock import Clock
from trustseg.runtime.launch import Launch
from trustseg.runtime.progress import Progress, silent
from trustseg.store.description import FOLDS
from trustseg.store.model_folder import plain_tensors, tensors_under
from trustseg.study.cases import Case, CheckedStudy, identities
from trustseg.study.roles import Roles, set_aside, unlearned_groups
from trustseg.study.splits import deal, spread_over_groups
from trustseg.training.cache import Cache
from trustseg.training.checkpoint import Learner, TrainState, checkpoints, read_checkpoint, study_digest
from trustseg.training.distributed import ALONE, Processes
from trustseg.training.fine_tuning import StartingModel, training_cache
from trustseg.training.loop import Loop
from trustseg.training.new_network import new_learner, new_source
from trustseg.training.side_by_side import room_for, side_by_side

_SCHEDULE_SHARE = 7  # one training group in so many steers a schedule that needs a validation loss
_SHORT_FOLDS = 2
_FINISHING = "all"  # the folder of the network that goes on from a fold


def fold_roles(study: CheckedStudy, learned: Sequence[Set[int]], one_more: bool) -> list[Roles]:
    """Each network's cases: those that it trains on, and as `calibrate` those that it is scored on.

    A fold holds out no group that backs no promise, or that has an image among those that it has `learned` already.
    With `one_more`, a last network holds nothing out.
    """
    cases, allowed = study.split("train"), [unlearned_groups(study, images) for images in learned]
    free = set().union(*allowed)
    if any(case.group not in free for case in cases) and (len(free) < len(allowed) or not all(allowed)):
        raise InputError(
            f"There are too few groups to hold out in {study.source}. Corrections can't be held out, nor can "
            "a study that lacks a class, or cases that trained the model of --from.",
            f"Drop {'--from or ' if any(learned) else ''}--folds, or add cases with every class outlined from scratch.",
        )
    fold_of = deal([case for case in cases if case.group in free], allowed, study.source)
    return [
        Roles(
            train=spread_over_groups([case for case in cases if fold_of.get(case.group) != number]),
            choose=[],
            calibrate=spread_over_groups([case for case in cases if fold_of.get(case.group) == number]),
        )
        for number in range(len(learned) + one_more)
    ]


def fold_starts(study: CheckedStudy, plan: Plan, start: StartingModel | None) -> Sequence[StartingModel | None]:
    """What each fold begins with. Short folds go on from those of `start` that the study has cases to score."""
    if start is None:
        return [None] * (plan.training.folds or _SHORT_FOLDS)
    useful = [one for one in start.folds if unlearned_groups(study, one.trained(study))] or start.folds
    return [useful[number % len(useful)] for number in range(plan.training.folds or max(len(useful), _SHORT_FOLDS))]


def seconds_trained(out: Path, plan: Plan, device: torch.device, processes: int) -> float:
    """What earlier runs spent on the folds, of which some ran at the same time, and on finishing."""
    folders = [folder for folder in out.glob(f"{FOLDS}/*") if checkpoints(folder)]
    at_once = processes if processes > 1 else room_for(plan.training.folds or _SHORT_FOLDS, plan, 1, device)[0]
    spent = {folder.name: read_checkpoint(folder).notes["tally"]["seconds"] for folder in folders}
    return spent.pop(_FINISHING, 0.0) + sum(spent.values()) / at_once


@dataclass(frozen=True)
class _Run:
    """All that the training of one network needs, in a form that another process can be sent."""

    plan: Plan
    tasks: tuple[Task, ...]
    device: torch.device
    digest: str
    folder: Path
    train: Cache
    val: Cache
    title: str
    weights: bytes  # to begin with, unless the folder has a checkpoint
    may_give_up: bool
    epochs_share: float

    def learner(self) -> Learner:
        learner = Learner(new_source(self.plan, self.tasks, self.device, fresh=False), self.digest)
        if checkpoints(self.folder):
            learner.restore(read_checkpoint(self.folder))
        else:
            learner.source.network.load_state_dict(tensors_under(safetensors.load(self.weights), "network"))
        return learner


def _stored(learner: Learner) -> bytes:
    return safetensors.save(plain_tensors(learner.source.network.state_dict(), "network"))


def _train_in_turn(runs: Sequence[_Run], deadline: float, progress: Progress, processes: Processes = ALONE) -> None:
    """Each run gets an equal share of the time until `deadline`, which is on time.monotonic."""
    for done, run in enumerate(runs):
        learner = run.learner()
        earlier, now = learner.state.seconds, time.monotonic()
        Loop(
            learner,
            run.train,
            run.val,
            run.folder,
            Clock(now - earlier, (deadline - now + earlier) / (len(runs) - done)),
            progress=progress,
            processes=processes,
            title=run.title,
            keep_last=run.plan.training.schedule != "plateau",
            may_give_up=run.may_give_up,
            epochs_share=run.epochs_share,
        ).run()


@dataclass
class FoldTrainer:
    """Trains the folds, and the network on all cases if one is shipped. With `finish`, that one comes after them."""

    study: CheckedStudy
    plan: Plan
    out: Path
    device: torch.device
    progress: Progress = silent
    start: StartingModel | None = None
    processes: Processes = ALONE  # which share the cache
    never_held_out: Set[int] = frozenset()  # images whose groups train every network

    def __post_init__(self) -> None:
        self.starts = fold_starts(self.study, self.plan, self.start)
        learned = [start.trained(self.study) if start else frozenset() for start in self.starts]
        barred = [images | self.never_held_out for images in learned]
        self.roles = fold_roles(self.study, barred, self.plan.training.ship == "one")
        self._first_stage = len(self.starts if self.plan.training.finish else self.roles)  # how many networks
        cases = self.study.split("train")
        make = partial(training_cache, self.study, cases, self.plan, self.out, self.progress, self.start)
        self.cache = Cache.shared(self.processes, make)
        grouped = [(case.name, case.group) for case in cases]
        self._digest = study_digest(assign_heads(self.study), grouped, identities(cases), self.cache.checksum)

    def turns(self, launch: Launch) -> int:
        """Into how many parts the time is cut, of which the first fold gets one."""
        rounds = math.ceil(self._first_stage / (launch.size * self._room(launch)[0]))
        return math.ceil(rounds / (1 - (self.plan.training.finish or 0)))

    def train(self, launch: Launch, seconds: float) -> None:
        """Train this process's networks, as far as they are unfinished, within `seconds`."""
        deadline = time.monotonic() + seconds
        finish = self.plan.training.finish or 0
        numbers = range(launch.rank, self._first_stage, launch.size)
        done = {n: self._learner(n).state.progress if checkpoints(self._folder(n)) else 0 for n in numbers}
        if left := [number for number in numbers if done[number] < 1]:
            to_do = (1 - finish) * (1 - sum(done.values()) / len(done))
            self._train_folds(left, launch, time.monotonic() + (deadline - time.monotonic()) * to_do / (to_do + finish))
        if finish:
            self.processes.largest(0)
            self._finish(launch, deadline)

    def _train_folds(self, numbers: Sequence[int], launch: Launch, deadline: float) -> None:
        starts = [*self.starts, self.start]
        weights = dict[int, bytes]()
        runs = []
        for number in numbers:
            if id(starts[number]) not in weights and not checkpoints(self._folder(number)):
                weights[id(starts[number])] = self._first_weights(starts[number])
            runs.append(self._run(number, weights.get(id(starts[number]), b"")))
        at_once, threads = self._room(launch)
        if at_once == 1:
            _train_in_turn(runs, deadline, self.progress)
        else:
            works = [partial(_train_in_turn, runs[at::at_once], deadline) for at in range(min(at_once, len(runs)))]
            side_by_side(works, threads, self.progress)

    def _finish(self, launch: Launch, deadline: float) -> None:
        """Go on from the first fold on all cases, or from the old model where the folds went on from its folds."""
        if self.start and self.start.model.source.kept_folds:
            run = self._run(self._first_stage, self._first_weights(self.start))
        else:
            fold = self._learner(0)
            fold.load_best()
            run = self._run(self._first_stage, _stored(fold), self.plan.training.finish or 1)
        together = self.plan.training.batch >= launch.size
        if together or launch.leads:
            _train_in_turn([run], deadline, self.progress, self.processes if together else ALONE)

    def finished(self) -> list[tuple[TorchSource, TrainState]]:
        learners = [self._learner(number) for number in range(len(self.roles))]
        for learner in learners:
            learner.load_best()
        return [(learner.source, learner.state) for learner in learners]

    def _room(self, launch: Launch) -> tuple[int, int]:
        return room_for(self._first_stage if launch.size == 1 else 1, self.plan, len(self.roles[0].train), self.device)

    def _first_weights(self, start: StartingModel | None) -> bytes:
        return _stored(new_learner(self.study, self.plan, self.device, self._digest, None, start))

    def _run(self, number: int, weights: bytes, epochs_share: float = 1.0) -> _Run:
        train, val = map(self.cache.subset, self._train_and_val(self.roles[number]))
        title = f"Fold {number + 1} of {len(self.starts)}" if self.roles[number].calibrate else "All cases"
        shared = self.plan, assign_heads(self.study), self.device, self._digest
        return _Run(*shared, self._folder(number), train, val, title, weights, number == 0, epochs_share)

    @property
    def _steered(self) -> bool:
        return self.plan.training.schedule == "plateau"

    def _train_and_val(self, roles: Roles) -> tuple[Sequence[Case], Sequence[Case]]:
        """The held-out cases only draw the curves. What steers the learning rate or picks the weights can't be them."""
        if not self._steered:
            return roles.train, roles.calibrate or roles.train
        train, val = set_aside(roles.train, _SCHEDULE_SHARE)
        return train, val or roles.train

    def _folder(self, number: int) -> Path:
        return self.out / FOLDS / (_FINISHING if number == self._first_stage else str(number + 1))

    def _learner(self, number: int) -> Learner:
        checkpoint = read_checkpoint(self._folder(number)) if checkpoints(self._folder(number)) else None
        return new_learner(self.study, self.plan, self.device, self._digest, checkpoint, self.start)
