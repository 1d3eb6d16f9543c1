import pytest
from mask_samples import areas, blank, block, read, said, save_json
from numpy.testing import assert_array_equal

from trustseg.errors import InputError

SIZE = (40, 50)
IMAGE = blank(*SIZE)


def ring(left, top, right, bottom):
    return [[left, top], [right, top], [right, bottom], [left, bottom], [left, top]]


def feature(coordinates, kind="Polygon", plane=None, **properties):
    geometry = {"type": kind, "coordinates": coordinates, "plane": plane}
    return {"type": "Feature", "geometry": geometry, "properties": properties}


def collection(*features):
    return {"type": "FeatureCollection", "features": features}


@pytest.mark.parametrize("wrap", [collection, lambda one: [one], lambda one: one, lambda one: one["geometry"]])
def test_holes_and_islands(tmp_path, wrap):
    parts = [[ring(2, 1, 30, 20), ring(5, 5, 15, 15)], [ring(7, 8, 9, 9)]]
    mask = read(save_json(tmp_path / "a.geojson", wrap(feature(parts, "MultiPolygon"))), IMAGE)
    wanted = block(SIZE, (1, 20), (2, 30)) & ~block(SIZE, (5, 15), (5, 15)) | block(SIZE, (8, 9), (7, 9))
    assert_array_equal(mask.array, wanted)


def test_classes_are_labels_and_nested_objects_stay_visible(tmp_path):
    child = feature([ring(10, 10, 12, 12)], classification={"names": ["Tumor", "Positive"]})
    content = collection(
        feature([ring(0, 0, 5, 5)], name="first", classification={"name": "Tumor", "color": [200, 0, 0]}),
        feature([ring(0, 0, 20, 20)], classification={"name": "Stroma"}, childObjects=[child]),
        feature([ring(30, 0, 33, 1)], name="vessel"),
        feature([ring(30, 30, 32, 33)], classification={"name": "Ignore*"}),
        feature([[1, 1], [9, 9]], "LineString", name="ruler"),
    )
    mask = read(save_json(tmp_path / "a.geojson", content), IMAGE)
    assert areas(mask) == {"Stroma": 400 - 25 - 4, "Tumor": 25, "Tumor: Positive": 4, "vessel": 3}
    assert_array_equal(mask.ignored, block(SIZE, (30, 33), (30, 32)))
    assert "LineString 'ruler'" in said(mask) and "Ignore*" in said(mask)


@pytest.mark.parametrize("content", [[], collection()])
def test_no_objects_mean_found_nothing(tmp_path, content):
    assert_array_equal(read(save_json(tmp_path / "a.geojson", content), IMAGE).array, block(SIZE, (0, 0)))


def test_shapes_beyond_the_image_are_not_cut_in_silence(tmp_path):
    mask = read(save_json(tmp_path / "a.geojson", feature([ring(45, 0, 55, 2)])), IMAGE)
    assert areas(mask) == {"unlabelled": 10} and "cut at its edge" in said(mask)
    with pytest.raises(InputError, match="resolution"):
        read(save_json(tmp_path / "b.geojson", feature([ring(10, 10, 160, 120)])), IMAGE)


def test_slices_are_not_flattened(tmp_path):
    content = [feature([ring(0, 0, 5, 5)]), feature([ring(0, 0, 9, 9)], plane={"c": -1, "z": 3, "t": 0})]
    with pytest.raises(InputError, match="several slices"):
        read(save_json(tmp_path / "a.geojson", content), IMAGE)
