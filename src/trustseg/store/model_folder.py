"""The model folder: model.json and weights.safetensors. docs/reference/model-folder.md describes the format.

Among the tensors, `network.*` is the network, or `network.0.*` and so on for folds that are shipped together. Its
output channels run by structure, then head, then class. `doubt.*` is the branch of a model that was tuned for ood, and
`novelty.<level>.*` the reference of each summary. `seen` has a 64-bit hash of each image that made the model.
`fold.<number>.*` is the network of a fold, and `unseen.<number>` has the hashes of the images that it never learned.
model.json is written last, so a folder that has one is whole.
"""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import cast

import torch
from safetensors import torch as safetensors

from trustseg.errors import InputError
from trustseg.inference.model import Model
from trustseg.inference.torch_source import KeptFold, TorchSource
from trustseg.methods import method_for
from trustseg.networks.build import Folds
from trustseg.networks.novelty_bank import NoveltyBank
from trustseg.networks.ood_branch import OodBranch
from trustseg.plan.config import write_plan
from trustseg.runtime.device import able_to_run, place_network
from trustseg.store.description import (
    DESCRIPTION,
    MODEL_FORMAT,
    WEIGHTS,
    Description,
    check_whole,
    fitted_arrays,
    is_checker,
    read_description,
    read_hashed,
    refuse_export,
    write_description,
    write_hashed,
)


@dataclass(frozen=True)
class _Model(Description):
    weights_sha256: str


def plain_tensors(tensors: dict[str, torch.Tensor], prefix: str) -> dict[str, torch.Tensor]:
    """Copies that safetensors can store, named `prefix.name`."""
    layout = torch.contiguous_format
    return {f"{prefix}.{name}": value.detach().cpu().clone(memory_format=layout) for name, value in tensors.items()}


def tensors_under(tensors: dict[str, torch.Tensor], prefix: str) -> dict[str, torch.Tensor]:
    return {name.removeprefix(f"{prefix}."): value for name, value in tensors.items() if name.startswith(f"{prefix}.")}


def save_model(model: Model[TorchSource], folder: Path) -> None:
    """model.json comes last: a folder that has one is whole."""
    source = model.source
    write_plan(folder / "plan.yaml", source.plan)
    tensors = {name: torch.from_numpy(values) for name, values in fitted_arrays(model).items()}
    for prefix, module in (("network", source.network), ("doubt", source.ood_branch), ("bank", source.novelty_bank)):
        if module is not None:
            tensors |= plain_tensors(module.state_dict(), prefix)
    for number, fold in enumerate(source.kept_folds):
        tensors |= plain_tensors(fold.weights, f"fold.{number}")
        tensors[f"unseen.{number}"] = torch.tensor(sorted(fold.unseen), dtype=torch.int64)
    digest = write_hashed(folder / WEIGHTS, safetensors.save(tensors))
    description = _Model(source.plan, source.tasks, model.assessor, model.provenance, digest)
    write_description(folder / DESCRIPTION, description, MODEL_FORMAT)


def load_torch_model(folder: Path, device: torch.device) -> Model[TorchSource]:
    """The network as it was trained."""
    refuse_export(folder, "Give the model folder that it was exported from.")
    check_whole(folder)
    if is_checker(folder):
        raise InputError(f"{folder} checks another model's outputs, and has no network.", "Give a trained model.")
    description = read_description(folder / DESCRIPTION, _Model, MODEL_FORMAT)
    tensors = safetensors.load(read_hashed(folder / WEIGHTS, description.weights_sha256, DESCRIPTION))
    plan, method = description.plan, method_for(description.plan, description.tasks)
    device = able_to_run(device, plan.input.network_ndim)
    with torch.random.fork_rng(devices=[]):  # loading a model leaves the caller's random numbers alone
        members = [method.build(pretrained=False) for _ in range(plan.training.networks)]
    network = Folds(members) if len(members) > 1 else members[0]
    source = TorchSource(
        plan, description.tasks, method, place_network(network, plan.input.network_ndim, device), device
    )
    try:
        source.network.load_state_dict(tensors_under(tensors, "network"))
        if branch := tensors_under(tensors, "doubt"):
            source = source.with_ood_branch()
            cast(OodBranch, source.ood_branch).load_state_dict(branch)
    except RuntimeError as error:
        raise InputError(
            f"{folder / WEIGHTS} doesn't fit the network that {DESCRIPTION} describes.",
            f"Undo any edits to {DESCRIPTION}. To change settings, train again with --config.",
        ) from error
    if bank := tensors_under(tensors, "bank"):
        source = replace(source, novelty_bank=NoveltyBank(**bank).to(device))
    unseen = sorted((int(number), images.tolist()) for number, images in tensors_under(tensors, "unseen").items())
    folds = (KeptFold(tensors_under(tensors, f"fold.{number}"), frozenset(images)) for number, images in unseen)
    source = replace(source, kept_folds=tuple(folds))
    arrays = {name: values.numpy() for name, values in tensors.items() if not name.startswith(("network.", "doubt."))}
    return description.model(source, arrays)
