"""Plots of a comparison's metrics and referral curves."""

import math
import textwrap
from collections.abc import Sequence

from matplotlib import colormaps
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from trustseg.metrics.paired import HIGHER_IS_BETTER, MethodSummary, best_row, mean_referral
from trustseg.report.charts import LEAST_RANGE, widened
from trustseg.report.comparison.tables import heading, remark

_COLUMNS = 5
_FROM_ZERO = ("hd95", "seconds_per_image")  # which have no scale of their own
_LEAST_RANGES = dict.fromkeys(("ece", "ece_near", "ece_top"), 0.02)
_DASHES = ("-", "--", ":", "-.")


def caption(row: MethodSummary, width: int = 36) -> str:
    return "\n".join(
        [*textwrap.wrap(row.label, width, max_lines=2, placeholder="…"), *textwrap.wrap(remark(row), width)]
    )


def plot_metrics(rows: Sequence[MethodSummary]) -> Figure:
    """A panel for each metric, with a dot for each row's mean and a tick for each of its seeds."""
    best = {metric: row for metric in HIGHER_IS_BETTER if (row := best_row(rows, metric))}
    lines = math.ceil(len(best) / _COLUMNS)
    figure = Figure(figsize=(11, lines * (0.32 * len(rows) + 0.9)), layout="constrained")
    panels = figure.subplots(lines, _COLUMNS, sharey=True, squeeze=False, gridspec_kw={"hspace": 0.1}).ravel()
    for panel, metric in zip(panels, best, strict=False):
        for place, row in enumerate(rows):
            score, colour = row.score(metric), "#d9822b" if row is best[metric] else "#14688f"
            panel.plot(score.values, [place] * len(score.values), "|-", color=colour, alpha=0.55, linewidth=1)
            panel.plot(score.mean, place, "o", color=colour, markersize=5)
        panel.set_title(heading(metric, rows), fontsize=10)
        low, high = panel.dataLim.intervalx
        least = _LEAST_RANGES.get(metric, LEAST_RANGE)
        low, high = (0, high or 1) if metric in _FROM_ZERO else widened(low, high, least)
        panel.set_xlim(low - (high - low) / 20, high + (high - low) / 20)
        panel.xaxis.set_major_locator(MaxNLocator(3))
        panel.ticklabel_format(axis="x", useOffset=False)
        panel.tick_params(labelsize=8, left=False)
        panel.grid(axis="y", color="#eef1f4")
        panel.spines[["left", "top", "right"]].set_visible(False)
    panels[0].set_yticks(range(len(rows)), [caption(row) for row in rows])
    panels[0].set_ylim(len(rows) - 0.5, -0.5)
    for panel in panels[len(best) :]:
        panel.set_axis_off()
    return figure


def plot_referral(rows: Sequence[MethodSummary]) -> Figure:
    figure = Figure(figsize=(11, max(4.5, 0.28 * len(rows))), layout="constrained")
    panel = figure.subplots()
    colours, lines = colormaps["tab10"], []
    for index, row in enumerate(rows):
        referred, kept = mean_referral(row)
        shown = referred <= 0.95  # as far as AUCref goes
        dashes = _DASHES[index // colours.N % len(_DASHES)]
        lines += panel.plot(referred[shown], kept[shown], dashes, color=colours(index % colours.N), linewidth=1.6)
    panel.set(xlabel="Cases referred to a person", ylabel="Soft Dice of the cases left", xlim=(0, 0.95))
    panel.set_ylim(widened(*panel.get_ylim(), LEAST_RANGE))
    panel.xaxis.set_major_formatter(PercentFormatter(1))
    panel.grid(color="#eef1f4")
    panel.spines[["top", "right"]].set_visible(False)
    figure.legend(lines, [caption(row) for row in rows], loc="outside right upper", frameon=False, fontsize=9)
    return figure
