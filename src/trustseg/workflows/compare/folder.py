"""What a comparison keeps in its folder, so that it can go on later and remake its tables without any model."""

import dataclasses
import gzip
import hashlib
import json
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from trustseg.errors import InputError
from trustseg.image import ImageRef
from trustseg.io.atomic import discard, write_bytes, write_json, write_text
from trustseg.io.held import HeldImage, HeldMask
from trustseg.io.masks.mask import MaskRef
from trustseg.io.names import folded, safe_name
from trustseg.metrics import calibration, scoring, summary
from trustseg.outputs.folder import OutputFolder
from trustseg.outputs.write_log import digest_of
from trustseg.plan.config import combine
from trustseg.plan.presets import Config
from trustseg.plan.schema import Plan
from trustseg.store.description import DESCRIPTION, MODEL_FORMAT, Description, read_description
from trustseg.strict_json import plain
from trustseg.study.cases import CheckedStudy, structure_text, tuple_text
from trustseg.study.problems import count
from trustseg.training.checkpoint import read_checkpoint
from trustseg.workflows.compare.rows import MethodSpec

FORMAT = 3
SETUP = "comparison.json"
RUNS = "runs"

_ELSEWHERE = "Use what it began with, or choose another --out."
_KIND = ""  # the key of a stored object's class; no structure, class or rater has that name


@dataclass(frozen=True)
class Scores:
    """What came of one run on one split: its cases' records, or why there are none."""

    records: list[summary.Record] = field(default_factory=list)
    steps: float = 0  # like minutes, of all members together
    minutes: float = 0
    members: int = 1
    failure: str = ""


@dataclass(frozen=True)
class Run:
    """One row with one seed, on one fold."""

    folder: Path
    split: str

    @property
    def model(self) -> Path:
        return self.folder / "model"

    @property
    def examples(self) -> Path:
        return self.folder / f"{self.split}-examples.npz"

    @property
    def _scores(self) -> Path:
        return self.folder / f"{self.split}-scores.json.gz"

    @property
    def _warnings(self) -> Path:
        return self.folder / "warnings.txt"

    def plan(self) -> Plan | None:
        with suppress(InputError):  # it has not begun, or its model was removed
            if (self.model / DESCRIPTION).exists():
                return read_description(self.model / DESCRIPTION, Description, MODEL_FORMAT).plan
            return read_checkpoint(self.model).plan
        return None

    def warnings(self) -> list[str]:
        """What the terminal warned of while the run was made."""
        return self._warnings.read_text(encoding="utf-8").splitlines() if self._warnings.exists() else []

    def write(self, scores: Scores, warnings: Sequence[str] = ()) -> None:
        if warnings:
            write_text(self._warnings, "\n".join(" ".join(warning.split()) for warning in warnings))
        elif not self.model.exists():  # those of a training hold for as long as its model is scored
            discard(self._warnings)
        discard(self.examples)  # they may be an earlier model's
        write_bytes(self._scores, gzip.compress(json.dumps(scores, default=_packed).encode(), compresslevel=3))

    def read(self) -> Scores | None:
        if not self._scores.exists():
            return None
        try:
            return json.loads(gzip.decompress(self._scores.read_bytes()), object_hook=_unpacked)
        except (gzip.BadGzipFile, EOFError, ValueError, KeyError, TypeError) as error:
            raise InputError(f"{self._scores} is damaged.", "Remove it, and the run will be scored again.") from error


# The names under which scores are stored. They stay as they are when a class is renamed.
_KINDS: dict[str, Any] = {
    "array": np.array,
    "Scores": Scores,
    "Record": summary.Record,
    "CaseScore": scoring.CaseScore,
    "RaterScore": scoring.RaterScore,
    "CalibrationBins": calibration.CalibrationBins,
}


