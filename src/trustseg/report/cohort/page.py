"""A cohort's page: its means, the flow of its cases, each class's sizes, and the methods paragraph."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from trustseg.report.charts import Axis, Chart, Line
from trustseg.report.rendering import known, number, write_page

_CLASSES_DRAWN = 12
_STYLES = ("main", "second", "baseline", "ideal")  # one for each subset; more subsets are drawn together


@dataclass(frozen=True)
class ClassView:
    label: str
    unit: str
    sizes: dict[str, list[float]]  # the final ones, by subset
    spot_checks: list[tuple[float, float]]  # the model's size and the reviewer's


def write_cohort_page(out: Path, classes: Sequence[ClassView], **content: Any) -> Path:
    """Write out/report.html. `content` has the rest of what cohort.html shows."""
    charts = [(view, _distribution(view), *_bland_altman(view)) for view in classes[:_CLASSES_DRAWN]]
    return write_page(out, "cohort.html", charts=charts, undrawn=len(classes) - len(charts), size=size_text, **content)


def size_text(value: float, beside: float = 0) -> str:
    """Round a size to four figures, or to the same place as a greater one that it stands `beside`."""
    scale = max(abs(value), abs(beside))
    return number(value, max(3 - math.floor(math.log10(scale)), 0) if known(scale) and scale else 0)


def estimate_text(row: Mapping[str, Any]) -> str:
    """Put a corrected mean of cohort.csv in words, with its interval if it has one."""
    low, mean, high = (size_text(row[key], max(abs(row["low"]), abs(row["high"]))) for key in ("low", "mean", "high"))
    return f"{mean} {row['unit']}" + (f" (95% interval {low} to {high})" if row["low"] < row["high"] else "")


def _distribution(view: ClassView) -> Chart:
    """A histogram of each subset's sizes."""
    every = np.concatenate(list(view.sizes.values()))
    edges = np.histogram_bin_edges(every, int(np.clip(math.sqrt(every.size), 5, 30)))
    subsets = dict(sorted(view.sizes.items())) if 1 < len(view.sizes) <= len(_STYLES) else {"All cases": list(every)}
    lines = [
        Line(name, edges.repeat(2), np.r_[0, np.histogram(sizes, edges)[0].repeat(2), 0], style)
        for (name, sizes), style in zip(subsets.items(), _STYLES, strict=False)
    ]
    return Chart(lines, Axis(f"Size ({view.unit})", least=0), Axis("Cases", least=4))


def _bland_altman(view: ClassView) -> tuple[Chart | None, list[float]]:
    """Plot the model against the reviewer. Also returns the limits of agreement, with the mean difference between."""
    if len(view.spot_checks) < 2:
        return None, []
    model, reviewer = np.array(view.spot_checks).T
    middle, difference = (model + reviewer) / 2, model - reviewer
    low, bias, high = difference.mean() + 1.96 * difference.std(ddof=1) * np.array([-1, 0, 1])
    ends = [middle.min(), middle.max()]
    lines = [Line("Spot check", middle, difference, "main points", dots=True), Line("Mean", ends, [bias] * 2, "second")]
    lines += [Line("Limit of agreement", ends, [limit] * 2, "baseline") for limit in (low, high)]
    axes = Axis(f"Mean of both ({view.unit})", least=0), Axis(f"Model − reviewer ({view.unit})", least=0)
    return Chart(lines, *axes), [low, bias, high]
