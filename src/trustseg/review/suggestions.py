"""The cases that `predict` suggests outlining next."""

from contextlib import suppress

from trustseg.errors import InputError
from trustseg.io.names import OUTLINE_NEXT
from trustseg.io.tables import read_tables
from trustseg.review.places import Places


def suggested_cases(places: Places) -> list[str]:
    """The most useful first. A table that is missing or can't be read suggests none."""
    with suppress(InputError):
        for table in read_tables(places.inside(OUTLINE_NEXT)):
            rows = [cells for _, cells in table]
            if rows and "case" in rows[0]:
                column = rows[0].index("case")
                return [cells[column] for cells in rows[1:] if len(cells) > column]
    return []
