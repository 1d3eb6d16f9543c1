"""Matplotlib figures of one prediction, for notebooks."""

from matplotlib.figure import Figure

from trustseg.report.views import CaseView


def plot_case(view: CaseView) -> Figure:
    raise NotImplementedError


def figure_png(figure: Figure) -> bytes:
    raise NotImplementedError
