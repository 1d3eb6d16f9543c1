"""Training a network for each fold of a cross-validation. The folds run side by side where they can."""

import math
import time
from collections.abc import Sequence, Set
from dataclasses import dataclass, replace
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
from trustseg.study.cases import Case, Study, identities
from trustseg.study.roles import Roles
from trustseg.study.splits import make_folds, spread_over_groups
from trustseg.training.cache import Cache
from trustseg.training.checkpoint import Learner, TrainState, checkpoints, read_checkpoint, study_digest
from trustseg.training.distributed import ALONE, Processes
from trustseg.training.fine_tuning import StartingModel, training_cache
from trustseg.training.loop import Loop
from trustseg.training.new_network import new_learner, new_source
from trustseg.training.side_by_side import room_for, side_by_side

_SCHEDULE_SHARE = 7  # one training group in so many steers a schedule that needs a validation loss


def fold_roles(study: Study, plan: Plan, trained: Set[int] = frozenset()) -> list[Roles]:
    """Each network's cases: those that it trains on, and as `calibrate` those that it is scored on.

    If one network is shipped, it comes last and holds nothing out. Groups that back no promise, and those
    with an image among `trained`, train every network.
    """
    cases, held = study.split("train"), []
    always_trained = {case.group for case in cases if not case.backs_promises or identities([case]) & trained}
    if always_trained and len({case.group for case in cases} - always_trained) < (plan.training.folds or 0):
        raise InputError(
            f"There are too few groups to hold out in {study.source}. Corrections can't be held out, nor can "
            "a study that lacks a class, or cases that trained the model of --from.",
            f"Drop {'--from or ' if trained else ''}--folds, or add cases with every class outlined from scratch.",
        )
    free = tuple(case for case in cases if case.group not in always_trained)
    for fold in make_folds(replace(study, cases=free), plan.training.folds or 0):
        held.append({case.name for case in fold.split("test")})
    if plan.training.ship == "one":
        held.append(set())
    return [
        Roles(
            train=spread_over_groups([case for case in cases if case.name not in names]),
            choose=[],
            calibrate=spread_over_groups([case for case in cases if case.name in names]),
        )
        for names in held
    ]


def seconds_trained(out: Path, processes: int) -> float:
    """What earlier runs spent on the folds."""
    folders = [folder for folder in out.glob(f"{FOLDS}/*") if checkpoints(folder)]
    return sum(read_checkpoint(folder).notes["tally"]["seconds"] for folder in folders) / processes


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

    def learner(self) -> Learner:
        learner = Learner(new_source(self.plan, self.tasks, self.device, fresh=False), self.digest)
        if checkpoints(self.folder):
            learner.restore(read_checkpoint(self.folder))
        else:
            learner.source.network.load_state_dict(tensors_under(safetensors.load(self.weights), "network"))
        return learner


def _train_in_turn(runs: Sequence[_Run], deadline: float, progress: Progress) -> None:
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
            title=run.title,
            keep_last=run.plan.training.schedule != "plateau",
            may_give_up=run.may_give_up,
        ).run()


@dataclass
class FoldTrainer:
    study: Study
    plan: Plan
    out: Path
    device: torch.device
    progress: Progress = silent
    start: StartingModel | None = None
    processes: Processes = ALONE  # which share the cache

    def __post_init__(self) -> None:
        trained = self.start.trained(self.study) if self.start else frozenset()
        self.roles = fold_roles(self.study, self.plan, trained)
        cases = self.study.split("train")
        make = partial(training_cache, self.study, cases, self.plan, self.out, self.progress, self.start)
        self.cache = Cache.shared(self.processes, make)
        grouped = [(case.name, case.group) for case in cases]
        self._digest = study_digest(assign_heads(self.study), grouped, identities(cases), self.cache.checksum)

    def rounds(self, launch: Launch) -> int:
        """How many networks are trained one after another."""
        return math.ceil(len(self.roles) / (launch.size * self._room(launch)[0]))

    def train(self, launch: Launch, seconds: float) -> None:
        """Train this process's folds, as far as they are unfinished, within `seconds`."""
        deadline, numbers = time.monotonic() + seconds, range(launch.rank, len(self.roles), launch.size)
        begun = {n: self._learner(n).state.progress for n in numbers if checkpoints(self._folder(n))}
        weights = self._first_weights() if len(begun) < len(numbers) else b""
        runs = [self._run(number, weights) for number in numbers if begun.get(number, 0) < 1]
        at_once, threads = self._room(launch)
        if at_once == 1 or not runs:
            _train_in_turn(runs, deadline, self.progress)
        else:
            works = [partial(_train_in_turn, runs[at::at_once], deadline) for at in range(min(at_once, len(runs)))]
            side_by_side(works, threads, self.progress)

    def finished(self) -> list[tuple[TorchSource, TrainState]]:
        learners = [self._learner(number) for number in range(len(self.roles))]
        for learner in learners:
            learner.load_best()
        return [(learner.source, learner.state) for learner in learners]

    def _room(self, launch: Launch) -> tuple[int, int]:
        return room_for(len(self.roles) if launch.size == 1 else 1, self.plan, len(self.roles[0].train), self.device)

    def _first_weights(self) -> bytes:
        learner = new_learner(self.study, self.plan, self.device, self._digest, None, self.start)
        return safetensors.save(plain_tensors(learner.source.network.state_dict(), "network"))

    def _run(self, number: int, weights: bytes) -> _Run:
        train, val = map(self.cache.subset, self._train_and_val(self.roles[number]))
        title = f"Fold {number + 1} of {self.plan.training.folds}" if self.roles[number].calibrate else "All cases"
        tasks, folder = assign_heads(self.study), self._folder(number)
        return _Run(self.plan, tasks, self.device, self._digest, folder, train, val, title, weights, number == 0)

    @property
    def _steered(self) -> bool:
        return self.plan.training.schedule == "plateau"

    def _train_and_val(self, roles: Roles) -> tuple[Sequence[Case], Sequence[Case]]:
        """The held-out cases only draw the curves. What steers the learning rate or picks the weights can't be them."""
        if not self._steered:
            return roles.train, roles.calibrate or roles.train
        groups = set(list(dict.fromkeys(case.group for case in roles.train))[1::_SCHEDULE_SHARE])
        val = [case for case in roles.train if case.group in groups]
        return [case for case in roles.train if case.group not in groups], val or roles.train

    def _folder(self, number: int) -> Path:
        return self.out / FOLDS / str(number + 1)

    def _learner(self, number: int) -> Learner:
        checkpoint = read_checkpoint(self._folder(number)) if checkpoints(self._folder(number)) else None
        return new_learner(self.study, self.plan, self.device, self._digest, checkpoint, self.start)
