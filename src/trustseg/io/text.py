"""Bytes to text. Every reader of a user's text file comes here."""

import re
from pathlib import Path
from typing import NamedTuple

import chardet

from trustseg.errors import InputError

# A few accents can't tell code pages apart: "größer µm" is valid Chinese too. So the other code pages are offered only
# for bytes that Western text hardly holds. cp1250 and cp850 never are, as they would take Núñez for their own.
_WESTERN = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252", "cp1254")
_OTHERS = ("cp1251", "cp1253", "cp1255", "cp1256", "cp932", "cp949", "gb18030", "big5", "mac-roman")
_NOT_WESTERN = re.compile(rb"[\x80-\xff]{3}|[\x81\x87-\x90\x9a\x9d\x9f]")
_FIX = "save it as UTF-8."


class Decoded(NamedTuple):
    text: str
    note: str  # for the user, where the encoding could only be guessed; otherwise empty


def decode(content: bytes, source: Path | str) -> Decoded:
    """The text of a file, or of a part of one, without a byte-order mark. `source` names it in messages."""
    encodings = _WESTERN + _OTHERS if _NOT_WESTERN.search(content) else _WESTERN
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
    if not word:
        return Decoded(text, "")
    note = f"{source} is not UTF-8. It was read as {encoding}, which gives '{word[0]}'. If that is misspelt, {_FIX}"
    return Decoded(text, note)
