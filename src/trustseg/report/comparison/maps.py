"""A comparison's pictures: the same few cases as each method sees them."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from scipy.special import entr

from trustseg.arrays import marked_by_any
from trustseg.image import Image
from trustseg.report.display import Display, fullest_slice, quantise
from trustseg.report.palette import LAYERS, class_colour, rater_colour
from trustseg.report.pictures import PICTURE_SIDE, Scene, contours
from trustseg.report.views import StructureView
from trustseg.votes import vote_counts, winner

Planes = Mapping[str, np.ndarray]  # by the names in PLANES, each (rows, columns, ...); only the maps that the row has
PLANES = ("colours", "mask", "aleatoric", "epistemic")

_SIDE, _GAP, _LEFT, _TOP = 1.1, 0.05, 2.1, 0.55  # inches
_COLORMAPS = {layer.key: layer.colormap for layer in LAYERS}


class PicturedCase:
    """One structure of one case, on the slice that its raters (R, *spatial) marked most and cropped to their marks."""

    def __init__(self, case: str, image: Image, masks: np.ndarray, classes: int) -> None:
        display = Display(image, PICTURE_SIDE)
        self.case = case
        shown = display(masks)
        self._index = fullest_slice(marked_by_any(shown))
        scene = Scene(display, self._index, shown[:, self._index])
        self._crop, self.pixels = scene.crop, scene.pixels
        self.aspect = display.pixel[0] / display.pixel[1]
        self.masks = self._cut(display, masks)
        counts = vote_counts(self.masks, classes)
        votes = counts / np.maximum(counts.sum(0), 1)
        self.colours, self.majority = _colours(votes), winner(counts)
        self.entropy = entr(votes).sum(0) / math.log(classes)
        self.marks = int(np.count_nonzero(marked_by_any(self.masks)))

    @property
    def disagreement(self) -> float:
        return float(self.entropy.sum()) / max(self.marks, 1)

    def planes(self, image: Image, view: StructureView) -> Planes:
        display = Display(image, PICTURE_SIDE)
        mask = self._cut(display, view.mask)
        shares = vote_counts(mask[None], len(view.classes))
        planes = {
            "mask": mask,
            "colours": _colours(shares if view.probability is None else self._cut(display, view.probability)),
        }
        for name, (values, top) in view.uncertainties().items():
            planes[name] = self._cut(display, values) / np.float32(top)
        return planes

    def _cut(self, display: Display, values: np.ndarray) -> np.ndarray:
        rows, columns = self._crop
        return display(values)[..., self._index, rows, columns].copy()


def _colours(probability: np.ndarray) -> np.ndarray:
    """Turn (K, rows, columns) probabilities into RGB: each class's colour as bright as it is probable, on black."""
    palette = np.array([to_rgb(class_colour(index)) for index in range(len(probability) - 1)])
    return quantise(np.tensordot(probability[1:], palette, (0, 0)), 1, 255)


@dataclass(frozen=True)
class Gallery:
    structure: str
    examples: Sequence[PicturedCase]
    rows: Sequence[tuple[str, Sequence[Planes]]]  # a caption, and planes for each example


def plot_predictions(gallery: Gallery) -> Figure:
    sheet = _Sheet(gallery, ("Outlines; the raters' majority is dashed", "Probability"))
    for (left, right), example in zip(sheet.line(0, "Raters"), gallery.examples, strict=True):
        _show(left, example, example.pixels)
        for rater, mask in enumerate(example.masks):
            _outline(left, mask, rater_colour(rater))
        _show(right, example, example.colours)
    for line, (name, row_planes) in enumerate(gallery.rows, start=1):
        for (left, right), example, planes in zip(sheet.line(line, name), gallery.examples, row_planes, strict=True):
            _show(left, example, example.pixels)
            _outline(left, example.majority, "#ff2d2d", dashed=True)
            _outline(left, planes["mask"])
            _show(right, example, planes["colours"])
    return sheet.figure


def plot_uncertainty(gallery: Gallery) -> Figure:
    """Plot each method's aleatoric and epistemic maps. Epistemic units differ, so each row has a scale for them."""
    sheet = _Sheet(gallery, ("Disagreement (aleatoric), up to an even split", "Model doubt (epistemic)"))
    for (left, right), example in zip(sheet.line(0, "Raters' entropy, and the image"), gallery.examples, strict=True):
        _show(left, example, example.entropy, _COLORMAPS["aleatoric"], 1)
        _show(right, example, example.pixels)
    for line, (name, row_planes) in enumerate(gallery.rows, start=1):
        top = max((float(planes["epistemic"].max()) for planes in row_planes if "epistemic" in planes), default=None)
        panels = sheet.line(line, name, "not known" if top is None else f"0 to {top:.2g}")
        for (left, right), example, planes in zip(panels, gallery.examples, row_planes, strict=True):
            _show(left, example, planes["aleatoric"], _COLORMAPS["aleatoric"], 1)
            right.set_axis_off()
            if top is not None:
                _show(right, example, planes["epistemic"], _COLORMAPS["epistemic"], top or 1)
    return sheet.figure


class _Sheet:
    """A figure with a row for each method, in two halves that each show every example. Manual layout is quicker."""

    def __init__(self, gallery: Gallery, titles: tuple[str, str]) -> None:
        count, step = len(gallery.examples), _SIDE + _GAP
        half = max(count, 3) * step + 0.15
        self._lefts = [[_LEFT + side * half + column * step for side in (0, 1)] for column in range(count)]
        self._size = np.array([_LEFT + 2 * half + 0.15, _TOP + (len(gallery.rows) + 1) * step])
        self.figure = Figure(figsize=(self._size[0], self._size[1]))
        for left, title in zip(self._lefts[0], titles, strict=True):
            self._write(left, 0.17, title, fontsize=10, fontweight="bold")
        for lefts, example in zip(self._lefts, gallery.examples, strict=True):
            for left in lefts:
                name = example.case if len(example.case) <= 18 else f"…{example.case[-17:]}"
                self._write(left + _SIDE / 2, _TOP - 0.1, name, ha="center", fontsize=7)

    def line(self, line: int, name: str, scale: str = "") -> Iterator[list[Axes]]:
        top = _TOP + line * (_SIDE + _GAP)
        self._write(_LEFT - 0.1, top + _SIDE / 2, name, ha="right", fontsize=8.5)
        self._write(self._lefts[-1][1] + _SIDE + 0.06, top + _SIDE / 2, scale, rotation=90, fontsize=8)
        for lefts in self._lefts:
            boxes = (np.array([left, self._size[1] - top - _SIDE, _SIDE, _SIDE]) for left in lefts)
            yield [self.figure.add_axes(tuple(box / np.tile(self._size, 2))) for box in boxes]

    def _write(self, across: float, down: float, text: str, **style: object) -> None:
        self.figure.text(across / self._size[0], 1 - down / self._size[1], text, dict(style, va="center"))


def _show(panel: Axes, example: PicturedCase, values: np.ndarray, colormap: str = "gray", top: float = 255) -> None:
    panel.imshow(values, cmap=colormap, vmin=0, vmax=top, origin="upper", aspect=example.aspect)
    panel.set_axis_off()


def _outline(panel: Axes, mask: np.ndarray, colour: str | None = None, dashed: bool = False) -> None:
    for value, loops in contours(mask).items():
        lines = LineCollection(loops, colors=colour or class_colour(value - 1), linestyles="--" if dashed else "-")
        lines.set_linewidth(0.9)
        panel.add_collection(lines, autolim=False)
