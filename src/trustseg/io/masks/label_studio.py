"""Label Studio's JSON and JSON-MIN exports. Coordinates are percentages of the image's sides."""

import base64
import json
import re
from collections import Counter
from functools import partial
from pathlib import PurePosixPath
from typing import Any
from urllib.parse import parse_qs, unquote, urlsplit

import numpy as np

from trustseg.io.masks.annotators import person
from trustseg.io.masks.drawing import Drawing, Shape, before_upload, stated_size
from trustseg.io.masks.regions import Size, as_points, box_outline, ellipse_outline, fill_polygon, open_bitmap, turn
from trustseg.io.masks.segments import quoted

_PICTURE = re.compile(r"\.(png|jpe?g|tiff?|bmp|gif|webp|dcm)($|[?&#])", re.IGNORECASE)
_KINDS = {
    "rle": "brush", "imageDataURL": "bitmask", "points": "polygon", "vertices": "vector",
    "radiusX": "ellipse", "height": "rectangle", "x": "keypoint",
}  # fmt: skip
_OUTLINE = (*_KINDS, "y", "width", "radiusY", "rotation")


def recognises(content: Any) -> bool:
    tasks = content if isinstance(content, list) else [content]
    return any(isinstance(task, dict) and (_is_full(task) or "annotation_id" in task) for task in tasks)


def drawings(content: Any, notes: list[str]) -> list[Drawing]:
    result = []
    skipped: Counter[str] = Counter()
    for task in content if isinstance(content, list) else [content]:
        full = task if _is_full(task) else _from_minimal(task)
        by_annotator: dict[str | int, list[dict[str, Any]]] = {}
        for index, annotation in enumerate(full.get("annotations") or full.get("completions") or ()):
            annotator = person(annotation.get("completed_by"))
            if annotation.get("was_cancelled") or annotation.get("skipped"):
                skipped[annotator or "somebody"] += 1
            else:  # annotations that name nobody need not be one person's
                by_annotator.setdefault(annotator or index, []).append(annotation)
        result += [_entry(full, annotations) for annotations in by_annotator.values()]
    if skipped:
        notes.append(f"Tasks that were skipped count as not rated: {skipped.total():,}, by {quoted(list(skipped))}.")
    return result


def _is_full(task: dict[str, Any]) -> bool:
    return isinstance(task.get("data"), dict) and ("annotations" in task or "completions" in task)


def _from_minimal(row: dict[str, Any]) -> dict[str, Any]:
    """A JSON-MIN row, which is one annotation beside its task's data, as a full task.

    It lacks the ids that tie a region's outline, label and rating together, but repeats the outline in each.
    """
    results = []
    seen: Counter[tuple[str, str]] = Counter()
    for key, values in row.items():
        for value in values if isinstance(values, list) else [values]:
            if isinstance(value, dict) and "original_width" in value:
                outline = json.dumps([value.get(part) for part in _OUTLINE])
                seen[key, outline] += 1
                results.append({**value, "id": (outline, seen[key, outline]), "from_name": key, "value": value})
    annotation = {"completed_by": row.get("annotator"), "result": results, "was_cancelled": row.get("was_cancelled")}
    return {"data": row, "annotations": [annotation] if row.get("annotation_id") else []}


def _image_names(task: dict[str, Any]) -> tuple[str, str]:
    """The image's name or path as it was given, and as Label Studio stores it."""
    texts = [text for text in (task["data"].get("image"), *task["data"].values()) if isinstance(text, str)]
    upload = [f"/data/upload/{task['file_upload']}"] if task.get("file_upload") else []
    if not texts:
        raise ValueError(f"the task {task.get('id')} names no single image")
    address = urlsplit(next(filter(_PICTURE.search, texts + upload), texts[0]))
    query = parse_qs(address.query)
    if "d" in query:  # local storage
        return query["d"][0], query["d"][0]
    if "fileuri" in query:  # cloud storage
        address = urlsplit(base64.urlsafe_b64decode(query["fileuri"][0]).decode())
    path = (query["filepath"][0] if "filepath" in query else unquote(address.path)).lstrip("/")
    return before_upload(PurePosixPath(path).name) if "upload/" in path else path, path


