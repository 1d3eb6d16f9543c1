"""Label Studio's JSON and JSON-MIN exports. Coordinates are percentages of the image's sides."""

import base64
import re
from functools import partial
from pathlib import PurePosixPath
from typing import Any
from urllib.parse import parse_qs, unquote, urlsplit

import numpy as np

from trustseg.io.masks.drawing import Drawing, Shape, stated_size
from trustseg.io.masks.regions import Size, as_points, box_outline, ellipse_outline, fill_polygon, turn

_UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}-")
_PICTURE = re.compile(r"\.(png|jpe?g|tiff?|bmp|gif|webp|dcm)($|[?&#])", re.IGNORECASE)
_KINDS = {"rle": "brush", "points": "polygon", "radiusX": "ellipse", "height": "rectangle", "x": "keypoint"}


def recognises(content: Any) -> bool:
    tasks = content if isinstance(content, list) else [content]
    return any(isinstance(task, dict) and (_is_full(task) or "annotation_id" in task) for task in tasks)


def drawings(content: Any) -> list[Drawing]:
    result = []
    for task in content if isinstance(content, list) else [content]:
        full = task if _is_full(task) else _from_minimal(task)
        by_annotator: dict[str | None, list[dict[str, Any]]] = {}
        for annotation in full.get("annotations") or full.get("completions") or ():
            if not annotation.get("was_cancelled") and not annotation.get("skipped"):
                by_annotator.setdefault(_annotator(annotation.get("completed_by")), []).append(annotation)
        result += [_drawing(_image_name(full), annotator, own) for annotator, own in by_annotator.items()]
    return result


def _is_full(task: dict[str, Any]) -> bool:
    return isinstance(task.get("data"), dict) and ("annotations" in task or "completions" in task)


def _from_minimal(row: dict[str, Any]) -> dict[str, Any]:
    """A JSON-MIN row, which is one annotation beside its task's data, as a full task."""
    results = [
        {**value, "from_name": key, "value": value}
        for key, values in row.items()
        if isinstance(values, list)
        for value in values
        if isinstance(value, dict)
    ]
    annotation = {"completed_by": row.get("annotator"), "result": results}
    return {"data": row, "annotations": [annotation] if row.get("annotation_id") else []}


def _annotator(user: Any) -> str | None:
    if isinstance(user, dict):
        user = user.get("email") or user.get("id")
    return f"rater-{user}" if isinstance(user, int) else user or None


def _image_name(task: dict[str, Any]) -> str:
    """The image's file name or path, without the address and the prefix that Label Studio adds."""
    texts = [text for text in (task["data"].get("image"), *task["data"].values()) if isinstance(text, str)]
    upload = [f"/data/upload/{task['file_upload']}"] if task.get("file_upload") else []
    if not texts:
        raise ValueError(f"the task {task.get('id')} names no single image")
    address = urlsplit(next(filter(_PICTURE.search, texts + upload), texts[0]))
    query = parse_qs(address.query)
    if "d" in query:  # local storage
        return query["d"][0]
    if "fileuri" in query:  # cloud storage
        address = urlsplit(base64.urlsafe_b64decode(query["fileuri"][0]).decode())
    path = unquote(address.path)
    return _UPLOAD_PREFIX.sub("", PurePosixPath(path).name) if "upload/" in path else path.lstrip("/")


def _drawing(image: str, annotator: str | None, annotations: list[dict[str, Any]]) -> Drawing:
    latest = max(reversed(annotations), key=lambda annotation: annotation.get("updated_at") or "")
    results = [result for result in latest.get("result") or () if "original_width" in result]
    if any(result.get("item_index") for result in results):
        raise ValueError("a task shows several images; only one image a task is supported")
    regions: dict[object, dict[str, Any]] = {}
    for index, result in enumerate(results):  # a region's outline and its label may come as two results with one id
        regions.setdefault(result.get("id", index), {"from_name": result.get("from_name")}).update(result["value"])
    size = stated_size(results[0].get("original_height"), results[0]["original_width"]) if results else None
    notes = (f"The rater annotated this image {len(annotations)} times; the latest was read.",)
    return Drawing(image, size, tuple(map(_shape, regions.values())), annotator, notes if len(annotations) > 1 else ())


def _shape(value: dict[str, Any]) -> Shape:
    labels = [str(label) for key, given in value.items() if key.endswith("labels") for label in given or ()]
    label = labels[0] if labels else value["from_name"] or "unlabelled"
    kind = next((kind for key, kind in _KINDS.items() if key in value), "region")
    note = f"A region has the labels {', '.join(labels)}; the first was used." if len(labels) > 1 else ""
    return Shape(label, kind, None if kind == "keypoint" else partial(_region, kind, value), note)


def _region(kind: str, value: dict[str, Any], size: Size) -> np.ndarray:
    def pixels(percentages: Any) -> np.ndarray:
        return as_points(percentages) * size[::-1] / 100

    if kind == "brush":
        alpha = _unpack(bytes(iter(value["rle"])), size[0] * size[1] * 4)[3::4].reshape(size)
        return alpha > alpha.max() / 2
    if kind == "polygon":
        return fill_polygon(pixels(value["points"]), size)
    if kind == "region":
        raise ValueError("only polygons, rectangles, ellipses and brushes are supported")
    anchor, rotation = pixels([value["x"], value["y"]])[0], value.get("rotation") or 0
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
