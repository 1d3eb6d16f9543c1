"""What a browser files a folder's decisions under, so that they stay with its cases and reach no other folder's.

Pages of version 0.1.0 filed them under a digest of the whole list, and knew no digest of a mask. Their pictures are
the only record of what the reviewer saw, so those are compared with the pictures that take their place.
"""

import base64
import hashlib
import io
import json
import re
import secrets
import zlib
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import PIL.Image
from pydantic import TypeAdapter

from trustseg.io.atomic import write_text
from trustseg.report.display import AIR

IDENTITY = ".trustseg-page.json"
_CHANGED = "earlier"  # stands for the digest of a mask that is gone
_DATA = re.compile(r'<script id="data" type="application/json">(.*?)</script>', re.DOTALL)
_THUMBNAIL = (16, 16)
_SAME_IMAGE = 0.015  # the share of their range by which two thumbnails of one image may differ
_UNREADABLE = (OSError, ValueError, LookupError, TypeError, zlib.error)

PictureFiles = Callable[[str], list[Path]]  # a case's, in order


@dataclass(frozen=True)
class Sight:
    """What a case's pictures show."""

    shape: list[int]
    thumbnail: list[float]  # of the middle slice
    masks: str  # a digest

    @classmethod
    def of(cls, files: list[Path]) -> "Sight | None":
        with suppress(*_UNREADABLE):
            described, masks = _content(files[0]), hashlib.sha256()
            for path in files:
                for packed in (plane for planes in _content(path)["planes"] for plane in planes["mask"]):
                    masks.update(zlib.decompress(base64.b64decode(packed)) if packed else b"empty")
            slab, offset = divmod(described["shape"][0] // 2, described["slab"])
            address = _content(files[slab])["images"][0][offset]
            codes = np.asarray(PIL.Image.open(io.BytesIO(base64.b64decode(address.partition(",")[2]))).convert("L"))
            values = np.take(np.maximum(described["channels"][0]["levels"], AIR), codes, mode="clip")
            small = PIL.Image.fromarray(values.astype(np.float32)).resize(_THUMBNAIL, PIL.Image.Resampling.BOX)
            return cls(described["fullShape"], np.asarray(small).ravel().tolist(), masks.hexdigest())
        return None

    def shows_image_of(self, other: "Sight") -> bool:
        gap = np.abs(np.subtract(self.thumbnail, other.thumbnail)).max()
        return self.shape == other.shape and bool(gap <= _SAME_IMAGE * np.ptp(self.thumbnail))


@dataclass
class Identity:
    folder: str  # random, because two folders may hold different patients under the same names
    earlier_list: str = ""  # what the folder's page of version 0.1.0 filed decisions under
    earlier_masks: dict[str, str] = field(default_factory=dict)  # by case: the digest of the mask that it showed
    unsettled: dict[str, Sight] = field(default_factory=dict)  # its cases that no later page has listed yet

    @classmethod
    def of(cls, out: Path, files: PictureFiles) -> "Identity":
        """The folder's own, or what its page says of it, or else a new one."""
        with suppress(OSError, ValueError):
            return TypeAdapter(cls).validate_python(json.loads((out / IDENTITY).read_bytes()))
        with suppress(*_UNREADABLE):
            page = json.loads(_DATA.findall((out / "report.html").read_text(encoding="utf-8"))[0])
            if "folder" in page:
                return cls(page["folder"], page["earlier"]["list"], dict(page["earlier"]["masks"]))
            sights = {case["name"]: Sight.of(files(case["name"])) for case in page["cases"]}
            return cls(secrets.token_hex(8), page["id"], {}, {name: seen for name, seen in sights.items() if seen})
        return cls(secrets.token_hex(8))

    def settle(self, digests: Mapping[str, str], files: PictureFiles) -> None:
        """An earlier decision holds for the same masks, lapses for others, and is not for another image at all."""
        for name in [name for name in self.unsettled if name in digests]:
            if now := Sight.of(files(name)):
                then = self.unsettled.pop(name)
                if now.shows_image_of(then):
                    self.earlier_masks[name] = digests[name] if now.masks == then.masks else _CHANGED

    def for_page(self) -> dict[str, Any]:
        return {"list": self.earlier_list, "masks": list(self.earlier_masks.items())}

    def save(self, out: Path) -> None:
        write_text(out / IDENTITY, json.dumps(asdict(self)))


def _content(path: Path) -> Any:
    text = path.read_text(encoding="utf-8")
    return json.loads(text[text.index("{") : text.rindex("}") + 1])
