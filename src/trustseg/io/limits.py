"""How large an input may be. Headers are held to these limits before anything is allocated."""

import math
from collections.abc import Sequence
from pathlib import Path

from trustseg.errors import InputError

MAX_VOXELS = 2**31  # of one image, all channels together
MAX_CHANNELS = 512
MAX_RATERS = 256
MAX_CLASSES = 254
MAX_FILE_BYTES = 32 * 2**30

DEFLATE_RATIO = 1032  # the most that gzip, zip and PNG can compress


def check_size(path: Path | str, shape: Sequence[int], itemsize: float = 1, capacity: float | None = None) -> None:
    """Refuse a shape that is empty, above the limit, or more than the `capacity` bytes that the file can hold."""
    voxels = math.prod(map(int, shape))
    size = "×".join(map(str, shape))
    if min(shape, default=0) < 1:
        raise InputError(f"{path} holds no pixels: its size is {size or 0}.", "Export it again.")
    if voxels > MAX_VOXELS:
        fix = "If that size is true, crop the image or cut it into parts. Otherwise the file is damaged."
        raise InputError(f"{path} claims to be {size}, which is above the limit of {MAX_VOXELS:,} voxels.", fix)
    if capacity is not None and voxels * itemsize > capacity:
        cause = f"{path} claims to be {size}, but is too short to hold that: it is cut off or damaged."
        raise InputError(cause, "Copy or export it again.")


def check_file_size(path: Path | str, size: int) -> None:
    if size > MAX_FILE_BYTES:
        cause = f"{path} is {size / 2**30:.0f} GiB, which is above the limit of {MAX_FILE_BYTES // 2**30} GiB."
        raise InputError(cause, "Crop the image or cut it into parts.")
