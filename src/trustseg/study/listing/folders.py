"""A folder of images beside a folder of masks, with a sub-folder for each rater if there are several."""

import re
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path

from trustseg.image import ImageRef
from trustseg.io.masks.mask import MaskRef
from trustseg.io.names import stem
from trustseg.io.sniff import walk
from trustseg.outputs.earlier_results import EarlierResults, find_scans
from trustseg.study.listing.rows import Row, StudyListing, is_mask_file, loosely, split_name, unpaired
from trustseg.study.problems import Problem, count, every, some

_MASK_SUFFIX = re.compile(r"[_.\- ](mask|seg|segmentation|gt|label|labels)$", re.IGNORECASE)

Key = tuple[str, ...]  # a file's folders and its name without the ending


def pair_folders(pairs: Sequence[tuple[Path, Path, str]]) -> StudyListing:
    """List (images, masks, split) folders. A mask belongs to the image whose path its own path ends with."""
    listing = StudyListing([])
    for images, masks, split in pairs:
        by_key: dict[Key, list[ImageRef]] = {}
        for _, image in find_scans([images]):
            if not image.paths[0].is_relative_to(masks):
                by_key.setdefault(_folded(_key(image.paths[0], images)), []).append(image)
        listing.rows += [Row(ref, split=split or _split_in(key)) for key, refs in by_key.items() for ref in refs]
        for path in _masks_in(masks, listing.problems):
            listing.rows += _rows(path, _key(path, masks), by_key, split, listing.problems)
        nested = sorted({part for key in by_key for part in key[:-1] if not split_name(part)})
        if nested and (patterns := _patterns_by_group(listing.rows, images, masks, split)):
            cause = f"The sub-folders of {images} ({some(nested)}) are not taken to be patients."
            fix = f"If they are, add --images {shlex.quote(patterns[0])} --masks {shlex.quote(patterns[1])}."
            listing.problems.append(Problem("note", "groups", cause, fix, items=every(nested)))
    if structures := sorted({row.structure for row in listing.rows} - {""}):
        cause = f"The folders {some(structures)} are taken to be structures, and those inside them raters."
        fix = "If it is the other way round, use patterns."
        listing.problems.append(Problem("note", "layout", cause, fix, items=every(structures)))
    return listing


def _patterns_by_group(rows: Sequence[Row], images: Path, masks: Path, split: str) -> tuple[str, str] | None:
    """Write the patterns that read these folders with each sub-folder of `images` as a group."""
    for row in rows:
        if not (row.image and row.mask and row.image.paths[0].is_relative_to(images)):
            continue
        *folders, case = _key(row.image.paths[0], images)
        if nested := [folder for folder in folders if not split_name(folder)]:
            fields = {folder: f"{{folder{depth}}}" for depth, folder in enumerate(nested)} | {nested[0]: "{group}"}
            fields |= {row.split: "{split}", row.structure: "{structure}", row.rater: "{rater}", case: "{case}"}
            return _pattern(row.image.paths[0], images, split, fields), _pattern(row.mask.path, masks, split, fields)
    return None


def _pattern(path: Path, root: Path, split: str, fields: dict[str, str]) -> str:
    """Replace the parts of a path below `root` by the fields that they stand for."""
    *folders, name = _key(path, root)
    bare = name if name in fields else _MASK_SUFFIX.sub("", name)
    ending = path.name.removeprefix(name)  # .* would cut a name at its first dot
    file = fields.get(bare, "*") + name.removeprefix(bare) + (".*" if ending and "." not in name else ending)
    start = root.absolute().parents[1] / "{split}" / root.name if split else root.absolute()
    return start.joinpath(*(fields.get(folder, "*") for folder in folders), file).as_posix()


def _masks_in(root: Path, problems: list[Problem]) -> list[Path]:
    """List the masks under a folder. Those that fuse or predict wrote count only if there are no others."""
    earlier = EarlierResults()
    everything, results = [], set()
    for folder, files in walk(root):
        here = list(filter(is_mask_file, files))
        everything += here
        results |= earlier.among(folder, here)
    masks = [path for path in everything if path not in results]
    masks = masks or [path for path in everything if stem(path) == "mask"]
    if passed := results.difference(masks):
        cause = f"Passed over {count(len(passed), 'file')} that trustseg wrote, such as {min(passed)}."
        fix = "To use such masks, list them in a manifest."
        problems.append(Problem("note", "earlier results", cause, fix, items=every(sorted(passed))))
    return masks


def _key(path: Path, root: Path) -> Key:
    return (*path.relative_to(root).parts[:-1], stem(path))


def _folded(key: Key) -> Key:
    return tuple(map(loosely, key))


def _split_in(key: Key) -> str:
    return next((part for part in key[:-1] if split_name(part)), "")


def _rows(path: Path, key: Key, by_key: dict[Key, list[ImageRef]], split: str, problems: list[Problem]) -> list[Row]:
    for image_key, rest in _ways_to_read(key):
        images = by_key.get(_folded(image_key), [])
        if len(images) > 1:
            cause = f"{path} could belong to any of {every(images)}."
            problems.append(Problem("error", "two images for one case", cause, "Keep one, or use a manifest."))
            return []
        if images and len(rest) <= 2:
            structure, rater = ("", "", *rest)[-2:]
            return [Row(images[0], MaskRef(path), "", rater, structure, split=split or _split_in(image_key))]
    problems.append(unpaired(path))
    return []


def _ways_to_read(key: Key) -> Iterator[tuple[Key, Key]]:
    """(the image's key, the parts left over), for <rater>/<case>, <split>/<rater>/<case> and <case>/<rater>."""
    for whole in (key, (*key[:-1], _MASK_SUFFIX.sub("", key[-1]))):
        for size in range(len(whole)):
            yield whole[size:], whole[:size]
        if len(whole) > 2 and split_name(whole[0]):
            yield (whole[0], *whole[2:]), whole[1:2]
    yield key[:-1], key[-1:]
