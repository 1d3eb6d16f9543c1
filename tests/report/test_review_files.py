import base64
import subprocess
import sys
import tracemalloc
import zlib
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from image_samples import OBLIQUE, ramp, save_dicom
from report_samples import box, row, structure, view

from trustseg.geometry import Geometry
from trustseg.image import Image, ImageRef
from trustseg.io.read import read_image
from trustseg.report.display import Display, IntensityWindow, find_doubt
from trustseg.report.figures import figure_png, plot_case
from trustseg.report.rendering import hide_paths
from trustseg.report.review.packing import pack_case, pack_plane
from trustseg.report.review.page import ReviewPages, remaining_dice
from trustseg.report.views import StructureView

MASK = box((32, 32), (4, 12), (4, 12))


def test_a_packed_plane_comes_back_exactly():
    plane = np.random.default_rng(0).integers(0, 256, (9, 7)).T
    differences = np.frombuffer(zlib.decompress(base64.b64decode(pack_plane(plane))), np.uint8)
    assert np.array_equal(np.cumsum(differences).reshape(7, 9) % 256, plane)
    assert pack_plane(0 * plane) is None


def test_a_mask_alone_is_shown_without_any_map_or_doubt():
    shown = view("case", structure(MASK))
    shown = replace(shown, structures=(StructureView("ball", ("background", "ball"), MASK),))
    (packed,) = pack_case(shown)
    (described,), (planes,) = packed["structures"], packed["planes"]
    assert (described["maps"], described["samples"], described["doubt"]["centre"]) == ([], [], None)
    assert list(planes) == ["mask"]
    assert [text.get_text() for panel in plot_case(shown).axes for text in panel.texts] == ["Not known"] * 3


def test_remaining_dice_leaves_out_unknown_values():
    reviewed, left = remaining_dice([0.2, np.nan, 0.6, 1.0])
    assert reviewed.tolist() == [0, 0.25, 0.5, 0.75]
    assert left == pytest.approx([0.6, 0.8, 0.8, 1.0])


def test_doubt_prefers_a_patch_to_a_stray_pixel():
    doubtful = box((5, 256, 256), (3, 4), (40, 60), (200, 220)).astype(float)
    doubtful[1, 100, 100] = 2
    shown = view("case", structure(box(doubtful.shape, (0, 1)), doubtful))
    doubt = find_doubt(shown.structures[0], Display(shown.image))
    assert doubt.slice == 3
    assert doubt.centre == pytest.approx((50, 210), abs=1.01)


def test_without_doubt_a_volume_opens_on_the_structure():
    shown = view("case", structure(box((9, 8, 8), (6, 7))))
    doubt = find_doubt(shown.structures[0], Display(shown.image))
    assert (doubt.slice, doubt.centre) == (6, None)


def test_soft_tissue_keeps_its_contrast_among_256_levels():
    random = np.random.default_rng(0)
    parts = np.full(4000, -3024), random.normal(-1000, 10, 8000), random.normal(40, 30, 3900), np.full(100, 1500)
    array = np.concatenate(parts).astype(np.int16).reshape(1, 160, 100)
    display = Display(view("ct", structure(box((160, 100))), array=array, modality="CT").image)
    window, tissue = IntensityWindow.measure(display.channels()[0], display), np.arange(0, 80)
    assert window.limits[0] == -1024
    assert np.abs(window.levels[window.codes(tissue)] - tissue).max() <= 5


@pytest.mark.parametrize("channels", [1, 2, 3, 4])
@pytest.mark.parametrize("value", [0, 7, -1e-7, np.nan, np.inf, True, np.float16(3)])
def test_odd_images_still_get_a_picture(tmp_path, channels, value):
    shown = view("case", structure(MASK, np.full(MASK.shape, np.nan)), array=np.full((channels, 32, 32), value))
    ReviewPages(tmp_path).add(shown)
    described = next(pack_case(shown))["channels"]
    assert len(described) == (1 if channels == 3 else channels)
    assert all(channel["window"][0] < channel["window"][1] for channel in described)


def test_a_huge_picture_is_thinned_without_a_copy():
    shape = (20_000, 300)
    zeros = np.broadcast_to(np.float32(0), shape)
    part = StructureView("s", ("0", "1"), zeros != 0, np.broadcast_to(zeros, (2, *shape)), zeros, zeros)
    shown = view("slide", part, geometry=Geometry(shape, (0.5, 0.5)), array=zeros[None])
    next(pack_case(view("imports come first", structure(MASK))))
    tracemalloc.start()
    described = next(pack_case(shown))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (described["shape"], described["pixel"]) == ((1, 2000, 300), (5.0, 0.5))
    assert peak < 4 * zeros.size


