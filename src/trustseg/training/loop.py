"""The training loop."""

import logging
import math
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import torch

from trustseg.errors import InputError
from trustseg.runtime.clock import Clock, deferred_stop
from trustseg.runtime.progress import Progress, silent
from trustseg.training import averaging
from trustseg.training.batches import Batch, batches_ahead, steps_per_epoch, training_batch
from trustseg.training.cache import Cache
from trustseg.training.checkpoint import Learner
from trustseg.training.distributed import ALONE, Processes
from trustseg.training.shards import sharded
from trustseg.training.stepping import Stepper, restore, seed_step, shard_count
from trustseg.training.time_limit import LEAST_STEPS, STEPS_TO_LEARN, OutOfTimeError
from trustseg.training.validation import LEAST_CASES, Validation, validate, window_size

log = logging.getLogger(__name__)

_WARM_UP = 0.03
_CHECKS = (0.1, 0.2, 0.35, 0.5, 0.65, 0.8, 0.9)  # when to validate, besides at the end
_VALIDATION_SHARE = 0.05  # of the images that training sees, and of its time limit
_CURVE_SHARE = 0.02  # in its place, where validating only draws the curves
_MOST_VALIDATION_SHARE = 0.1  # beyond which a run under a time limit skips a check
_SAVE_EVERY = 60.0  # seconds
_READ_EVERY = 32  # steps between two readings of the losses from the device
_MOST_BAD_STEPS = 10
_TIMED_STEPS = 3  # before a time limit is judged; the first also pays for setting up
_NEXT_TO_NOTHING = 0.01  # as a soft Dice
_CASES_TO_CONFIRM = 20


def _training_mode(network: torch.nn.Module, step: int) -> None:
    """Batch statistics are averaged over more steps as training settles, or the last whole tile would skew them."""
    modules, momentum = list(network.modules()), min(0.1, max(20 / (step + 1), 0.02))
    if not all(module.training for module in modules):
        network.train()
    for module in modules:
        if isinstance(module, (torch.nn.BatchNorm2d, torch.nn.BatchNorm3d)) and module.momentum != momentum:
            module.momentum = momentum


