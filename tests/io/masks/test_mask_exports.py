import base64
import io
import itertools
import json
from dataclasses import replace

import numpy as np
import PIL.Image
import pytest
from hypothesis import given
from hypothesis import strategies as st
from mask_samples import areas, blank, block, read, said, save_json
from matplotlib.path import Path as Outline
from numpy.testing import assert_array_equal
from pycocotools import mask as coco_mask

from trustseg.errors import InputError
from trustseg.image import ImageRef
from trustseg.io.masks.exports import list_export, open_export
from trustseg.io.masks.read import read_mask
from trustseg.io.masks.regions import fill_polygon

SIZE = (40, 50)
IMAGE = blank(*SIZE)
Y, X = np.indices(SIZE) + 0.5
ELL = block(SIZE, (3, 12), (5, 7)) | block(SIZE, (10, 12), (5, 15))


def runs(flat):
    return [0] * int(flat[0]) + [len(list(run)) for _, run in itertools.groupby(flat)]


def labelme(path, *shapes):
    listed = [dict(zip(("label", "shape_type", "points", "mask"), shape, strict=False)) for shape in shapes]
    return save_json(path, {"shapes": listed, "imagePath": "..\\scans\\a.png", "imageHeight": 40, "imageWidth": 50})


def coco(path, *annotations, files=("a.png",)):
    images = [{"id": id, "file_name": name, "height": 40, "width": 50} for id, name in enumerate(files)]
    listed = [{"image_id": 0, "category_id": 7} | annotation for annotation in annotations]
    categories = [{"id": 7, "name": "cell"}, {"id": 8, "name": "unused"}]
    return save_json(path, {"images": images, "annotations": listed, "categories": categories})


def cvat(path, shapes, meta="", tasks=(1,)):
    images = "".join(f'<image id="0" name="a.png" task_id="{t}" width="50" height="40">{shapes}</image>' for t in tasks)
    path.write_text(f"<annotations><version>1.1</version><meta>{meta}</meta>{images}</annotations>")
    return path


def result(**value):
    return {"original_width": 50, "original_height": 40, "from_name": "tag", "value": value}


def studio(path, *annotations, image="/data/upload/3/0a1b2c3d-a.png"):
    return save_json(path, [{"id": 1, "data": {"image": image}, "annotations": list(annotations)}])


def read_only(path, **choice):
    (entry,) = list_export(path)
    return read_mask(replace(entry.mask, **choice), IMAGE)


@given(st.integers(0, 2**32))
def test_polygons_cover_the_pixels_whose_centres_they_hold(seed):
    points = np.random.default_rng(seed).uniform(-15, 65, (7, 2))
    inside = Outline(points).contains_points(np.column_stack([X.ravel(), Y.ravel()]))
    assert_array_equal(fill_polygon(points, SIZE), inside.reshape(SIZE))


def test_labelme_paints_in_order_but_a_chosen_label_is_whole(tmp_path):
    path = labelme(
        tmp_path / "a.json",
        ("disc", "rectangle", [[19, 19], [0, 0]]),
        ("cup", "polygon", [[5, 5], [9, 5], [9, 9], [5, 9]]),
        ("_background_", "rectangle", [[0, 0], [1, 1]]),
        ("__ignore__", "rectangle", [[18, 18], [21, 21]]),
    )
    assert list_export(path)[0].image == "../scans/a.png"
    assert open_export(path).labels == ("disc", "cup")
    mask = read(path, IMAGE)
    assert areas(mask) == {"disc": 400 - 25 - 4 - 4, "cup": 25}
    assert "'cup' paints over 'disc'" in said(mask)
    assert_array_equal(mask.ignored, block(SIZE, (18, 22), (18, 22)))
    assert areas(read(path, IMAGE, segment="Disc")) == {"Disc": 400 - 4 - 4}
    assert "No segment is called 'rim'" in said(read(path, IMAGE, segment="rim"))


@pytest.mark.parametrize(
    ("kind", "points", "area"),
    [
        ("circle", [[25, 20], [31, 28]], np.pi * 10.5**2),
        ("point", [[25, 20]], np.pi * 5.5**2),
        ("points", [[10, 20], [30, 20]], 2 * np.pi * 5.5**2),
        ("line", [[5, 20], [34, 20]], 300),
        ("linestrip", [[5, 20], [20, 20], [34, 20]], 300),
        ("oriented_rectangle", [[5, 5], [14, 5], [14, 9], [5, 9]], 50),
    ],
)
def test_labelme_shapes(tmp_path, kind, points, area):
    assert areas(read_only(labelme(tmp_path / "a.json", ("x", kind, points))))["x"] == pytest.approx(area, rel=0.03)


