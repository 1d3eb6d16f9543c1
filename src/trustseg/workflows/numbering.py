"""Checking how another model numbers its labels or channels, by comparing its outputs with the raters' masks."""

import json
import logging
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from trustseg.arrays import IGNORE
from trustseg.errors import InputError
from trustseg.image import Image
from trustseg.inference.prediction_files import Codings, PredictionFiles
from trustseg.inference.predictions_source import PredictionsSource
from trustseg.io.masks.segments import quoted
from trustseg.io.predictions.coding import OTHERS, Coding, Table, Target, channel_tables, class_of, describe_table
from trustseg.io.predictions.match import Member
from trustseg.io.predictions.read import Numbered
from trustseg.study.cases import CheckedStudy
from trustseg.study.loading import load_case
from trustseg.study.problems import count

log = logging.getLogger(__name__)

_ENOUGH_CASES, _ENOUGH_VOXELS = 16, 2**26  # to compare, unless they raise a doubt. Then all cases are compared
_SAMPLED_VOXELS = 2**22  # of one case
_LEAST_GAIN = 0.3  # in a class's Dice, by which another numbering is far better
_NEARLY_NONE = 0.05  # a Dice that says that the outlines hardly meet


@dataclass(frozen=True)
class _Overlap:
    """How one output's own numbers overlap the raters' classes."""

    by: str  # as in `Numbered`
    table: Table  # how they are read now
    counts: Mapping[str, np.ndarray]  # for each number, its voxels in each of the raters' K classes
    member: Member | None
    graded: bool

    def dice(self, table: Table | None = None) -> np.ndarray:
        """Return each foreground class's Dice under a numbering. It is NaN where the raters drew none."""
        drawn = np.sum(list(self.counts.values()), axis=0)
        shared, predicted = np.zeros((2, len(drawn)))
        for key, counts in self.counts.items():
            index = class_of(key, table or self.table) or 0
            shared[index] += counts[index]
            predicted[index] += counts.sum()
        return np.where(drawn > 0, 2 * shared / np.maximum(drawn + predicted, 1), np.nan)[1:]


@dataclass(frozen=True)
class _Verdict:
    """The coding of one model and structure that suits the raters best, and what is still wrong with it."""

    target: Target
    coding: Coding
    overlaps: list[_Overlap]
    better: Table | None = None  # a numbering that is none of the usual ones, and agrees far better
    missed: tuple[str, ...] = ()  # the classes that the outputs hardly meet under any


def checked_against_raters(files: PredictionFiles, study: CheckedStudy, remembered: Codings) -> PredictionsSource:
    """Settle how the outputs are read, or raise InputError where the raters show that they are numbered otherwise."""
    if not remembered and files.is_too_large(max(case.voxels for case in study.cases)):
        files = replace(files, as_masks=True)  # for all scans alike, and a checker stays with what it was calibrated on
    possible = files.possible_codings([case.image for case in study.cases], remembered)
    files = replace(files, codings={name: tuple(each[0] for each in models) for name, models in possible.items()})
    overlaps: dict[tuple[str, int], list[_Overlap]] = {}
    for image in _compare(files, study, overlaps):
        form = len(image.geometry.shape), len(image.array)
        verdicts = [
            _verdict(files.targets[name], codings, overlaps.get((name, codings[0].model), []))
            for name, models in possible.items()
            for codings in models
        ]
        if not any(verdict.better or verdict.missed for verdict in verdicts):
            break
    if wrong := next((verdict for verdict in verdicts if verdict.better), None):
        raise _error(files, wrong, [verdict for verdict in verdicts if verdict.coding.model == wrong.coding.model])
    codings = {name: tuple(each.coding for each in verdicts if each.target.name == name) for name in possible}
    files = replace(files, codings=codings)
    files.log_codings()
    for model in sorted({verdict.coding.model for verdict in verdicts}):
        if missed := [name for verdict in verdicts if verdict.coding.model == model for name in verdict.missed]:
            log.warning(
                "The outputs of %s hardly meet the raters' %s (Dice near 0), however they are numbered. Check that "
                "each lies the right way round on its own image, and that the model outlines what the raters did.",
                files.place_of(model),
                quoted(missed),
            )
    graded = any(overlap.graded for each in overlaps.values() for overlap in each)
    masks_alone = files.as_masks or (not graded and all(verdict.coding.kind == "labels" for verdict in verdicts))
    return PredictionsSource(study.structures, form, masks_alone, files, codings, is_ct=image.modality == "CT")


