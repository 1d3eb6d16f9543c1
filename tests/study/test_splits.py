from collections import Counter
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from study_samples import clean, files, look, manifest, outline

from trustseg.errors import InputError
from trustseg.image import ImageRef
from trustseg.study.cases import Case
from trustseg.study.listing.inputs import find_inputs
from trustseg.study.splits import assign


def cases_of(groups, splits=None):
    return [Case(str(n), ImageRef(()), (), str(group), splits and splits[n]) for n, group in enumerate(groups)]


def split(cases, digests=None, seed=0):
    cases = [replace(case, fingerprint=(digests or {}).get(case.name)) for case in cases]
    return {case.name: case.split for case in assign(cases, seed, [])}


@given(st.lists(st.integers(0, 12), min_size=1, max_size=40), st.integers(0, 99))
def test_groups_stay_whole_and_no_split_is_empty_that_could_be_filled(groups, seed):
    cases = cases_of(groups)
    made = split(cases, seed=seed)
    assert len({(case.group, made[case.name]) for case in cases}) == len(set(groups))
    assert set(made.values()) == set(["train", "val", "test"][: len(set(groups))])
    assert made == split(cases[::-1], seed=seed)


def test_shares_seeds_and_stability():
    made = split(cases_of(range(200)))
    assert Counter(made.values()) == {"train": 140, "val": 30, "test": 30}
    assert made != split(cases_of(range(200)), seed=1)
    grown = split(cases_of(range(210)))
    assert sum(grown[name] != made[name] for name in made) <= 6


def test_duplicate_images_never_straddle_splits():
    made = split(cases_of(range(40)), {str(n): bytes([n % 20]) for n in range(40)})
    assert all(made[str(n)] == made[str(n + 20)] for n in range(20))


def test_val_is_carved_from_train_only():
    made = split(cases_of(range(30), ["train"] * 20 + ["test"] * 10))
    assert Counter(made.values()) == {"train": 17, "val": 3, "test": 10}
    assert {made[str(n)] for n in range(20, 30)} == {"test"}


def test_one_case_holds_all_its_masks_and_a_patient_is_in_one_split(tmp_path):
    files(tmp_path, [f"{n}.png" for n in range(6)], [f"{rater}.png" for rater in "abc"])
    rows = [f"{n}.png,p{max(n, 1)},{rater},{rater}.png" for n in range(6) for rater in "abc"]
    table = manifest(tmp_path, "image,patient,rater,mask", *rows)
    for seed in range(5):
        study = clean(table, seed=seed)
        assert outline(study) == {str(n): ["a", "b", "c"] for n in range(6)}
        assert study.cases[0].split == study.cases[1].split
        names = [case.name for case in study.split("test")]
        assert list(outline(clean(table, split="test", seed=seed))) == names
        assert [name for name, _ in find_inputs([table], "test", seed=seed)] == names


def test_only_the_chosen_split_is_read(tmp_path):
    files(tmp_path, ["a.png"], ["m.png"])
    table = manifest(tmp_path, "image,mask,split", "a.png,m.png,test", "gone.png,m.png,train")
    assert list(outline(clean(table, split="Test"))) == ["a"]
    with pytest.raises(InputError, match="Choose one of: test, train"):
        look(table, split="tset")
