from dataclasses import replace

import pytest
from study_samples import clean, files, manifest, noise, save

from trustseg.image import ImageRef
from trustseg.io.read import read_image
from trustseg.study.cases import Case, CheckedStudy, as_identity
from trustseg.study.checks.case_facts import fingerprint
from trustseg.study.roles import assign_roles, checkpoint_identities


def roles(**groups):
    cases = [
        Case(f"{split}{group}-{index}", ImageRef(()), (), f"{split}{group}", split)
        for split, count in groups.items()
        for group in range(count)
        for index in range(3)
    ]
    assigned = assign_roles(CheckedStudy("", tuple(cases), (), ()))
    return [{case.group for case in cases} for cases in (assigned.train, assigned.choose, assigned.calibrate)]


@pytest.mark.parametrize(("val", "choose", "calibrate"), [(5, 5, 0), (14, 14, 0), (15, 5, 10), (63, 32, 31)])
def test_no_group_both_chooses_and_calibrates_and_test_does_neither(val, choose, calibrate):
    train, choosing, calibrating = roles(train=4, val=val, test=7)
    assert (len(train), len(choosing), len(calibrating)) == (4, choose, calibrate)
    assert choosing | calibrating == {f"val{group}" for group in range(val)}


def test_a_calibration_split_is_used_as_given():
    _, choosing, calibrating = roles(train=4, val=40, calibration=2)
    assert (len(choosing), calibrating) == (40, {"calibration0", "calibration1"})


def copies(root, splits):
    """A study in which image n is listed once for each of `splits[n]`, under a name of its own."""
    rows = []
    for number, own in enumerate(splits):
        for copy, split in enumerate(own):
            save(root / f"{number}-{copy}.png", noise(number))
            rows.append(f"{number}-{copy}.png,m.png,{split}")
    return clean(manifest(files(root, masks=["m.png"]), "image,mask,split", *rows))


def test_copies_of_an_image_are_one_group_with_one_role(tmp_path):
    study = copies(tmp_path, [["train"], ["train", "val"], *[["val"] * 3] * 20])
    assigned = assign_roles(study)
    choose, calibrate = ({case.name.split("-")[0] for case in cases} for cases in (assigned.choose, assigned.calibrate))
    assert len({case.group for case in assigned.calibrate}) == len(calibrate) == len(choose) == 10
    assert choose | calibrate == {str(number) for number in range(2, 22)}


def test_a_copy_in_val_does_not_calibrate(tmp_path):
    assigned = assign_roles(copies(tmp_path, [["train"], ["val", "calibration"], ["calibration"]]))
    assert [case.name for case in assigned.calibrate] == ["2-0"]


def test_joining_groups_leaves_the_digest_of_a_checkpoint_alone(tmp_path):
    study = copies(tmp_path, [*[["train"] * 2] * 3, *[["val"] * 2] * 16])
    listed = replace(study, cases=tuple(replace(case, group=case.name, joined_from=None) for case in study.cases))
    before = assign_roles(listed)
    assert [case.name for case in assign_roles(study).train] == [case.name for case in before.train]
    images = [read_image(case.image) for case in before.train + before.choose]
    assert checkpoint_identities(study) == {as_identity(fingerprint(image)) for image in images}
