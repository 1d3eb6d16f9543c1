"""The cases that a comparison's pictures show, and what each row makes of them."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
import torch

from trustseg.errors import InputError
from trustseg.inference.model import Model
from trustseg.inference.source import maps_of
from trustseg.io.atomic import replacing
from trustseg.io.read import read_image
from trustseg.report.comparison.maps import PLANES, Gallery, PicturedCase, Planes
from trustseg.store.description import DESCRIPTION
from trustseg.store.model_folder import load_torch_model
from trustseg.study.cases import Case, CheckedStudy
from trustseg.study.loading import load_case
from trustseg.study.splits import spread_over_groups
from trustseg.trust.settings import PredictOptions
from trustseg.workflows.compare.folder import Run

_CANDIDATES = 16
_SHOWN = 4

_Chosen = dict[str, list[PicturedCase]]  # by structure


def galleries(
    study: CheckedStudy, cases: Sequence[Case], runs: Sequence[tuple[str, Run, Model | None]], device: torch.device
) -> list[Gallery]:
    """Picture a few of the cases. A run's model is needed only the first time.

    `runs` has each row's caption and run, and for another model's outputs the model that reads them. Outputs that lack
    one of the pictured cases are not shown.
    """
    chosen = _choose(study, cases) if runs else {}
    names = {example.case for examples in chosen.values() for example in examples}
    shown, rows = [case for case in cases if case.name in names], []
    for caption, run, external in runs:
        if external and all(external.files.has(case.image) for case in shown):
            _predict(external, shown, chosen, run)
        elif not run.examples.exists() and (run.model / DESCRIPTION).exists():
            _predict(load_torch_model(run.model, device), shown, chosen, run)
        if run.examples.exists():
            rows.append((caption, _read(run.examples)))
    found = []
    for task, (name, examples) in enumerate(chosen.items()):
        planes = [(caption, [_planes(stored, task, n) for n in range(len(examples))]) for caption, stored in rows]
        if examples and rows:
            found.append(Gallery(name, examples, planes))
    return found


def _read(path: Path) -> dict[str, np.ndarray]:
    try:
        with path.open("rb") as file:
            return dict(np.load(file))
    except (BadZipFile, EOFError, ValueError) as error:
        raise InputError(f"{path} is damaged.", "Remove it, and it will be made again.") from error


def _planes(stored: Mapping[str, np.ndarray], task: int, place: int) -> Planes:
    return {plane: stored[key] for plane in PLANES if (key := f"{task}.{place}.{plane}") in stored}


def _choose(study: CheckedStudy, cases: Sequence[Case]) -> _Chosen:
    """From the most agreed on to the least. No model has a say, so none is flattered."""
    found: _Chosen = {structure.name: [] for structure in study.structures}
    for case in spread_over_groups(sorted(cases, key=lambda case: case.name))[:_CANDIDATES]:
        loaded = load_case(study, case)
        for structure in study.structures:
            if len(masks := loaded.drawn[structure.name]):
                found[structure.name].append(PicturedCase(case.name, loaded.image, masks, len(structure.classes)))
    for name, examples in found.items():
        ranked = sorted([example for example in examples if example.marks] or examples, key=lambda e: e.disagreement)
        found[name] = [ranked[round(place)] for place in np.linspace(0, len(ranked) - 1, min(_SHOWN, len(ranked)))]
    return found


def _predict(model: Model, cases: Sequence[Case], chosen: _Chosen, run: Run) -> None:
    stored: dict[str, Any] = {}
    for case in cases:
        image = read_image(case.image)
        prediction = model.assess(image, maps_of(model.source, image), PredictOptions())
        for task, (name, examples) in enumerate(chosen.items()):
            for place, example in enumerate(examples):
                if example.case == case.name:
                    planes = example.planes(image, prediction.structure_view(name))
                    stored |= {f"{task}.{place}.{plane}": values for plane, values in planes.items()}
    with replacing(run.examples) as temporary:
        np.savez_compressed(temporary, **stored)
