"""outline-next.csv: the images that a model would learn most from."""

from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np

from trustseg.io.names import OUTLINE_NEXT
from trustseg.io.tables import write_csv
from trustseg.trust.selection import choose_next
from trustseg.workflows.predict.records import CaseRecord

_MOST = 20


def write_outline_next(out: Path, records: Sequence[CaseRecord], reviewed: Collection[str]) -> None:
    """`records` are of one model, the most doubtful first. The `reviewed` cases have an outline already."""
    records = [record for record in records if record.embedding]
    outlined = [record.embedding for record in records if record.seen or record.row.case in reviewed]
    unrated = [record for record in records if not (record.seen or record.row.case in reviewed)]
    chosen = choose_next(np.array([one.embedding for one in unrated]), np.array(outlined), _MOST) if unrated else []
    picks = enumerate(((unrated[index], alike) for index, alike in chosen), start=1)
    write_csv(
        out / OUTLINE_NEXT,
        ("rank", "case", "stands_for", "expected_dice", "reason", "image"),
        (
            (rank, one.row.case, alike, round(one.row.expected_dice, 4), one.row.reason, one.given)
            for rank, (one, alike) in picks
        ),
    )