def test_a_second_run_removes_only_the_pictures_it_no_longer_lists(tmp_path):
    for names in (["A", "a", "../b"], ["a"]):
        pages = ReviewPages(tmp_path)
        for name in names:
            pages.add(view(name, structure(MASK)))
        (tmp_path / "report" / "mine.js").touch()
        pages.finish([row(name) for name in names], [], [], "model")
        assert len(list(tmp_path.glob("report/*.js"))) == len(names) + 1


def test_slices_have_their_files_numbers_and_the_patients_sides(tmp_path):
    for height, number in enumerate((44, 43, 41)):
        save_dicom(tmp_path / f"{height}.dcm", ramp(4, 5), height, InstanceNumber=number)
    series = Display(read_image(ImageRef((tmp_path,))))
    assert (series.slice_numbers(), series.slice_label(2)) == ([44, 43, 41], "slice 41 of 44")
    upside_down = OBLIQUE @ np.diag([1, 1, -1, 1])
    volume = Display(Image(ramp(1, 2, 3, 4), Geometry.placed((2, 3, 4), upside_down, columns_first=True)))
    assert [volume.slice_numbers(axis) for axis in range(3)] == [[4, 3, 2, 1], [3, 2, 1], [1, 2]]
    assert series.courses() == volume.courses() == ["IS", "AP", "RL"]
    assert Display(Image(ramp(1, 2, 3, 4), Geometry((2, 3, 4)))).courses() is None


@pytest.mark.parametrize(
    ("low", "modality", "is_ct"), [(-1000, None, True), (-90, None, True), (0, None, False), (-1000, "MR", False)]
)
def test_ct_is_known_by_its_air_or_fat(low, modality, is_ct):
    array = np.where(MASK, low, 60).astype(np.int16)[None]
    assert Display(Image(array, Geometry(MASK.shape), modality=modality)).is_ct == is_ct


def test_maps_that_are_not_known_are_neither_packed_nor_plotted():
    part = replace(structure(MASK, references=iter([("$model", MASK.T)])), epistemic=None)
    figure = plot_case(view("case", part))
    assert [text.get_text() for panel in figure.axes for text in panel.texts] == ["Not known"]
    assert [text.get_text() for text in figure.axes[0].get_legend().get_texts()] == ["lesion", "$model"]
    assert figure_png(figure).startswith(b"\x89PNG")
    assert set(next(pack_case(view("case", part)))["planes"][0]) == {"mask", "probability/1", "aleatoric"}


def test_nothing_says_where_the_files_were(tmp_path):
    source = tmp_path / "private" / "site" / "scans" / "a.dcm"
    pages = ReviewPages(tmp_path)
    pages.add(view("a\udcff", structure(MASK), source=ImageRef((source,)), notes=(f"Read {source}",)))
    pages.finish([row("a\udcff")], [], [(str(source), f"{source} is cut short: \udcff")], str(source.parent / "model"))
    written = "".join(path.read_text(encoding="utf-8") for path in tmp_path.rglob("*.*"))
    assert "scans/a.dcm is cut short" in written
    assert "private" not in written


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        (
            "/srv/a/masks/1.png is 5×5, but /srv/a/scans/1.png is not.",
            "…/masks/1.png is 5×5, but …/scans/1.png is not.",
        ),
        ("'/srv/My Study 2/scans/1.png' differs from masks/1.png", "'…/scans/1.png' differs from masks/1.png"),
        (r"C:\Users\some one\data\scans\1.png is empty", "…/scans/1.png is empty"),
        (r"\\server\share\scans\1.png", "…/scans/1.png"),
        ("0/255 masks, 3 / 4 and/or https://example.org/a/b/c", "0/255 masks, 3 / 4 and/or https://example.org/a/b/c"),
    ],
)
def test_absolute_paths_are_shortened(text, shown):
    assert hide_paths(text) == shown


def test_paths_under_the_working_folder_become_relative(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert hide_paths(Path.cwd() / "a" / "b" / "c.png") == str(Path("a/b/c.png"))


def test_the_pages_need_no_torch():
    modules = ", ".join(f"trustseg.report.{name}.page" for name in ("review", "check", "evaluation", "training"))
    subprocess.run([sys.executable, "-c", f"import sys, {modules}; sys.exit('torch' in sys.modules)"], check=True)
