"""Training a network for each fold of a cross-validation. Under torchrun the folds run side by side."""

import math
import time
from collections.abc import Sequence, Set
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import torch

from trustseg.errors import InputError
from trustseg.inference.torch_source import TorchSource
from trustseg.plan.heads import assign_heads
from trustseg.plan.schema import Plan
from trustseg.runtime.clock import Clock
from trustseg.runtime.launch import Launch
from trustseg.runtime.progress import Progress, silent
from trustseg.store.description import FOLDS
from trustseg.study.cases import Case, Study, identities
from trustseg.study.roles import Roles
from trustseg.study.splits import make_folds, spread_over_groups
from trustseg.training.cache import Cache
from trustseg.training.checkpoint import Learner, TrainState, checkpoints, read_checkpoint, study_digest
from trustseg.training.distributed import ALONE, Processes
from trustseg.training.fine_tuning import StartingModel, training_cache
from trustseg.training.loop import Loop
from trustseg.training.new_network import new_learner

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
        return math.ceil(len(self.roles) / launch.size)

    def train(self, launch: Launch, seconds: float) -> None:
        """This process's folds, as far as they are unfinished, in equal shares of the time."""
        deadline, numbers = time.monotonic() + seconds, range(launch.rank, len(self.roles), launch.size)
        begun = {n: read_checkpoint(self._folder(n)).notes["tally"] for n in numbers if checkpoints(self._folder(n))}
        left = [number for number in numbers if begun.get(number, {}).get("progress", 0) < 1]
        for done, number in enumerate(left):
            learner = self._learner(number)
            earlier, now = learner.state.seconds, time.monotonic()
            clock = Clock(now - earlier, (deadline - now + earlier) / (len(left) - done))
            train, val = map(self.cache.subset, self._train_and_val(self.roles[number]))
            title = f"Fold {number + 1} of {self.plan.training.folds}" if self.roles[number].calibrate else "All cases"
            Loop(
                learner,
                train,
                val,
                self._folder(number),
                clock,
                progress=self.progress,
                title=title,
                keep_last=not self._steered,
                may_give_up=number == 0,
            ).run()

    def finished(self) -> list[tuple[TorchSource, TrainState]]:
        learners = [self._learner(number) for number in range(len(self.roles))]
        for learner in learners:
            learner.load_best()
        return [(learner.source, learner.state) for learner in learners]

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
