"""Names that are safe as one file or folder name on every system."""

import os
import re
import unicodedata
import zlib
from collections.abc import Iterable
from pathlib import Path

PathLike = str | os.PathLike[str]

MAX_NAME_BYTES = 150
# What the commands write beside the cases' folders.
RESERVED = frozenset({"report", "report.html", "review.csv", "failed.csv", "cases.csv", "metrics.json"})
# What `review` writes there. A release gave the first two to cases, so only a new case is kept from taking them.
CORRECTIONS, DECISIONS, REVIEW_STATE = "corrections", "decisions.csv", ".trustseg-review"
WRITE_LOG = ".trustseg-files"  # a JSON list on each line: the path in the folder, the command, the SHA-256

_FORBIDDEN = re.compile(r'[\x00-\x1f\x7f<>:"/\\|?*\ud800-\udfff]')
_DEVICE = re.compile(r"(con|prn|aux|nul|com\d|lpt\d) *(\.|$)", re.IGNORECASE)
_ENDING = re.compile(
    r"(?<=.)\.(((ome\.)?tiff?|png|jpe?g|bmp|svs|ndpi)\.geojson|geojson|(nii|hdr|img)\.gz|seg\.nrrd|seg\.nhdr|ome\.tiff?|(?=\d*[a-z])[a-z\d]{1,5})$",
    re.IGNORECASE,
)


def stem(path: Path | str) -> str:
    """A file's name without its ending, such as .png, .nii.gz or .seg.nrrd. The digits that end a UID are kept."""
    return _ENDING.sub("", (path if isinstance(path, Path) else Path(path)).name)


def safe_name(text: str) -> str:
    """`text`, changed as little as it takes to be one visible file name that is not reserved."""
    name = _FORBIDDEN.sub("_", text).strip()
    name = re.sub(r"^\.+|\.+$", lambda dots: "_" * len(dots[0]), name) or "_"
    if _DEVICE.match(name) or name.casefold() in RESERVED:
        name = f"_{name}"
    encoded = name.encode()
    if len(encoded) > MAX_NAME_BYTES:
        name = f"{encoded[: MAX_NAME_BYTES - 9].decode(errors='ignore')}-{zlib.crc32(encoded):08x}"
    return name


def folded(name: str) -> str:
    """What is left of a name on file systems that ignore letter case and how accents are encoded."""
    return unicodedata.normalize("NFC", name).casefold()


def unique_names(texts: Iterable[str]) -> list[str]:
    """A safe name for each text, no two alike on any file system. Repeats end in -2, -3 and so on."""
    names = [safe_name(text) for text in texts]
    taken = {folded(name) for name in names}
    counts: dict[str, int] = {}
    for index, name in enumerate(names):
        key = folded(name)
        counts[key] = counts.get(key, 0) + 1
        if counts[key] > 1:
            while f"{key}-{counts[key]}" in taken:
                counts[key] += 1
            taken.add(f"{key}-{counts[key]}")
            names[index] = f"{name}-{counts[key]}"
    return names
