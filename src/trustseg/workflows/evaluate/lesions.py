"""Scoring lesion by lesion: the figures of each class, how its promise held, and lesions.csv."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from trustseg.inference.lesion_list import LESIONS, PLACE_COLUMNS, lesion_cells, lesion_views, place_cells
from trustseg.inference.model import Model
from trustseg.io.atomic import discard
from trustseg.io.tables import write_csv
from trustseg.metrics.bootstrap import bootstrap_intervals, share_interval
from trustseg.metrics.detection import USUAL_FALSE_POSITIVES, Froc, Point
from trustseg.metrics.undefined import group_means, mean_of_defined, ratio
from trustseg.report.evaluation.lesions import LesionScores
from trustseg.report.evaluation.promises import PromiseCheck, check_promise
from trustseg.study.cases import CheckedStudy, Structure
from trustseg.study.loading import load_case
from trustseg.study.splits import spread_over_groups
from trustseg.trust.lesion_classes import ENOUGH_CASES, LesionSurvey
from trustseg.trust.lesion_marks import Marks
from trustseg.trust.lesions import LesionFit, Listing
from trustseg.trust.promises import class_label
from trustseg.workflows.evaluate.scoring import Scored

_ANY_RATER = "A rater"
_COLUMNS = (
    *("case", "group", "label", "number", "listed", "in_mask", "raters", "raters_marking", "chance"),
    *("peak_probability", *PLACE_COLUMNS),
    *(name + ending for name in ("size", "diameter") for ending in ("", "_low", "_high", "_unit")),
)


@dataclass(frozen=True)
class LesionCase:
    """One class in one case."""

    case: str
    group: str
    marks: Marks
    listing: Listing
    raters: Sequence[str] = ()  # none if they are anonymous

    @property
    def listed(self) -> np.ndarray:
        return self.marks.found.ranks >= self.listing.level

    @property
    def missed(self) -> float:
        """The share of the raters' objects that the list lacks. NaN without any."""
        return 1 - ratio(np.nansum(self.marks.hits[:, self.listed]), self.marks.marked.sum())


def lesion_classes(model: Model, study: CheckedStudy) -> dict[str, list[int]]:
    """Return each structure's lesion classes. Where the model doesn't know them, the study's names and masks tell."""
    fitted = {name: fit.lesions for name, fit in model.assessor.structures.items()}
    unknown = (structure for structure in model.source.structures if fitted[structure.name] is None)
    surveys = {structure.name: LesionSurvey(structure, model.settings.lesions) for structure in unknown}
    if any(survey.needs_masks for survey in surveys.values()):
        for case in spread_over_groups(list(study.cases))[:ENOUGH_CASES]:
            loaded = load_case(study, case)
            for name, masks in loaded.panels().items():
                if name in surveys:
                    surveys[name].add(masks, loaded.image.geometry)
    return {name: surveys[name].lesion_classes() if known is None else list(known) for name, known in fitted.items()}


def lesion_cases(structures: Sequence[Structure], scored: Sequence[Scored]) -> dict[str, list[LesionCase]]:
    """By the label of their class."""
    cases, unfitted = defaultdict(list), Listing(LesionFit(), None)
    for structure in structures:
        for case in (case for case in scored if structure.name in case.observed):
            record, listings = case.record, case.assessment.estimates[structure.name].lesions
            for index, marks in case.observed[structure.name].lesions.items():
                listing, raters = listings.get(index, unfitted), case.raters.get(structure.name, ())
                label = class_label(structure, index, len(structures) > 1)
                cases[label].append(LesionCase(record.case, record.group, marks, listing, raters))
    return dict(cases)