@dataclass
class Loop:
    """Trains until the plan's epochs are done, or until only `reserve` seconds are left on the clock.

    A new run raises OutOfTimeError as soon as it is clear that its time limit yields no model.
    In distributed training all processes take the steps. The first alone keeps the time, validates and saves.
    """

    learner: Learner
    train: Cache
    val: Cache
    folder: Path
    clock: Clock
    reserve: float = 0.0
    progress: Progress = silent
    processes: Processes = ALONE
    title: str = "Training"
    keep_last: bool = False  # so that the validation cases have no say in the weights
    may_give_up: bool = True  # false where other folds are finished, whose work would be lost
    epochs_share: float = 1.0  # of the plan's epochs
    _unread: list[tuple[torch.Tensor, tuple[str, ...]]] = field(default_factory=list)  # losses, and their cases
    _losses: list[float] = field(default_factory=list)
    _seconds: list[float] = field(default_factory=list)  # of each step of a new run under a time limit
    _bad_steps: int = 0
    _saved_at: float = -math.inf

    def __post_init__(self) -> None:
        self._plan = self.learner.source.plan.training
        self._validation_share = _CURVE_SHARE if self._plan.select == "last" else _VALIDATION_SHARE
        self._per_epoch = (
            steps_per_epoch(len(self.train), self.learner.source.plan) * self.learner.source.method.members
        )
        self._timed = (
            self.may_give_up and bool(self._plan.minutes) and not self._plan.epochs and self.learner.state.step == 0
        )
        self._averages = bool(self.learner.average)  # in all processes, though only the first holds the average
        self._note_buffers()

    def _note_buffers(self) -> None:
        self._sound_buffers = [buffer.clone() for buffer in self.learner.source.network.buffers()]

    def run(self) -> None:
        """Train to the end, and leave the best weights in the network."""
        state, leads = self.learner.state, self.processes.launch.leads
        with (
            deferred_stop() as stop,
            sharded(self.learner.source.network, shard_count(self.learner, self.processes)) as shards,
            batches_ahead(self._make_batch, self.learner.source.device) as self._batch_of,
        ):
            self._stepper = Stepper(self.learner, self.train, self.processes, shards)
            self._began = self._stepped_at = self.clock.elapsed
            while state.progress < 1:
                self._step()
                if leads:
                    self._after_step()
                if self._agree(stop.is_set()):
                    if leads:
                        self._save()
                    self.processes.share()  # torchrun ends all processes as soon as one leaves
                    raise KeyboardInterrupt
                self.progress(self.title, state.progress, self._detail())
        if leads:
            self.learner.load_best()

    def _after_step(self) -> None:
        before = self.learner.state.progress
        earlier = self._stepped_at
        self._stepped_at = self.clock.elapsed
        if self._timed and not self._in_time(self._stepped_at - earlier):
            return
        self._advance(self._stepped_at - earlier)
        self._average(before)
        if self._validation_due(before):
            self._validate()
        if self.learner.state.progress >= 1 or self._stepped_at - self._saved_at > _SAVE_EVERY:
            self._save()

    def _average(self, before: float) -> None:
        """Average the weights of a long run's last part. `before` is the progress before this step."""
        learner, state = self.learner, self.learner.state
        members = learner.source.method.members
        is_long = self._plan.schedule == "averaged" and state.step >= averaging.LEAST_STEPS_BEFORE * members
        begins = is_long and before < averaging.AVERAGE_FROM <= state.progress
        if begins or (learner.average and state.step % averaging.STEPS_APART == 0):
            averaging.add_to_average(learner.average, learner.source.network)
        if learner.average and state.progress >= 1:
            self._read_losses()  # which may restore the batch statistics of the last weights
            steps = range(state.step, state.step + averaging.BATCHES_TO_MEASURE * members)
            averaging.take_average(learner.source, learner.average, map(self._batch_of, steps), self._stepper.parts)

    def _in_time(self, seconds: float) -> bool:
        """Return whether the time limit allows enough steps: False while it is too soon to tell. Raise if not."""
        self._seconds.append(seconds)
        steps, left = len(self._seconds), self.clock.left - self.reserve
        if steps > _TIMED_STEPS and left > 0:
            return True
        if (LEAST_STEPS * self.learner.source.method.members - steps) * min(self._seconds) <= max(left, 0):
            return True
        if steps < _TIMED_STEPS:
            return False
        raise self._out_of_time()

    def _out_of_time(self) -> OutOfTimeError:
        return OutOfTimeError(self._began, float(np.mean(self._seconds[1:] or self._seconds)), len(self._seconds))

    def _agree(self, stop: bool) -> bool:
        """Take over the first process's place in the schedule. Returns whether anyone was asked to stop."""
        state, groups = self.learner.state, self.learner.optimiser.param_groups
        settled = [
            value * self.processes.launch.leads for value in (state.progress, *(group["lr"] for group in groups))
        ]
        asked, averages, state.progress, *rates = self.processes.largest(stop, bool(self.learner.average), *settled)
        self._averages = bool(averages)
        for group, rate in zip(groups, rates, strict=True):
            group["lr"] = rate
        return bool(asked)

    def _make_batch(self, step: int) -> Batch:
        source, launch = self.learner.source, self.processes.launch
        return training_batch(self.train, source.plan, step, source.device, launch.rank, launch.size)

    def _step(self) -> None:
        learner, plan, source = self.learner, self._plan, self.learner.source
        step, progress, launch = learner.state.step, learner.state.progress, self.processes.launch
        seed_step(plan.seed, step, launch.rank)
        if plan.schedule != "plateau":
            rise = max(progress / _WARM_UP, 0.02)
            fall = 1 - (averaging.AVERAGE_FROM if self._averages else progress)
            learner.set_learning_rate(plan.learning_rate * min(rise, fall), step / progress if progress else 0)
        batch = self._batch_of(step)
        _training_mode(source.network, step)
        self._unread.append((self._stepper.step(batch, progress), batch.names))
        learner.state.step += 1
        if learner.state.step % _READ_EVERY == 0 or learner.state.step <= _TIMED_STEPS:
            self._read_losses()

    def _read_losses(self) -> None:
        """Fetch the recent losses from the device, and restore the batch statistics if one was not finite."""
        if not self._unread:
            return
        (losses, names), self._unread = zip(*self._unread, strict=True), []
        values = torch.stack(losses).tolist()
        for loss, cases in zip(values, names, strict=True):
            self._bad_steps = 0 if math.isfinite(loss) else self._bad_steps + 1
            if self._bad_steps >= _MOST_BAD_STEPS:
                raise self._diverged(
                    f"for {_MOST_BAD_STEPS} steps, last on the cases {', '.join(dict.fromkeys(cases))}"
                )
        self._losses += filter(math.isfinite, values)
        if all(map(math.isfinite, values)):
            self._note_buffers()
        else:
            restore(self.learner.source.network, self._sound_buffers)

    def _diverged(self, where: str) -> InputError:
        return InputError(
            f"Training diverged: the loss was not finite {where}. Earlier checkpoints are untouched.",
            "Train into a new folder with a lower training.learning_rate, or training.precision: fp32, in --config.",
        )

    def _advance(self, seconds: float) -> None:
        """Under a time limit, each step takes its share of what is left, so the schedule ends just in time."""
        state = self.learner.state
        if self._plan.minutes:
            left = max(self.clock.left - self.reserve, 0)
            state.progress += (1 - state.progress) * seconds / (seconds + left) if left else 1
        if self._plan.epochs:
            state.progress = max(state.progress, state.step / (self.epochs_share * self._plan.epochs * self._per_epoch))
        state.progress = min(state.progress, 1.0)

    def _validation_due(self, before: float) -> bool:
        state = self.learner.state
        if state.progress >= 1:
            return True
        if self._plan.schedule == "plateau":
            return state.step % self._per_epoch == 0
        is_check = any(before < check <= state.progress for check in _CHECKS)
        return is_check and (not self._plan.minutes or self._affords_validation())

    def _affords_validation(self) -> bool:
        """Even the fewest cases can use up a short time limit, if they are large volumes."""
        state = self.learner.state
        steps = state.step - (state.history[-1]["step"] if state.history else 0)
        return min(len(self.val), LEAST_CASES) * self._steps_per_validated_case <= _MOST_VALIDATION_SHARE * steps

    @property
    def _steps_per_validated_case(self) -> float:
        pixels = window_size(self.val[0], self.learner.source.plan).prod() / 3  # a forward pass is a third of a step
        return float(pixels * self.processes.launch.size / (self._plan.batch * math.prod(self._plan.patch)))

    def _validate(self) -> None:
        self._read_losses()
        learner, state = self.learner, self.learner.state
        seconds = math.inf if state.history else self._validation_share * self.clock.budget / (len(_CHECKS) + 1)
        result = validate(learner.source, self.val, self._validation_cases(), seconds)
        if not math.isfinite(result.loss):
            raise self._diverged("on the validation cases")
        self._record(result)
        if self._plan.schedule == "plateau":
            learner.plateau.step(result.loss)
        score = -result.loss if self._plan.select == "loss" or math.isnan(result.soft_dice) else result.soft_dice
        if self.keep_last or self._plan.select == "last" or score >= state.best_score - self._margin(result):
            learner.keep_as_best(score)
        failed = (result.found_nothing and state.best_step == state.step) or 0 <= state.best_score < _NEXT_TO_NOTHING
        if failed and self._timed and state.progress >= 1 and state.step < STEPS_TO_LEARN:
            raise self._out_of_time()
        if result.found_nothing and state.progress >= 0.5:
            self._collapsed()
        elif result.dead and state.progress >= 1:
            log.warning(
                "There is no evidence for %s in any validation case, so its probability can't pass 0.5. Train for "
                "longer, with method.loss: likelihood and a method.revival_weight of 1 or more.",
                ", ".join(result.dead),
            )

    def _margin(self, result: Validation) -> float:
        """As the learning rate falls, later weights are better as a rule. Earlier ones must win by more than noise."""
        return result.standard_error if self._plan.schedule != "plateau" and self._plan.select == "soft_dice" else 0

    def _validation_cases(self) -> int:
        """Choose how many cases to validate on: the same number each time, and few beside the training's work."""
        state = self.learner.state
        if state.history:
            return int(state.history[0]["val_cases"])
        if self._plan.schedule == "plateau" and not self._plan.minutes:
            return len(self.val)
        steps = self._validation_share * state.step / state.progress / (len(_CHECKS) + 1)
        return min(len(self.val), max(LEAST_CASES, int(steps / self._steps_per_validated_case)))

    def _record(self, result: Validation) -> None:
        state = self.learner.state
        row = {
            "step": state.step,
            "epoch": state.step / self._per_epoch,
            "minutes": self.clock.elapsed / 60,
            "lr": self.learner.optimiser.param_groups[0]["lr"],
            "loss": float(np.mean(self._losses or [math.nan])),
            "val_loss": result.loss,
            "val_soft_dice": result.soft_dice,
            "val_cases": result.cases,
        }
        state.history.append(row)
        self._losses.clear()
        log.debug(", ".join(f"{name} {value:.6g}" for name, value in row.items()))

    def _collapsed(self) -> None:
        cause = "The model finds nothing in any validation case, though raters marked something."
        on_train = validate(self.learner.source, self.train, min(len(self.train), _CASES_TO_CONFIRM))
        if on_train.found_nothing and self.learner.state.step >= STEPS_TO_LEARN:
            raise InputError(
                cause,
                "Run trustseg check to see that masks match their images. Then train into a new folder with a lower "
                "training.learning_rate or method.kl_weight in --config.",
            )
        if self.learner.state.progress >= 1:
            log.warning("%s Train for longer.", cause)

    def _save(self) -> None:
        self._read_losses()
        self.learner.state.seconds = self._saved_at = self.clock.elapsed
        self.learner.save(self.folder)

    def _detail(self) -> str:
        state = self.learner.state
        scored = f", val soft Dice {state.history[-1]['val_soft_dice']:.3f}" if state.history else ""
        return f"epoch {state.step / self._per_epoch:.1f}{scored}"