def test_labelme_bitmaps(tmp_path):
    PIL.Image.fromarray(ELL[3:12, 5:15]).save(png := io.BytesIO(), "PNG")
    shape = ("x", "mask", [[5, 3], [14, 11]], base64.b64encode(png.getvalue()).decode())
    assert_array_equal(read_only(labelme(tmp_path / "a.json", shape)).array, ELL)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_exports_are_found_by_content_in_any_unicode(tmp_path, encoding):
    content = json.loads(labelme(tmp_path / "a.json", ("Läsion", "point", [[5, 5]])).read_text())
    (tmp_path / "export").write_text("\n " + json.dumps(content, ensure_ascii=False), encoding)
    assert open_export(tmp_path / "export").labels == ("Läsion",)


def test_coco_outlines_of_every_kind(tmp_path):
    packed = coco_mask.encode(np.asfortranarray(ELL, np.uint8))["counts"].decode()
    for annotation in (
        {"segmentation": [[5, 3, 7, 3, 7, 12, 5, 12], [1, 1, 30, 30], [5, 10, 15, 10, 15, 12, 5, 12]]},
        {"segmentation": {"size": SIZE, "counts": packed}},
        {"segmentation": {"size": SIZE, "counts": runs(ELL.T.ravel())}, "iscrowd": 1},
    ):
        mask = read_only(coco(tmp_path / f"{len(str(annotation))}.json", annotation))
        assert_array_equal(mask.array, ELL)
        assert mask.names == {1: "cell"}
    boxed = read_only(coco(tmp_path / "box.json", {"segmentation": [], "bbox": [5, 3, 10, 2]}))
    assert_array_equal(boxed.array, block(SIZE, (3, 5), (5, 15)))
    assert "no outline" in said(boxed)


@pytest.mark.parametrize(
    ("outline", "cause"),
    [
        ({"size": [10**5, 10**5], "counts": "0"}, "it is 100000×100000"),
        ({"size": SIZE, "counts": [5, 10**12]}, "runs cover"),
        ({"size": SIZE, "counts": "52"}, "don't cover the image"),
        ([[0, 0, 1e12, 0, 5, 5]], "far outside"),
        ({"size": SIZE}, "lacks 'counts'"),
    ],
)
def test_a_damaged_shape_is_named(tmp_path, outline, cause):
    with pytest.raises(InputError, match=cause):
        read_only(coco(tmp_path / "a.json", {"segmentation": outline}))


def test_an_image_finds_its_own_entry_by_name(tmp_path):
    path = coco(tmp_path / "a.json", {"bbox": [0, 0, 2, 3]}, files=("left/a.png", "right/a.png"))

    def named(name):
        return replace(IMAGE, source=ImageRef((tmp_path / name,)))

    assert areas(read(path, named("left/a.png"))) == {"cell": 6}
    assert areas(read(path, named("right/a.png"))) == {}
    with pytest.raises(InputError, match="several images"):
        read(path, named("a.png"))
    with pytest.raises(InputError, match="no outline of"):
        read(path, named("b.png"))


def test_an_export_made_at_another_size_is_refused(tmp_path):
    path = labelme(tmp_path / "a.json")
    for image, cause in ((blank(80, 100), "50×40, but"), (blank(50, 40), "50×40, but"), (blank(4, 40, 50), "volume")):
        with pytest.raises(InputError, match=cause):
            read(path, image)


@pytest.mark.parametrize(
    ("shape", "wanted"),
    [
        ('polygon points="5,3;7,3;7,10;15,10;15,12;5,12"', ELL),
        ('box xtl="10" ytl="18" xbr="30" ybr="22" rotation="90"', block(SIZE, (10, 30), (18, 22))),
        ('ellipse cx="25" cy="20" rx="14" ry="4" rotation="45"', (X + Y - 45) ** 2 / 392 + (Y - X + 5) ** 2 / 32 < 1),
        (f'mask left="5" top="3" width="10" height="9" rle="{str(runs(ELL[3:12, 5:15].ravel()))[1:-1]}"', ELL),
    ],
    ids=["polygon", "box", "ellipse", "mask"],
)
def test_cvat_shapes(tmp_path, shape, wanted):
    assert_array_equal(read_only(cvat(tmp_path / "a.xml", f'<{shape} label="x"/>')).array, wanted)


def test_cvat_follows_z_order_and_reports_lines(tmp_path):
    shapes = (
        '<box label="top" xtl="0" ytl="0" xbr="2" ybr="2" z_order="1"/>'
        '<box label="under" xtl="0" ytl="0" xbr="4" ybr="4" z_order="-1"/><polyline label="edge" points="1,1;9,9"/>'
    )
    mask = read_only(cvat(tmp_path / "a.xml", shapes))
    assert areas(mask) == {"top": 4, "under": 12}
    assert "1 × polyline 'edge'" in said(mask)


