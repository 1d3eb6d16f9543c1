"""Training a checker's second reader: a few small networks, which share out the calibration groups to hold out."""

import logging
import math
import shutil
import tempfile
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import torch

from trustseg.inference.model import Model
from trustseg.inference.reader import HELD_OUT
from trustseg.inference.torch_source import TorchSource
from trustseg.methods import with_defaults
from trustseg.networks.build import Folds
from trustseg.plan.config import combine
from trustseg.plan.heads import assign_heads
from trustseg.plan.measure import measure
from trustseg.plan.schema import Plan
from trustseg.runtime.clock import Clock
from trustseg.runtime.device import able_to_run, choose_device, describe
from trustseg.runtime.launch import Launch
from trustseg.runtime.progress import Progress
from trustseg.study.cases import Case, CheckedStudy, identities
from trustseg.study.problems import count
from trustseg.study.roles import Roles, groups_of
from trustseg.training.batches import steps_per_epoch
from trustseg.training.folds import FoldTrainer
from trustseg.training.new_network import new_source
from trustseg.training.run import planner_for, provenance_of
from trustseg.trust.assessor import Assessor
from trustseg.trust.reader_maps import MOST_VALUES

log = logging.getLogger(__name__)

_FOLDS, _FOLDS_OF_FEW = 2, 4
_FEW_GROUPS = range(2 * _FOLDS_OF_FEW, 100)  # where a network would miss half of them, if most calibrate
_WORKING = ".trustseg-reader-"  # how the folder of the checkpoints begins, which a run that is killed leaves behind
_USUAL_MINUTES = 5.0  # on two cores, in which the networks together see about this many pixels:
_MOST_PIXELS = 150e6
_WITH_BF16, _ON_A_GPU = 3, 20  # times as many
_PASSES = 60  # over a study that is too small to need all that
_LEAST_STEPS = 150
_TINY_STUDY = 2e5  # pixels; a pretrained encoder would only slow it down
_LEAST_SIDE = 64


@torch.inference_mode(False)  # the caller may have turned gradients off
def train_reader(
    study: CheckedStudy,
    calibration: Sequence[Case],
    minutes: float | None,
    out: Path | None,
    device: str | None,
    progress: Progress,
) -> Model[TorchSource]:
    """Train on all cases of `study`. Each group of `calibration` is held out of one network.

    Without `minutes`, the study's size sets the number of steps. With too few, this raises OutOfTimeError.
    """
    clock, place = Clock(time.monotonic()), choose_device(device)
    groups = {case.group for case in calibration}
    cases = [replace(case, split="train") for case in study.cases if case.backs_promises or case.group not in groups]
    study = replace(study, cases=tuple(cases))
    plan = _plan(study, calibration, minutes, place)
    place = able_to_run(place, plan.input.network_ndim)
    plan = new_source(plan, assign_heads(study), place).plan  # which says whether the pretrained weights can be had
    log.info("Training a second reader on %s, in %d folds.", count(len(cases), "case"), plan.training.folds)
    for killed in out.glob(f"{_WORKING}*") if out else ():
        shutil.rmtree(killed, ignore_errors=True)
    with tempfile.TemporaryDirectory(prefix=_WORKING, dir=out) as checkpoints:
        others = identities(case for case in cases if case.group not in groups)
        trainer = FoldTrainer(study, plan, Path(checkpoints), place, progress, never_held_out=others)
        trainer.train(Launch(), 60 * (minutes or math.inf))
        networks, states = zip(*trainer.finished(), strict=True)
    source = replace(networks[0], network=Folds(one.network for one in networks)).frozen()
    facts = provenance_of(Roles(cases, [], list(calibration)), states[0], place, clock)
    facts[HELD_OUT] = [sorted(identities(roles.calibrate)) for roles in trainer.roles]
    return Model.of_network(source, Assessor.unfitted(study.structures), frozenset(identities(cases)), facts)


def _plan(study: CheckedStudy, held_out: Sequence[Case], minutes: float | None, device: torch.device) -> Plan:
    measured, cases = measure(study), len(study.cases)
    planner = planner_for(study, measured, device)
    training = {"folds": _FOLDS, "ship": "folds", "minutes": minutes or _USUAL_MINUTES}
    config = with_defaults({"method": {"name": "softmax", "presence": False}, "training": training})
    plan = planner(config)

    shapes = [plan.input.working_shape(case.geometry) for case in measured]
    largest, classes = max(shapes, key=math.prod), sum(len(structure.classes) for structure in study.structures)
    pixels, ndim = cases * sum(map(math.prod, shapes)) / len(shapes), plan.input.network_ndim
    shrink = max((MOST_VALUES / classes / math.prod(largest)) ** (1 / ndim), _LEAST_SIDE / max(largest[-ndim:]))
    if shrink < 1:
        plan = planner(combine(config, {"input": {"scale": plan.input.scale * shrink}}))
    elif pixels < _TINY_STUDY and plan.input.ndim == 2:
        plan = planner(combine(config, {"network": {"encoder": None, "widths": (8, 16, 32, 48)}}))
    are_few = len(groups_of(held_out)) in _FEW_GROUPS and 2 * len(held_out) > cases and pixels >= _TINY_STUDY
    folds = _FOLDS_OF_FEW if are_few else _FOLDS
    plan = plan.with_training(folds=folds)
    if minutes:
        return plan

    hardware = describe(device)
    pace = _ON_A_GPU if hardware.accelerated else _WITH_BF16 if hardware.precision == "bf16" else 1
    most = _MOST_PIXELS * pace / folds
    each = plan.training.batch * math.prod(plan.training.patch)
    learned = cases - len(held_out) // folds  # by one network
    steps = max(min(_PASSES * pixels * learned / cases, most) / each, _LEAST_STEPS)
    return plan.with_training(minutes=None, epochs=math.ceil(steps / steps_per_epoch(learned, plan)))
