"""Reading one case's files for the few facts that the survey keeps of it."""

import hashlib
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from trustseg.arrays import in_c_order
from trustseg.errors import InputError
from trustseg.image import Image, check_values
from trustseg.io.masks.mask import MaskRef
from trustseg.io.masks.read import fitted_to
from trustseg.io.packed import pack, unpack
from trustseg.io.read import read_image
from trustseg.runtime.disk_cache import DiskCache, Made, key_of
from trustseg.study.cases import Case, PackedMasks
from trustseg.study.checks.near_duplicates import thumbnail
from trustseg.study.decoded import BYTES_A_PIXEL, can_be_kept, in_files, mask_numbers, pixels_key, recorded
from trustseg.study.labels.contents import MANY_OBJECTS, MaskContents, describe, numbered_otherwise
from trustseg.study.labels.values import Layer, read_layers
from trustseg.study.options import DataOptions
from trustseg.study.problems import Severity, every

_LEAST_PIXELS = 50  # smaller outlines are identical by chance
_DISJOINT = 0.02  # the share of their marks up to which masks only touch
_SLAB = 128  # indices along an image's first axis that are copied at a time


@dataclass
class CaseFacts:
    """What the check learns from one case's files. Ratings go by number, so it holds whatever they are called."""

    form: tuple[int, int] | None = None  # dimensions and channels; None if the image is unreadable
    read_as: tuple[int, int] | None = None  # the form that its masks gave an image whose file leaves that open
    voxels: int = 0
    eight_bit: bool = False
    ct: bool = False
    disjoint: bool | None = None  # whether three or more raters mark separate things; None if fewer mark anything
    digest: bytes | None = None  # a blank image has none
    thumbnail: np.ndarray | None = None
    # For each readable mask: its rating, its contents, its checksum, and where its small marks lie.
    masks: list[tuple[int, MaskContents, int | None, dict[str, str]]] = field(default_factory=list)
    problems: list[tuple[Severity, str, str, str, int | None]] = field(default_factory=list)  # the last is a rating
    packed_masks: PackedMasks | None = None

    def report(self, severity: Severity, kind: str, cause: str, fix: str = "", rating: int | None = None) -> None:
        self.problems.append((severity, kind, cause, fix, rating))


def facts_of(cases: Sequence[Case], options: DataOptions) -> Iterator[CaseFacts]:
    """Yield each case's facts: from the cache if its files are unchanged, or else by reading them on all processors."""
    cache = DiskCache.open()
    pixels = [pixels_key(case, options) if cache.folder else None for case in cases]
    keys = [key and _facts_key(case, key) for case, key in zip(cases, pixels, strict=True)]
    examine = partial(_examine, options, bool(cache.folder))
    return map(unpack, cache.contents(examine, cases, keys, all(map(in_files, cases))))


def with_form(case: Case) -> Case:
    """Settle by its first mask whether a case's image holds slices or channels, where its file doesn't say."""
    image = fitted_to(case.image, case.ratings[0].mask)
    return case if image is case.image else replace(case, image=image)


def _facts_key(case: Case, pixels: str) -> str:
    return key_of("facts", pixels, [rating.structure for rating in case.ratings], mask_numbers(case))


def _examine(options: DataOptions, caching: bool, case: Case) -> Made:
    """Read one case. One with an error is not kept, since its cause may pass, as a lack of memory does."""
    key = pixels_key(case, options)
    case = with_form(case)
    facts = CaseFacts(read_as=case.image.form)
    image = _image(case, facts)
    records = _masks(case, image, options, facts, record=bool(key))
    if key and all(problem[0] != "error" for problem in facts.problems):
        facts.packed_masks = key, records
    content = pack(facts)
    entries = {}
    if caching and key and image and facts.packed_masks and can_be_kept(case):
        bare = replace(image, source=None, header=None)  # a header may hold a patient's details
        entries = {_facts_key(case, key): content, key: pack(bare)}
    return Made(content, entries, BYTES_A_PIXEL * image.array.size if image else 0)


