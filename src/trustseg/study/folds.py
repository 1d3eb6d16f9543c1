"""Cross-validation by group."""

import hashlib
from collections import Counter
from dataclasses import replace

from trustseg.errors import InputError
from trustseg.study.cases import Study
from trustseg.study.problems import count
from trustseg.study.splits import assign, tied_groups


def make_folds(study: Study, folds: int) -> list[Study]:
    """The study, split anew for each fold. Every case is in test once, and val is cut from the rest.

    Cases of one group, or with the same pixels, stay together. The order of the cases plays no part.
    """
    digests = {case.name: case.fingerprint for case in study.cases if case.fingerprint}
    units = tied_groups(study.cases, digests)
    sizes = Counter(units[case.group] for case in study.cases)
    if len(sizes) < folds:
        cause = f"{study.source} has {count(len(sizes), 'separate group')}, too few for {folds} folds."
        raise InputError(cause, "Give fewer --folds, or add cases from other groups.")
    fold_of, filled = {}, [0] * folds
    for unit in sorted(sizes, key=lambda unit: (-sizes[unit], hashlib.sha256(unit.encode(errors="replace")).digest())):
        fold_of[unit] = filled.index(min(filled))
        filled[fold_of[unit]] += sizes[unit]
    studies = []
    for fold in range(folds):
        cases = [replace(case, split="test" if fold_of[units[case.group]] == fold else "train") for case in study.cases]
        studies.append(replace(study, cases=tuple(assign(cases, digests, fold, []))))
    return studies
