"""lesions.csv: a row for each lesion of each case on the list."""

from collections.abc import Sequence
from dataclasses import fields

from trustseg.inference.lesion_list import LESIONS, PLACE_COLUMNS
from trustseg.io.tables import write_csv
from trustseg.outputs.folder import OutputFolder
from trustseg.report.views import LesionView
from trustseg.workflows.predict.records import CaseRecord

_COLUMNS = ["case"] + [
    name for field in fields(LesionView) for name in (PLACE_COLUMNS if field.name == "centre" else [field.name])
]


def write_lesions(output: OutputFolder, records: Sequence[CaseRecord]) -> None:
    """There is no such file where no class comes as lesions."""
    if all(record.lesions is None for record in records):
        output.remove(output.path / LESIONS)
    else:
        rows = (cells | {"case": record.row.case} for record in records for cells in record.lesions or ())
        write_csv(output.path / LESIONS, _COLUMNS, rows)