def _image(case: Case, facts: CaseFacts) -> Image | None:
    missing = [path for path in case.image.paths if not path.exists()]
    if missing:
        rows = every(dict.fromkeys(rating.origin for rating in case.ratings if rating.origin))
        fix = (
            "If it was moved, correct the path; in a manifest, paths are relative to the manifest's folder. "
            f"If it was deleted, restore it or remove its {'rows' if rows else 'masks'}."
        )
        facts.report("error", "missing file", f"{every(missing)} does not exist{rows and f' ({rows})'}.", fix)
        return None
    try:
        image = read_image(case.image)
    except InputError as error:
        facts.report("error", "unusable image", error.cause, error.fix)
        return None
    array = image.array
    facts.form = array.ndim - 1, len(array)
    facts.voxels = array[0].size
    facts.eight_bit = array.dtype == np.uint8
    facts.ct = image.modality == "CT"
    for note in image.notes:
        facts.report("note", "image read with a change", note)
    try:
        check_values(image)
    except InputError as error:
        facts.report("error", "NaN in image", error.cause, error.fix)
        return image
    if digest := fingerprint(image):
        facts.digest, facts.thumbnail = digest, thumbnail(array)
    else:
        cause = f"{case.image} is blank: every pixel is {array.flat[0]:g}."
        facts.report("warning", "blank image", cause, "Export it again, or remove the case.")
    return image


def _masks(case: Case, image: Image | None, options: DataOptions, facts: CaseFacts, record: bool) -> list[list[bytes]]:
    """Add the facts about a case's masks. With `record`, return each mask's compressed layers."""
    records: dict[MaskRef, list[bytes]] = {}
    raters = Counter(rating.structure for rating in case.ratings)
    marked = np.zeros(image.geometry.shape, bool) if image and len(raters) == 1 and len(case.ratings) > 2 else None
    areas = []  # of the masks that `marked` joins
    numbered: dict[str, Layer] = {}  # by structure, the first mask whose values may number objects
    for number, rating in enumerate(case.ratings):
        path = rating.mask.path
        if rating.mask.paths and not path.exists():
            fix = "Correct the path, or remove the row if this rater did not rate the case."
            facts.report("error", "missing file", f"{path} does not exist.", fix, number)
            continue
        if image is None:
            continue
        layers = read_layers(rating.mask, image, options)
        if record and rating.mask not in records:
            layers = recorded(layers, records.setdefault(rating.mask, []))
        try:
            contents, layer, notes = describe(layers)
        except InputError as error:
            facts.report("error", "unusable mask", error.cause, error.fix, number)
            continue
        if layer.mask.emptied:
            cause = f"{path} has only values below --threshold, so it counts as empty."
            fix = "If they are class numbers, use --threshold 1 to take them all, or leave --threshold out."
            facts.report("warning", "mask emptied by the threshold", cause, fix, number)
        for note in notes:
            cause = note if path.name in note else f"{path}: {note}"
            facts.report("note", "mask read with a change", cause, rating=number)
        if marked is not None and (area := np.count_nonzero(layer.mask.array)):
            marked[layer.box] |= in_c_order(layer.mask.array != 0)
            areas.append(area)
        many = contents.pieces and len(contents.solid) > MANY_OBJECTS and not contents.palette
        if many and (first := numbered.setdefault(rating.structure, layer)) is not layer:
            contents = replace(contents, renumbered=numbered_otherwise(first, layer))
        checksum = _checksum(layer) if raters[rating.structure] > 1 and not contents.overlaps else None
        facts.masks.append((number, contents, checksum, layer.small_marks(bool(image.geometry.columns_first))))
    if marked is not None and len(areas) > 2:
        facts.disjoint = bool(sum(areas) - np.count_nonzero(marked) <= _DISJOINT * sum(areas))
    return list(records.values())


def _checksum(layer: Layer) -> int | None:
    """A checksum by which copies are found. None for a mask that marks so little or so much that two may be equal."""
    if np.count_nonzero(layer.mask.array) < _LEAST_PIXELS or len(layer.values) == 1:
        return None
    return zlib.crc32(in_c_order(layer.mask.array).data, zlib.crc32(str(layer.box).encode()))


def fingerprint(image: Image) -> bytes | None:
    """A digest of an image's pixels, which models store. None for a blank image, which duplicates nothing."""
    array = image.array
    if all(channel.min() == channel.max() for channel in array):
        return None
    digest = hashlib.sha256(repr((array.shape, array.dtype.str)).encode())
    for channel in array:
        for start in range(0, len(channel), _SLAB):
            digest.update(in_c_order(channel[start : start + _SLAB]).data)
    return digest.digest()[:16]
