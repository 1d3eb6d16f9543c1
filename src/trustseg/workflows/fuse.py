"""`fuse`: one mask for each case and structure, from all its raters' masks."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, compress
from pathlib import Path

import numpy as np

from trustseg.arrays import IGNORE, foreground_area
from trustseg.io.limits import MAX_VOXELS
from trustseg.io.names import stem, unique_names
from trustseg.io.tables import write_csv
from trustseg.io.write import Provenance, write_map, write_mask
from trustseg.outputs.earlier_results import FUSED, FUSION_TABLE
from trustseg.outputs.folder import OutputFolder, output_folder
from trustseg.outputs.write_log import WriteLog
from trustseg.raters import fusion
from trustseg.runtime.progress import Progress, counting, silent
from trustseg.study.cases import CheckedStudy, LoadedCase, Structure
from trustseg.study.checks.inspection import Inspection
from trustseg.study.in_memory import Data
from trustseg.study.loading import load_case
from trustseg.study.options import DataOptions
from trustseg.study.problems import count
from trustseg.votes import took_part
from trustseg.workflows.messages import has_columns
from trustseg.workflows.result import Result, Row, as_table
from trustseg.workflows.studies import files_of, read_study

# Problems that only matter for training.
_HARMLESS = {
    "splits", "unknown split", "group in two splits", "case in two splits", "case in two groups",
    "no foreground", "2D mixed with 3D", "channel counts differ", "NaN in image", "duplicate image across splits",
    "near-identical images across splits", "near-identical images in val", "sparse raters", "bit depths differ",
}  # fmt: skip
_COLUMNS = (
    "case", "structure", "raters", "empty_raters", "foreground", "ties", "converged", "iterations", "flags", "mask"
)  # fmt: skip


@dataclass(frozen=True, eq=False, repr=False)
class FuseResult(Result):
    """From `trustseg.fuse`. `rows` has each fused mask, as in fusion.csv, with its path within `folder`."""

    inspection: Inspection
    rows: list[Row]
    table: Path
    report: None = None

    @property
    def folder(self) -> Path:
        return self.table.parent

    @property
    def flagged(self) -> list[Row]:
        return [row for row in self.rows if row["flags"]]

    @property
    def headline(self) -> str:
        return f"Wrote {count(len(self.rows), 'mask')}, {len(self.flagged):,} of them flagged."

    @property
    def summary(self) -> str:
        return "\n".join([self.headline, *(f"{severity}: {text}" for severity, text in self.inspection.summary())])


def fuse(data: str | Data, options: DataOptions, method: str, out: Path, progress: Progress = silent) -> FuseResult:
    """Write out/<case>/mask on the image's grid, in a sub-folder for each structure if there are several.

    Beside it go `ties` where there are any, and `probability` for "mean" and "staple".
    """
    fusion.check_method(method)
    inspection = read_study(data, options, progress, _HARMLESS)
    study = inspection.study
    case_folders = [out / name for name in unique_names([FUSION_TABLE, *(case.name for case in study.cases)])[1:]]
    inner = unique_names(structure.name for structure in study.structures) if len(study.structures) > 1 else [""]
    earlier = [path for folder in case_folders for name in inner for path in _results_in(folder / name)]
    table = out / FUSION_TABLE
    rows = []
    is_old = has_columns(table, _COLUMNS) and not WriteLog(out).entry(table)
    with output_folder(out, "fuse", [FUSION_TABLE], inputs=files_of(study), recognised=is_old) as output:
        output.refuse_files(folder / name for folder in case_folders for name in ("", *inner))
        if not output.wrote(table):
            output.refuse_others(earlier, "fusion")
        elif is_old:
            output.inherit(earlier)
        write_csv(table, _COLUMNS, ())  # so that an interrupted run leaves no list of masks from two runs
        for done, (case, folder) in enumerate(zip(study.cases, case_folders, strict=True), 1):
            loaded = load_case(study, case)
            for structure, name in zip(study.structures, inner, strict=True):
                if loaded.rated[structure.name].any():
                    rows.append(_fuse_one(loaded, structure, method, study, folder / name, output))
            output.sweep(folder)
            counting(progress, "Fusing")(done, len(study.cases))
        write_csv(table, _COLUMNS, rows)
        return FuseResult(inspection, as_table(rows), output.latest(table))


def _results_in(folder: Path) -> Iterator[Path]:
    return (path for path in (folder.iterdir() if folder.is_dir() else ()) if stem(path) in FUSED and path.is_file())


def _fuse_one(
    case: LoadedCase, structure: Structure, method: str, study: CheckedStudy, folder: Path, output: OutputFolder
) -> Row:
    """Write one fused mask, and return its row of fusion.csv. `foreground` and `ties` count pixels."""
    votes = case.drawn[structure.name]
    fits = len(structure.classes) * votes[0].size <= MAX_VOXELS
    fused = fusion.fuse(votes, len(structure.classes), method, soft=fits)
    labels, classes, values = fused.mask, structure.classes, structure.values
    if (ignored := labels == IGNORE).any():
        labels = np.where(ignored, np.uint8(len(classes)), labels)
        classes, values = (*classes, "ignored"), (*values, _ignore_value(structure, study))
    provenance = Provenance("fused", structure.name, method)
    path = write_mask(folder, "mask", labels, case.image, classes, values, provenance)
    ties = int(np.count_nonzero(fused.ties))
    if ties:
        write_mask(folder, "ties", fused.ties, case.image, ("background", "tie"), (0, 255), provenance)
    if fused.probability is not None:
        write_map(folder, "probability", fused.probability, case.image)
    present = took_part(votes)
    raters = int(present.sum())
    flags = {
        "empty, though a rater marked something": fused.vanished,
        "did not converge": not fused.converged,
        "too large for a probability map": method in ("mean", "staple") and not fits,
        "one rater only": raters == 1,
    }
    return {
        "case": case.case.name,
        "structure": structure.name,
        "raters": raters,
        "empty_raters": sum(not foreground_area(mask) for mask in compress(votes, present)),
        "foreground": foreground_area(fused.mask),
        "ties": ties,
        "converged": fused.converged,
        "iterations": fused.iterations,
        "flags": "; ".join(text for text, raised in flags.items() if raised),
        "mask": output.write_log.name(output.latest(path)),
    }


def _ignore_value(structure: Structure, study: CheckedStudy) -> int:
    """The user's own value for "no label", or else 255, or the next below that is free."""
    classes = study.codebooks[structure.name].classes
    ignored = [value for value in study.options.ignore if isinstance(value, int)]
    ignored += [int(key) for key, index in classes.items() if index == IGNORE and key.isdecimal()]
    return next(value for value in chain(ignored, range(255, 0, -1)) if value not in structure.values)
