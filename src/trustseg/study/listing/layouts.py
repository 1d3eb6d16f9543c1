"""Folders that are recognised by how they are laid out."""

import json
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from trustseg.errors import InputError
from trustseg.image import ImageRef
from trustseg.io.masks.mask import MaskRef
from trustseg.io.names import stem
from trustseg.io.sniff import reading, walk
from trustseg.io.tables import TABLE_SUFFIXES
from trustseg.io.text import decode
from trustseg.study.listing.exports import read_exports
from trustseg.study.listing.folders import pair_folders
from trustseg.study.listing.manifests import is_manifest, read_manifest
from trustseg.study.listing.patterns import PATTERNS_EXAMPLE, read_patterns
from trustseg.study.listing.rows import Row, StudyListing, is_image_file, split_name, unpaired
from trustseg.study.options import LabelMap, parse_labels
from trustseg.study.problems import Problem, every, some

_IMAGE_FOLDERS = ("images", "image", "imgs", "img", "scans")
_MASK_FOLDERS = ("masks", "mask", "labels", "label", "segmentations", "annotations", "outlines", "gt")
_CITYSCAPES_LABELS = (
    "road=7, sidewalk=8, building=11, wall=12, fence=13, pole=17, traffic light=19, traffic sign=20, vegetation=21, "
    "terrain=22, sky=23, person=24, rider=25, car=26, truck=27, bus=28, train=31, motorcycle=32, bicycle=33, "
    "ignore=0-6+9+10+14-16+18+29+30+255"
)
_CHOLECSEG_LABELS = (
    "background=50, abdominal wall=11, liver=21, gastrointestinal tract=13, fat=12, grasper=31, connective tissue=23, "
    "blood=24, cystic duct=25, L-hook electrocautery=32, gallbladder=22, hepatic vein=33, liver ligament=5, "
    "ignore=0+255"
)


def read_folder(root: Path) -> StudyListing:
    layouts: dict[str, Callable[[Path], StudyListing | None]] = {
        "a manifest": _manifest,
        "nnU-Net raw data": _nnunet,
        "Cityscapes": _cityscapes,
        "LIDC slices": _lidc_slices,
        "LIDC crops": _lidc_crops,
        "images and masks": _images_and_masks,
        "QUBIQ": _qubiq,
        "CholecSeg8k": _cholecseg,
        "annotation exports": read_exports,
    }
    for name, read in layouts.items():
        if listing := read(root):
            raters = ", with anonymous raters" if listing.anonymous else ""
            listing.problems.insert(0, Problem("note", "layout", f"{root} is read as {name}{raters}."))
            return listing
    if (root / "review.csv").is_file():
        return read_manifest(root / "review.csv")  # which says why that is no study
    cause = f"{root} is not in a known layout. It holds: {some(path.name for path in _children(root)) or 'nothing'}."
    fix = f"Arrange it as images/ and masks/<rater>/, write a manifest, or give two patterns. {PATTERNS_EXAMPLE}"
    raise InputError(cause, fix)


def _children(folder: Path) -> list[Path]:
    with reading(folder, "a folder"):
        return sorted(path for path in folder.iterdir() if not path.name.startswith((".", "~$")))


def _manifest(root: Path) -> StudyListing | None:
    tables = [path for path in _children(root) if path.suffix.lower() in TABLE_SUFFIXES and path.is_file()]
    found = [path for path in tables if path.stem.lower() == "manifest"]
    found = found or [path for path in tables if path.suffix.lower() != ".txt" and is_manifest(path)]
    if len(found) > 1:
        raise InputError(f"{root} holds several manifests: {some(p.name for p in found)}.", "Name the one you mean.")
    return read_manifest(found[0]) if found else None


def _images_and_masks(root: Path) -> StudyListing | None:
    pairs = []
    for folder in [root, *(path for path in _children(root) if split_name(path.name) and path.is_dir())]:
        inside = {path.name.lower(): path for path in _children(folder) if path.is_dir()}
        images = next((inside[name] for name in _IMAGE_FOLDERS if name in inside), None)
        masks = next((inside[name] for name in _MASK_FOLDERS if name in inside), None)
        if images and masks and any(is_image_file(path) for _, files in walk(masks) for path in files):
            pairs.append((images, masks, "" if folder == root else folder.name))
    if not pairs:
        return None
    listing = pair_folders(pairs)
    used = {folder for images, masks, _ in pairs for folder in (images, masks, images.parent)}
    others = [path for path in _children(pairs[0][0].parent) if path.is_dir() and path not in used]
    if unused := [path.name for path in others if any(map(is_image_file, _children(path)[:20]))]:
        cause = f"The masks are taken from {pairs[0][1]}; the pictures in {some(unused)} are not used."
        fix = "To choose other folders, name them with --images and --masks."
        listing.problems.append(Problem("warning", "unused folder", cause, fix, items=every(unused)))
    return listing