def _entry(task: dict[str, Any], annotations: list[dict[str, Any]]) -> Drawing:
    latest = max(reversed(annotations), key=lambda annotation: annotation.get("updated_at") or "")
    results = [result for result in latest.get("result") or () if _is_region(result)]
    if any(result.get("item_index") for result in results) or len({r.get("to_name") for r in results} - {None}) > 1:
        raise ValueError("a task shows several images; only one image a task is supported")
    regions: dict[object, list[dict[str, Any]]] = {}
    for index, result in enumerate(results):  # a region's outline and its label may come as two results with one id
        regions.setdefault(result.get("id", index), []).append(result)
    size = stated_size(results[0].get("original_height"), results[0].get("original_width")) if results else None
    note = f"The rater annotated this image {len(annotations)} times; the latest was read."
    notes = (note,) if len(annotations) > 1 else ()
    image, stored = _image_names(task)
    shapes = tuple(map(_shape, regions.values()))
    return Drawing(image, size, shapes, person(latest.get("completed_by")), notes, stored=stored)


def _is_region(result: dict[str, Any]) -> bool:
    """Whether a result outlines something. Choices about the whole image, and relations, are results too."""
    value = result.get("value") or {}
    return any(key in value for key in _KINDS) or ("original_width" in result and bool(_labels([value])))


def _labels(values: list[dict[str, Any]]) -> list[str]:
    lists = (labels or () for value in values for key, labels in value.items() if key.endswith("labels"))
    return list(dict.fromkeys(str(label) for labels in lists for label in labels))


def _shape(results: list[dict[str, Any]]) -> Shape:
    labels = _labels([result["value"] for result in results])
    value = {key: part for result in results for key, part in result["value"].items()}
    label = labels[0] if labels else results[0].get("from_name") or "unlabelled"
    kind = next((kind for key, kind in _KINDS.items() if key in value), "region")
    note = f"A region has the labels {', '.join(labels)}; the first was used." if len(labels) > 1 else ""
    if not labels and value.get("choices"):
        note = f"A region without a label is read as '{label}'; its choice {quoted(value['choices'])} is not used."
    has_area = kind != "keypoint" and (kind != "vector" or value.get("closed"))
    return Shape(label, kind, partial(_region, kind, value) if has_area else None, note)


def _region(kind: str, value: dict[str, Any], size: Size) -> np.ndarray:
    def pixels(percentages: Any) -> np.ndarray:
        return as_points(percentages) * size[::-1] / 100

    if kind == "brush":
        alpha = _unpack(bytes(iter(value["rle"])), size[0] * size[1] * 4)[3::4].reshape(size)
        return alpha > alpha.max() / 2
    if kind == "bitmask":
        picture = open_bitmap(value["imageDataURL"], size)
        if picture.size != size[::-1] or not picture.has_transparency_data:
            raise ValueError("it is not a transparent picture of the image's size")
        return np.asarray(picture.convert("RGBA"))[..., 3] > 127
    if kind == "vector":
        if any(vertex.get("isBezier") for vertex in value["vertices"]):
            raise ValueError("curved edges are not supported")
        return fill_polygon(pixels([(vertex["x"], vertex["y"]) for vertex in value["vertices"]]), size)
    if kind == "polygon":
        return fill_polygon(pixels(value["points"]), size)
    if kind == "region":
        raise ValueError("only polygons, vectors, rectangles, ellipses, brushes and bitmasks are supported")
    anchor = pixels([value["x"], value["y"]])[0]
    rotation = value.get("rotation") or 0
    if kind == "ellipse":  # x and y are its centre, though Label Studio's manual calls them a corner
        return fill_polygon(ellipse_outline(anchor, pixels([value["radiusX"], value["radiusY"]]), rotation), size)
    far = anchor + pixels([value["width"], value["height"]])[0]
    return fill_polygon(turn(box_outline(*anchor, *far), rotation, anchor), size)


def _unpack(packed: bytes, length: int) -> np.ndarray:
    """Decode a brush's RGBA bytes. After a header, each block is a flag, a length, and one word or that many."""
    bits, position = "".join(f"{byte:08b}" for byte in packed), 0

    def take(count: int) -> int:
        nonlocal position
        position += count
        if position > len(bits):
            raise ValueError("its data are cut short")
        return int(bits[position - count : position], 2)

    if take(32) != length:
        raise ValueError("it was painted on an image of another size")
    word = take(5) + 1
    widths = [take(4) + 1 for _ in range(4)]
    values, done = np.zeros(length, dtype=np.uint8), 0
    while done < length:
        repeated = take(1)
        count = take(widths[take(2)]) + 1
        values[done : done + count] = take(word) if repeated else [take(word) for _ in range(count)]
        done += count
    return values
