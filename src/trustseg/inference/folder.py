"""The model folder: model.json and weights.safetensors. docs/model-folder.md describes the format."""

import hashlib
import json
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any

import numpy as np
import torch
from pydantic import TypeAdapter, ValidationError
from safetensors import torch as safetensors

from trustseg.data.heads import Task
from trustseg.data.plan import Plan
from trustseg.errors import InputError
from trustseg.inference.device import able_to_run, place_network
from trustseg.inference.engine import Engine
from trustseg.inference.predictor import Predictor
from trustseg.io.atomic import write_bytes, write_json
from trustseg.methods import method_for
from trustseg.trust.fitted import Trust
from trustseg.trust.novelty import Reference

MODEL_FORMAT = 1
DESCRIPTION = "model.json"
WEIGHTS = "weights.safetensors"
CHECKPOINT = "checkpoint.safetensors"

_COPY_AGAIN = "Copy the whole model folder again."


@dataclass(frozen=True)
class _Description:
    weights_sha256: str
    plan: Plan
    tasks: tuple[Task, ...]
    trust: Trust
    provenance: dict[str, Any]


def plain_tensors(tensors: dict[str, torch.Tensor], prefix: str) -> dict[str, torch.Tensor]:
    """Copies that safetensors can store, named `prefix.name`."""
    layout = torch.contiguous_format
    return {f"{prefix}.{name}": value.detach().cpu().clone(memory_format=layout) for name, value in tensors.items()}


def tensors_under(tensors: dict[str, torch.Tensor], prefix: str) -> dict[str, torch.Tensor]:
    return {name.removeprefix(f"{prefix}."): value for name, value in tensors.items() if name.startswith(f"{prefix}.")}


def save_predictor(predictor: Predictor, folder: Path) -> None:
    """model.json comes last: a folder that has one is whole."""
    engine = predictor.engine
    tensors = plain_tensors(engine.network.state_dict(), "network")
    for level, reference in enumerate(predictor.references):
        tensors |= plain_tensors({k: torch.from_numpy(v) for k, v in asdict(reference).items()}, f"novelty.{level}")
    tensors["seen"] = torch.from_numpy(np.array(sorted(predictor.seen), np.int64))
    weights = safetensors.save(tensors)
    write_bytes(folder / WEIGHTS, weights)
    digest = hashlib.sha256(weights).hexdigest()
    description = _Description(digest, engine.plan, engine.tasks, predictor.trust, predictor.provenance)
    content = TypeAdapter(_Description).dump_python(description, mode="json")
    write_json(folder / DESCRIPTION, {"format": MODEL_FORMAT, **content})


def load_predictor(folder: Path, device: torch.device) -> Predictor:
    description = _read_description(folder)
    tensors = _read_weights(folder / WEIGHTS, description.weights_sha256)
    plan, method = description.plan, method_for(description.plan, description.tasks)
    device = able_to_run(device, plan.input.ndim)
    with torch.random.fork_rng(devices=[]):  # loading a model leaves the caller's random numbers alone
        network = method.build(pretrained=False)
    try:
        network.load_state_dict(tensors_under(tensors, "network"))
    except RuntimeError as error:
        raise InputError(
            f"{folder / WEIGHTS} doesn't fit the network that {DESCRIPTION} describes.",
            f"Undo any edits to {DESCRIPTION}. To change settings, train again with --config.",
        ) from error
    references: list[Reference] = []
    while parts := tensors_under(tensors, f"novelty.{len(references)}"):
        references.append(Reference(*(parts[part.name].numpy() for part in fields(Reference))))
    engine = Engine(plan, description.tasks, method, place_network(network, plan.input.ndim, device), device)
    seen = frozenset(tensors["seen"].tolist())
    return Predictor(engine, description.trust, tuple(references), seen, description.provenance)


def _read_description(folder: Path) -> _Description:
    path = folder / DESCRIPTION
    if not path.is_file():
        if (folder / CHECKPOINT).exists():
            raise InputError(f"The training in {folder} has not finished.", "Run the same train command with --resume.")
        raise InputError(f"{folder} is not a model folder: it has no {DESCRIPTION}.", "Give the --out folder of train.")
    try:
        content = json.loads(path.read_bytes())
        newer = content["format"] > MODEL_FORMAT
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path} is damaged, or not a trustseg model.", _COPY_AGAIN) from error
    if newer:
        raise InputError(
            f"{path} has format {content['format']}, and this trustseg reads formats up to {MODEL_FORMAT}.",
            "Upgrade trustseg.",
        )
    try:
        return TypeAdapter(_Description).validate_python(content)
    except ValidationError as error:
        fault = error.errors()[0]
        place = ".".join(map(str, fault["loc"]))
        raise InputError(f"{path} is damaged at {place}: {fault['msg']}.", _COPY_AGAIN) from error


def _read_weights(path: Path, digest: str) -> dict[str, torch.Tensor]:
    if not path.is_file():
        raise InputError(f"{path} is missing.", _COPY_AGAIN)
    weights = path.read_bytes()
    if hashlib.sha256(weights).hexdigest() != digest:
        raise InputError(f"{path} is cut off, or belongs to another model than {DESCRIPTION}.", _COPY_AGAIN)
    return safetensors.load(weights)