def score_lesions(cases: Sequence[LesionCase]) -> LesionScores:
    marked = np.array([case.marks.marked.mean() for case in cases])
    listed = [case.marks.hits[:, case.listed] for case in cases]
    counts = {
        "mask": np.c_[[case.marks.mask.mean(0) for case in cases], marked],
        "listed": np.c_[[[np.sum(hits == value) / len(hits) for value in (1, 0)] for hits in listed], marked],
    }

    groups = [case.group for case in cases]
    intervals = bootstrap_intervals(
        lambda drawn: {f"{key}.false_positives": rows[drawn, 1].mean() for key, rows in counts.items()}, groups
    )
    group = np.unique(groups, return_inverse=True)[1]
    objects = np.bincount(group, marked)
    if np.count_nonzero(objects) > 1:
        for key, rows in counts.items():
            found = np.bincount(group, rows[:, 0])
            intervals[f"{key}.sensitivity"] = share_interval((found / objects.clip(1e-9)).clip(0, 1), objects)

    froc = Froc.of([case.marks.found.ranks for case in cases], [case.marks.hits for case in cases], marked.sum())
    by_object = [(case.group, row) for case in cases for row in _estimates(case).T.tolist()]
    chances, hits, sizes, diameters = (
        mean_of_defined(group_means((group, row[column]) for group, row in by_object)) for column in range(4)
    )
    return LesionScores(
        float(marked.sum()),
        Point.of(counts["mask"]),
        Point.of(counts["listed"]),
        _rater_points(cases),
        intervals,
        {f"{level:g}": froc.sensitivity_at(level) if marked.any() else math.nan for level in USUAL_FALSE_POSITIVES},
        chances,
        hits,
        sizes,
        diameters,
        froc.corners(),
    )


def _rater_points(cases: Sequence[LesionCase]) -> dict[str, Point]:
    counts = defaultdict(list)
    for case in cases:
        if others := len(marked := case.marks.marked) - 1:
            rows = np.c_[case.marks.pairs.sum(1), marked.sum() - marked] / others
            for name, row in zip(case.raters, rows, strict=True) if case.raters else [(_ANY_RATER, rows.mean(0))]:
                counts[name].append(row)
    return {name: Point.of(np.array(rows)) for name, rows in counts.items()}


def _estimates(case: LesionCase) -> np.ndarray:
    """(4, raters × listed objects): the chance, whether it was marked, and whether each range held. Or NaN."""
    marks = case.marks
    chances = case.listing.fit.chances(marks.found)
    low, high = case.listing.ranges(marks.found)
    covered = np.where(np.isnan(marks.drawn + low), np.nan, (low <= marks.drawn) & (marks.drawn <= high))
    blank = np.where(np.isnan(chances + marks.hits), np.nan, 0)
    return np.stack([chances + blank, marks.hits + blank, *np.moveaxis(covered, 2, 0)])[..., case.listed].reshape(4, -1)


def check_lesion_promises(by_class: dict[str, list[LesionCase]], max_miss: float) -> Iterator[PromiseCheck]:
    for label, cases in by_class.items():
        if missed := [(case.group, case.missed) for case in cases if case.listing.promised is not None]:
            subject = f"Share of the raters' objects that the list of lesions misses ({label})"
            yield check_promise(subject, missed, max_miss, at_most=True)


def write_lesion_table(out: Path, by_class: dict[str, list[LesionCase]]) -> None:
    """There is no such file where no class comes as lesions."""
    if by_class:
        rows = (row for label, cases in by_class.items() for case in cases for row in _rows(label, case))
        write_csv(out / LESIONS, _COLUMNS, rows)
    else:
        discard(out / LESIONS)


def _rows(label: str, case: LesionCase) -> Iterator[dict[str, Any]]:
    """What was listed, and what a rater marked."""
    marks = case.marks
    grid = case.marks.found.grid
    shared = {"case": case.case, "group": case.group, "label": label}
    views = lesion_views(marks.found, case.listing, label)
    for view, listed, hits in zip(views, case.listed.tolist(), marks.hits.T, strict=True):
        if (marking := int(np.nansum(hits))) or listed:
            verdicts = {"listed": listed, "raters": int(np.isfinite(hits).sum()), "raters_marking": marking}
            yield shared | lesion_cells(view, grid) | verdicts
    shared |= {"size_unit": grid.size_unit, "diameter_unit": grid.length_unit}
    for one in marks.overlooked:
        verdicts = {"listed": False, "in_mask": False, "raters": len(marks.hits), "raters_marking": one.raters}
        measured = {"size": one.size, "diameter": one.diameter}
        yield shared | place_cells(one.centre, grid) | measured | verdicts
