"""The tuning loop."""

import copy
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from torch import nn

from trustseg.errors import InputError
from trustseg.inference.torch_source import TorchSource
from trustseg.plan.heads import Task
from trustseg.plan.schema import AugmentationPlan, Plan
from trustseg.runtime.clock import Clock
from trustseg.runtime.progress import Progress, counting, silent
from trustseg.study.cases import Case, CheckedStudy
from trustseg.study.roles import Roles, set_aside
from trustseg.study.splits import spread_over_groups
from trustseg.training.batches import Batch, training_batch
from trustseg.training.cache import Cache
from trustseg.training.stepping import seed_step
from trustseg.tuning.optimiser import WeightedAdam, fisher_information, gradient_weights, step_weights
from trustseg.tuning.policy import BranchPolicy, Policy
from trustseg.tuning.rescaling import rescalable
from trustseg.tuning.settings import Tuning
from trustseg.tuning.validation import judge

DICE_TOLERANCE = 0.005
_CHECKS = 5
_SHARES = (0.75, 0.5, 0.25)
_FISHER_BATCHES = 6
_ONE_JUDGES_IN = 5  # training groups
_MOST_TUNED = 1000
_MOST_JUDGED = 200
_MOST_FOLLOWED = 40  # of the cases that are tuned on, which only pick the step


@dataclass(frozen=True)
class Tuned:
    history: list[dict[str, float]]  # on the cases that pick the step, from step 0 on
    kept: dict[str, float]  # of the weights that stay; with a `share` if they hold only part of a step's change
    seconds_needed: float | None = None  # for the usual number of steps, if the time limit allowed fewer

    @property
    def gain(self) -> float:
        return self.kept["reward"] - self.history[0]["reward"]


def roles_for_tuning(roles: Roles, tuning: Tuning) -> Roles:
    """Return roles that have cases to `choose` the step by, even if all held-out cases serve for calibration.

    A branch, or a rescaling like that of the calibration, moves no outline, so those cases serve it as well. A case
    that any other recipe learns from, or is judged by, backs no promise.
    """
    if roles.choose or tuning.recipe in ("branch", "scale"):
        return replace(roles, choose=roles.choose or roles.calibrate)
    if tuning.reward == "ood":
        return Roles(*set_aside(roles.train, _ONE_JUDGES_IN), roles.calibrate)
    return Roles(roles.train, *set_aside(roles.calibrate, 2))


def presence_rows(source: TorchSource) -> list[int]:
    return [at for at, (_, _, label) in enumerate(source.method.head_rows()) if label < 0]


def split_for_tuning(roles: Roles, reward: str) -> tuple[list[Case], list[Case]]:
    """Return the cases to tune on, and those that judge the result.

    A model is too sure of its training cases' labels, so the calibration reward takes half of the validation groups.
    That half also picks the step, so that the other can test the result without having had a say in it.
    """
    if reward == "ood":
        return roles.train[:_MOST_TUNED], roles.choose[:_MOST_JUDGED]
    tuned, judged = set_aside(roles.choose, 2)
    if not judged or roles.choose == roles.train:
        cause = "The calibration reward needs two or more groups in the val split: to tune on, and to judge the result."
        raise InputError(cause, "Add cases that the model was not trained on, and mark them val.")
    return spread_over_groups(tuned)[:_MOST_TUNED], spread_over_groups(judged)[:_MOST_JUDGED]


def ready_for(tuning: Tuning, source: TorchSource) -> TorchSource:
    """Prepare a source for a recipe: add an ood branch for "branch", and drop any where the features will change."""
    if tuning.recipe == "branch":
        return source if source.ood_branch else source.with_ood_branch(tuning.seed)
    return source if tuning.recipe == "scale" else replace(source, ood_branch=None)


