"""What model folders and export folders share: a versioned JSON description, and files tied to it by their hashes."""

import hashlib
import json
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path
from typing import Any, Protocol, TypeVar

import numpy as np
from pydantic import TypeAdapter, ValidationError

from trustseg.errors import InputError
from trustseg.inference.model import Model
from trustseg.inference.network_source import NetworkSource
from trustseg.io.atomic import write_bytes, write_json
from trustseg.plan.heads import Task
from trustseg.plan.schema import Plan
from trustseg.study.cases import Structure
from trustseg.trust.assessor import Assessor
from trustseg.trust.expected_dice import Estimator
from trustseg.trust.guarantees import LEVELS
from trustseg.trust.novelty import Reference
from trustseg.trust.settings import MEASURES

MODEL_FORMAT = 3  # each format only adds keys to the one before, which is read as it is
DESCRIPTION = "model.json"
WEIGHTS = "weights.safetensors"
FOLDS = "folds"  # their checkpoints, until the model is finished
READER = "reader"  # a checker's
EXPORT_DESCRIPTION = "export.json"
CHECKPOINT = "checkpoint.safetensors"
COPY_AGAIN = "Copy the whole folder again."
UNDO_EDITS = "Undo any edits to it, or copy the whole folder again."

R = TypeVar("R", bound=NetworkSource)


@dataclass(frozen=True)
class Description:
    plan: Plan
    tasks: tuple[Task, ...]
    trust: Assessor
    provenance: dict[str, Any]

    def faults(self) -> Iterator[str]:
        yield from (f"{task.structure.name} has no raters" for task in self.tasks if not task.raters)
        yield from assessor_faults([task.structure for task in self.tasks], self.trust)

    def model(self, source: R, arrays: Mapping[str, np.ndarray]) -> Model[R]:
        return Model.of_network(source, *with_arrays(self.trust, arrays), self.provenance)


class Checkable(Protocol):
    def faults(self) -> Iterator[str]:
        """Where its parts contradict each other, as after an edit to one of them."""


def assessor_faults(structures: Sequence[Structure], assessor: Assessor) -> Iterator[str]:
    names, usual = [structure.name for structure in structures], Estimator()
    if not names or sorted(names) != sorted(assessor.structures):
        yield f"it names the structures {names}, and trust.structures names {list(assessor.structures)}"
        return
    results = assessor.all_results.values()
    if any(not len(scores.group) == len(scores.expected) == len(scores.dice) for scores in results):
        yield "the lists in trust.results differ in length"
    if any(
        not Counter(scores.group) <= Counter(dict(enumerate(scores.group_sizes)))
        for scores in results
        if scores.group_sizes
    ):
        yield "trust.results lists more cases of a group than the group has"
    for name, structure in zip(names, structures, strict=True):
        fitted, classes = assessor.structures[name], len(structure.classes)
        calibration = fitted.calibration
        if not 2 <= classes == len(structure.values) == len(set(structure.values)):
            yield f"{name} needs two or more classes, each with a mask value of its own"
        finite = np.isfinite([calibration.scale, *calibration.bias]).all()
        if len(calibration.bias) not in (0, classes) or not (finite and calibration.scale > 0):
            yield f"the calibration of {name} needs a positive scale, and a finite bias for each class"
        if any(
            np.shape(e.centre + e.weights) != np.shape(usual.centre + usual.weights) for e in fitted.estimators.values()
        ):
            yield f"the estimator of {name} has too few or too many numbers"
        labels = range(1, classes) if classes > 2 else ()
        if fitted.estimators.keys() - {*MEASURES, *map(str, labels)}:
            yield f"{name} has an estimator for a measure or class that there isn't"
        if not {len(fitted.size_errors), len(fitted.shapes), len(fitted.clean_ups)} <= {0, classes - 1}:
            yield f"the sizes, shapes and clean-ups of {name} need one entry for each foreground class"
        if not {len(fitted.reader_dice), len(fitted.agreement_fits)} <= {0, classes - 1}:
            yield f"the second reader of {name} needs one entry for each foreground class"
        if not (lesions := fitted.lesions or {}).keys() <= set(range(1, classes)):
            yield f"{name} has lesions of a class that there isn't"
        if fitted.class_misses and fitted.class_misses.keys() != set(range(1, classes)):
            yield f"the miss curves of {name} need one entry for each foreground class"
        curves = (fitted.misses, *fitted.class_misses.values(), *(lesion.misses for lesion in lesions.values()))
        if any(misses.groups and len(misses.curve) != len(LEVELS) for misses in curves):
            yield f"the miss curve of {name} has too few or too many numbers"


