"""A comparison's tables."""

from collections.abc import Sequence
from typing import Any

from trustseg.metrics.paired import HIGHER_IS_BETTER, Standing


def result_rows(standings: Sequence[Standing], budget: str, split: str) -> list[dict[str, Any]]:
    """The content of results.csv: the main metrics first. Every row has every column, with NaN where undefined."""
    metrics = list(dict.fromkeys([*HIGHER_IS_BETTER, *(key for row in standings for key in row.scores)]))
    structures = {name: scores for row in standings for name, scores in row.structures.items()}
    columns: list[tuple[str, str, str | None]] = [(key, key, None) for key in metrics]
    if len(structures) > 1:
        columns += [(f"{name}/{key}", key, name) for name, own in structures.items() for key in metrics if key in own]
    rows = []
    for row in standings:
        cells: dict[str, Any] = {"method": row.label}
        for column, key, structure in columns:
            cells |= {column: row.score(key, structure).mean, f"{column}_sd": row.score(key, structure).sd}
        cells |= {"seeds": len(row.records), "failed": len(row.failures), "steps": row.steps, "minutes": row.minutes}
        cells |= {"members": row.members, "budget": budget + (" per member" if row.members > 1 else ""), "split": split}
        rows.append(cells | {"failure": next(iter(row.failures.values()), "")})
    return rows
