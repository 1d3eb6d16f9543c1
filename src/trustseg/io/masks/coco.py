"""COCO instance annotations."""

import warnings
from collections import defaultdict
from functools import partial
from types import ModuleType
from typing import Any

import numpy as np

from trustseg.errors import require
from trustseg.io.masks.drawing import Drawing, Shape, stated_size
from trustseg.io.masks.regions import Size, as_points, box_outline, expand_runs, fill_polygon


def recognises(content: Any) -> bool:
    return isinstance(content, dict) and all(isinstance(content.get(key), list) for key in ("images", "annotations"))


def drawings(content: dict[str, Any]) -> list[Drawing]:
    categories = {str(category["id"]): str(category["name"]) for category in content.get("categories", ())}
    shapes: dict[str, list[Shape]] = defaultdict(list)
    for annotation in content["annotations"]:
        if "segments_info" in annotation:
            raise ValueError("it is a panoptic export, whose outlines are in PNG files; export instances instead")
        category = str(annotation["category_id"])
        shapes[str(annotation["image_id"])].append(_shape(annotation, categories.get(category, category)))
    listed = {str(image["id"]): image for image in content["images"]}
    if len(listed) < len(content["images"]):
        raise ValueError("two of its images have the same id")
    if strays := shapes.keys() - listed.keys():
        raise ValueError(f"it has annotations for the image id {min(strays)}, which is not among its images")
    return [
        Drawing(str(image["file_name"]), stated_size(image.get("height"), image.get("width")), tuple(shapes[key]))
        for key, image in listed.items()
    ]


def _shape(annotation: dict[str, Any], label: str) -> Shape:
    outline = annotation.get("segmentation")
    if outline and isinstance(outline, dict):
        return Shape(label, "mask", partial(_runs, outline))
    if outline:
        return Shape(label, "polygon", partial(_polygons, outline))
    if annotation.get("keypoints") or not annotation.get("bbox"):
        return Shape(label, "annotation", None)
    return Shape(label, "box", partial(_box, annotation["bbox"]), f"'{label}' has a box but no outline; it was filled.")


def _polygons(parts: list[Any], size: Size) -> np.ndarray:
    outlines = [as_points(part) for part in (parts if isinstance(parts[0], list) else [parts])]
    # pycocotools would take two points for a box.
    polygons = [outline.ravel().tolist() for outline in outlines if len(outline) > 2]
    if not polygons:
        return np.zeros(size, dtype=bool)
    return _decode(_codec().merge(_codec().frPyObjects(polygons, *size)))


def _runs(encoded: dict[str, Any], size: Size) -> np.ndarray:
    rows, columns = encoded["size"]
    if (rows, columns) != size:
        raise ValueError(f"it is {columns}×{rows}, but the image is {size[1]}×{size[0]}")
    if isinstance(encoded["counts"], list):
        return expand_runs(encoded["counts"], (columns, rows)).T
    # pycocotools refuses runs that are too long, but leaves the pixels after short ones unset.
    # Runs of the right length are too long for one pixel fewer.
    try:
        _decode({"size": [rows * columns - 1, 1], "counts": encoded["counts"]})
    except ValueError:
        return _decode(encoded)
    raise ValueError("its runs don't cover the image")


def _box(box: list[float], size: Size) -> np.ndarray:
    left, top, width, height = box
    return fill_polygon(box_outline(left, top, left + width, top + height), size)


def _decode(encoded: dict[str, Any]) -> np.ndarray:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # pycocotools' own use of NumPy
        return np.asarray(_codec().decode(encoded)) > 0


def _codec() -> ModuleType:
    return require("pycocotools.mask", "coco", "Reading COCO outlines")
