"""Making one study of several, whose structures and classes go on from those of an earlier model."""

import logging
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from trustseg.io.names import unique_names
from trustseg.study.cases import DEFAULT_STRUCTURE, Case, CheckedStudy, Rating, Structure
from trustseg.study.listing.raters import assign_raters
from trustseg.study.listing.rows import loosely
from trustseg.study.loading import load_case
from trustseg.study.options import class_name, label_key
from trustseg.study.problems import Problem, raise_errors, some
from trustseg.study.splits import join_groups

log = logging.getLogger(__name__)


def join_studies(
    studies: Sequence[CheckedStudy], known: Sequence[Structure] = (), anonymous: bool = False
) -> CheckedStudy:
    """Make one study of several. The `known` structures and classes keep their places, and cases their splits."""
    structures = list(known)
    parts = [_mapped_onto(structures, study) for study in studies]
    taught = {(structure.name, index) for structure in known for index in range(1, len(structure.classes))}
    taught = taught.union(*(labelled for _, labelled in parts))
    cases = []
    for study, (part, labelled) in zip(studies, parts, strict=True):
        cases += _with_unlabelled(part, taught - labelled, structures, study.source)
    for name in sorted({s.name for s in known} - {rating.structure for case in cases for rating in case.ratings}):
        log.warning("No mask shows %s, so nothing is promised. Give the study that it was trained on too.", name)
    _warn_of_namesakes(studies)
    cases = join_groups(_with_common_groups(_with_distinct_names(cases)))
    anonymous = anonymous or any(study.anonymous for study in studies)
    problems: list[Problem] = []
    cases, raters = assign_raters(cases, anonymous, problems)
    source = " and ".join(study.source for study in studies)
    raise_errors(problems, source)
    tables = tuple(table for study in studies for table in study.tables)
    return CheckedStudy(source, tuple(cases), raters, tuple(structures), anonymous, studies[0].options, {}, tables)


def _mapped_onto(structures: list[Structure], study: CheckedStudy) -> tuple[list[Case], set[tuple[str, int]]]:
    """Extend `structures` by a study's. Return its cases in their terms, and the classes that it outlines."""
    names, codebooks, places = {}, {}, {}
    labelled = set()
    drawn = _drawn_classes(study)
    for added in study.structures:
        at = _place(added, structures, alone=len(study.structures) == 1)
        structures[at], indices = _extended(structures[at], added)
        name = names[added.name] = structures[at].name
        places[name] = {added.classes[index]: place for index, place in indices.items()}
        labelled |= {(name, indices[index]) for index in drawn[added.name]}
        codebooks[name] = study.codebooks[added.name].renumbered(indices)
    cases = []
    for case in study.cases:
        ratings = tuple(replace(rating, structure=names[rating.structure]) for rating in case.ratings)
        unlabelled = _unlabelled_by_all(ratings, places)
        cases.append(replace(case, ratings=ratings, reading=(study.options, codebooks), unlabelled=unlabelled))
    return cases, labelled


def _with_distinct_names(cases: list[Case]) -> list[Case]:
    """Rename each repeat of a name, and leave the first as it is."""
    seen = set()
    renamed = []
    for case, unique in zip(cases, unique_names(case.name for case in cases), strict=True):
        renamed.append(replace(case, name=unique) if case.name in seen else case)
        seen.add(case.name)
    return renamed


def _warn_of_namesakes(studies: Sequence[CheckedStudy]) -> None:
    """A case without a group is its own, so two that share a name count as one patient. That could be chance."""
    images: dict[str, set[bytes | None]] = {}
    for study in studies:
        for case in study.cases:
            if case.listed_group == case.name:
                images.setdefault(loosely(case.name), set()).add(case.fingerprint)
    if shared := [name for name, fingerprints in images.items() if len(fingerprints) > 1]:
        log.warning(
            "Different images of one name count as one patient: %s. If they are not, give each its own group in a "
            "manifest. For corrections, that is the manifest of predict.",
            some(shared),
        )