def test_cvat_assignees_are_annotators(tmp_path):
    assignee = "<assignee><username>rater-a</username></assignee>"
    job = cvat(tmp_path / "job.xml", "", f"<job><segments/>{assignee}</job>")
    assert [entry.mask.annotator for entry in list_export(job)] == ["rater-a"]
    tasks = f"<task><id>1</id>{assignee}</task><task><id>2</id><name>second look</name><assignee/></task>"
    project = cvat(tmp_path / "all.xml", "", f"<project><tasks>{tasks}</tasks></project>", tasks=(1, 2))
    assert [(e.mask.annotator, e.task) for e in list_export(project)] == [("rater-a", "task"), (None, "second look")]


def test_coco_annotators_keep_their_own_shapes(tmp_path):
    path = coco(
        tmp_path / "a.json",
        {"bbox": [0, 0, 2, 3], "annotator": "ann"},
        {"bbox": [9, 9, 1, 1], "attributes": {"Annotator name": "ann"}},
        {"bbox": [0, 0, 4, 4], "rater_id": 0},
        {"bbox": [0, 0, 5, 5]},
        files=("a.png", "empty.png"),
    )
    found = {(e.image, e.mask.annotator): areas(read_mask(e.mask, IMAGE)).get("cell", 0) for e in list_export(path)}
    drawn = {"ann": 7, "rater-0": 16, "unnamed": 25}
    assert found == {("a.png", who): n for who, n in drawn.items()} | {("empty.png", who): 0 for who in drawn}
    assert "found empty by 'ann'" in " ".join(open_export(path).notes)


def test_what_is_joined_is_said(tmp_path):
    path = coco(tmp_path / "a.json", {"bbox": [0, 0, 2, 3], "creator": "ann"}, {"bbox": [9, 9, 1, 1], "creator": "bo"})
    mask = read(path, replace(IMAGE, source=ImageRef((tmp_path / "a.png",))))
    assert areas(mask) == {"cell": 7} and "'ann', 'bo' made on one image count as one" in said(mask)
    path = labelme(tmp_path / "b.json", ("T1", "point", [[5, 5]]), ("t1", "point", [[25, 25]]))
    assert "'T1', 't1' count as one" in said(read(path, IMAGE))


def test_a_cvat_attribute_names_the_annotator(tmp_path):
    box = '<box label="x" xtl="0" ytl="0" xbr="{0}" ybr="2"><attribute name="rater">r{0}</attribute></box>'
    entries = list_export(cvat(tmp_path / "a.xml", box.format(3) + box.format(5)))
    assert {e.mask.annotator: areas(read_mask(e.mask, IMAGE)) for e in entries} == {"r3": {"x": 6}, "r5": {"x": 10}}


def bitmask(region):
    rgba = np.zeros((*region.shape, 4), np.uint8)
    rgba[region, 3] = 255
    PIL.Image.fromarray(rgba).save(png := io.BytesIO(), "PNG")
    return "data:image/png;base64," + base64.b64encode(png.getvalue()).decode()


def brush(region):
    """Label Studio's packing of RGBA bytes: three literal words, then runs."""
    words = np.repeat(region.ravel() * 255, 4).tolist()
    bits = f"{len(words):032b}{7:05b}{2:04b}{3:04b}{7:04b}{15:04b}" + "000010" + "".join(f"{w:08b}" for w in words[:3])
    bits += "".join(f"111{len(list(run)) - 1:016b}{word:08b}" for word, run in itertools.groupby(words[3:]))
    return [int(bits[start : start + 8].ljust(8, "0"), 2) for start in range(0, len(bits), 8)]


@pytest.mark.parametrize(
    ("value", "wanted"),
    [
        ({"points": [[10, 7.5], [14, 7.5], [14, 25], [30, 25], [30, 30], [10, 30]]}, ELL),
        ({"x": 40, "y": 25, "width": 20, "height": 10, "rotation": 90}, block(SIZE, (10, 20), (16, 20))),
        ({"x": 50, "y": 50, "radiusX": 20, "radiusY": 10}, (X - 25) ** 2 / 100 + (Y - 20) ** 2 / 16 < 1),
        ({"format": "rle", "rle": brush(ELL)}, ELL),
        ({"imageDataURL": bitmask(ELL)}, ELL),
        (
            {"closed": True, "vertices": [{"x": x, "y": y} for x, y in ((0, 0), (10, 0), (10, 5), (0, 5))]},
            block(SIZE, (0, 2), (0, 5)),
        ),
    ],
    ids=["polygon", "rectangle", "ellipse", "brush", "bitmask", "vector"],
)
def test_label_studio_shapes(tmp_path, value, wanted):
    results = [{"id": "r", **result(**value)}, {"id": "r", **result(**value, labels=["cell"])}]
    full = studio(tmp_path / "full.json", {"completed_by": 1, "result": results})
    row = {"image": "a.png", "annotator": 1, "annotation_id": 5}
    shape = {**value, "polygonlabels": ["cell"], "original_width": 50, "original_height": 40}
    for path in (full, save_json(tmp_path / "min.json", [row | {"label": [shape]}])):
        assert_array_equal(read_only(path).array, wanted)
        assert read_only(path).names == {1: "cell"}


