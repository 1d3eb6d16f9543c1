from collections import Counter
from dataclasses import replace

import pytest
from studies import write_study

from trustseg import InputError
from trustseg.study.checks.inspection import inspect
from trustseg.study.options import DataOptions
from trustseg.study.splits import make_folds


@pytest.fixture(scope="module")
def grouped(tmp_path_factory):
    """Ten groups of two cases. The first and the last group hold the same image."""
    study = inspect(write_study(tmp_path_factory.mktemp("folds"), splits=(12, 4, 4)), DataOptions()).study
    cases = [replace(case, group=f"patient {number // 2}") for number, case in enumerate(study.cases)]
    return replace(study, cases=(*cases[:-1], replace(cases[-1], fingerprint=cases[0].fingerprint)))


def test_every_case_is_held_out_once_with_its_group_and_its_copies(grouped):
    folds = make_folds(grouped, 3)
    assert Counter(case.name for fold in folds for case in fold.split("test")) == Counter(c.name for c in grouped.cases)
    assert sorted(len(fold.split("test")) for fold in folds) == [6, 6, 8]
    for fold in folds:
        assert fold.split("train") and fold.split("val")
        assert len({(case.group, case.split) for case in fold.cases}) == 10
        assert fold.cases[0].split == fold.cases[-1].split


def test_the_order_of_the_cases_plays_no_part(grouped):
    backwards = make_folds(replace(grouped, cases=grouped.cases[::-1]), 4)
    assert [fold.cases[::-1] for fold in backwards] == [fold.cases for fold in make_folds(grouped, 4)]


def test_more_folds_than_groups_are_refused(grouped):
    with pytest.raises(InputError, match="9 separate groups, too few for 10 folds"):
        make_folds(grouped, 10)