def _with_common_groups(cases: list[Case]) -> list[Case]:
    """Keep a patient in one group, where the studies spell the name differently or one has joined it to another."""
    first: dict[str, str] = {}
    return [replace(case, group=first.setdefault(loosely(case.listed_group), case.group)) for case in cases]


def _place(added: Structure, structures: list[Structure], alone: bool) -> int:
    """Find a structure among `structures`, appending it if it is new. An unnamed one matches a sole other one."""
    keys = [label_key(structure.name) for structure in structures]
    if label_key(added.name) in keys:
        return keys.index(label_key(added.name))
    if alone and len(structures) == 1 and DEFAULT_STRUCTURE in (added.name, structures[0].name):
        return 0
    structures.append(added)
    return len(structures) - 1


def _extended(known: Structure, added: Structure) -> tuple[Structure, dict[int, int]]:
    """`known` with the classes that only `added` has, and the index there of each of `added`'s."""
    indices = {0: 0}
    for index in range(1, len(added.classes)):
        if (found := _same_class(known, added, index)) is None or found in indices.values():
            found, value = len(known.classes), added.values[index]
            name = class_name(str(value)) if _unnamed(added, index) else added.classes[index]
            value = max(known.values) + 1 if value in known.values else value
            known = Structure(known.name, (*known.classes, name), (*known.values, value))
        indices[index] = found
    return known, indices


def _same_class(known: Structure, added: Structure, index: int) -> int | None:
    """Find a class in `known` by its name, or if either has none, by its value. For two classes, 1 equals 255."""
    names = [label_key(name) for name in known.classes]
    if not _unnamed(added, index) and label_key(added.classes[index]) in names:
        return names.index(label_key(added.classes[index]))
    for place in range(1, len(names)):
        values = {known.values[place], added.values[index]}
        binary = 2 in (len(names), len(added.classes)) and place == index == 1 and values <= {1, 255}
        if (_unnamed(added, index) or _unnamed(known, place)) and (len(values) == 1 or binary):
            return place
    return None


def _unnamed(structure: Structure, index: int) -> bool:
    return structure.classes[index] in (structure.name, class_name(str(structure.values[index])))


def _drawn_classes(study: CheckedStudy) -> dict[str, set[int]]:
    """For each structure, the foreground classes that the study outlines.

    A label map may name classes that nobody drew. A reviewer saw every class of the model, also those left empty.
    """
    unseen = {structure.name: set(range(1, len(structure.classes))) for structure in study.structures}
    drawn = {name: set(classes) for name, classes in unseen.items()}
    if all(case.reviewed for case in study.cases):
        return drawn
    for case in study.cases:
        if names := {rating.structure for rating in case.ratings if unseen[rating.structure]}:
            loaded = load_case(study, case)
            for name in names:
                unseen[name] -= set(np.unique(loaded.drawn[name]).tolist())
    return {name: classes - unseen[name] for name, classes in drawn.items()}


def _unlabelled_by_all(ratings: Sequence[Rating], places: dict[str, dict[str, int]]) -> frozenset[tuple[str, int]]:
    """Find the classes that none of a case's masks could show. `places` has each structure's classes' indices."""
    return frozenset(
        (rating.structure, places[rating.structure][name])
        for rating in ratings
        for name in rating.unlabelled & places[rating.structure].keys()
        if all(name in other.unlabelled for other in ratings if other.structure == rating.structure)
    )


def _with_unlabelled(
    cases: list[Case], absent: set[tuple[str, int]], structures: Sequence[Structure], source: str
) -> list[Case]:
    """Note in each case of one study which of the `absent` classes belong to a structure that it has a mask of."""
    marked = []
    for case in cases:
        rated = {rating.structure for rating in case.ratings}
        marked.append(replace(case, unlabelled=case.unlabelled | {pair for pair in absent if pair[0] in rated}))
    classes = {structure.name: structure.classes for structure in structures}
    if lacking := sorted({classes[name][index] for case in marked for name, index in case.unlabelled & absent}):
        log.warning(
            "No mask of %s shows %s, so that counts as unlabelled there, and those cases back no promise. If their "
            "images truly have none, list them in one study with cases that do.",
            source,
            some(lacking),
        )
    return marked
