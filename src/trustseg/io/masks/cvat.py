"""CVAT's XML export, "CVAT for images 1.1"."""

from collections import Counter
from functools import partial
from typing import Any
from xml.etree.ElementTree import Element

import numpy as np

from trustseg.io.masks.drawing import Drawing, Shape, stated_size
from trustseg.io.masks.regions import Size, box_outline, ellipse_outline, expand_runs, fill_polygon, paste, turn

_NO_AREA = {"polyline", "points", "skeleton", "cuboid", "tag"}


def recognises(content: Any) -> bool:
    return isinstance(content, Element) and content.tag == "annotations" and content.find("version") is not None


def drawings(root: Element) -> list[Drawing]:
    if root.find("track") is not None:
        raise ValueError("it holds video tracks; export as 'CVAT for images 1.1' instead")
    images = root.findall("image")
    tasks = {task.findtext("id"): task for task in root.iterfind("meta/project/tasks/task")}
    whole = root.find("meta/*[segments]") if not tasks else None
    # A project that gives the same images to several tasks has a rater per task, assigned or not.
    repeated = max(Counter(image.get("name") for image in images).values(), default=0) > 1
    result = []
    for image in images:
        task = tasks.get(image.get("task_id"), whole)
        annotator = _assignee(task, int(image.get("id", 0))) if task is not None else None
        if annotator is None and task is not None and repeated:
            annotator = task.findtext("name")
        shapes = tuple(map(_shape, sorted(image, key=lambda shape: int(shape.get("z_order", 0)))))
        size = stated_size(image.get("height"), image.get("width"))
        result.append(Drawing(image.attrib["name"], size, shapes, annotator))
    return result


def _assignee(task: Element, frame: int) -> str | None:
    """Who was given the job that holds a frame, or else the whole task."""
    jobs = [
        job
        for job in task.iterfind("segments/segment[assignee]")
        if int(job.findtext("start") or 0) <= frame <= int(job.findtext("stop") or frame)
    ]
    names = (part.findtext(tag, "").strip() for part in (*jobs, task) for tag in ("assignee/username", "assignee"))
    return next(filter(None, names), None)


def _shape(element: Element) -> Shape:
    region = None if element.tag in _NO_AREA else partial(_region, element.tag, element.attrib)
    return Shape(element.get("label", "").strip() or "unlabelled", element.tag, region)


def _region(kind: str, shape: dict[str, str], size: Size) -> np.ndarray:
    def numbers(*keys: str) -> list[float]:
        return [float(shape[key]) for key in keys]

    rotation = float(shape.get("rotation", 0))
    if kind == "polygon":
        return fill_polygon([float(number) for number in shape["points"].replace(";", ",").split(",")], size)
    if kind == "box":
        corners = box_outline(*numbers("xtl", "ytl", "xbr", "ybr"))
        return fill_polygon(turn(corners, rotation, corners.mean(axis=0)), size)
    if kind == "ellipse":
        return fill_polygon(ellipse_outline(numbers("cx", "cy"), numbers("rx", "ry"), rotation), size)
    if kind == "mask":
        top, left, height, width = map(int, numbers("top", "left", "height", "width"))
        return paste(_patch([int(run) for run in shape["rle"].split(",")], height, width, size), (top, left), size)
    raise ValueError("this kind of shape is not supported")


def _patch(runs: list[int], height: int, width: int, size: Size) -> np.ndarray:
    if height > 2 * size[0] or width > 2 * size[1]:
        raise ValueError("it is larger than the image")
    if sum(runs) == (height + 1) * (width + 1):  # some exports state the distance between the end pixels
        height, width = height + 1, width + 1
    return expand_runs(runs, (height, width))
