"""A comparison's tables, figures and page."""

import base64
import math
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from trustseg.io.atomic import write_bytes, write_text
from trustseg.io.names import unique_names
from trustseg.io.tables import write_csv
from trustseg.metrics.paired import Difference, MethodSummary, best_row
from trustseg.report.cautions import blank_cases, mixed_units
from trustseg.report.comparison.maps import Gallery, plot_predictions, plot_uncertainty
from trustseg.report.comparison.plots import plot_metrics, plot_referral
from trustseg.report.comparison.tables import all_records, glossary, latex, make_tables, markdown
from trustseg.report.figures import figure_png
from trustseg.report.rendering import hide_paths, write_page

FILES = ("results.md", "results.tex", "paired.csv", "figures", "report.html")


def write_comparison(
    out: Path,
    summaries: Sequence[MethodSummary],
    differences: Sequence[Difference],
    galleries: Sequence[Gallery],
    setting: Sequence[str],
    cautions: Sequence[str],
) -> Path:
    """Write the tables, figures and page. `setting` says what was compared on what, and `cautions` the limits."""
    failed = ((row.label, seed, why) for row in summaries for seed, why in row.failures.items())
    failures = [f"{label}, seed {seed}, failed: {hide_paths(why)}" for label, seed, why in failed]
    cautions = [*map(hide_paths, cautions), *_blanks(summaries), *mixed_units(list(all_records(summaries))), *failures]
    tables, meanings = make_tables(summaries, differences), glossary(summaries)
    notes = [*setting, *cautions]
    write_text(out / "results.md", markdown(tables, notes, meanings))
    write_text(out / "results.tex", latex(tables, notes))
    members = {row.label: row.members for row in summaries}
    write_csv(
        out / "paired.csv",
        ("method", "metric", "best", "difference", "low", "high", "members"),
        ((gap.label, gap.metric, gap.best, gap.value, gap.low, gap.high, members[gap.label]) for gap in differences),
    )
    return write_page(
        out,
        "comparison.html",
        headline=_headline(summaries, differences),
        setting=setting,
        cautions=cautions,
        meanings=meanings,
        tables=tables,
        pictures=_write_figures(out / "figures", [row for row in summaries if row.records], galleries),
    )


def _blanks(summaries: Sequence[MethodSummary]) -> list[str]:
    """Return the cautions about blank cases for the first seed of the best row, which the headline is about."""
    if (best := best_row(summaries, "soft_dice")) is None:
        return []
    seed = min(best.records)
    name = best.label if best.external else f"{best.label}, seed {seed}"
    return [f"{name}: {caution}" for caution in blank_cases(best.records[seed])]


def _headline(summaries: Sequence[MethodSummary], differences: Sequence[Difference]) -> str:
    if (best := best_row(summaries, "soft_dice")) is None:
        return "Every run failed"
    score = f"{best.score('soft_dice').mean:.3f}"
    if not (gaps := [gap for gap in differences if gap.metric == "soft_dice"]):
        return f"{best.label} reached a soft Dice of {score}"
    close = [gap.label for gap in gaps if gap.may_be_none or math.isnan(gap.low)]
    doubt = f", though {' and '.join(close)} may be as good" if close else ""
    return f"{best.label} has the highest soft Dice, {score}{doubt}"


def _write_figures(folder: Path, rows: Sequence[MethodSummary], galleries: Sequence[Gallery]) -> list[dict[str, str]]:
    pictures = []
    with matplotlib.rc_context({"text.parse_math": False, "text.usetex": False}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        for name, title, caption, figure in _figures(rows, galleries) if rows else ():
            write_bytes(folder / f"{name}.png", png := figure_png(figure, dpi=150))
            pictures.append({"title": title, "caption": caption, "png": base64.b64encode(png).decode()})
    return pictures


def _figures(rows: Sequence[MethodSummary], galleries: Sequence[Gallery]) -> Iterator[tuple[str, str, str, Figure]]:
    caption = "A dot is a mean and a tick is one seed. The best row is orange. No axis is stretched to fit a tiny gap."
    yield "metrics", "Metrics", caption, plot_metrics(rows)
    caption = "A person checks cases from the top of each method's list. The sooner a line climbs, the better the list."
    if ranked := [row for row in rows if row.ranked]:
        yield "referral", "Referral curves", caption, plot_referral(ranked)
    for gallery, name in zip(galleries, unique_names(gallery.structure for gallery in galleries), strict=True):
        ending, of = (f"-{name}", f" of {gallery.structure}") if len(galleries) > 1 else ("", "")
        caption = "Each row's first seed, on cases chosen by the raters' masks alone, from most to least agreed on."
        yield f"predictions{ending}", f"Predictions{of}", caption, plot_predictions(gallery)
        caption = "The same cases. Brighter is more. Each row's model doubt has its own scale, given at the right."
        if uncertain := [(label, planes) for label, planes in gallery.rows if "aleatoric" in planes[0]]:
            figure = plot_uncertainty(replace(gallery, rows=uncertain))
            yield f"uncertainty{ending}", f"Uncertainty{of}", caption, figure
