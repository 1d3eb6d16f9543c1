"""Training on from a model: what carries over of its plan, its weights and what it has seen."""

import hashlib
import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import torch
from torch import Tensor

from trustseg.errors import InputError
from trustseg.inference.model import Model
from trustseg.inference.torch_source import TorchSource
from trustseg.methods import method_for
from trustseg.plan.config import combine
from trustseg.plan.heads import assign_heads
from trustseg.plan.presets import Config
from trustseg.plan.schema import Plan
from trustseg.runtime.progress import Progress, counting, silent
from trustseg.store.description import DESCRIPTION
from trustseg.store.model_folder import load_torch_model
from trustseg.strict_json import plain
from trustseg.study.cases import Case, CheckedStudy, digest_of, identities
from trustseg.study.listing.rows import natural
from trustseg.training.cache import Cache
from trustseg.training.pseudo_labels import PseudoLabels

log = logging.getLogger(__name__)

_REPLANNED = (
    "epochs", "minutes", "batch", "shards", "precision", "predict_bf16", "seed", "folds", "ship", "finish", "start"
)  # fmt: skip
_FIXED = {
    "network": ("name", "encoder", "widths", "strides"),
    "input": ("ndim", "channels", "position", "slices", "context"),
    "method": ("name",),
}


@dataclass(frozen=True)
class StartingModel:
    model: Model[TorchSource]
    digest: str

    @classmethod
    def load(cls, folder: Path, device: torch.device) -> "StartingModel":
        model = load_torch_model(folder, device)
        return cls(model, hashlib.sha256((folder / DESCRIPTION).read_bytes()).hexdigest())

    def config(self, given: Config) -> Config:
        """The model's plan under the user's settings. The length of training and what suits the device are new."""
        plan = self.model.source.plan.model_dump(exclude={"format", "data"})
        for section, keys in _FIXED.items():
            for key in keys:
                if plain(asked := given.get(section, {}).get(key, plan[section][key])) != plain(plan[section][key]):
                    raise InputError(
                        f"The weights of --from are for {section}.{key} {plan[section][key]}, and don't fit {asked}.",
                        "Leave that setting out, or train without --from.",
                    )
        plan["training"] = {key: value for key, value in plan["training"].items() if key not in _REPLANNED}
        if "tile" in given.get("training", {}):
            del plan["training"]["tile_growth"]
        if plan["training"]["select"] != "loss":  # as a preset asks
            del plan["training"]["select"]
        if plan["training"]["optimiser"] == "adamw":  # the default in formats 1 and 2
            del plan["training"]["optimiser"]
            if plan["training"]["schedule"] == "linear":
                del plan["training"]["schedule"]
        if not plan["method"]["revival_weight"]:  # as in format 1, whose dead heads the default will revive
            del plan["method"]["revival_weight"]
        return combine(plan, given, {"training": {"start": self.digest}})

    def with_its_heads(self, study: CheckedStudy) -> CheckedStudy:
        """Its raters keep their heads, whether or not they rated anything here."""
        tasks = [task for task in self.model.source.tasks if study.anonymous or not task.anonymous]
        named = () if study.anonymous else (rater for task in tasks for rater in task.raters)
        raters = tuple(sorted({*study.raters, *named}, key=natural))
        return replace(study, raters=raters, kept_heads={task.structure.name: task.raters for task in tasks})

    def lacks_classes(self, study: CheckedStudy) -> bool:
        known = {structure.name: len(structure.classes) for structure in self.model.source.structures}
        return any(len(structure.classes) > known.get(structure.name, 0) for structure in study.structures)

    def trained(self, study: CheckedStudy) -> frozenset[int]:
        return trained_images(self.model, study)

    @cached_property
    def folds(self) -> list["StartingModel"]:
        """What folds start from: the model's own folds, or else the model."""
        return [replace(self, model=model) for model in fold_models(self.model)] or [self]

    def copy_into(self, new: TorchSource) -> None:
        """Heads are matched by structure, rater and class. A new rater's begins as the mean of the others'."""
        old = self.model.source
        weights = old.first_network.state_dict()
        rows, old_rows, fresh = new.method.head_rows(), old.method.head_rows(), []
        for name, values in new.network.state_dict().items():
            if name in weights and rows and name.split(".")[-2:-1] == ["head"] and len(values) == len(rows):
                _copy_rows(weights[name], old_rows, values, rows)
            elif name in weights and weights[name].shape == values.shape:
                values.copy_(weights[name])
            else:
                fresh.append(name)
        if fresh:
            log.info("%d layers begin anew, as they depend on the raters and classes.", len(fresh))
        if old.ood_branch:
            log.warning(
                "The tuning for corrupted images doesn't carry over. Tune the new model with --reward ood again."
            )


def fold_models(model: Model[TorchSource]) -> list[Model[TorchSource]]:
    """The model with the network of each of its folds, which has learned fewer images."""
    never = model.provenance.get("never_trained_on", ())
    return [
        replace(
            model,
            source=model.source.of_kept_fold(number),
            provenance=model.provenance | {"never_trained_on": [*never, *fold.unseen]},
        )
        for number, fold in enumerate(model.source.kept_folds)
    ]


def trained_images(model: Model, study: CheckedStudy) -> frozenset[int]:
    """The images that may have shaped a model's weights."""
    seen, facts = model.seen, model.provenance
    if "never_trained_on" in facts:
        return model.seen_in_training - set(facts["never_trained_on"])
    train = identities(study.split("train")) & seen  # format 1 knows them only as a whole
    return frozenset(train) if digest_of(train) == facts.get("train_digest") and "tunings" not in facts else seen


def training_cache(
    study: CheckedStudy,
    cases: Sequence[Case],
    plan: Plan,
    folder: Path,
    progress: Progress = silent,
    start: StartingModel | None = None,
) -> Cache:
    """Decode cases to train on. The model of `--from` completes their masks."""
    tasks = assign_heads(study)
    merge = method_for(plan, tasks).merge
    decoding = counting(progress, "Decoding")
    if start is None:
        return Cache(study, cases, tasks, plan, folder, decoding, merge)
    return Cache(study, cases, tasks, plan, folder, decoding, merge, PseudoLabels(start.model.source, tasks, cases))


def _copy_rows(
    old: Tensor, old_rows: list[tuple[str, str, int]], new: Tensor, rows: list[tuple[str, str, int]]
) -> None:
    for index, row in enumerate(rows):
        alike = [at for at, (structure, _, label) in enumerate(old_rows) if (structure, label) == (row[0], row[2])]
        if alike:
            new[index] = old[old_rows.index(row)] if row in old_rows else old[alike].mean(0)
