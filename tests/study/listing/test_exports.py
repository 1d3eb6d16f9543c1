import json

import pytest
from study_samples import SIDE, clean, files, found, look, manifest, masks_of, noise, outline, save


def project(root, *tasks):
    """A CVAT project of (task's name, assignee, subset, images' names)."""
    meta = images = ""
    for id, (title, assignee, subset, names) in enumerate(tasks):
        meta += f"<task><id>{id}</id><name>{title}</name><assignee><username>{assignee}</username></assignee></task>"
        for name in names:
            images += f'<image name="{name}" subset="{subset}" task_id="{id}" width="{SIDE}" height="{SIDE}">'
            images += f'<box label="disc" xtl="0" ytl="0" xbr="{id + 2}" ybr="2"/></image>'
    text = f"<annotations><version/><meta><project><tasks>{meta}</tasks></project></meta>{images}</annotations>"
    (root / "annotations.xml").write_text(text)
    return root / "annotations.xml"


@pytest.mark.parametrize("with_copies", [True, False])
def test_renamed_copies_in_a_cvat_project_are_one_case(tmp_path, with_copies):
    copies = {"a.png": "a.png", "a_1.png": "a.png", "a_2.png": "a.png", "b_7.png": "b_7.png", "b_7_1.png": "b_7.png"}
    for name in copies if with_copies else copies.values():
        save(tmp_path / "images/default" / name, noise(copies[name]))
    export = project(
        tmp_path,
        ("first", "ann", "default", ["a.png", "b_7.png"]),
        ("second", "", "default", ["a_1.png", "b_7_1.png"]),
        ("again", "ann", "default", ["a_2.png"]),
    )
    study = clean(export)
    assert outline(study) == {"a": ["ann", "ann (again)", "second"], "b_7": ["ann", "second"]}
    assert sorted(int((mask == 1).sum()) for mask in masks_of(study)) == [4, 6, 8]
    assert (("renamed image", "a", "") in found(look(export), "warning")) != with_copies


def test_different_images_that_share_a_name_in_a_cvat_project_stay_apart(tmp_path):
    files(tmp_path, ["images/x/a.png", "images/x/a_1.png", "images/y/a.png"])
    study = clean(
        project(tmp_path, ("p1", "", "x", ["a.png"]), ("p2", "", "x", ["a_1.png"]), ("p3", "", "y", ["a.png"]))
    )
    assert outline(study) == {"x/a": ["rater"], "a_1": ["rater"], "y/a": ["rater"]}


def test_renamed_copies_in_a_cvat_project_exported_as_coco_are_one_case(tmp_path):
    pictures = {"a.png": "a", "a_1.png": "a", "a_2.png": "another", "b_1.png": "b", "b_2.png": "b"}
    images, boxes = [], []
    for id, (name, picture) in enumerate(pictures.items()):
        save(tmp_path / "images/default" / name, noise(picture))
        images.append({"id": id, "file_name": name, "width": SIDE, "height": SIDE})
        boxes.append({"image_id": id, "category_id": 1, "bbox": [0, 0, id + 2, 2]})
    content = {"images": images, "annotations": boxes, "categories": [{"id": 1, "name": "disc"}]}
    (tmp_path / "instances_default.json").write_text(json.dumps(content))
    study = clean(tmp_path / "instances_default.json")
    assert {case.name: len(case.ratings) for case in study.cases} == {"a": 2, "a_2": 1, "b_1": 1, "b_2": 1}
    assert sorted(int((mask == 1).sum()) for mask in masks_of(study)) == [4, 6]


def studio(root, *uploads):
    value = {"x": 0, "y": 0, "width": 25, "height": 25, "rectanglelabels": ["spot"]}
    tasks = [
        {
            "data": {"image": f"/data/upload/3/{name}"},
            "annotations": [{"completed_by": by, "result": [{"value": value}]}],
        }
        for name, by in uploads
    ]
    (root / "export.json").write_text(json.dumps(tasks))
    return root / "export.json"


def test_label_studios_copies_are_told_apart_by_their_bytes(tmp_path):
    uploads = {"0000000a-scan.png": "one", "0000000b-scan.png": "other", "0000000c-scan.png": "one"}
    for name, picture in uploads.items():
        save(tmp_path / "upload/3" / name, noise(picture))
    study = clean(studio(tmp_path, *zip(uploads, (1, 1, 2), strict=True)))
    assert outline(study) == {"0000000a-scan": ["rater-1", "rater-2"], "0000000b-scan": ["rater-1"]}


@pytest.mark.parametrize("form", ["json", "coco"])
def test_an_upload_finds_the_file_it_was_made_from(tmp_path, form):
    export = studio(files(tmp_path, ["left eye (1).png"]), ("0a1b2c3d-left_eye_1.png", 1))
    if form == "coco":
        images = [{"id": 0, "file_name": "images\\0a1b2c3d-left_eye_1.png"}]
        boxes = [{"image_id": 0, "category_id": 0, "bbox": [0, 0, 4, 4]}]
        export.write_text(json.dumps({"images": images, "annotations": boxes, "categories": [{"id": 0, "name": "x"}]}))
    assert list(outline(clean(export))) == ["left eye (1)"]


@pytest.mark.parametrize("name", ["x.geojson", "x.png.geojson", "x.json"])
@pytest.mark.parametrize("given_as", ["folder", "manifest", "pattern"])
def test_geojson_stands_wherever_a_mask_does(tmp_path, name, given_as):
    files(tmp_path, ["images/x.png"])
    for rater, side in (("a", 3), ("b", 4)):
        (tmp_path / "masks" / rater).mkdir(parents=True)
        square = {"type": "Polygon", "coordinates": [[[0, 0], [side, 0], [side, side], [0, side], [0, 0]]]}
        (tmp_path / "masks" / rater / name).write_text(json.dumps(square))
    if given_as == "manifest":
        manifest(tmp_path, "image,a,b", f"images/x.png,masks/a/{name},masks/b/{name}")
    patterns = {"images": "images/{case}.png", "masks": "masks/{rater}/{case}" + name[1:]}
    study = clean(tmp_path, **patterns if given_as == "pattern" else {})
    assert outline(study) == {"x": ["a", "b"]}
    assert [int((mask == 1).sum()) for mask in masks_of(study)] == [9, 16]
