import pytest

from trustseg.data.study import Case, Study
from trustseg.io.image import ImageRef
from trustseg.training.roles import assign_roles


def roles(**groups):
    cases = [
        Case(f"{split}{group}-{index}", ImageRef(()), (), f"{split}{group}", split)
        for split, count in groups.items()
        for group in range(count)
        for index in range(3)
    ]
    assigned = assign_roles(Study("", tuple(cases), (), ()))
    return [{case.group for case in cases} for cases in (assigned.train, assigned.choose, assigned.calibrate)]


@pytest.mark.parametrize(("val", "choose", "calibrate"), [(5, 5, 0), (14, 14, 0), (15, 5, 10), (63, 32, 31)])
def test_no_group_both_chooses_and_calibrates_and_test_does_neither(val, choose, calibrate):
    train, choosing, calibrating = roles(train=4, val=val, test=7)
    assert (len(train), len(choosing), len(calibrating)) == (4, choose, calibrate)
    assert choosing | calibrating == {f"val{group}" for group in range(val)}


def test_a_calibration_split_is_used_as_given():
    _, choosing, calibrating = roles(train=4, val=40, calibration=2)
    assert (len(choosing), calibrating) == (40, {"calibration0", "calibration1"})
