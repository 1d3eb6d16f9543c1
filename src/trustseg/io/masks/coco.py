"""COCO instance annotations."""

import warnings
from collections import Counter, defaultdict
from functools import partial
from pathlib import PureWindowsPath
from types import ModuleType
from typing import Any

import numpy as np

from trustseg.errors import require
from trustseg.io.masks.annotators import rater_in, split_by_annotator
from trustseg.io.masks.drawing import Drawing, Shape, before_upload, stated_size
from trustseg.io.masks.regions import Size, as_points, box_outline, expand_runs, fill_polygon


def recognises(content: Any) -> bool:
    return isinstance(content, dict) and all(isinstance(content.get(key), list) for key in ("images", "annotations"))


def drawings(content: dict[str, Any], notes: list[str]) -> list[Drawing]:
    categories = {str(category["id"]): str(category["name"]) for category in content.get("categories", ())}
    for name, count in Counter(categories.values()).items():
        if count > 1:
            notes.append(f"{count} categories are called '{name}' and count as one.")
    annotations: dict[str, list[dict[str, Any]]] = defaultdict(list)
    for annotation in content["annotations"]:
        if "segments_info" in annotation:
            raise ValueError("it is a panoptic export, whose outlines are in PNG files; export instances instead")
        annotations[str(annotation["image_id"])].append(annotation)
    listed = {str(image["id"]): image for image in content["images"]}
    if len(listed) < len(content["images"]):
        raise ValueError("two of its images have the same id")
    if strays := annotations.keys() - listed.keys():
        raise ValueError(f"it has annotations for the image id {min(strays)}, which is not among its images")
    names = [str(image["file_name"]) for image in listed.values()]
    images = []
    for (key, image), name, original in zip(listed.items(), names, _before_upload(names), strict=True):
        shapes = tuple(_shape(annotation, categories) for annotation in annotations[key])
        size = stated_size(image.get("height"), image.get("width"))
        images.append((Drawing(original, size, shapes, rater_in(image), stored=name), annotations[key]))
    return split_by_annotator(images, notes)


def _before_upload(names: list[str]) -> list[str]:
    """Remove the prefix that Label Studio's COCO export puts on every name. One of only digits may be a date."""
    files = [PureWindowsPath(name).name for name in names]
    prefixed = all(before_upload(file) != file for file in files) and not all(file[:8].isdigit() for file in files)
    return list(map(before_upload, files)) if prefixed else names


def _shape(annotation: dict[str, Any], categories: dict[str, str]) -> Shape:
    label = categories.get(category := str(annotation["category_id"]), category)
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
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # pycocotools' own use of NumPy
        return np.asarray(_codec().decode(encoded)) > 0


def _codec() -> ModuleType:
    return require("pycocotools.mask", "coco", "Reading COCO outlines")
