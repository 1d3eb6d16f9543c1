"""Noticing other programs' changes without reading the whole folder."""

from trustseg.review import watching
from trustseg.review.watching import Watch


def test_a_look_covers_the_open_case_and_a_few_others_in_turn(predicted, monkeypatch):
    monkeypatch.setattr(watching, "CASES_PER_LOOK", 1)
    page = predicted.page()
    page.decide("a"), page.wait()
    watch = Watch(page.reviews)
    assert watch.list_has_changed() and not watch.list_has_changed()
    (predicted.out / "007/Segmentation.seg.nrrd").touch()
    (predicted.out / "corrections/ann/a/mask.png").write_bytes(b"saved in place")
    (predicted.out / "b/mask.png").write_bytes(b"saved in place")
    watch.in_view = "b"
    assert [sorted(watch.changed_cases()) for _ in range(4)] == [["007", "b"], ["a"], [], []]
    page.paint("b", 0, 1)
    assert watch.changed_cases() == ["b"]
    page.decide("b")
    assert watch.list_has_changed()
