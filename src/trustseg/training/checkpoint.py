"""The state of a training, saving it in checkpoints, and resuming from one."""

import hashlib
import json
import logging
import math
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors import torch as safetensors

from trustseg.errors import InputError
from trustseg.inference.torch_source import TorchSource
from trustseg.io.atomic import write_bytes
from trustseg.networks.unet import UNet
from trustseg.plan.config import combine, validated
from trustseg.plan.heads import Task
from trustseg.plan.presets import Config, without_imagenet_scale
from trustseg.plan.schema import Plan
from trustseg.store.description import CHECKPOINT, DESCRIPTION, FOLDS
from trustseg.store.model_folder import plain_tensors, tensors_under
from trustseg.study.cases import structure_text, tuple_text
from trustseg.training.muon import Muon

log = logging.getLogger(__name__)

CHECKPOINT_FORMAT = 1
_PREVIOUS = "checkpoint-previous.safetensors"
_NEXT = "checkpoint-next.safetensors"
_HEAD = re.compile(r"(?<![a-z])head")  # not attention's "multihead"
_NEW_KERNELS, _PRETRAINED_KERNELS = 20.0, 5.0  # Muon's rates, as multiples of the learning rate
_SHORT_RUN = 700  # steps, up to which those rates hold
_MOST_MOVED = 0.1  # of a kernel's norm in one step, where the learning rate was chosen for AdamW
_LARGEST_PRETRAINED = 200_000  # weights in a kernel; larger ones take Muon long, and learn as well without


@dataclass
class TrainState:
    step: int = 0
    progress: float = 0.0  # through the schedule, from 0 to 1
    seconds: float = 0.0  # of the whole command, over all its runs
    best_step: int = 0
    best_score: float = -math.inf
    history: list[dict[str, float]] = field(default_factory=list)


@dataclass(frozen=True)
class Checkpoint:
    plan: Plan
    study: str  # a digest of the cases, to refuse resuming on others
    notes: dict[str, Any]
    tensors: dict[str, torch.Tensor]


def study_digest(tasks: Sequence[Task], cases: list[str] | list[tuple[str, str]], images: set[int], masks: int) -> str:
    """Digest what a run learns from, so that it resumes on nothing else. The digested text must never change.

    `cases` are names, or names with their groups. `images` are identities, and `masks` is a checksum.
    """
    heads = [
        f"Task(structure={structure_text(task.structure)}, raters={task.raters!r}, anonymous={task.anonymous})"
        for task in tasks
    ]
    return hashlib.sha256(f"({tuple_text(heads)}, {cases!r}, {sorted(images)}, {masks})".encode()).hexdigest()


def _optimiser(source: TorchSource) -> torch.optim.Optimizer:
    """Layers with the word "head" in their name learn faster than the rest, and decay at the same pace."""
    plan, fused = source.plan.training, source.device.type != "mps"
    kernels = _kernel_rates(source.network, source.plan) if plan.optimiser == "muon" else {}
    grouped: dict[tuple[float, bool], list[torch.nn.Parameter]] = {(1.0, False): []}
    for name, parameter in source.network.named_parameters():
        factor = kernels.get(parameter, plan.head_rate if _HEAD.search(name) else 1.0)
        grouped.setdefault((factor, parameter in kernels), []).append(parameter)
    groups = [
        {"params": parameters, "factor": factor, "weight_decay": plan.weight_decay / factor, "orthogonal": orthogonal}
        for (factor, orthogonal), parameters in grouped.items()
    ]
    if plan.optimiser == "muon":
        return Muon(groups, fused, torch.bfloat16 if plan.precision == "bf16" else torch.float32)
    return (torch.optim.AdamW if plan.optimiser == "adamw" else torch.optim.Adam)(groups, fused=fused)


