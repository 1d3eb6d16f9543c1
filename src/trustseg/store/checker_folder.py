"""A checker: a model folder that holds trust in another model's outputs, and no network."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from safetensors import numpy as safetensors

from trustseg.inference.model import Model
from trustseg.inference.predictions_source import PredictionsSource
from trustseg.store.description import (
    DESCRIPTION,
    MODEL_FORMAT,
    WEIGHTS,
    fitted_arrays,
    read_description,
    read_hashed,
    trust_faults,
    with_arrays,
    write_description,
    write_hashed,
)
from trustseg.study.cases import Structure
from trustseg.study.options import DataOptions
from trustseg.trust.assessor import Assessor
from trustseg.trust.settings import TrustSettings


@dataclass(frozen=True)
class _Checker:
    checks: Literal["masks", "probabilities"]
    structures: tuple[Structure, ...]
    form: tuple[int, int]
    data: DataOptions
    settings: TrustSettings
    trust: Assessor
    provenance: dict[str, Any]
    weights_sha256: str

    def faults(self) -> Iterator[str]:
        return trust_faults(self.structures, self.trust)


def save_checker(model: Model[PredictionsSource], folder: Path) -> None:
    """model.json comes last: a folder that has one is whole."""
    source, digest = model.source, write_hashed(folder / WEIGHTS, safetensors.save(fitted_arrays(model)))
    fitted = model.reading, model.settings, model.assessor, model.provenance
    checker = _Checker("masks" if source.bare else "probabilities", source.structures, source.form, *fitted, digest)
    write_description(folder / DESCRIPTION, checker, MODEL_FORMAT)


def load_checker(folder: Path) -> Model[PredictionsSource]:
    checker = read_description(folder / DESCRIPTION, _Checker, MODEL_FORMAT)
    arrays = safetensors.load(read_hashed(folder / WEIGHTS, checker.weights_sha256, DESCRIPTION))
    trust, seen = with_arrays(checker.trust, arrays)
    source = PredictionsSource(checker.structures, checker.form, checker.checks == "masks")
    return Model(source, trust, checker.settings, checker.data, seen, checker.provenance)
