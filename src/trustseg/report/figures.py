"""Matplotlib figures of one prediction, for notebooks."""

import io

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from trustseg.report.display import Display, IntensityWindow, find_doubt
from trustseg.report.palette import LAYERS, class_colour, rater_colour
from trustseg.report.pictures import contours
from trustseg.report.views import CaseView, StructureView


def plot_case(view: CaseView) -> Figure:
    """Plot a row for each structure: its outline, then three maps. A volume shows its most uncertain slice."""
    display, structures = Display(view.image, max_side=1024), list(view.structures)
    shape = np.clip(display.shape[1] * display.pixel[0] / (display.shape[2] * display.pixel[1]), 0.4, 1.6)
    figure = Figure(figsize=(12, (2.8 * shape + 0.9) * len(structures) + 0.3), layout="constrained")
    figure.suptitle(view.name, parse_math=False, usetex=False, fontweight="bold")
    rows = figure.subplots(len(structures), 4, squeeze=False)
    for axes, structure in zip(rows, structures, strict=True):
        index = find_doubt(structure, display).slice
        _plot_outline(axes[0], structure, display, index)
        _plot_maps(axes[1:], structure, display, index)
        for panel in axes:
            panel.set_aspect(display.pixel[0] / display.pixel[1])
            panel.set_axis_off()
    return figure


def figure_png(figure: Figure, dpi: int = 100) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=dpi)
    return buffer.getvalue()


def _plot_outline(panel: Axes, structure: StructureView, display: Display, index: int) -> None:
    channel = display.channels()[0]
    pixels = IntensityWindow.measure(channel, display).windowed(channel[index])
    panel.imshow(pixels, cmap="gray", vmin=0, vmax=255, origin="upper")
    for value, loops in contours(display(structure.mask)[index]).items():
        lines = LineCollection(loops, colors=class_colour(value - 1), linewidths=1.4, label=structure.classes[value])
        panel.add_collection(lines, autolim=False)
    class_outlines = len(panel.collections)
    for number, (label, outline) in enumerate(structure.references):
        loops = [loop for found in contours(display(outline)[index]).values() for loop in found]
        lines = LineCollection(loops, colors=rater_colour(number), linewidths=1, label=label)
        panel.add_collection(lines, autolim=False)
    if len(panel.collections) > class_outlines or (class_outlines and len(structure.classes) > 2):
        drawn = list(panel.collections)
        legend = panel.legend(
            drawn, [""] * len(drawn), loc="upper center", bbox_to_anchor=(0.5, 0), ncols=2, fontsize=8, frameon=False
        )
        for text, lines_drawn in zip(legend.get_texts(), drawn, strict=True):
            text.set(text=lines_drawn.get_label(), parse_math=False, usetex=False)
    where = f", {display.slice_label(index)}" if display.is_volume else ""
    panel.set_title(structure.name + where, parse_math=False, usetex=False, fontsize=10)


def _plot_maps(panels: np.ndarray, structure: StructureView, display: Display, index: int) -> None:
    count = len(structure.classes)
    maps = {name: (display(values)[index], top) for name, (values, top) in structure.uncertainties().items()}
    if structure.probability is not None:
        probability = display(structure.probability)[:, index]
        maps["probability"] = (probability[1] if count == 2 else probability.max(0), 1.0)
    first = "Probability" if count == 2 else "Highest probability"
    titles = (first, "Disagreement (aleatoric)", "Model doubt (epistemic)")
    for panel, layer, title in zip(panels, LAYERS, titles, strict=False):
        panel.set_title(title, fontsize=10)
        if layer.key not in maps:
            panel.imshow(np.zeros(display.shape[1:]), cmap="gray", vmin=-15, vmax=1)
            panel.text(0.5, 0.5, "Not known", ha="center", va="center", transform=panel.transAxes)
            continue
        values, top = maps[layer.key]
        drawn = panel.imshow(values.astype(np.float32), cmap=layer.colormap, vmin=0, vmax=top, origin="upper")
        bar = panel.figure.colorbar(drawn, cax=panel.inset_axes((0.1, -0.07, 0.8, 0.04)), orientation="horizontal")
        bar.ax.tick_params(labelsize=8)