def _lidc_slices(root: Path) -> StudyListing | None:
    if not any(root.glob("*/nodule-*/mask-0")):
        return None
    listing = read_patterns("{group}/{nodule}/images/{case}.png", "{group}/{nodule}/mask-{rater}/{case}.png", root)
    return replace(listing, anonymous=True)


def _lidc_crops(root: Path) -> StudyListing | None:
    if not any(root.glob("*/gt/*/*_l0.png")):
        return None
    listing = read_patterns("{split}/images/{group}/{case}.png", "{split}/gt/{group}/{case}_l{rater}.png", root)
    return replace(listing, anonymous=True)


def _cityscapes(root: Path) -> StudyListing | None:
    if not ((root / "leftImg8bit").is_dir() and (root / "gtFine").is_dir()):
        return None
    listing = read_patterns(
        "leftImg8bit/{split}/{group}/{case}_leftImg8bit.png", "gtFine/{split}/{group}/{case}_gtFine_labelIds.png", root
    )
    withheld = {row.case for row in listing.rows if row.split == "test"}
    if withheld:
        listing.problems.append(Problem("note", "splits", "The test split is left out: its labels are not published."))
    rows = [row for row in listing.rows if row.case not in withheld]
    return replace(listing, rows=rows, labels=parse_labels(_CITYSCAPES_LABELS))


def _cholecseg(root: Path) -> StudyListing | None:
    rows = []
    for folder, files in walk(root):
        video = re.match(r"video\d+", folder.name)
        for path in (path for path in files if re.fullmatch(r"frame_\d+_endo\.png", path.name)):
            mask = MaskRef(path.with_name(f"{path.stem}_watershed_mask.png"))
            case = f"{folder.name}_{path.stem}" if video else ""
            rows.append(Row(ImageRef((path,)), mask, case, group=video[0] if video else ""))
    return StudyListing(rows, labels=parse_labels(_CHOLECSEG_LABELS)) if rows else None


def _qubiq(root: Path) -> StudyListing | None:
    rows = []
    for folder, files in walk(root):
        masks = {path: found for path in files if (found := re.fullmatch(r"(task\d+)_(seg\d+)", stem(path)))}
        image = next((path for path in files if stem(path) == "image"), folder / "image.nii.gz")
        parts = folder.relative_to(root).parts or (folder.absolute().name,)
        split = next((word for part in parts[:-1] for word in part.split("_") if split_name(word)), "")
        for path, found in masks.items():
            rows.append(Row(ImageRef((image,)), MaskRef(path), "_".join(parts), found[2], found[1], split=split))
    return StudyListing(rows) if rows else None


def _nnunet(root: Path) -> StudyListing | None:
    if not ((root / "imagesTr").is_dir() and (root / "labelsTr").is_dir()):
        return None
    listing = StudyListing([], labels=_nnunet_labels(root / "dataset.json"))
    has_test = (root / "imagesTs").is_dir() and (root / "labelsTs").is_dir()
    for part, split in [("Tr", "train"), ("Ts", "test")] if has_test else [("Tr", "")]:
        listing.rows += _nnunet_rows(root / f"images{part}", root / f"labels{part}", split, listing.problems)
    return listing


def _nnunet_rows(images: Path, labels: Path, split: str, problems: list[Problem]) -> Iterator[Row]:
    masks = {stem(path): path for path in _children(labels) if is_image_file(path)}
    cases = set()
    for path in filter(is_image_file, _children(images)):
        found = None if stem(path) in masks else re.fullmatch(r"(.+)_(\d{4})", stem(path))
        case, channel = found.groups() if found else (stem(path), "")
        cases.add(case)
        yield Row(ImageRef((path,)), case=case, split=split, channel=channel, origin=str(path))
    for case, path in masks.items():
        if case in cases:
            yield Row(None, MaskRef(path), case, split=split)
        else:
            problems.append(unpaired(path))


def _nnunet_labels(path: Path) -> LabelMap | None:
    """Read the label map in dataset.json, of either version of nnU-Net. Its regions become structures."""
    if not path.exists():
        return None
    with reading(path, "nnU-Net's dataset.json"):
        labels: dict[str, Any] = json.loads(decode(path.read_bytes(), path).text).get("labels") or {}
        if all(name.isdecimal() for name in labels):
            labels = {name: value for value, name in labels.items()}
    if not any(isinstance(values, list) and len(values) > 1 for values in labels.values()):
        return parse_labels(labels) if labels else None
    shared = {name: labels.pop(name) for name in ("background", "ignore") if name in labels}
    return parse_labels({name: shared | {name: values} for name, values in labels.items()})