def _kernel_rates(network: torch.nn.Module, plan: Plan) -> dict[torch.Tensor, float]:
    """The kernels that Muon trains, with their rates: those of U-Nets, whose normalisation makes their scale moot."""
    rates = {}
    for unet in (module for module in network.modules() if isinstance(module, UNet)):
        for name, layer in unet.named_modules():
            if isinstance(layer, torch.nn.Conv2d | torch.nn.Conv3d) and not _HEAD.search(name):
                if not (plan.network.pretrained and name.startswith("encoder.body.")):
                    rates[layer.weight] = _NEW_KERNELS
                elif layer.weight.numel() <= _LARGEST_PRETRAINED:
                    rates[layer.weight] = _PRETRAINED_KERNELS
    return {kernel: min(rate, _MOST_MOVED / plan.training.learning_rate) for kernel, rate in rates.items()}


class Learner:
    """A network with its optimiser, its best and averaged weights and its `TrainState`: what a checkpoint holds."""

    def __init__(self, source: TorchSource, study: str) -> None:
        plan = source.plan.training
        self.source, self.study, self.state = source, study, TrainState()
        self.best: dict[str, torch.Tensor] = {}
        self.average: dict[str, torch.Tensor] = {}  # see averaging.py
        self.optimiser = _optimiser(source)
        self.set_learning_rate(plan.learning_rate)
        self.plateau = torch.optim.lr_scheduler.ReduceLROnPlateau(self.optimiser, factor=0.5, patience=4, min_lr=1e-6)
        self.scaler = torch.amp.GradScaler(source.device.type, enabled=plan.precision == "fp16")

    def set_learning_rate(self, rate: float, steps: float = 0) -> None:
        """`steps` is the run's expected length. Muon moves less in a long one, or it would undo the pretraining.

        A high rate also holds back overfitting, so it is at most halved, and without pretraining it stays.
        """
        network = self.source.plan.network
        slower = min(max(steps / _SHORT_RUN, 1), 4) ** -0.5 if network.encoder and network.pretrained else 1
        for group in self.optimiser.param_groups:
            group["lr"] = rate * group["factor"] * (slower if group["orthogonal"] else 1)

    def keep_as_best(self, score: float) -> None:
        self.best = plain_tensors(self.source.network.state_dict(), "best")
        self.state.best_step, self.state.best_score = self.state.step, max(score, self.state.best_score)

    def load_best(self) -> None:
        self.source.network.load_state_dict(tensors_under(self.best, "best"))

    def _stored_parameters(self) -> list[torch.nn.Parameter]:
        """List the parameters in the order by which a checkpoint numbers their moments."""
        apart = self.source.plan.training.head_rate != 1
        named = sorted(self.source.network.named_parameters(), key=lambda pair: apart and "head" in pair[0])
        return [parameter for _, parameter in named]

    def save(self, folder: Path) -> None:
        """Write a checkpoint. The one before it stays, in case this one turns out unreadable."""
        tensors = plain_tensors(self.source.network.state_dict(), "network") | self.best
        tensors |= plain_tensors(self.average, "average")
        for index, parameter in enumerate(self._stored_parameters()):
            tensors |= plain_tensors(self.optimiser.state.get(parameter, {}), f"optimiser.{index}")
        notes = {
            "format": CHECKPOINT_FORMAT,
            "plan": self.source.plan.model_dump(mode="json"),
            "study": self.study,
            "tally": asdict(self.state),
            "learning_rate": self.optimiser.param_groups[0]["lr"],
            "plateau": [self.plateau.best, self.plateau.num_bad_epochs],
            "scaler": self.scaler.state_dict(),
        }
        write_bytes(folder / _NEXT, safetensors.save(tensors, {"trustseg": json.dumps(notes)}))
        if (folder / CHECKPOINT).exists():
            (folder / CHECKPOINT).replace(folder / _PREVIOUS)
        (folder / _NEXT).replace(folder / CHECKPOINT)

    def restore(self, checkpoint: Checkpoint) -> None:
        tensors, notes = checkpoint.tensors, checkpoint.notes
        self.source.network.load_state_dict(tensors_under(tensors, "network"))
        self.best = plain_tensors(tensors_under(tensors, "best"), "best")
        self.average = tensors_under(tensors, "average")
        optimiser_state = self.optimiser.state_dict()
        stored = {parameter: index for index, parameter in enumerate(self._stored_parameters())}
        for index, parameter in enumerate(p for group in self.optimiser.param_groups for p in group["params"]):
            if moments := tensors_under(tensors, f"optimiser.{stored[parameter]}"):
                # The fused optimiser takes for granted that moments lie in memory as their parameter does.
                optimiser_state["state"][index] = {
                    name: value if name == "step" else torch.empty_like(parameter).copy_(value)
                    for name, value in moments.items()
                }
        self.optimiser.load_state_dict(optimiser_state)
        self.set_learning_rate(notes["learning_rate"])
        self.plateau.best, self.plateau.num_bad_epochs = notes["plateau"]
        if notes["scaler"]:
            self.scaler.load_state_dict(notes["scaler"])
        self.state = TrainState(**notes["tally"])


