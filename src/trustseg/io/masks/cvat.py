"""CVAT's XML export, "CVAT for images 1.1"."""

import re
from collections import Counter
from collections.abc import Iterator
from functools import partial
from typing import Any
from xml.etree.ElementTree import Element

import numpy as np

from trustseg.io.masks.annotators import split_by_annotator
from trustseg.io.masks.drawing import Drawing, Shape, stated_size
from trustseg.io.masks.regions import Size, box_outline, ellipse_outline, expand_runs, fill_polygon, paste, turn

_NO_AREA = {"polyline", "points", "skeleton", "cuboid", "tag"}
COPY_NUMBER = re.compile(r"_[1-9]\d*(?=\.[^./]+$)")


def recognises(content: Any) -> bool:
    return isinstance(content, Element) and content.tag == "annotations" and content.find("version") is not None


def drawings(root: Element, notes: list[str]) -> list[Drawing]:
    if root.find("track") is not None:
        raise ValueError("it holds video tracks; export as 'CVAT for images 1.1' instead")
    images = root.findall("image")
    tasks = {task.findtext("id"): task for task in root.iterfind("meta/project/tasks/task")}
    titles = _titles(tasks)
    whole = root.find("meta/*[segments]") if not tasks else None
    # A project numbers its frames on through its tasks, but each task's jobs from 0.
    first = {image.get("task_id"): int(image.get("id", 0)) for image in reversed(images)} if tasks else {}
    result = []
    for image, (name, stored) in zip(images, _names(images), strict=True):
        key = image.get("task_id")
        task = tasks.get(key, whole)
        annotator = _assignee(task, int(image.get("id", 0)) - first.get(key, 0)) if task is not None else None
        elements = sorted(image, key=lambda shape: int(shape.get("z_order", 0)))
        size = stated_size(image.get("height"), image.get("width"))
        entry = Drawing(name, size, tuple(map(_shape, elements)), annotator, stored=stored, task=titles.get(key, ""))
        fields = [{field.get("name", ""): field.text for field in shape.iterfind("attribute")} for shape in elements]
        result.append((entry, fields))
    return split_by_annotator(result, notes)


def _titles(tasks: dict[str | None, Element]) -> dict[str | None, str]:
    """A name for each task that no other task has."""
    names = {key: task.findtext("name", "").strip() or "task" for key, task in tasks.items()}
    counts = Counter(names.values())
    return {key: name if counts[name] == 1 else f"{name} {key}" for key, name in names.items()}


def _names(images: list[Element]) -> Iterator[tuple[str, str]]:
    """Each image's name as it was probably uploaded, and as the export stores it.

    Where tasks of one subset share a name, a project's export has eye.png, eye_1.png, eye_2.png and so on,
    or eye_1_1.png if eye_1.png is taken. Each subset has a folder of its own.
    """
    subsets = Counter(name for name, _ in {(image.attrib["name"], image.get("subset")) for image in images})
    holders: dict[tuple[str | None, ...], set[str | None]] = {}  # the tasks that have each uploaded image
    for image in images:
        stored, task = image.attrib["name"], image.get("task_id")
        alike = (image.get("subset"), image.get("width"), image.get("height"))
        once = COPY_NUMBER.sub("", stored)
        earlier = [COPY_NUMBER.sub("", once), once] if (once, *alike) in holders else []
        name = next((name for name in earlier if task not in holders.get((name, *alike), {task})), stored)
        holders.setdefault((name, *alike), set()).add(task)
        folder = f"{image.get('subset')}/" if subsets[stored] > 1 else ""
        yield folder + name, folder + stored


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
