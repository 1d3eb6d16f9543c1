"""Telling what the user pointed at: a manifest, an export, a folder or two patterns."""

import logging
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from trustseg.errors import InputError
from trustseg.image import ImageRef
from trustseg.io.masks.exports import EXPORT_SUFFIXES, NOT_AN_EXPORT
from trustseg.io.names import CORRECTIONS, unique_names
from trustseg.io.sniff import sniff
from trustseg.io.tables import TABLE_SUFFIXES
from trustseg.outputs.earlier_results import find_scans
from trustseg.study.in_memory import Data, Study, listing_of
from trustseg.study.listing.exports import read_exports
from trustseg.study.listing.folders import pair_folders
from trustseg.study.listing.layouts import read_folder
from trustseg.study.listing.manifests import read_manifest
from trustseg.study.listing.patterns import is_pattern, read_patterns
from trustseg.study.listing.rows import Row, StudyListing, gather, is_image_file, split_name
from trustseg.study.options import DataOptions
from trustseg.study.problems import Problem, count, raise_errors
from trustseg.study.splits import only_split

log = logging.getLogger(__name__)

_DATA = "Give a manifest, a folder, an annotation export, or both --images and --masks."
_NO_CORRECTIONS = "Run trustseg review first. It also gathers the masks that you corrected in another program."


def list_data(data: str | Data, options: DataOptions) -> StudyListing:
    """List a study without opening its images. With a folder as `data`, patterns are relative to it."""
    if isinstance(data, Study):
        if options.images or options.masks:
            raise InputError("Patterns find files, but a Study is in memory.", "Leave out images and masks.")
        return listing_of(data)
    if data is None and options.images and options.masks:
        return _from_options(options.images, options.masks, Path())
    if data is None:
        raise InputError("Patterns come in pairs." if options.images or options.masks else "No data is given.", _DATA)
    path = Path(data).expanduser()
    if not path.exists():
        of_review = any(
            folder.name == CORRECTIONS and folder.with_name("review.csv").exists() for folder in (path, path.parent)
        )
        raise InputError(f"{path} does not exist.", _NO_CORRECTIONS if of_review else _DATA)
    if path.is_dir() and options.masks:
        if not options.images:
            raise InputError("--masks is given without --images.", _DATA)
        return _from_options(options.images, options.masks, path)
    images = Path(options.images) if options.images and not options.masks else None
    if images and not images.is_dir():
        raise InputError(f"--images {images} is not a folder.", "Alone, it names the folder of an export's images.")
    if path.is_dir():
        return (images and read_exports(path, images)) or read_folder(path)
    if sniff(path):
        raise InputError(f"{path} is one image, not a study.", _DATA)
    listing = read_exports(path, images)
    if listing is None and path.suffix.lower() in EXPORT_SUFFIXES:
        raise InputError(f"{path} {NOT_AN_EXPORT}", _DATA)
    return listing or read_manifest(path)


def _from_options(images: str, masks: str, folder: Path) -> StudyListing:
    if is_pattern(images) or is_pattern(masks):
        return read_patterns(images, masks, folder)
    image_folder, mask_source = folder / images, folder / masks
    if not image_folder.is_dir() or not mask_source.exists():
        missing = mask_source if image_folder.is_dir() else image_folder
        raise InputError(f"{missing} is neither a folder nor a pattern.", "Mark what varies, as in scans/{case}.png.")
    listing = read_exports(mask_source, image_folder)
    if listing is None and not mask_source.is_dir():
        raise InputError(f"{mask_source} is not an annotation export.", "Give --masks a folder or a pattern.")
    return listing or pair_folders([(image_folder, mask_source, "")])


def find_inputs(
    inputs: Sequence[Path], split: str | None = None, *, seed: int = 0, channels: int = 1, fill_gaps: bool = False
) -> list[tuple[str, ImageRef]]:
    """The images to predict, from files, folders and manifests, under names that are unique and safe as folders'.

    With `split`, a folder is read as a study, and the cases are those that `inspect` puts there with this `seed`.
    """
    found: list[tuple[str, ImageRef]] = []
    loose = []
    for path in map(Path, inputs):
        if split and path.is_dir():
            found += _listed(read_folder(path), path, split, seed)
        elif _is_manifest(path):
            found += _listed(read_manifest(path, needs_masks=False), path, split, seed)
        elif split:
            raise InputError(f"{path} is not a manifest, so it has no split '{split}'.", "Leave out the split.")
        else:
            loose.append(path)
    found = list(dict.fromkeys([*found, *_without_masks(find_scans(loose, channels=channels, lenient=True), loose)]))
    names = unique_names(name for name, _ in found)
    return [(name, replace(image, fill_gaps=fill_gaps)) for name, (_, image) in zip(names, found, strict=True)]


def manifest_rows(inputs: Sequence[Path]) -> list[Row]:
    """The rows of the manifests among the inputs of `find_inputs`."""
    return [row for path in filter(_is_manifest, inputs) for row in read_manifest(path, needs_masks=False).rows]


def _is_manifest(path: Path) -> bool:
    return path.suffix.lower() in TABLE_SUFFIXES and not path.is_dir() and not is_image_file(path)


def _without_masks(found: list[tuple[str, ImageRef]], inputs: Sequence[Path]) -> list[tuple[str, ImageRef]]:
    """Leave out the masks of any folder that is a study, since they are not images to predict."""
    masks: set[Path] = set()
    for folder in filter(os.path.isdir, inputs):
        with suppress(InputError, OSError):
            masks.update(row.mask.path.absolute() for row in read_folder(folder).rows if row.mask)
    masks -= {path.absolute() for path in inputs}
    kept = [(name, image) for name, image in found if image.paths[0].absolute() not in masks]
    if len(kept) < len(found):
        log.warning("Passed over the study's %s.", count(len(found) - len(kept), "mask"))
    return kept


def _listed(listing: StudyListing, source: Path, split: str | None, seed: int) -> list[tuple[str, ImageRef]]:
    problems: list[Problem] = listing.problems
    rows = listing.rows if split else [replace(row, split="", group="") for row in listing.rows]
    cases = gather(rows, problems)
    raise_errors(problems, str(source))
    if split and split != "all":
        made = not any(case.split for case in cases)  # splits are only ever made among the rated cases
        rated = [case for case in cases if case.ratings]
        cases = only_split(rated if made and rated else cases, split, seed, str(source), problems)
    return [(case.name, case.image) for case in cases]


def names_a_test_split(data: str | Data, options: DataOptions) -> bool:
    """Whether the user has set test cases aside, as opposed to a split that is made up."""
    return any(split_name(row.split) == "test" for row in list_data(data, options).rows)
