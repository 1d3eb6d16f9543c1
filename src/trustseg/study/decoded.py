"""Keeping what the check decoded, so that later steps need not read a case's files again."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from trustseg.io.masks.mask import MaskRef
from trustseg.io.packed import pack
from trustseg.io.unchanged import stamp, stands_alone
from trustseg.runtime.disk_cache import code_version, key_of
from trustseg.study.cases import Case, CheckedStudy
from trustseg.study.labels.values import Layer
from trustseg.study.options import DataOptions

BYTES_A_PIXEL = 24  # that reading or preparing an image takes at most, with one mask at a time


def mask_numbers(case: Case) -> list[int]:
    """For each rating, the number of its mask. Ratings of several structures may share one."""
    places: dict[MaskRef, int] = {}
    return [places.setdefault(rating.mask, len(places)) for rating in case.ratings]


def in_files(case: Case) -> bool:
    """Whether a case is read from files. What the user holds in memory goes neither to disk nor to a worker."""
    return bool(case.image.paths) and all(rating.mask.paths for rating in case.ratings)


def pixels_key(case: Case, options: DataOptions) -> str | None:
    """A digest of all that a case's decoded pixels depend on, or None where that can't be told.

    The image's form is no part of it, since the check settles that from the same files.
    """
    if not in_files(case):
        return None
    image = case.image
    masks = list(dict.fromkeys(rating.mask for rating in case.ratings))
    files = [*(image.slices if len(image.paths) == 1 and image.slices else image.paths), *(mask.path for mask in masks)]
    if None in (stamps := [stamp(file) for file in files]):
        return None
    return key_of(
        code_version(),
        stamps,
        all(file.is_absolute() for file in files) or str(Path.cwd()),
        (list(map(str, image.paths)), image.series, image.fill_gaps, len(image.slices)),
        [(mask.item, mask.annotator, mask.segment) for mask in masks],
        options.threshold and (options.threshold, options.ignore),
    )


def can_be_kept(case: Case) -> bool:
    """Whether a case's `pixels_key` covers every file that it is read from."""
    return all(map(stands_alone, {*case.image.paths, *(rating.mask.path for rating in case.ratings)}))


def study_key(study: CheckedStudy, case: Case) -> str | None:
    return pixels_key(case, case.reading[0] if case.reading else study.options)


def recorded(layers: Iterable[Layer], record: list[bytes]) -> Iterator[Layer]:
    """Yield a mask's layers, and compress each into `record`, so that none has to stay in memory."""
    for layer in layers:
        record.append(pack(layer))
        yield layer
