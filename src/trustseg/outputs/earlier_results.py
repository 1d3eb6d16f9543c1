"""Telling scans and raters' masks from the maps and figures that trustseg has written."""

import logging
import os
import re
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from trustseg.image import ImageRef
from trustseg.io.find import find_images
from trustseg.io.names import CORRECTIONS, REVIEW_STATE, stem
from trustseg.outputs.folder import old_record
from trustseg.outputs.write_log import WriteLog

log = logging.getLogger(__name__)

# The files of a predicted case.
MAPS = ("mask", "probability", "aleatoric", "epistemic", "novelty", "nested", "outer", "second-opinion")
FUSED = ("mask", "ties", "probability")
FUSION_TABLE = "fusion.csv"
_MARK = re.compile(r"\.(new|earlier)(-\d+)?$")
_OF_A_CLASS = re.compile(r"(?<=^nested)--?\d+$")


class EarlierResults:
    """Recognises the files that trustseg wrote by the write logs of the folders above them."""

    def __init__(self) -> None:
        self._write_log_of, self._command_of = cache(WriteLog), cache(lambda folder: old_record(folder)[:1])

    def among(self, folder: Path, files: Sequence[Path]) -> set[Path]:
        real = folder.resolve()
        above, kinds = (real, *real.parents), {_kind(path) for path in files}
        logs = [write_log for write_log in map(self._write_log_of, above) if write_log.entries]
        # Without a write log, as after an older release or a copy of one case, maps are known by their company.
        names: set[str] = set()
        if {"aleatoric", "epistemic"} <= kinds or any(_predicted_in(part) for part in above[:2] if kinds & {*MAPS}):
            names |= {*MAPS}
        if any(os.path.isfile(part / FUSION_TABLE) for part in above[1:3]):  # noqa: PTH113 (never raises)
            names |= {*FUSED}
        if any(part.name in ("figures", "runs") and self._command_of(part.parent) == ["compare"] for part in above):
            names |= kinds
        if any(part.name.lstrip("_") == CORRECTIONS and (part.parent / REVIEW_STATE).is_dir() for part in above):
            names |= kinds

        def is_result(path: Path) -> bool:
            entries = filter(None, (write_log.entry(real / path.name) for write_log in logs))
            return _kind(path) in names or any(entry.command != "demo" for entry in entries)  # which makes scans

        return set(filter(is_result, files))


def find_scans(inputs: Sequence[Path], *, channels: int = 1, lenient: bool = False) -> list[tuple[str, ImageRef]]:
    """Like `find_images`, without the results of any earlier run that lie in the folders."""
    earlier = EarlierResults()
    passed: list[Path] = []

    def scans_among(folder: Path, files: list[Path]) -> list[Path]:
        results = earlier.among(folder, files)
        passed.extend(path for path in results if _kind(path) in (*MAPS, *FUSED))
        return [path for path in files if path not in results]

    found = find_images(inputs, channels=channels, choose=scans_among, lenient=lenient)
    if passed:
        log.info("Passed over the maps of earlier runs, such as %s.", min(passed))
    return found


def _predicted_in(case: Path) -> bool:
    return case.name in old_record(case.parent)[1:]


def _kind(path: Path) -> str:
    return _OF_A_CLASS.sub("", _MARK.sub("", stem(path)))
