import logging

import numpy as np
import pytest
from studies import write_study

from trustseg.study.cases import Structure
from trustseg.study.checks.inspection import inspect
from trustseg.study.joining import join_studies
from trustseg.study.loading import load_case
from trustseg.study.options import DataOptions

BINARY = Structure("ball", ("background", "ball"), (0, 255))
NAMED = Structure("ball", ("background", "rim", "core"), (0, 1, 2))
NUMBERED = Structure("ball", ("background", "class 1", "class 2"), (0, 1, 2))


def studied(folder, rim, core, labels=None, rater="anna"):
    def draw(inside, number):
        return {(rater, "ball"): np.where(inside > 3, core, rim * (inside > 0))}

    return inspect(write_study(folder, draw, (4, 1, 1)), DataOptions(labels=labels)).study


@pytest.mark.parametrize(
    ("known", "values", "labels", "classes", "rim_and_core"),
    [
        (BINARY, (1, 1), None, ("ball",), (1, 1)),
        (BINARY, (1, 2), None, ("ball", "class 2"), (1, 2)),
        (NAMED, (1, 2), None, ("rim", "core"), (1, 2)),
        (NAMED, (2, 1), "core=1, rim=2", ("rim", "core"), (1, 2)),
        (NAMED, (1, 2), "rim=1, vessel=2", ("rim", "core", "vessel"), (1, 3)),
        (NUMBERED, (2, 2), None, ("class 1", "class 2"), (2, 2)),
        (NUMBERED, (2, 7), None, ("class 1", "class 2", "class 7"), (2, 3)),
    ],
)
def test_classes_are_matched_by_name_or_else_by_value(tmp_path, known, values, labels, classes, rim_and_core):
    study = join_studies([studied(tmp_path, *values, labels)], [known])
    (structure,), (mask,) = study.structures, load_case(study, study.cases[0]).drawn["ball"]
    assert structure.classes[1:] == classes and len(set(structure.values)) == len(classes) + 1
    edge, *_ = inside = mask[mask.any(1)][len(mask[mask.any(1)]) // 2].nonzero()[0]
    row = mask[mask.any(1)][len(mask[mask.any(1)]) // 2]
    assert (row[edge], row[inside[len(inside) // 2]]) == rim_and_core


def test_each_study_is_read_its_own_way_and_the_same_image_is_one_group(tmp_path, caplog):
    first, second = studied(tmp_path / "a", 1, 2, "rim=1, core=2"), studied(tmp_path / "b", 9, 9, "core=9", "bo")
    with caplog.at_level(logging.WARNING, "trustseg"):
        study = join_studies([first, second])
    assert study.raters == ("anna", "bo") and len({case.name for case in study.cases}) == 12
    assert [case.name for case in study.cases[:6]] == [case.name for case in first.cases]
    assert len({case.group for case in study.cases}) == 6
    assert [np.unique(load_case(study, study.cases[at]).drawn["ball"]).tolist() for at in (0, 6)] == [[0, 1, 2], [0, 2]]
    assert [study.cases[at].unlabelled for at in (0, 6)] == [set(), {("ball", 1)}] and "shows rim" in caplog.text


def test_a_class_that_the_label_map_names_but_nobody_drew_is_unlabelled_and_judges_nothing(tmp_path):
    study = join_studies([studied(tmp_path, 1, 1, "rim=1, core=2")], [NAMED])
    assert {case.unlabelled for case in study.cases} == {frozenset({("ball", 2)})}
    assert not study.cases[0].backs_promises and load_case(study, study.cases[0]).panels() == {}
