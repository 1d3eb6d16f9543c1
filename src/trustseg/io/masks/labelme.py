"""LabelMe files. Shapes are drawn with Pillow, so they match the masks that LabelMe itself exports."""

from functools import partial
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from trustseg.io.masks.annotators import split_by_annotator
from trustseg.io.masks.drawing import Drawing, Shape, stated_size
from trustseg.io.masks.regions import Size, as_points, open_bitmap, paste

_LINE_WIDTH = 10
_POINT_RADIUS = 5
_NOTES = {
    **dict.fromkeys(("line", "linestrip"), f"Lines were drawn {_LINE_WIDTH} pixels wide, as LabelMe draws them."),
    **dict.fromkeys(("point", "points"), f"Points were drawn with a radius of {_POINT_RADIUS}, as LabelMe draws them."),
}


def recognises(content: Any) -> bool:
    return isinstance(content, dict) and "shapes" in content and "imagePath" in content


def drawings(content: dict[str, Any], notes: list[str]) -> list[Drawing]:
    size = stated_size(content.get("imageHeight"), content.get("imageWidth"))
    shapes = tuple(map(_shape, content["shapes"]))
    entry = Drawing(str(content["imagePath"]), size, shapes, embedded=bool(content.get("imageData")))
    return split_by_annotator([(entry, content["shapes"])], notes)


def _shape(shape: dict[str, Any]) -> Shape:
    kind = shape.get("shape_type") or "polygon"
    region = partial(_bitmap, shape) if kind == "mask" else partial(_outline, kind, shape)
    return Shape(str(shape["label"]), kind, region, _NOTES.get(kind, ""))


def _outline(kind: str, shape: dict[str, Any], size: Size) -> np.ndarray:
    points = as_points(shape["points"])
    canvas = Image.new("L", size[::-1])
    pen = ImageDraw.Draw(canvas)
    if kind in ("polygon", "oriented_rectangle", "rotation"):
        if len(points) > 2:
            pen.polygon(points.ravel().tolist(), outline=1, fill=1)
    elif kind == "rectangle":
        pen.rectangle([*points.min(axis=0), *points.max(axis=0)], outline=1, fill=1)
    elif kind == "circle":
        radius = np.linalg.norm(points[1] - points[0])
        pen.ellipse([*(points[0] - radius), *(points[0] + radius)], outline=1, fill=1)
    elif kind in ("line", "linestrip"):
        pen.line(points.ravel().tolist(), fill=1, width=_LINE_WIDTH)
    elif kind in ("point", "points"):
        for point in points:
            pen.ellipse([*(point - _POINT_RADIUS), *(point + _POINT_RADIUS)], outline=1, fill=1)
    else:
        raise ValueError("this kind of shape is not supported")
    return np.asarray(canvas) > 0


def _bitmap(shape: dict[str, Any], size: Size) -> np.ndarray:
    """A PNG of the shape's bounding box."""
    left, top = as_points(shape["points"]).min(axis=0).astype(int)
    return paste(np.asarray(open_bitmap(shape["mask"], size).convert("L")) > 0, (top, left), size)
