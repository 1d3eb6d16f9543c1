"""A checker: a model folder that holds trust in another model's outputs, with its second reader in a sub-folder."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from safetensors import numpy as safetensors

from trustseg.inference.model import Model
from trustseg.inference.predictions_source import PredictionsSource
from trustseg.inference.reader import Reader
from trustseg.io.predictions.coding import Coding
from trustseg.outputs.write_log import digest_of
from trustseg.plan.schema import without_patterns
from trustseg.store.description import (
    DESCRIPTION,
    MODEL_FORMAT,
    READER,
    WEIGHTS,
    assessor_faults,
    description_of,
    fitted_arrays,
    read_description,
    read_hashed,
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
    codings: dict[str, tuple[Coding, ...]] = field(default_factory=dict)  # formats before 3 have none
    reader_sha256: str | None = None  # of the reader's description; formats before 3 have no reader
    is_ct: bool | None = None  # formats before 3 don't say

    def faults(self) -> Iterator[str]:
        yield from assessor_faults(self.structures, self.trust)
        if any(bool(fit.reader_dice) != bool(self.reader_sha256) for fit in self.trust.structures.values()):
            yield "it was fitted with a second reader and names none, or the other way round"


def save_checker(model: Model[PredictionsSource], folder: Path) -> None:
    """Write model.json last, so that a folder that has one is whole. Its reader must be there already."""
    source = model.source
    checker = _Checker(
        checks="masks" if source.mask_only else "probabilities",
        structures=source.structures,
        form=source.form,
        data=without_patterns(model.reading),
        settings=model.settings,
        trust=model.assessor,
        provenance=model.provenance,
        weights_sha256=write_hashed(folder / WEIGHTS, safetensors.save(fitted_arrays(model))),
        codings=dict(source.codings),
        reader_sha256=digest_of(description_of(folder / READER)) if source.reader else None,
        is_ct=source.is_ct,
    )
    write_description(folder / DESCRIPTION, checker, MODEL_FORMAT)


def load_checker(folder: Path, open_reader: Callable[[Path], Model]) -> Model[PredictionsSource]:
    checker = read_description(folder / DESCRIPTION, _Checker, MODEL_FORMAT)
    arrays = safetensors.load(read_hashed(folder / WEIGHTS, checker.weights_sha256, DESCRIPTION))
    trust, seen = with_arrays(checker.trust, arrays)
    codings = checker.codings or {structure.name: (_early_coding(structure),) for structure in checker.structures}
    mask_only = checker.checks == "masks"
    source = PredictionsSource(checker.structures, checker.form, mask_only, codings=codings, is_ct=checker.is_ct)
    if checker.reader_sha256:
        read_hashed(description_of(folder / READER), checker.reader_sha256, DESCRIPTION)
        source = replace(source, reader=Reader.of(open_reader(folder / READER), checker.structures))
    return Model(source, replace(trust, needs_reader=True), checker.settings, checker.data, seen, checker.provenance)


def _early_coding(structure: Structure) -> Coding:
    """Return how a checker of format 2 read masks: by the structure's values, or else as indices or black and white."""
    values = {str(value): index for index, value in enumerate(structure.values)}
    indices = {str(index): index for index in range(len(values))} | ({"255": 1} if len(values) == 2 else {})
    agree = all(indices.get(key, index) == index for key, index in values.items())
    return Coding(values=indices | values if agree else values)
