"""What each of the editor's tools makes of a mask, in any plane."""

from dataclasses import replace

import numpy as np
import pytest
from report_samples import box
from review_samples import EYE, heart
from scipy import ndimage

from trustseg.review.interpolation import interpolate
from trustseg.trust.faults import Fault
from trustseg.worklist.records import load_case, save_case

SHAPE = (12, 12, 12)


def made(page, op, **more):
    """The mask after an edit, which is then undone."""
    editor = page.reviews.editor("ann", page.reviews.worklist.cases()["scan"])
    before = editor.labels(0).copy()
    answer = page.edit("scan", op, **more)
    after = editor.labels(0).copy()
    page.edit("scan", "undo", target=answer["id"])
    assert np.array_equal(editor.labels(0), before)
    return after


def disc(radius, column=20):
    rows, columns = np.indices((41, 41))
    return (np.hypot(rows - 20, columns - column) <= radius).astype(np.uint8)


def test_outlines_between_two_discs_are_discs():
    between = interpolate(disc(4), disc(16), np.array([0.25, 0.5, 0.75]), (1, 1))
    for plane, radius in zip(between, (7, 10, 13), strict=True):
        assert (disc(radius - 0.6) <= plane).all() and (plane <= disc(radius + 0.6)).all()
    (ring,) = interpolate(disc(6) + disc(8), disc(14) + disc(18), np.array([0.5]), (1, 1))
    assert (ring[disc(9.4) > 0] == 2).all() and (ring[disc(12.4) > disc(10.6)] == 1).all()
    assert (ring[disc(12.4) > 0] > 0).all()
    for ends in ((disc(12), 0 * disc(1)), (0 * disc(1), disc(12))):
        (tapered,) = interpolate(*ends, np.array([0.5]), (1, 1))
        assert (disc(5) <= tapered).all() and (tapered <= disc(7)).all()


def test_classes_are_swapped_and_objects_relabelled_but_hidden_ones_never_change(project):
    mask, reader = heart(4), np.roll(heart(4), 3, 2)
    page = project.outline(mask, reader=reader).page()
    swapped, here = np.take([0, 3, 2, 1], mask), box(mask.shape, (2, 3)) > 0
    assert np.array_equal(made(page, "swap", classes=[1, 3]), swapped)
    assert np.array_equal(made(page, "swap", classes=[3, 1], axis=0, index=2), np.where(here, swapped, mask))
    assert np.array_equal(made(page, "relabel", at=[0, 20, 26], **{"class": 1}), np.take([0, 1, 2, 1], mask))
    assert np.array_equal(made(page, "reader"), reader)
    assert np.array_equal(made(page, "reader", axis=0, index=2), np.where(here, reader, mask))
    assert np.array_equal(made(page, "reader", **{"class": 3}), np.where(reader == 3, 3, mask * (mask != 3)))

    assert "hidden" in page.edit("scan", "swap", status=422, classes=[1, 3], hidden=[2, 3])["error"]
    others = mask > 1
    assert np.array_equal(made(page, "reader", hidden=[2, 3]), np.where(others, mask, reader == 1))
    assert np.array_equal(made(page, "runs", runs=[0, mask.size, 1], hidden=[2, 3]), np.where(others, mask, 1))
    assert np.array_equal(made(page, "remove", at=[0, 20, 26], hidden=[2, 3]), mask)

    effect = page.edit("scan", "remove", at=[0, 20, 26], plane=[0, 1])["effect"]
    assert effect["sizes"] == {"removed": pytest.approx(40 * (mask == 3).sum())}
    assert (effect["slices"], effect["voxel"][0], mask[tuple(effect["voxel"])]) == (4, 1, 3)
    assert page.edit("scan", "swap", status=422, classes=[1, 3], plane=[0, 4])


