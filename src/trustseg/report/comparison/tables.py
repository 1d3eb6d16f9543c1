"""A comparison's tables, and their forms as CSV, Markdown and LaTeX."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from trustseg.metrics.paired import HIGHER_IS_BETTER, Difference, MethodSummary, best_row
from trustseg.metrics.summary import Record
from trustseg.report.glossary import TERMS, decimals, title
from trustseg.report.rendering import known, number

_LATEX = {
    **{sign: f"\\{sign}" for sign in "&%$#_{}"},
    **{sign: f"{{{sign}}}" for sign in "[]*-!?"},  # or they would join the line break or the sign beside them
    "\\": r"\textbackslash{}", "^": r"\textasciicircum{}", "~": r"\textasciitilde{}", "|": r"\textbar{}",
    "<": r"\textless{}", ">": r"\textgreater{}", "±": r"$\pm$", "†": r"$\dagger$", "–": "--", "−": "$-$",
    "↑": r"$\uparrow$", "↓": r"$\downarrow$",
}  # fmt: skip


@dataclass(frozen=True)
class Cell:
    text: str
    detail: str = ""
    bold: bool = False


@dataclass(frozen=True)
class Table:
    title: str
    caption: str
    headings: list[str]
    rows: list[list[Cell]]


def result_rows(summaries: Sequence[MethodSummary], budget: str, split: str) -> list[dict[str, Any]]:
    """The content of results.csv: the main metrics first. Every row has every column, with NaN where undefined."""
    metrics = list(dict.fromkeys([*HIGHER_IS_BETTER, *(key for row in summaries for key in row.scores)]))
    structures = {name: scores for row in summaries for name, scores in row.structures.items()}
    columns: list[tuple[str, str, str | None]] = [(key, key, None) for key in metrics]
    if len(structures) > 1:
        columns += [
            (f"{name}/{key}", key, name) for name, scores in structures.items() for key in metrics if key in scores
        ]
    rows = []
    for row in summaries:
        cells: dict[str, Any] = {"method": row.label}
        for column, key, structure in columns:
            cells |= {column: row.score(key, structure).mean, f"{column}_sd": row.score(key, structure).sd}
        cells |= {"seeds": len(row.records), "failed": len(row.failures), "steps": row.steps, "minutes": row.minutes}
        budget_text = "saved outputs" if row.external else budget + (" per member" if row.members > 1 else "")
        cells |= {"members": row.members, "budget": budget_text, "split": split}
        rows.append(cells | {"failure": next(iter(row.failures.values()), "")})
    return rows


def all_records(summaries: Sequence[MethodSummary]) -> Iterator[Record]:
    return (record for row in summaries for run in row.records.values() for record in run)


def heading(metric: str, summaries: Sequence[MethodSummary]) -> str:
    return f"{title(metric, all_records(summaries))} {'↑' if HIGHER_IS_BETTER[metric] else '↓'}"


def glossary(summaries: Sequence[MethodSummary]) -> dict[str, str]:
    """What each metric in the tables means."""
    return {TERMS[key].title: TERMS[key].meaning for key in HIGHER_IS_BETTER if best_row(summaries, key)}


def remark(row: MethodSummary) -> str:
    """Return the note that goes beside a row's name: that its budget is per member, or that seeds failed."""
    parts = [f"budget per member, of {row.members}"] if row.members > 1 else []
    if row.failures:
        seeds = len(row.failures) + len(row.records)
        parts.append(f"{len(row.failures)} of {seeds} seeds failed" if row.records else "failed")
    return f"({'; '.join(parts)})" if parts else ""


def make_tables(summaries: Sequence[MethodSummary], differences: Sequence[Difference]) -> list[Table]:
    gaps = {(gap.label, gap.metric): gap for gap in differences}
    tables = [_scores(summaries, None, gaps)]
    if len(structures := dict.fromkeys(name for row in summaries for name in row.structures)) > 1:
        tables += [_scores(summaries, name, {}) for name in structures]
    if gaps:
        tables.append(_differences(summaries, gaps))
    if trained := [row for row in summaries if not row.external]:
        tables.append(_training(trained))
    return tables


def _name(row: MethodSummary) -> Cell:
    return Cell(row.label, remark(row))


