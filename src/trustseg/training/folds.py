"""Training a network for each fold of a cross-validation."""

import math
import time
from collections.abc import Sequence, Set
from dataclasses import dataclass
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
from trustseg.study.cases import Case, CheckedStudy, identities
from trustseg.study.roles import Roles, set_aside, unlearned_groups
from trustseg.study.splits import deal, spread_over_groups
from trustseg.training.cache import Cache
from trustseg.training.checkpoint import Learner, TrainState, checkpoints, read_checkpoint, study_digest
from trustseg.training.distributed import ALONE, Processes
from trustseg.training.fine_tuning import StartingModel, training_cache
from trustseg.training.loop import Loop
from trustseg.training.new_network import new_learner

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


def seconds_trained(out: Path, processes: int) -> float:
    """What earlier runs spent on the folds, which `processes` shared, and on finishing."""
    folders = [folder for folder in out.glob(f"{FOLDS}/*") if checkpoints(folder)]
    spent = {folder.name: read_checkpoint(folder).notes["tally"]["seconds"] for folder in folders}
    return spent.pop(_FINISHING, 0.0) + sum(spent.values()) / processes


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
        rounds = math.ceil(self._first_stage / launch.size)
        return math.ceil(rounds / (1 - (self.plan.training.finish or 0)))

    def train(self, launch: Launch, seconds: float) -> None:
        """Train this process's networks, as far as they are unfinished, within `seconds`."""
        deadline = time.monotonic() + seconds
        finish = self.plan.training.finish or 0
        numbers = range(launch.rank, self._first_stage, launch.size)
        done = {n: self._learner(n).state.progress if checkpoints(self._folder(n)) else 0 for n in numbers}
        if left := [number for number in numbers if done[number] < 1]:
            to_do = (1 - finish) * (1 - sum(done.values()) / len(done))
            folds_end = time.monotonic() + (deadline - time.monotonic()) * to_do / (to_do + finish)
            for turn, number in enumerate(left):
                self._train(number, self._learner(number), folds_end, len(left) - turn)
        if finish:
            self.processes.largest(0)
            self._finish(launch, deadline)

    def _finish(self, launch: Launch, deadline: float) -> None:
        """Go on from the first fold on all cases, or from the old model where the folds went on from its folds."""
        learner = self._learner(self._first_stage)
        from_fold = not (self.start and self.start.model.source.kept_folds)
        if from_fold and not learner.state.step:
            fold = self._learner(0)
            fold.load_best()
            learner.source.network.load_state_dict(fold.source.network.state_dict())
        share = self.plan.training.finish if from_fold else None
        together = self.plan.training.batch >= launch.size
        if together or launch.leads:
            self._train(self._first_stage, learner, deadline, 1, share or 1, self.processes if together else ALONE)

    def _train(
        self,
        number: int,
        learner: Learner,
        deadline: float,
        turns: int,
        epochs_share: float = 1.0,
        processes: Processes = ALONE,
    ) -> None:
        """Train one network for the first of `turns` equal parts of the time until `deadline`, on time.monotonic."""
        train, val = map(self.cache.subset, self._train_and_val(self.roles[number]))
        earlier, now = learner.state.seconds, time.monotonic()
        Loop(
            learner,
            train,
            val,
            self._folder(number),
            Clock(now - earlier, (deadline - now + earlier) / turns),
            progress=self.progress,
            processes=processes,
            title=f"Fold {number + 1} of {len(self.starts)}" if self.roles[number].calibrate else "All cases",
            keep_last=not self._steered,
            may_give_up=number == 0,
            epochs_share=epochs_share,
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
        train, val = set_aside(roles.train, _SCHEDULE_SHARE)
        return train, val or roles.train

    def _folder(self, number: int) -> Path:
        return self.out / FOLDS / (_FINISHING if number == self._first_stage else str(number + 1))

    def _learner(self, number: int) -> Learner:
        checkpoint = read_checkpoint(self._folder(number)) if checkpoints(self._folder(number)) else None
        start = [*self.starts, self.start][number]
        return new_learner(self.study, self.plan, self.device, self._digest, checkpoint, start)
