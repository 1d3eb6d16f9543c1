"""What the results of all commands share: a table, a summary in words, and a page."""

import math
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from trustseg.study.problems import count

Row = dict[str, Any]

_ROWS_SHOWN = 12


def as_table(rows: Iterable[Mapping[str, Any]]) -> list[Row]:
    """Give every row every column. What is missing becomes NaN, so that a column of numbers stays one in pandas."""
    rows = list(rows)
    columns = dict.fromkeys(column for row in rows for column in row)
    return [{column: _cell(row.get(column)) for column in columns} for row in rows]


def _cell(value: Any) -> Any:
    if value is None:
        return math.nan
    return value.item() if isinstance(value, np.generic) else value


class Result:
    """The outcome of a command.

    `rows` go straight into `pandas.DataFrame`. `summary` says the outcome in words, and `report` is the page that was
    written, if any.
    """

    if TYPE_CHECKING:  # a subclass gives each as a field or as a property

        @property
        def rows(self) -> list[Row]: ...
        @property
        def summary(self) -> str: ...
        @property
        def report(self) -> Path | None: ...

    _COLUMNS_SHOWN: ClassVar[tuple[str, ...]] = ()  # in a notebook; all, if none is named

    def __str__(self) -> str:
        return self.summary

    def __repr__(self) -> str:
        return f"<{type(self).__name__} with {count(len(self.rows), 'row')}: {self.summary.splitlines()[0]}>"

    def _repr_html_(self) -> str:
        from trustseg.report.rendering import render_page

        rows = [{key: row[key] for key in self._COLUMNS_SHOWN or row if key in row} for row in self.rows[:_ROWS_SHOWN]]
        lines = self.summary.splitlines()
        if self.report:
            lines.append(f"The report is {self.report}.")
        return render_page("result.html", lines=lines, rows=rows, more=len(self.rows) - len(rows))