def _scores(
    summaries: Sequence[MethodSummary], structure: str | None, gaps: dict[tuple[str, str], Difference]
) -> Table:
    best = {metric: row for metric in HIGHER_IS_BETTER if (row := best_row(summaries, metric, structure))}

    def cell(row: MethodSummary, metric: str) -> Cell:
        score, top = row.score(metric, structure), best[metric].score(metric, structure)
        digits = decimals(metric, top.mean)
        close = "†" if (gap := gaps.get((row.label, metric))) and gap.may_be_none else ""
        spread = f"± {number(score.sd, digits)}" if known(score.sd) else ""
        return Cell(number(score.mean, digits) + close, spread, score.mean == top.mean)

    caption = "Means over seeds, ± their standard deviation where there are several. The best is in bold."
    return Table(
        "Results" if structure is None else f"Results for {structure}",
        caption + (" † The 95% interval of the difference from the best includes zero." if gaps else ""),
        ["Method", *(heading(metric, summaries) for metric in best)],
        [[_name(row), *(cell(row, metric) for metric in best)] for row in summaries],
    )


def _differences(summaries: Sequence[MethodSummary], gaps: dict[tuple[str, str], Difference]) -> Table:
    best = {metric: gap.best for (_, metric), gap in gaps.items()}

    def cell(row: MethodSummary, metric: str) -> Cell:
        if (gap := gaps.get((row.label, metric))) is None:
            return Cell("best", bold=True) if row.label == best[metric] else Cell("–")
        digits = decimals(metric, gap.value, gap.low, gap.high)
        value, low, high = (f"{x:+.{digits}f}".replace("-", "−") for x in (gap.value, gap.low, gap.high))
        return Cell(value, f"({low}, {high})" if known(gap.low) else "")

    return Table(
        "Differences from the best",
        "Each row minus the best row, with a paired 95% interval from redrawing whole groups. The intervals allow for "
        "other cases, but not for other seeds, nor for the best having been picked on these same cases. A time has "
        "none, since it varies with the machine's load.",
        ["Method", *(heading(metric, summaries) for metric in best)],
        [[_name(row), *(cell(row, metric) for metric in best)] for row in summaries],
    )


def _training(summaries: Sequence[MethodSummary]) -> Table:
    def cells(row: MethodSummary) -> list[Cell]:
        return [_name(row), *map(Cell, (str(len(row.records)), number(row.steps, 0), number(row.minutes)))]

    caption = "What a run trained for on average, without reading the data or calibrating. An ensemble's is per member."
    return Table("Training", caption, ["Method", "Seeds", "Steps", "Minutes"], list(map(cells, summaries)))


def _cells(row: Sequence[Cell], escape: Callable[[str], str], bold: str) -> list[str]:
    texts = [bold % escape(cell.text) if cell.bold else escape(cell.text) for cell in row]
    return [f"{text} {escape(cell.detail)}".strip() for text, cell in zip(texts, row, strict=True)]


def _as_markdown(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&~$#]", r"\\\g<0>", " ".join(text.split()))


def _as_latex(text: str) -> str:
    return "".join(_LATEX.get(sign, sign) for sign in " ".join(text.split()))


def markdown(tables: Sequence[Table], notes: Sequence[str], meanings: Mapping[str, str]) -> str:
    lines = ["# Comparison", "", *(f"- {_as_markdown(note)}" for note in notes)]
    for table in tables:
        lines += ["", f"## {_as_markdown(table.title)}", "", _as_markdown(table.caption), ""]
        rule = [":--", *["--:"] * (len(table.headings) - 1)]
        body = [_cells(row, _as_markdown, "**%s**") for row in table.rows]
        lines += [f"| {' | '.join(cells)} |" for cells in (table.headings, rule, *body)]
    lines += ["", "## What the metrics mean", "", *(f"- {name}: {meaning}" for name, meaning in meanings.items())]
    return "\n".join(lines) + "\n"


def latex(tables: Sequence[Table], notes: Sequence[str]) -> str:
    lines = [r"% For \input. Needs \usepackage{graphicx}.", *(f"% {' '.join(note.split())}" for note in notes)]
    for table in tables:
        rows = [list(map(_as_latex, table.headings)), *(_cells(row, _as_latex, r"\textbf{%s}") for row in table.rows)]
        top, *body = (" & ".join(cells) + r" \\" for cells in rows)
        lines += ["", r"\begin{table*}", r"\centering", rf"\caption{{{_as_latex(f'{table.title}. {table.caption}')}}}"]
        lines += [r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%"]
        lines += [rf"\begin{{tabular}}{{l{'r' * (len(table.headings) - 1)}}}", r"\hline", top, r"\hline", *body]
        lines += [r"\hline", r"\end{tabular}}", r"\end{table*}"]
    return "\n".join(lines) + "\n"