def checkpoints(folder: Path) -> list[Path]:
    """List a folder's checkpoints, newest first."""
    return [folder / name for name in (_NEXT, CHECKPOINT, _PREVIOUS) if (folder / name).exists()]


def unfinished(folder: Path) -> list[Path]:
    """The folders that hold a training's checkpoints: its own, or its folds'."""
    return [run for run in (folder, *sorted(folder.glob(f"{FOLDS}/*"))) if checkpoints(run)]


def remove_checkpoints(folder: Path) -> None:
    """Remove all checkpoints, after flushing the finished model so that a power cut can't take both."""
    if (folder / DESCRIPTION).exists():
        with (folder / DESCRIPTION).open("rb+") as file:
            os.fsync(file.fileno())
    for run in unfinished(folder):
        for path in reversed(checkpoints(run)):
            path.unlink()
        for emptied in (run, run.parent) if run != folder else ():
            with suppress(OSError):  # unless it holds more
                emptied.rmdir()


def read_checkpoint(folder: Path) -> Checkpoint:
    for path in checkpoints(folder):
        try:
            with safe_open(path, "pt") as file:
                notes = json.loads(file.metadata()["trustseg"])
            tensors = safetensors.load(path.read_bytes())
        except (SafetensorError, ValueError, KeyError, TypeError):
            log.warning("%s is damaged. Trying the checkpoint before it.", path.name)
            continue
        if notes["format"] > CHECKPOINT_FORMAT:
            raise InputError(f"{path} was written by a newer trustseg.", "Upgrade trustseg.")
        notes["plan"]["trust"].setdefault("measure", "soft")  # release 0.1.0 knew no other, and so names none
        return Checkpoint(Plan.model_validate(notes["plan"]), notes["study"], notes, tensors)
    raise InputError(f"{folder} has no readable checkpoint.", "Train again into an empty folder, without --resume.")


def starting_point(out: Path, resume: bool, config: Config, start: str | None = None) -> Checkpoint | None:
    if not unfinished(out):
        if resume:
            log.warning("%s has no checkpoint, so training starts from the beginning.", out)
        return None
    if not resume:
        raise InputError(f"{out} holds an unfinished training.", "Add --resume to go on, or choose another --out.")
    checkpoint = read_checkpoint(unfinished(out)[0])
    if checkpoint.plan.training.start != start:
        raise InputError(f"The run in {out} began with another --from.", "Resume with the same one as then, if any.")
    stored = checkpoint.plan.model_dump()
    config = config | {"input": without_imagenet_scale(config.get("input", {}))}
    asked = validated(Plan, combine({name: stored[name] for name in stored if name != "format"}, config)).model_dump()
    asked["network"]["pretrained"] = stored["network"]["pretrained"]  # which a failed download changes
    if (weights := asked["network"]["weights"]) and Path(weights).name == stored["network"]["weights"]:
        stored["network"]["weights"] = weights  # a checkpoint keeps only the file's name
    sections = [name for name in config if name != "data"]  # the data themselves are compared later
    if changed := [
        f"{name}.{key}" for name in sections for key in stored[name] if asked[name][key] != stored[name][key]
    ]:
        raise InputError(
            f"The run in {out} began with another {', '.join(changed)}.",
            "Resume with the same settings or with none, or train into another folder.",
        )
    return replace(checkpoint, plan=Plan.model_validate(stored))