def _packed(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return {_KIND: "array", "object": value.tolist()}
    if isinstance(value, np.generic):
        return value.item()
    (name,) = (name for name, kind in _KINDS.items() if kind is type(value))
    return {_KIND: name} | {part.name: getattr(value, part.name) for part in dataclasses.fields(value)}


def _unpacked(content: dict[str, Any]) -> Any:
    return _KINDS[content.pop(_KIND)](**content) if _KIND in content else content


class Folder:
    """Holds a comparison to the data, budget and settings that it began with.

    Only trained rows have a budget and settings, so rows of other models' outputs may come before or after them.
    """

    def __init__(
        self, output: OutputFolder, shared: Config, folds: int | None, device: str, rows: Sequence[MethodSpec]
    ) -> None:
        self.path = path = output.path
        self.folds = folds
        asked = _flat(shared) | {"--folds": folds, "--device": device}
        stored_setup = self._read(output.latest(path / SETUP))
        self._setup = stored_setup or {"settings": asked, "data": None, "seeds": [], "rows": {}}
        if not self.trains:
            self._setup["settings"] = asked | {"--folds": self._setup["settings"]["--folds"]}
        if not rows:
            asked = self._setup["settings"] | {"--folds": folds}
        self._require_same(f"The comparison in {path}", self._setup["settings"], asked, _ELSEWHERE)
        for row in rows:
            row_config = _flat(row.config)
            stored = self._setup["rows"].setdefault(
                row.label, {"folder": self._free_name(row.label), "settings": row_config}
            )
            if self.is_external(row.label):
                cause = f"The row '{row.label}' in {path} holds another model's outputs."
                raise InputError(cause, "Give the method in a config file of another name.")
            if not (path / RUNS / stored["folder"]).exists():
                stored["settings"] = row_config
            self._require_same(f"The row '{row.label}' in {path}", stored["settings"], row_config, "Rename its file.")

    @property
    def labels(self) -> list[str]:
        return list(self._setup["rows"])

    @property
    def seeds(self) -> list[int]:
        return self._setup["seeds"]

    @property
    def trains(self) -> bool:
        """Whether any row is trained here."""
        return not all(map(self.is_external, self.labels))

    @property
    def budget(self) -> str:
        """What each trained run had. Format 1 kept only the settings that were asked for."""
        minutes, epochs = (self._setup["settings"].get(f"training.{key}") for key in ("minutes", "epochs"))
        epochs = epochs or self._setup.get("epochs")
        return f"{minutes:g} min" if minutes else count(epochs, "epoch") if epochs else "the default budget"

    def is_external(self, label: str) -> bool:
        """Whether a row holds another model's outputs."""
        return "place" in self._setup["rows"][label]

    def add_outputs(self, places: Sequence[Path]) -> dict[str, Path]:
        """Give each place a row, unless it has one. A new row's label is the shortest end of its path that is free.

        A place is known by its path, or by its path from this folder, in case the two were moved together.
        """
        labelled, paths = {}, {place.resolve(): place for place in places}
        for path, place in paths.items():
            here = self.path.resolve()
            ways = {"place": path, "relative_place": os.path.relpath(path, here) if path.drive == here.drive else path}
            digests = {key: hashlib.sha256(os.fsencode(way)).hexdigest() for key, way in ways.items()}
            rows = self._setup["rows"]
            known = (label for key in digests for label, row in rows.items() if row.get(key) == digests[key])
            label = next((label for label in known if label not in labelled), None)
            if label is None:
                others = {end for other in paths if other != path for end in _ends(other)}
                label = next((end for end in _ends(path) if end not in others and end not in rows), path.as_posix())
                rows[label] = {"folder": self._free_name(label)}
            rows[label] |= digests
            labelled[label] = place
        return labelled

    def begin(self, study: CheckedStudy, seeds: Sequence[int], epochs: int | None) -> None:
        """Check that the study is the same, and note the seeds and epochs of the runs to be trained, if any."""
        digest = _digest(study)
        if self._setup["data"] not in (None, digest):
            cause = f"{study.source} doesn't hold the cases, splits, masks and classes that {self.path} began with."
            raise InputError(cause, _ELSEWHERE)
        self._setup |= {"format": FORMAT, "data": digest, "seeds": sorted({*self.seeds, *seeds})}
        self._setup["epochs"] = epochs or self._setup.get("epochs")
        self.save()

    def save(self) -> None:
        write_json(self.path / SETUP, self._setup)

    def run(self, label: str, seed: int, fold: int, split: str) -> Run:
        name = f"seed-{seed}-fold-{fold + 1}" if self.folds else f"seed-{seed}"
        folder = self.path / RUNS / self._setup["rows"][label]["folder"]
        return Run(folder if self.is_external(label) else folder / name, split)

    def runs(self, label: str, split: str) -> dict[int, list[Run]]:
        """A row's runs by seed, one for each fold. Another model's outputs have one run, over all folds."""
        seeds, folds = ([0], 1) if self.is_external(label) else (self.seeds, self.folds or 1)
        return {seed: [self.run(label, seed, fold, split) for fold in range(folds)] for seed in seeds}

    def begun(self) -> Iterator[tuple[MethodSpec, Plan]]:
        """Yield each row that has a model or a checkpoint in the first fold, with the plan of that run."""
        for label, row in self._setup["rows"].items():
            if plan := next(filter(None, (self.run(label, seed, 0, "").plan() for seed in self.seeds)), None):
                settings = [(*key.split("."), value) for key, value in row["settings"].items()]
                yield MethodSpec(label, combine(*({name: {key: value}} for name, key, value in settings))), plan

    @staticmethod
    def _read(path: Path) -> dict[str, Any] | None:
        if not path.exists():
            return None
        try:
            stored = json.loads(path.read_bytes())
            if stored["format"] <= FORMAT:
                return stored | {key: stored[key] for key in ("settings", "data", "seeds", "rows")}
        except (ValueError, KeyError, TypeError) as error:
            raise InputError(f"{path} is damaged.", "Put back a copy of it, or choose another --out.") from error
        raise InputError(f"{path} was written by a newer trustseg.", "Upgrade trustseg.")

    def _free_name(self, label: str) -> str:
        name, taken = safe_name(label), {folded(row["folder"]) for row in self._setup["rows"].values()}
        while folded(name) in taken:
            name += "_"
        return name

    @staticmethod
    def _require_same(what: str, stored: dict[str, Any], asked: dict[str, Any], fix: str) -> None:
        def shown(config: dict[str, Any], key: str) -> str:
            return json.dumps(config[key]) if key in config else "not set"

        if changes := [
            f"{key} was {shown(stored, key)} and is now {shown(asked, key)}"
            for key in stored | asked
            if shown(stored, key) != shown(asked, key)
        ]:
            raise InputError(f"{what} began with other settings: {'; '.join(changes)}.", fix)


def _ends(path: Path) -> list[str]:
    """The ends of a path, shortest first. Of a pattern, the shortest reaches up to the folder above its {case}."""
    fixed = next((index for index, part in enumerate(path.parts) if "{case}" in part), len(path.parts))
    return ["/".join(path.parts[start:]) for start in range(fixed - 1, 0, -1)]


def _flat(config: Config) -> dict[str, Any]:
    """Seeds may be added, and how the data are read is judged by what comes of it."""
    flat = {f"{name}.{key}": value for name in config if name != "data" for key, value in config[name].items()}
    return plain({key: value for key, value in flat.items() if key != "training.seed"})


def _digest(study: CheckedStudy) -> str:
    """Digest a study by its files' content, so that it may be moved. The digested text must never change."""
    options = study.options.model_dump(mode="json", exclude={"images", "masks"}, exclude_defaults=True)
    structures = tuple_text([structure_text(structure) for structure in study.structures])
    digest = hashlib.sha256(f"({study.raters!r}, {structures}, {study.anonymous}, {options!r})".encode())
    content = cache(digest_of)
    for case in sorted(study.cases, key=lambda case: case.name):
        ratings = sorted(case.ratings, key=lambda rating: (rating.rater, rating.structure))
        rated = [(rating.rater, rating.structure) for rating in ratings]
        digest.update(repr((case.name, case.listed_group, case.split, rated)).encode())
        parts: list[ImageRef | MaskRef] = [case.image, *(rating.mask for rating in ratings)]
        for part in parts:
            if isinstance(part, HeldImage | HeldMask):
                digest.update(repr((part.held.digest, getattr(part, "spacing", None))).encode())
            for path in part.paths:
                digest.update(bytes.fromhex(content(path) or ""))
    return digest.hexdigest()
