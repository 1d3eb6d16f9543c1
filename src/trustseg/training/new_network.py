"""A network to begin a training with."""

import logging
import math

import torch

from trustseg.errors import InputError
from trustseg.inference.torch_source import TorchSource
from trustseg.methods import method_for
from trustseg.networks.build import weights_file
from trustseg.networks.encoders import check_weights
from trustseg.networks.pretrained import fetch
from trustseg.plan.heads import Task, assign_heads
from trustseg.plan.schema import Plan
from trustseg.runtime.device import place_network
from trustseg.study.cases import CheckedStudy
from trustseg.training.checkpoint import Checkpoint, Learner
from trustseg.training.fine_tuning import StartingModel

log = logging.getLogger(__name__)

_DOWNLOAD_SHARE = 0.25  # of a time limit
_MOST_DOWNLOAD_SECONDS = 900.0


def new_source(plan: Plan, tasks: tuple[Task, ...], device: torch.device, fresh: bool = True) -> TorchSource:
    """A new network. If its pretrained weights can't be had, the plan that it carries says so."""
    torch.manual_seed(plan.training.seed)
    wanted = plan.network.pretrained and (plan.network.encoder or plan.network.name != "unet")
    method = method_for(plan, tasks)
    network = method.build(pretrained=False)
    if fresh and plan.network.weights and plan.network.encoder:
        check_weights(
            plan.network.encoder, plan.input.network_channels, plan.network.widths, weights_file(plan.network)
        )
        network = method.build(pretrained=True)
    elif fresh and wanted:
        try:
            fetch(plan.network, min(_DOWNLOAD_SHARE * 60 * (plan.training.minutes or math.inf), _MOST_DOWNLOAD_SECONDS))
            network = method.build(pretrained=True)
        except Exception as error:  # hubs, proxies and caches each fail in ways of their own
            name = plan.network.encoder or plan.network.name
            cause = str(error).strip().split("\n")[0][:200]
            log.warning("The pretrained weights of %s can't be downloaded (%s). Going on without them.", name, cause)
            plan = plan.model_copy(update={"network": plan.network.model_copy(update={"pretrained": False})})
    return TorchSource(plan, tasks, method, place_network(network, plan.input.network_ndim, device), device)


def new_learner(
    study: CheckedStudy,
    plan: Plan,
    device: torch.device,
    digest: str,
    checkpoint: Checkpoint | None = None,
    start: StartingModel | None = None,
) -> Learner:
    """A network with its optimiser: as the checkpoint left them, or with the weights of `start`, or new."""
    if checkpoint and checkpoint.study != digest:
        newer = " Corrections that were finished since count too: mark those as 'needs correction' until it has ended."
        raise InputError(
            f"{study.source} doesn't hold the cases, masks and classes that the unfinished run began with.",
            "Resume with the same data, or train into another folder."
            + (newer if any(case.reviewed for case in study.cases) else ""),
        )
    learner = Learner(new_source(plan, assign_heads(study), device, fresh=not (checkpoint or start)), digest)
    if checkpoint:
        learner.restore(checkpoint)
    elif start:
        start.copy_into(learner.source)
    return learner
