"""The audit object by object, with simulated raters."""

import json

import numpy as np
import pytest
from report_samples import box
from studies import write_study

from trustseg.raters.audit import Auditor
from trustseg.raters.findings import RaterObjects

SHAPE = (32, 32)
LARGE = box(SHAPE, (0, 24), (0, 24))
SMALL = [box(SHAPE, (26, 29), (start, start + 3)) for start in range(0, 30, 5)]
ALL = LARGE + sum(SMALL)


def audit(panels, names="abcde", **options):
    auditor = Auditor(quick=True, **options)
    for number, masks in enumerate(panels):
        auditor.add(f"case{number}", "lesion", np.uint8(masks), names[: len(masks)])
    return auditor.result().structures[0]


def test_objects_are_counted_by_who_marked_them():
    split, speck = LARGE * (1 - box(SHAPE, (9, 11), (0, 24))), box(SHAPE, (0, 2), (28, 30))
    panel = [LARGE + SMALL[0] + SMALL[1], split + SMALL[0] + speck, LARGE + SMALL[2], LARGE + SMALL[0] + SMALL[2]]
    result = audit([panel, [0 * ALL] * 4, [ALL]])
    assert (result.objects, result.unanimous_objects) == (4, 1)
    assert [rater.objects for rater in result.raters] == [
        RaterObjects(3, 1, 2 / 7, 1, ("case0",)),
        RaterObjects(3, 1, 2 / 7, 0, ("case0",)),
        RaterObjects(2, 1, 2 / 8, 0, ("case0",)),
        RaterObjects(2, 0, 3 / 8, 0, ()),
    ]
    anonymous = audit([panel], anonymous=True)
    assert (anonymous.objects, anonymous.unanimous_objects, anonymous.raters) == (4, 1, ())


def test_a_lesion_inside_an_organ_is_an_object_of_its_own():
    organ = box((8, 12, 12), (1, 7), (1, 11), (1, 11))
    both = organ + box(organ.shape, (2, 4), (2, 4), (2, 4))
    (outlier,) = audit([[both, organ, both]] * 5).outliers
    assert (outlier.name, outlier.objects.missed, outlier.objects.expected) == ("b", 5, 10)


def test_an_ignored_object_is_not_missed():
    ignoring = LARGE + 255 * box(SHAPE, (27, 32), (0, 32))
    result = audit([[ALL, ALL, ignoring]] * 6)
    assert (result.outliers, result.objects, result.unanimous_objects) == ((), 42, 42)
    assert audit([[ALL, ignoring]]).objects == result.raters[2].objects.expected / 6 == 1


def test_scraps_of_thin_lines_are_no_objects():
    scraps = box(SHAPE, (26, 27), (0, 7)) + box(SHAPE, (0, 20), (28, 30))
    result = audit([[LARGE + scraps, LARGE]] * 5)
    assert (result.objects, result.outliers) == (5, ())


def test_two_raters_share_the_suspicion():
    (outlier,) = audit([[ALL, LARGE]] * 5).outliers
    assert outlier.name == "b" and "the other may be marking too many" in outlier.explanation


def test_a_numbered_rater_may_be_a_slot():
    named, numbered = (audit([[ALL, ALL, LARGE]] * 5, names).outliers[0].explanation for names in ("abc", "012"))
    assert "--raters anonymous" in numbered and "--raters" not in named


def test_a_few_bad_cases_name_nobody():
    assert audit([[ALL, ALL, LARGE]] * 4).outliers == audit([[ALL, ALL, LARGE]] * 3 + [[ALL] * 3] * 9).outliers == ()


@pytest.mark.parametrize(("raters", "chance"), [(2, 0.1), (3, 0.05), (4, 0.4)])
def test_raters_who_all_miss_some_raise_no_alarm(raters, chance):
    seen = np.random.default_rng(0).random((20, raters, len(SMALL))) > chance
    result = audit(LARGE + np.tensordot(seen, SMALL, 1))
    assert result.outliers == () and all(rater.objects.missed for rater in result.raters)


def test_check_names_a_rater_who_misses_every_small_lesion(run, tmp_path):
    def draw(inside, number):
        return {(rater, "lesion"): LARGE if rater == "R&D" else ALL for rater in ("a", "b", "R&D")}

    result = run("check", write_study(tmp_path, draw, (6, 0, 0)), "--out", tmp_path / "out")
    said = " ".join(result.output.split())
    assert "R&D stands out: Misses 36 of the 42 objects" in said and "typically 9 pixels, against 576" in said
    page = (tmp_path / "out/report.html").read_text(encoding="utf-8")
    assert "1 unusual rater" in page and "<td>86%</td>" in page and "R&D" not in page
    rater = json.loads((tmp_path / "out/audit.json").read_text())["structures"][0]["raters"][0]
    assert rater["dice"] == pytest.approx(1152 / 1206) and rater["objects"]["cases"] == ["c00", "c01", "c02"]
