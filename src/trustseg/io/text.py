"""Bytes to text. Every reader of a user's text file comes here."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import chardet

from trustseg.errors import InputError

# A few accents can't tell similar code pages apart. Left out are those that would take Western names for their own:
# cp1250 reads Núñez as Núńez, and cp850 reads Gonçalves as Gonþalves.
ENCODINGS = (
    *("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be"),
    *("cp1251", "cp1252", "cp1253", "cp1254", "cp1255", "cp1256", "cp932", "cp949", "gb18030", "big5"),
)
SPREADSHEETS = (*ENCODINGS, "mac-roman")  # Excel's CSV for Macintosh
_FIX = "save it as UTF-8."


class Decoded(NamedTuple):
    text: str
    note: str  # for the user, where the encoding could only be guessed; otherwise empty


def decode(content: bytes, source: Path | str, encodings: Sequence[str] = ENCODINGS) -> Decoded:
    """The text of a file, or of a part of one, without a byte-order mark. `source` names it in messages."""
    encoding = chardet.detect(
        content, max_bytes=len(content) + 1, include_encodings=encodings, no_match_encoding=None, compat_names=False
    )["encoding"]
    if encoding is None:
        raise InputError(f"{source} is not text.", f"If it should be, {_FIX}")
    try:
        text = content.decode(encoding)
    except UnicodeDecodeError as error:
        raise InputError(f"{source} is damaged or cut off at byte {error.start:,}.", f"Open it and {_FIX}") from error
    word = None if encoding.startswith(("utf", "ascii")) else re.search(r"\w{0,20}[^\0-\x7f]\w{0,20}", text)
    note = f"{source} is not UTF-8. It was read as {encoding}, which gives '{word[0]}'. " if word else ""
    return Decoded(text, note and f"{note}If that is misspelt, {_FIX}")
