"""GeoJSON as QuPath writes it: the objects of one image, in pixels. It names neither the image nor its size."""

import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from trustseg.io.masks.annotators import split_by_annotator
from trustseg.io.masks.drawing import Drawing, Shape
from trustseg.io.masks.regions import Size, as_points, fill_polygon

Rings = list[np.ndarray]  # a polygon's outline, and then its holes

_TYPES = ("FeatureCollection", "Feature", "GeometryCollection", "Polygon", "MultiPolygon")
_IGNORE = "Ignore*"


def recognises(content: Any) -> bool:
    return any(isinstance(part, dict) and part.get("type") in _TYPES for part in _listed(content))


def drawings(content: Any, notes: list[str]) -> list[Drawing]:
    features = [feature for feature in _features(content) if feature.get("geometry")]
    planes = [feature["geometry"].get("plane") or {} for feature in features]
    if len({(plane.get("z", 0), plane.get("t", 0)) for plane in planes}) > 1:
        raise ValueError("its objects lie on several slices or time points; export each plane with its own picture")
    # QuPath nests objects and lists them in no fixed order. The smaller are painted last, so that none is hidden.
    objects = [(feature, list(_polygons(feature["geometry"]))) for feature in features]
    objects.sort(key=lambda pair: -sum(_area(rings[0]) for rings in pair[1]))
    corners = [rings[0].max(axis=0) for _, polygons in objects for rings in polygons]
    right, bottom = np.max([(0, 0), *corners], axis=0)
    entry = Drawing("", None, tuple(_shape(*pair) for pair in objects), reach=(math.floor(bottom), math.floor(right)))
    return split_by_annotator([(entry, [feature.get("properties") or {} for feature, _ in objects])], notes)


def _listed(content: Any) -> list[Any]:
    return content if isinstance(content, list) else [content]


def _features(content: Any) -> Iterator[dict[str, Any]]:
    for part in _listed(content):
        if part["type"] == "FeatureCollection":
            yield from _features(part["features"])
        else:
            yield part if part["type"] == "Feature" else {"geometry": part}
            yield from _features((part.get("properties") or {}).get("childObjects", []))


def _polygons(geometry: dict[str, Any]) -> Iterator[Rings]:
    kind = geometry["type"]
    if kind == "GeometryCollection":
        for part in geometry["geometries"]:
            yield from _polygons(part)
    elif kind in ("Polygon", "MultiPolygon"):
        for rings in [geometry["coordinates"]] if kind == "Polygon" else geometry["coordinates"]:
            if rings and rings[0]:
                yield [as_points([point[:2] for point in ring]) for ring in rings]


def _area(outline: np.ndarray) -> float:
    x, y = outline.T
    return abs(float(x @ np.roll(y, 1) - y @ np.roll(x, 1))) / 2


def _shape(feature: dict[str, Any], polygons: list[Rings]) -> Shape:
    label, note = _label(feature.get("properties") or {}), ""
    if label == _IGNORE:
        label, note = "__ignore__", f"The pixels of QuPath's class '{_IGNORE}' are ignored."
    elif feature.get("nucleusGeometry"):
        note = "Cells are read by their outer boundary; their nuclei are left out."
    return Shape(label, feature["geometry"]["type"], partial(_region, polygons) if polygons else None, note)


def _label(properties: dict[str, Any]) -> str:
    """The object's class, or else its name. QuPath shows a derived class as 'Tumor: Positive'."""
    classification = properties.get("classification")
    if isinstance(classification, dict):
        classification = classification.get("name") or ": ".join(classification.get("names", ()))
    found = (classification, *map(properties.get, ("class", "label", "name")))
    return next((str(label) for label in found if label not in (None, "")), "unlabelled")


def _region(polygons: list[Rings], size: Size) -> np.ndarray:
    region = np.zeros(size, dtype=bool)
    for outline, *holes in polygons:
        inside = fill_polygon(outline, size)
        for hole in holes:
            inside &= ~fill_polygon(hole, size)
        region |= inside
    return region