def _compare(
    files: PredictionFiles, study: CheckedStudy, overlaps: dict[tuple[str, int], list[_Overlap]]
) -> Iterator[Image]:
    """Fill `overlaps` for each structure and model. Yield the last image after enough cases, and after all."""
    cases = voxels = 0
    paused = False
    for index in np.random.default_rng(0).permutation(len(study.cases)):
        loaded = load_case(study, study.cases[index])
        with suppress(InputError):  # it is raised again when the case is scored
            panels = loaded.panels()
            for parser, members in files.parsers(loaded.image, []):
                if (masks := panels.get(parser.target.name)) is not None:
                    overlap = _overlap(parser.numbered(members), masks, parser.target, members)
                    overlaps.setdefault((parser.target.name, parser.coding.model), []).append(overlap)
            cases += any(masks.any() for masks in panels.values())
            voxels += loaded.image.array[0].size
        if not paused and cases and (cases >= _ENOUGH_CASES or voxels >= _ENOUGH_VOXELS):
            paused = True
            yield loaded.image
    yield loaded.image


def _overlap(numbered: Numbered, masks: np.ndarray, target: Target, members: Mapping[str, Member]) -> _Overlap:
    """Count over all raters, and in a large image on a coarser grid."""
    ndim = numbered.array.ndim
    sample = (slice(None, None, int(np.ceil((numbered.array.size / _SAMPLED_VOXELS) ** (1 / ndim)))),) * ndim
    numbers = numbered.array[sample].astype(np.int64) * (IGNORE + 1)
    counts: dict[str, np.ndarray] = {"0": np.zeros(len(target.classes))} if numbered.by == "values" else {}
    for mask in masks:
        pairs, sizes = np.unique(numbers + mask[sample], return_counts=True)
        for number, index, size in zip(*np.divmod(pairs, IGNORE + 1), sizes, strict=True):
            row = counts.setdefault(numbered.keys[int(number)], np.zeros(len(target.classes)))
            if index != IGNORE:
                row[index] += size
    return _Overlap(numbered.by, numbered.table, counts, next(iter(members.values()), None), numbered.graded)


def _verdict(target: Target, codings: Sequence[Coding], overlaps: list[_Overlap]) -> _Verdict:
    coding = codings[0]
    if not overlaps:
        return _Verdict(target, coding, [])
    by = max(("values", "channels", "names"), key=[overlap.by for overlap in overlaps].count)
    overlaps = [overlap for overlap in overlaps if overlap.by == by]
    first = overlaps[0].table
    is_guess = by == "values" and not coding.by_name and first.get(OTHERS) != target.codebook.get(OTHERS)
    tables = [each.values for each in codings[1:]] if by == "values" else []
    if by == "channels" and not (coding.by_name or coding.channels):
        tables = channel_tables(len(first), target)
    for table in tables:
        gains_a_little = is_guess and _mean_dice(overlaps, table) > _mean_dice(overlaps) + 0.02
        if gains_a_little or _is_far_better(overlaps, table):
            overlaps = [replace(overlap, table=table) for overlap in overlaps]
            coding = replace(coding, values=table) if by == "values" else coding
    if by == "channels":
        coding = replace(coding, channels=overlaps[0].table)
    best = _best_table(overlaps)
    if 0 in best.values() and _is_far_better(overlaps, best, is_guess):
        return _Verdict(target, coding, overlaps, better=best)
    scores = np.array([overlap.dice() for overlap in overlaps]).T
    missed = (
        name
        for name, own in zip(target.classes[1:], scores, strict=True)
        if np.isfinite(own).any() and np.nanmean(own) < _NEARLY_NONE
    )
    return _Verdict(target, coding, overlaps, missed=tuple(missed))


