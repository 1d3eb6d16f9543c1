"""A drawing as an export lists it. Tools rename the images that they are given, so it may have two names for one."""

import re
from dataclasses import dataclass

from trustseg.io.masks.drawing import Drawing
from trustseg.io.masks.regions import Size

_UPLOAD_PREFIX = re.compile(r"([0-9a-f]{8}|[0-9a-f]{32})(-|__)")


@dataclass(frozen=True, slots=True)
class Entry(Drawing):
    stored: str = ""  # the name of the tool's own copy, where `image` is the name that it was probably given
    task: str = ""  # the batch of work that it belongs to
    reach: Size | None = None  # the farthest row and column drawn on, where the export states no size


def before_upload(name: str) -> str:
    """A file's name without the random prefix that Label Studio gives it."""
    prefix = _UPLOAD_PREFIX.match(name)
    return name[prefix.end() :] if prefix else name
