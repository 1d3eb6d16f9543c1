"""Telling without opening a file that it is as it was."""

import os
import re
import stat
import time
from pathlib import Path

from trustseg.errors import InputError
from trustseg.io.read import format_module
from trustseg.io.sniff import nifti_partner, sniff, walk

_TICK, _COARSE_TICK = 50e6, 2e9  # nanoseconds in which two writes may get the same time; the latter on FAT


def stamp(path: Path) -> str | None:
    """Text that changes whenever a file does, or any file in a folder.

    None if it is missing, or so new that another change could get the same time.
    """
    try:
        status = os.stat(path)  # noqa: PTH116
        text = f"{path} {status.st_size} {status.st_ino} {status.st_mtime_ns} {status.st_ctime_ns}"
        if stat.S_ISDIR(status.st_mode):
            files = {file for _, files in walk(path) for file in files} | set(filter(Path.is_file, path.iterdir()))
            stamps = [stamp(file) for file in sorted(files)]
            return None if None in stamps else f"{path} {stamps}"
    except (OSError, ValueError, InputError):
        return None
    changed = status.st_mtime_ns if os.name == "nt" else status.st_ctime_ns
    return text if abs(time.time_ns() - changed) > (_TICK if changed % 10**9 else _COARSE_TICK) else None


def stands_alone(path: Path) -> bool:
    """False for a header whose pixels lie in other files, which its stamp doesn't cover."""
    kind = sniff(path)
    if kind == "nifti":
        return nifti_partner(path) is None
    if kind == "nrrd":
        return {"data file", "datafile"}.isdisjoint(format_module(kind).read_header(path))
    if kind == "metaimage":
        fields, _ = format_module(kind).read_header(path)
        return fields.get("ElementDataFile", "").upper() == "LOCAL"
    if kind == "tiff":
        import tifffile

        with tifffile.TiffFile(path) as tiff:
            names = set(re.findall(r"""(?:FileName|MetadataFile)=["']([^"']*)""", tiff.ome_metadata or ""))
            return names <= {path.name} and not (tiff.is_micromanager or tiff.is_ndtiff)
    return True
