"""The evaluation page's section on lesions."""

from dataclasses import dataclass

from trustseg.metrics.detection import USUAL_FALSE_POSITIVES, Froc, Point
from trustseg.report.charts import Axis, Chart, Line


@dataclass(frozen=True)
class LesionScores:
    """The detection scores of one class of lesions. Its fields are keys of metrics.json."""

    marked: float  # objects, as a mean over each case's raters
    mask: Point
    listed: Point
    raters: dict[str, Point]  # each against the others
    intervals: dict[str, tuple[float, float]]  # such as "mask.sensitivity"
    sensitivity_at: dict[str, float]  # by false positives a case
    mean_chance: float  # of the listed objects that have one
    share_marked: float  # of those, by the raters
    size_coverage: float
    diameter_coverage: float
    froc: Froc

    @property
    def chart(self) -> Chart:
        points = [self.mask, self.listed, *self.raters.values()]
        reach = max(USUAL_FALSE_POSITIVES[3], *(2 * point.false_positives for point in points))
        curve = [(x, y) for x, y in zip(self.froc.false_positives, self.froc.sensitivity, strict=True) if x <= reach]
        if len(curve) < len(self.froc.sensitivity):
            curve.append((reach, self.froc.sensitivity_at(reach)))

        def dots(label: str, shown: list[Point], style: str) -> Line:
            x, y = [point.false_positives for point in shown], [point.sensitivity for point in shown]
            return Line(label, x, y, f"{style} points", dots=True)

        lines = [
            dots("Raters", points[2:], "second"),
            dots("The mask", [self.mask], "baseline"),
            dots("The list", [self.listed], "main"),
            Line("Shorter and longer lists", [x for x, _ in curve], [y for _, y in curve]),
        ]
        return Chart(lines, Axis("False positives a case", (0, reach)), Axis("Sensitivity", (0, 1), percent=True))