def _best_table(overlaps: Sequence[_Overlap]) -> Table:
    """Give each number the class with which it has the highest Dice, summed over the cases."""
    totals: dict[str, np.ndarray] = {}
    for overlap in overlaps:
        drawn = np.sum(list(overlap.counts.values()), axis=0)
        for key, counts in overlap.counts.items():
            totals[key] = totals.get(key, 0) + counts / np.maximum(drawn + counts.sum(), 1)
    return {key: int(total.argmax()) for key, total in sorted(totals.items(), key=lambda item: (len(item[0]), item[0]))}


def _is_far_better(overlaps: Sequence[_Overlap], table: Table, is_guess: bool = False) -> bool:
    """Whether a numbering rescues a class in most of its cases. Against a mere guess, a smaller gain is enough."""
    now, then = (np.array([overlap.dice(each) for overlap in overlaps]) for each in (None, table))
    rescued = (then > now + _LEAST_GAIN) & (then > 3 * now)
    if is_guess:  # with few cases, a numbering can gain by leaving out their false objects
        rescued = then > now + (_LEAST_GAIN / 2 if len(overlaps) > 2 else _LEAST_GAIN)
    return bool((2 * rescued.sum(0) > np.isfinite(now).sum(0)).any() and np.nansum(then) > np.nansum(now))


def _mean_dice(overlaps: Sequence[_Overlap], table: Table | None = None) -> float:
    scores = np.array([overlap.dice(table) for overlap in overlaps])
    return float(np.nansum(scores) / max(np.isfinite(scores).sum(), 1))


def _error(files: PredictionFiles, wrong: _Verdict, verdicts: Sequence[_Verdict]) -> InputError:
    """Name the better numbering of one structure. `verdicts` are those of all structures for the same model."""
    better, (first, *_) = wrong.better or {}, wrong.overlaps
    changed = {key: index for key, index in better.items() if index != class_of(key, first.table)}
    what = {"values": "label values", "channels": "channels (counted from 0)", "names": "names"}[first.by]
    inverted = len(wrong.target.classes) == 2 and better.get("0") == 1
    cause = (
        f"The {what} of {files.place_of(wrong.coding.model)} look {'inverted' if inverted else 'swapped or renumbered'}"
        f". If {describe_table(changed if any(changed.values()) else better, wrong.target.classes)}, the Dice with the "
        f"raters is {_mean_dice(wrong.overlaps, better):.2f} over {count(len(wrong.overlaps), 'case')}, and as they "
        f"are read now it is {_mean_dice(wrong.overlaps):.2f}."
    )
    if first.by == "names":
        return InputError(cause, "Correct the names, in the outputs or in the study's --labels.")
    if wrong.coding.by_name and (unnamed := set(changed.values()) - {0, *first.table.values()}):
        return InputError(cause, f"If that is right, {wrong.target.naming_fix(min(unnamed))}")
    if not files.files or not all(key.isdecimal() for key in better):
        order = quoted(wrong.target.classes)
        return InputError(cause, f"Give the outputs the study's values, or channels in the order {order}.")
    labels: dict[str, list[int]] = {}
    for verdict in (each for each in verdicts if each.overlaps):
        now = verdict.overlaps[0].table
        keys = now if first.by == "channels" else _best_table(verdict.overlaps)
        for key, index in ({key: class_of(key, now) or 0 for key in keys} | (verdict.better or {})).items():
            is_structure = index and len(verdicts) > 1 and len(verdict.target.classes) == 2
            name = verdict.target.name if is_structure else verdict.target.classes[index]
            labels.setdefault(name, []).extend([int(key)] if key.isdecimal() else [])
    ground = wrong.target.classes[0]
    marks = {value for name, values in labels.items() if name != ground for value in values}
    labels[ground] = sorted(set(labels.get(ground, ())) - marks)[: None if first.by == "channels" else 1]
    listed = {name: values[0] if len(values) == 1 else values for name, values in labels.items() if values}
    return InputError(cause, f"If that is right, save this as {_labels_file(wrong)}: {json.dumps({'labels': listed})}")


def _labels_file(verdict: _Verdict) -> Path:
    """Return the dataset.json that a model's outputs have, or the place for one."""
    members = [overlap.member for overlap in verdict.overlaps if overlap.member]
    return members[0].labels or Path(os.path.commonpath([member.file.parent for member in members]), "dataset.json")