@pytest.mark.parametrize("axis", range(3))
def test_holes_cuts_and_slices_in_each_plane(project, axis):
    """Masks are written here as stacks of the planes in view."""
    tube, hole = box(SHAPE, (1, 11), (1, 8), (1, 11)), box(SHAPE, (2, 7), (3, 5), (3, 5))
    lesion = box(SHAPE, (7, 9), (9, 11), (2, 9))
    mask = tube - hole + lesion
    mask[9] = 0
    page = project.outline(np.moveaxis(mask, 0, axis)).page()

    def after(op, index, at=None, **more):
        place = {"at": np.insert(at, axis, index).tolist()} if at else {}
        return np.moveaxis(made(page, op, plane=[axis, index], **place, **more), axis, 0)

    assert np.array_equal(after("hole", 4, (3, 3), **{"class": 2}), mask + 2 * hole)
    assert np.array_equal(after("hole", 4, (3, 3), axis=axis), mask + hole * box(SHAPE, (4, 5)))
    assert np.array_equal(after("hole", 7, (8, 5)), mask)  # open at its sides

    cut = after("cut", 1, line=[[3, 7.5], [6, 7.5]])
    assert np.array_equal(cut, mask - tube * box(SHAPE, (1, 9), (0, 12), (7, 8)))
    slanted = after("cut", 1, line=[[2, 3], [7, 9]], axis=axis)
    assert ndimage.label(slanted[1], np.ones((3, 3)))[1] == 2 and np.array_equal(slanted[2:], mask[2:])
    assert np.array_equal(after("cut", 1, line=[[3, 3], [3, 3]]), mask)

    assert np.array_equal(after("neighbours", 9)[9, :8], tube[9, :8])
    assert np.array_equal(after("neighbours", 0), np.concatenate([mask[1:2], mask[1:]]))

    steps = []
    for index in (1, 10):  # widen the tube at both ends, by a new column
        stroke = np.flatnonzero(np.moveaxis(box(SHAPE, (index, index + 1), (1, 8), (0, 1)), 0, axis))
        runs = [number for at in stroke.tolist() for number in (at, 1, 1)]
        steps.append(page.edit("scan", "runs", runs=runs, plane=[axis, index])["id"])
    assert np.array_equal(after("interpolate", 5, steps=steps), box(SHAPE, (1, 11), (1, 8), (0, 11)) + lesion)


def test_interpolating_a_tumour_leaves_its_organ_and_other_tumours_alone(project):
    organ = box(SHAPE, (0, 12), (0, 11), (0, 11)) - box(SHAPE, (4, 6), (0, 1), (0, 11))
    tumour, other, leak = (
        box(SHAPE, *spans) for spans in ([(2, 9), (2, 5), (2, 5)], [(4, 6), (8, 10), (8, 10)], [(5, 6), (3, 4), (3, 8)])
    )
    page = project.outline(organ + other + leak).page()
    steps = []
    for index in (2, 8):
        stroke = np.flatnonzero(tumour * box(SHAPE, (index, index + 1))).tolist()
        steps.append(page.edit("scan", "runs", runs=[n for at in stroke for n in (at, 1, 2)], plane=[0, index])["id"])
    assert np.array_equal(made(page, "interpolate", steps=steps), organ + other + tumour)


@pytest.mark.parametrize(
    ("fault", "spoil"),
    [
        (Fault("shifted", ("heart",), offset=(-1, 3, -2)), lambda mask: np.roll(mask, (1, -3, 2), (0, 1, 2))),
        (Fault("mirrored", ("heart",), flips=(2,)), lambda mask: mask[..., ::-1]),
        (Fault("mirrored", ("heart",), transposed=(1, 2), flips=(2,)), lambda mask: np.rot90(mask, 1, (1, 2))),
    ],
)
def test_a_named_fault_is_mended(project, fault, spoil):
    mask = heart(3) * box((3, 40, 40), (0, 2), (0, 24))
    assert np.array_equal(made(project.outline(spoil(mask), fault=fault).page(), "mend"), mask)


def test_a_swap_between_structures_is_one_step(project):
    disc, spot = box(SHAPE, (0, 4)) + 2 * box(SHAPE, (4, 6)), box(SHAPE, (8, 9))
    fault = Fault("swapped", ("disc", "spot"), moves=(("disc", 2, "spot", 1), ("spot", 1, "disc", 2)))
    page = project.outline(disc, spot, structures=EYE, fault=fault).page()
    assert page.edit("scan", "mend", id="once") == page.edit("scan", "mend", id="once")
    assert np.array_equal(page.volume("scan"), (disc == 1) + 2 * spot)
    assert np.array_equal(page.volume("scan", structure=1), disc == 2)
    assert len(page.get("case", case="scan").json()["history"]) == 1
    assert project.page().edit("scan", "undo", target="once")["corrected"] == []


def test_lesions_are_measured_down_to_the_last_ones_removal(project):
    page = project.outline(heart(2)).page()
    record = load_case(project.out, "scan")
    save_case(project.out, replace(record, lesions=({"label": "left ventricle"},)))
    page.edit("scan", "remove", at=[0, 20, 26], axis=0)
    ((left,),) = page.get("lesions", case="scan").json().values()
    assert left["voxel"] == [1, 20, 26] and left["size"][0] == pytest.approx(40 * (heart(1) == 3).sum())
    page.edit("scan", "remove", at=[1, 20, 26])
    assert page.get("lesions", case="scan").json() == {"left ventricle": []}