class Tuner:
    """Tunes a source's network, or its ood branch, in place. The source must come from `ready_for`."""

    def __init__(
        self,
        source: TorchSource,
        study: CheckedStudy,
        roles: Roles,
        tuning: Tuning,
        folder: Path,
        progress: Progress = silent,
    ) -> None:
        self._source, self._tuning, self._progress = source, tuning, progress
        tuned, held_out = split_for_tuning(roles, tuning.reward)
        judged = held_out if tuning.reward == "ood" else tuned[:_MOST_FOLLOWED]
        tasks = [_with_a_slot_for_each_mask(task, tuned + judged) for task in source.tasks]
        self._plan = _plan_of_batches(source.plan, tuning.seed)
        self._tuned = Cache(study, tuned, tasks, self._plan, folder, counting(progress, "Decoding"))
        self._judged = Cache(study, judged, tasks, self._plan, folder, counting(progress, "Decoding"))
        slots = [len(task.raters) for task in tasks]
        self._policy = (
            BranchPolicy(source, tuning.kl_weight) if tuning.recipe == "branch" else Policy(source, tuning, slots)
        )

    def run(self, clock: Clock) -> Tuned:
        """Tune for the set steps, or until the time is up. Keep the weights with the best reward that lose no Dice."""
        if self._tuning.recipe != "scale":
            return self._run(clock, self._policy.parameters())
        with rescalable(self._policy.module, presence_rows(self._source)) as parameters:
            if self._source.plan.training.cross_fits:  # only what doesn't depend on the features carries over
                parameters = [parameter for parameter in parameters if parameter.ndim < 2]
            return self._run(clock, parameters)

    def _run(self, clock: Clock, parameters: list[nn.Parameter]) -> Tuned:
        network, started = self._policy.module, clock.elapsed
        old, history = copy.deepcopy(network.state_dict()), [self._judge(0)]
        kept, weights = history[0], old

        def consider(row: dict[str, float]) -> bool:
            nonlocal kept, weights
            if better := row["reward"] > kept["reward"] and not row["dice"] < history[0]["dice"] - DICE_TOLERANCE:
                kept, weights = row, copy.deepcopy(network.state_dict())
            return better

        judging, stepping = clock.elapsed - started, 0.0
        resumed = clock.elapsed
        for_steps = replace(clock, budget=clock.budget - (1 + len(_SHARES)) * judging)
        for step in self._steps_to_judge(for_steps, parameters):
            stepping += clock.elapsed - resumed
            history.append(self._judge(step))
            consider(history[-1])
            resumed = clock.elapsed
        if history[-1]["reward"] > kept["reward"]:  # it cost too much Dice, which a part of the change may not
            new = {name: parameter.detach().clone() for name, parameter in network.named_parameters()}
            for share in _SHARES:
                network.load_state_dict(old | {name: old[name].lerp(new[name], share) for name in new})
                if consider(self._judge(step) | {"share": share}):
                    break
        network.load_state_dict(weights)
        if self._tuning.steps or step >= (usual := self._tuning.usual_steps):
            return Tuned(history, kept)
        return Tuned(history, kept, started + (1 + _CHECKS + len(_SHARES)) * judging + usual * stepping / step)

    def _steps_to_judge(self, clock: Clock, parameters: list[nn.Parameter]) -> Iterator[int]:
        """Take all tuning steps, and yield the number of each step after which the model is to be validated."""
        tuning, optimiser = self._tuning, self._optimiser(parameters)
        step, progress = 0, 0.0
        started, seconds = clock.elapsed, max(clock.left, 1e-9)
        while progress < 1:
            optimiser.ascend(self._policy.objective(*self._batch(step)), tuning.learning_rate * _rate(progress))
            step, before = step + 1, progress
            progress = step / tuning.steps if tuning.steps else min((clock.elapsed - started) / seconds, 1)
            if int(progress * _CHECKS) > int(before * _CHECKS):
                yield step
            self._progress("Tuning", progress, f"step {step}")

    def _judge(self, step: int) -> dict[str, float]:
        return {"step": step} | judge(self._source, self._judged, self._tuning.reward)

    def _batch(self, step: int) -> tuple[Batch, np.random.Generator]:
        seed_step(self._tuning.seed, step)
        rng = np.random.default_rng([self._tuning.seed, 2, step])
        return training_batch(self._tuned, self._plan, step, self._source.device), rng

    def _optimiser(self, parameters: list[nn.Parameter]) -> WeightedAdam:
        policy = self._policy
        if isinstance(policy, BranchPolicy) or self._tuning.recipe in ("scale", "direct", "uniform"):
            return WeightedAdam(parameters)
        likelihoods = (policy.log_likelihood(*self._batch(step)) for step in range(_FISHER_BATCHES))
        fisher = fisher_information(parameters, likelihoods)
        if self._tuning.recipe == "coded":
            return WeightedAdam(parameters, on_gradient=gradient_weights(fisher))
        return WeightedAdam(parameters, on_step=step_weights(fisher))


def _rate(progress: float) -> float:
    return min(0.1 + 10 * progress, 1 - progress)


def _with_a_slot_for_each_mask(task: Task, cases: Sequence[Case]) -> Task:
    """Return the task with an anonymous rater for each mask of a case. Rewards count votes, whoever cast them."""
    most = max(sum(rating.structure == task.structure.name for rating in case.ratings) for case in cases)
    return replace(task, raters=("",) * max(most, 1), anonymous=True)


def _plan_of_batches(plan: Plan, seed: int) -> Plan:
    """Return a plan whose batches are like the windows of prediction: whole tiles, augmented only by flips."""
    batch = 4 if plan.input.network_ndim == 2 else 2
    plan = plan.with_training(patch=plan.training.tile, batch=batch, tile_share=0.0, slots="as-listed", seed=seed)
    return plan.model_copy(update={"augmentation": AugmentationPlan(flips=plan.augmentation.flips)})
