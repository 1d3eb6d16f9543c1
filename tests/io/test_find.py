from dataclasses import replace

import PIL.Image
import pytest
from hypothesis import given
from hypothesis import strategies as st
from image_samples import ramp, save_dicom, save_itk, save_series

from trustseg.errors import InputError
from trustseg.io.find import find_images
from trustseg.io.formats import dicom_series
from trustseg.io.names import folded, safe_name, stem, unique_names
from trustseg.io.read import read_image


def pictures(root, *names, mode="L"):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        PIL.Image.new(mode, (4, 3)).save(root / name, "PNG")
    return root


def names(*inputs, **options):
    return [name for name, _ in find_images(inputs, **options)]


def test_a_folder_gives_its_images_and_the_damaged_ones(tmp_path):
    pictures(tmp_path, "a.png", "deep/er/bare", ".hidden.png", ".git/x.png", "__MACOSX/a.png")
    save_itk(tmp_path / "b.mhd", ramp(3, 4))
    save_itk(tmp_path / "c.hdr", ramp(3, 4))
    for name in ("notes.txt", "broken.JPG"):
        (tmp_path / name).write_text("text")
    (tmp_path / "deep" / "circle").symlink_to(tmp_path)
    assert names(tmp_path) == ["a", "b", "broken", "c", "bare"]


def test_named_files_are_always_returned_but_only_once(tmp_path):
    pictures(tmp_path, "a.png")
    assert names(tmp_path / "missing.txt", tmp_path / "a.png", tmp_path, tmp_path / "x/../a.png") == ["missing", "a"]


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        (["p1/t1/scan.png", "p2/t1/scan.png", "p2/other.png"], ["p1-scan", "p2-scan", "other"]),
        (["a/scan.png", "b/SCAN.png"], ["a-scan", "b-SCAN"]),
        (["scan.png", "scan.jpg"], ["scan-png", "scan-jpg"]),
        (["scan.png", "Scan.png"], ["scan", "Scan-2"]),
        (["a/x.png", "b/x.png", "a-x.png"], ["a-x", "b-x", "a-x-2"]),
        (["Report.png", "review.csv.png", "...png"], ["_Report", "_review.csv", "__"]),
    ],
)
def test_names_are_distinct(tmp_path, files, expected):
    assert names(*(tmp_path / file for file in files)) == expected


def test_each_dicom_series_is_one_case_and_is_searched_for_once(tmp_path, monkeypatch):
    for number in (3, 4):
        fields = {"series": f"1.{number}", "SeriesNumber": number, "PatientID": "secret"}
        save_series(tmp_path / "both", ramp(number, 6, 8), [0, 1, 2, 3], f"S{number}", **fields)
    save_series(tmp_path / "one", ramp(3, 6, 8), [0, 1, 3])
    save_dicom(tmp_path / "one" / "seg.dcm", ramp(6, 8), Modality="SEG")
    for name in ("left.dcm", "right.dcm"):
        save_dicom(tmp_path / "xray" / name, ramp(6, 8), ImagePositionPatient=None)
    found = dict(find_images([tmp_path]))
    assert list(found) == ["both-series3", "both-series4", "one", "left", "right"]
    assert read_image(replace(found["one"], fill_gaps=True)).geometry.shape == (4, 6, 8)
    opened, read = [], dicom_series.read_dataset
    monkeypatch.setattr(dicom_series, "read_dataset", lambda path: opened.append(path) or read(path))
    assert read_image(found["both-series3"]).geometry.shape == (3, 6, 8)
    assert len(opened) == 3


def test_channel_files_are_joined_and_a_missing_one_is_named(tmp_path):
    pictures(tmp_path, "a_0000.png", "a_0001.png", "b_0001.png")
    found = dict(find_images([tmp_path], channels=2))
    assert read_image(found["a"]).array.shape == (2, 3, 4)
    with pytest.raises(InputError, match=r"b_0000\.png does not exist"):
        read_image(found["b"])
    assert names(tmp_path) == ["a_0000", "a_0001", "b_0001"]


def test_colour_frames_are_not_channels(tmp_path):
    frames = [f"frame_000{number}" for number in range(3)]
    assert names(pictures(tmp_path, *(f"{frame}.png" for frame in frames), mode="RGB"), channels=3) == frames


def test_a_lone_channel_loses_its_suffix_only_in_nnunets_folders(tmp_path):
    assert names(pictures(tmp_path, "imagesTs/a_0000.png", "video/b_0000.png")) == ["a", "b_0000"]


@pytest.mark.parametrize(
    ("name", "expected"),
    [("a.b.NII.GZ", "a.b"), ("a.seg.nrrd", "a"), ("a.ome.tif", "a"), ("1.2.840.7", "1.2.840.7"), ("007.png", "007")],
)
def test_stem(name, expected):
    assert stem(name) == expected


@given(st.lists(st.text("aA./\\-2 :\0é") | st.sampled_from(["..", "NUL", "report.html", "é" * 300])))
def test_any_texts_give_distinct_names_inside_the_folder(texts):
    given_names = unique_names(texts * 2)
    assert len({folded(name) for name in given_names}) == 2 * len(texts)
    for name in given_names:
        assert not set(name) & set("/\\:\0")
        assert name[0] != "."
        assert len(name.encode()) < 200
        assert name not in ("NUL", "report.html")


def test_ordinary_names_are_kept():
    assert [safe_name(name) for name in ("007", "Fall 1.2 (ü)", "=A1")] == ["007", "Fall 1.2 (ü)", "=A1"]


@pytest.mark.parametrize("length", [0, 200, -20])
def test_a_damaged_last_slice_fails_its_series_and_does_not_shorten_it(tmp_path, length):
    last = save_dicom(save_series(tmp_path / "p1", ramp(3, 32, 32), [0, 1, 2]) / "last.dcm", ramp(32, 32), 3)
    whole = last.read_bytes()
    last.write_bytes(whole[:length])
    [(name, series)] = find_images([tmp_path])
    with pytest.raises(InputError, match=r"last\.dcm"):
        read_image(series)
    last.write_bytes(whole)
    assert (name, read_image(series).geometry.shape) == ("p1", (4, 32, 32))


def test_a_damaged_radiograph_is_a_case_of_its_own(tmp_path):
    save_dicom(tmp_path / "left.dcm", ramp(6, 8), ImagePositionPatient=None)
    (tmp_path / "right.dcm").touch()
    assert sorted(names(tmp_path)) == ["left", "right"]
