"""The model folder: model.json and weights.safetensors. docs/model-folder.md describes the format."""

from dataclasses import dataclass
from pathlib import Path
from typing import cast

import torch
from safetensors import torch as safetensors

from trustseg.errors import InputError
from trustseg.inference.description import (
    DESCRIPTION,
    Description,
    check_whole,
    fitted_arrays,
    read_description,
    read_hashed,
    refuse_export,
    write_description,
    write_hashed,
)
from trustseg.inference.device import able_to_run, place_network
from trustseg.inference.engine import Engine
from trustseg.inference.predictor import Predictor
from trustseg.methods import method_for
from trustseg.networks.doubt import Doubt

MODEL_FORMAT = 1
WEIGHTS = "weights.safetensors"


@dataclass(frozen=True)
class _Model(Description):
    weights_sha256: str


def plain_tensors(tensors: dict[str, torch.Tensor], prefix: str) -> dict[str, torch.Tensor]:
    """Copies that safetensors can store, named `prefix.name`."""
    layout = torch.contiguous_format
    return {f"{prefix}.{name}": value.detach().cpu().clone(memory_format=layout) for name, value in tensors.items()}


def tensors_under(tensors: dict[str, torch.Tensor], prefix: str) -> dict[str, torch.Tensor]:
    return {name.removeprefix(f"{prefix}."): value for name, value in tensors.items() if name.startswith(f"{prefix}.")}


def weights_of(engine: Engine) -> dict[str, torch.Tensor]:
    doubt = engine.doubt.state_dict() if engine.doubt else {}
    return plain_tensors(engine.network.state_dict(), "network") | plain_tensors(doubt, "doubt")


def with_weights(engine: Engine, tensors: dict[str, torch.Tensor]) -> Engine:
    """Fill a new engine with what `weights_of` gave."""
    engine.network.load_state_dict(tensors_under(tensors, "network"))
    if doubt := tensors_under(tensors, "doubt"):
        engine = engine.with_doubt()
        cast(Doubt, engine.doubt).load_state_dict(doubt)
    return engine


def save_predictor(predictor: Predictor[Engine], folder: Path) -> None:
    """model.json comes last: a folder that has one is whole."""
    engine = predictor.engine
    tensors = weights_of(engine) | {name: torch.from_numpy(values) for name, values in fitted_arrays(predictor).items()}
    digest = write_hashed(folder / WEIGHTS, safetensors.save(tensors))
    description = _Model(engine.plan, engine.tasks, predictor.trust, predictor.provenance, digest)
    write_description(folder / DESCRIPTION, description, MODEL_FORMAT)


def load_predictor(folder: Path, device: torch.device) -> Predictor[Engine]:
    """The network as it was trained."""
    refuse_export(folder, "Give the model folder that it was exported from.")
    check_whole(folder)
    description = read_description(folder / DESCRIPTION, _Model, MODEL_FORMAT)
    tensors = safetensors.load(read_hashed(folder / WEIGHTS, description.weights_sha256, DESCRIPTION))
    plan, method = description.plan, method_for(description.plan, description.tasks)
    device = able_to_run(device, plan.input.ndim)
    with torch.random.fork_rng(devices=[]):  # loading a model leaves the caller's random numbers alone
        network = method.build(pretrained=False)
    engine = Engine(plan, description.tasks, method, place_network(network, plan.input.ndim, device), device)
    try:
        engine = with_weights(engine, tensors)
    except RuntimeError as error:
        raise InputError(
            f"{folder / WEIGHTS} doesn't fit the network that {DESCRIPTION} describes.",
            f"Undo any edits to {DESCRIPTION}. To change settings, train again with --config.",
        ) from error
    arrays = {name: values.numpy() for name, values in tensors.items() if not name.startswith(("network.", "doubt."))}
    return description.predictor(engine, arrays)
