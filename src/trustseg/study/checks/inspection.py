"""Inspecting a study: what it holds, and everything that is wrong with it, in one pass."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from trustseg.arrays import IGNORE
from trustseg.runtime.memory import without_collecting
from trustseg.runtime.progress import Progress, counting, silent
from trustseg.study import splits
from trustseg.study.cases import Case, CheckedStudy, Structure
from trustseg.study.checks.case_facts import facts_of, with_form
from trustseg.study.checks.survey import CrossCaseChecks
from trustseg.study.in_memory import Data
from trustseg.study.labels.census import LabelMapping
from trustseg.study.labels.classes import resolve
from trustseg.study.listing import raters as panel
from trustseg.study.listing.inputs import list_data
from trustseg.study.listing.patterns import PATTERNS_EXAMPLE
from trustseg.study.listing.rows import gather
from trustseg.study.options import DataOptions
from trustseg.study.problems import SEVERITIES, Problem, Severity, count, raise_errors, some, summarise

_KEPT_MASK_BYTES = 2**28  # of compressed masks that stay in memory; later cases' masks are read again


@dataclass(frozen=True)
class Inspection:
    study: CheckedStudy  # safe to load only if there are no errors
    problems: tuple[Problem, ...]  # gravest first
    thumbnails: Mapping[str, np.ndarray] = field(default_factory=dict, compare=False, repr=False)  # by case

    @property
    def errors(self) -> list[Problem]:
        return [problem for problem in self.problems if problem.severity == "error"]

    def summary(self) -> list[tuple[Severity, str]]:
        """A paragraph for each kind of problem, however many there are of it."""
        return summarise(self.problems)

    def overview(self) -> list[str]:
        """What was read, in a few lines."""
        study = self.study
        sizes = Counter(case.split for case in study.cases)
        parts = [f"{name} {sizes[name]:,}" for name in ("train", "val", "calibration", "test") if sizes[name]]
        groups = count(len({case.group for case in study.cases}), "group")
        raters = count(len(study.raters), "rater")
        return [
            f"{count(len(study.cases), 'case')} in {groups}: {', '.join(parts) or 'none usable'}",
            f"up to {raters} a case, anonymous" if study.anonymous else f"{raters}: {some(study.raters, 10)}",
            *(f"{item.name}, {len(item.classes)} classes: {some(item.classes, 12)}" for item in study.structures),
        ]

    def raise_errors(self) -> None:
        raise_errors(self.problems, self.study.source)


def inspect(
    data: str | Data,
    options: DataOptions,
    *,
    structures: Sequence[Structure] | None = None,
    split: str | None = None,
    seed: int = 0,
    progress: Progress = silent,
    literal: bool = False,
) -> Inspection:
    """Read every file of a study once, and report all its problems. Raises only if there is nothing to list.

    With `structures`, the masks are mapped to those classes. With `split`, only its cases are read and kept.
    With `literal`, a few stray pixels make a class and `anna.` is not `anna`, as when older checkpoints were made.
    """
    source = str(data if data is not None else options.masks)
    with without_collecting():
        listing = list_data(data, options)
        problems = listing.problems
        cases = gather(listing.rows, problems, literal)
        anonymous = panel.is_anonymous(cases, options.raters, listing.anonymous, problems)
        cases = panel.tidy_ratings(cases, anonymous, problems)
    if options.fill_gaps:
        cases = [replace(case, image=replace(case.image, fill_gaps=True)) for case in cases]
    if not cases and not any(problem.severity == "error" for problem in problems):
        cause = f"{source} gives no image with a mask."
        fix = f"Name each mask after its image, or give two patterns. {PATTERNS_EXAMPLE}"
        problems.append(Problem("error", "no cases", cause, fix))
    splits.check_groups(cases, problems)
    if split is not None and cases:
        cases = splits.only_split(list(map(with_form, cases)), split, seed, source, problems)

    survey = CrossCaseChecks(problems)
    mask_bytes = 0
    for done, (case, facts) in enumerate(zip(cases, facts_of(cases, options), strict=True), 1):
        if facts.read_as:
            case = replace(case, image=replace(case.image, form=facts.read_as))
        packed = facts.packed_masks if mask_bytes < _KEPT_MASK_BYTES else None
        mask_bytes += sum(len(layer) for mask in packed[1] for layer in mask) if packed else 0
        cases[done - 1] = replace(case, fingerprint=facts.digest, packed_masks=packed, voxels=facts.voxels)
        survey.add(case, facts)
        counting(progress, "Checking")(done, len(cases))
    if split is None:
        cases = splits.assign(cases, seed, problems)
    cases = splits.join_groups(cases)
    survey.compare(cases)
    if not anonymous and options.raters is None and survey.disjoint and all(survey.disjoint):
        problems.append(panel.raters_are_structures(cases))

    labelled = options.model_copy(update={"labels": options.labels or listing.labels})
    mappings = resolve(survey.masks, labelled, structures, problems, literal)
    cases, raters = panel.assign_raters(_by_structure(cases, mappings) if mappings else cases, anonymous, problems)
    if not anonymous and options.raters is None and structures is None:
        panel.check_sparse(cases, problems)
    codebooks = {mapping.structure.name: mapping.codebook for mapping in mappings}
    if structures is None:
        structures = [mapping.structure for mapping in mappings]
    elif cases and (absent := [structure.name for structure in structures if structure.name not in codebooks]):
        cause = f"{source} has no masks of {some(absent)}."
        problems.append(Problem("warning" if mappings else "error", "missing structure", cause))
    options = _with_strays(labelled, mappings)
    study = CheckedStudy(source, tuple(cases), raters, tuple(structures), anonymous, options, codebooks, listing.tables)
    problems.sort(key=lambda problem: SEVERITIES.index(problem.severity))
    return Inspection(study, tuple(problems), survey.thumbnails)


def _with_strays(options: DataOptions, mappings: Sequence[LabelMapping]) -> DataOptions:
    """Ignore stray values from now on: a model may meet them again in a split too small to show them as rare."""
    in_use = {key for mapping in mappings for key, index in mapping.codebook.classes.items() if index != IGNORE}
    strays = sorted({key for mapping in mappings for key in mapping.strays} - in_use)
    return DataOptions(**options.model_dump() | {"ignore": [*options.ignore, *strays]})


def _by_structure(cases: Sequence[Case], mappings: Sequence[LabelMapping]) -> list[Case]:
    """Give each mask a rating for every structure that it holds."""
    names: dict[str, list[str]] = {}
    for mapping in mappings:
        names.setdefault(mapping.listed, []).append(mapping.structure.name)
    kept = []
    for case in cases:
        ratings = [
            rating if name == rating.structure else replace(rating, structure=name)
            for rating in case.ratings
            for name in names.get(rating.structure, ())
        ]
        if ratings:
            kept.append(replace(case, ratings=tuple(ratings)))
    return kept