def test_json_min_repeats_one_region_under_each_of_its_tags(tmp_path):
    one, other = ({"x": x, "y": 0, "width": 10, "height": 10, "original_width": 50} for x in (0, 50))
    tags = {
        "box": [one, other],
        "certainty": [other | {"rating": 4}],
        "label": [other | {"labels": ["cup"]}, one | {"labels": ["disc"]}],
    }
    mask = read_only(save_json(tmp_path / "a.json", [{"image": "a.png", "annotation_id": 1, **tags}]))
    assert (areas(mask), mask.notes) == ({"disc": 20, "cup": 20}, ())


def test_label_studio_regions_need_no_stated_size_nor_annotator(tmp_path):
    bare = {"from_name": "tag", "value": {"x": 0, "y": 0, "width": 10, "height": 10, "rectanglelabels": ["cell"]}}
    path = studio(tmp_path / "a.json", {"result": [bare, {"value": {"choices": ["sharp"]}}]}, {"result": []})
    assert [areas(read_mask(entry.mask, IMAGE)) for entry in list_export(path)] == [{"cell": 20}, {}]


def test_a_bitmask_of_another_size_is_refused(tmp_path):
    with pytest.raises(InputError, match="of the image's size"):
        read_only(studio(tmp_path / "a.json", {"result": [result(imageDataURL=bitmask(ELL[:20]))]}))


def test_label_studio_tells_found_nothing_from_did_not_rate(tmp_path):
    box = result(x=0, y=0, width=10, height=10, rectanglelabels=["cell"])
    path = studio(
        tmp_path / "a.json",
        {"completed_by": 1, "result": [box], "updated_at": "2024-02-01"},
        {"completed_by": 1, "result": [], "updated_at": "2024-01-01"},
        {"completed_by": {"id": 2, "email": "b@example.org"}, "result": []},
        {"completed_by": 3, "result": [], "was_cancelled": True},
    )
    found = {entry.mask.annotator: areas(read_mask(entry.mask, IMAGE)) for entry in list_export(path)}
    assert found == {"rater-1": {"cell": 20}, "b@example.org": {}}
    with pytest.raises(InputError, match="none of them was chosen"):
        read(path, IMAGE, item="a.png")


@pytest.mark.parametrize(
    ("address", "name"),
    [
        ("/data/upload/3/0a1b2c3d-my%20eye.png", "my eye.png"),
        ("/storage-data/uploaded/?filepath=upload/3/0a1b2c3d-a.png", "a.png"),
        ("/data/local-files/?d=scans/20240101-a.png", "scans/20240101-a.png"),
        ("https://example.org/scans/a.png?signature=1", "scans/a.png"),
        (f"/tasks/1/presign/?fileuri={base64.urlsafe_b64encode(b's3://bucket/scans/a.png').decode()}", "scans/a.png"),
    ],
)
def test_label_studio_image_names(tmp_path, address, name):
    assert list_export(studio(tmp_path / "a.json", {"result": []}, image=address))[0].image == name


@pytest.mark.parametrize("text", ['{"labels": {"background": 0}}', "[1, 2]", "<View/>", "case,image", ""])
def test_other_files_are_no_exports(tmp_path, text):
    (tmp_path / "a.json").write_text(text)
    assert list_export(tmp_path / "a.json") is None


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.json", '{"images": [{"id"', "whole JSON"),
        ("a.json", '{"images": [{"id": 1}], "annotations": []}', "lacks 'file_name'"),
        ("a.json", '{"images": [], "annotations": [{"segments_info": []}]}', "panoptic"),
        ("a.xml", "<annotations><version/><track/></annotations>", "video tracks"),
        ("a.xml", '<!DOCTYPE a [<!ENTITY b "c">]><annotations>&b;</annotations>', "not plain"),
    ],
)
def test_unusable_exports_name_the_cause(tmp_path, name, text, cause):
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=cause):
        list_export(tmp_path / name)


def test_an_export_is_parsed_again_only_when_it_changes(tmp_path):
    path = coco(tmp_path / "a.json")
    assert open_export(path) is open_export(path)
    assert len(list_export(coco(path, files=("a.png", "b.png")))) == 2