def with_arrays(assessor: Assessor, arrays: Mapping[str, np.ndarray]) -> tuple[Assessor, frozenset[int]]:
    """Undoes `fitted_arrays`."""
    references: list[Reference] = []
    while f"novelty.{len(references)}.mean" in arrays:
        references.append(Reference(*(arrays[f"novelty.{len(references)}.{f.name}"] for f in fields(Reference))))
    return replace(assessor, references=tuple(references)), frozenset(arrays["seen"].tolist())


D = TypeVar("D", bound=Checkable)


def fitted_arrays(model: Model) -> dict[str, np.ndarray]:
    """The novelty references, and the hashes of the images that the model has seen."""
    arrays = {
        f"novelty.{level}.{name}": np.ascontiguousarray(values)
        for level, reference in enumerate(model.assessor.references)
        for name, values in asdict(reference).items()
    }
    return arrays | {"seen": np.array(sorted(model.seen), np.int64)}


def is_export(folder: Path) -> bool:
    return (folder / EXPORT_DESCRIPTION).is_file() and not (folder / DESCRIPTION).exists()


def description_of(folder: Path) -> Path:
    return folder / (EXPORT_DESCRIPTION if is_export(folder) else DESCRIPTION)


def refuse_export(folder: Path, fix: str) -> None:
    if is_export(folder):
        raise InputError(f"{folder} holds an export, which can only predict and be evaluated.", fix)


def is_checker(folder: Path) -> bool:
    """A model folder that holds trust in another model's outputs, and no network of its own."""
    with suppress(OSError, ValueError, TypeError):
        return "checks" in json.loads((folder / DESCRIPTION).read_bytes())
    return False


def is_model(folder: Path) -> bool:
    """Also one that is unfinished or damaged, so that it gets a message of its own."""
    return any((folder / name).exists() for name in (DESCRIPTION, EXPORT_DESCRIPTION, WEIGHTS, CHECKPOINT, "train.log"))


def check_whole(folder: Path) -> None:
    """Raise InputError unless a finished model is there."""
    if (folder / DESCRIPTION).is_file():
        return
    if not folder.exists():
        raise InputError(f"{folder} does not exist.", "Check the path.")
    if (folder / CHECKPOINT).exists() or any(folder.glob(f"{FOLDS}/*/{CHECKPOINT}")):
        raise InputError(f"The training in {folder} has not finished.", "Run the same train command with --resume.")
    raise InputError(
        f"{folder} is not a model folder: it has no {DESCRIPTION} or {EXPORT_DESCRIPTION}.",
        "Give the --out folder of a train or export command that finished.",
    )


def write_description(path: Path, description: Checkable, version: int) -> None:
    content = TypeAdapter(type(description)).dump_python(description, mode="json")
    for calibration in content["provenance"].get("calibrations", ()):
        calibration.pop("data", None)  # the study's file name, which formats 1 and 2 held
    write_json(path, {"format": version, **content})


def read_description(path: Path, kind: type[D], newest: int) -> D:
    try:
        content = json.loads(path.read_bytes())
        newer = content["format"] > newest
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path} is damaged, or not a trustseg model.", COPY_AGAIN) from error
    if newer:
        raise InputError(
            f"{path} has format {content['format']}, and this trustseg reads formats up to {newest}.",
            "Upgrade trustseg.",
        )
    if content["format"] == 1:  # which knew the soft Dice alone, and so names no measure
        with suppress(KeyError, TypeError):
            content["plan"]["trust"]["measure"] = "soft"
    try:
        description = TypeAdapter(kind).validate_python(content)
    except ValidationError as error:
        fault = error.errors()[0]
        place = ".".join(map(str, fault["loc"]))
        raise InputError(f"{path} is damaged at {place}: {fault['msg']}.", UNDO_EDITS) from error
    if contradiction := next(description.faults(), None):
        raise InputError(f"{path} contradicts itself: {contradiction}.", UNDO_EDITS)
    return description


def write_hashed(path: Path, content: bytes) -> str:
    write_bytes(path, content)
    return hashlib.sha256(content).hexdigest()


def read_hashed(path: Path, digest: str, description: str) -> bytes:
    if not path.is_file():
        raise InputError(f"{path} is missing.", COPY_AGAIN)
    content = path.read_bytes()
    if hashlib.sha256(content).hexdigest() != digest:
        raise InputError(f"{path} is cut off, or belongs to another model than {description}.", COPY_AGAIN)
    return content
