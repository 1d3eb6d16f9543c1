"""Upgrading a predict folder of release 0.1.0 (format 1) or 0.2.0 (format 2) to today's format.

Every step can be repeated, and the folder is marked last, so an upgrade that was interrupted is simply done again.
What a release left in a browser is out of reach here, and report/static/older-decisions.js takes it over.
"""

import csv
import hashlib
import html
import itertools
import json
import logging
import re
import secrets
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import PIL.Image
from filelock import FileLock

from trustseg.errors import InputError
from trustseg.image import ImageRef
from trustseg.io.atomic import write_bytes, write_text
from trustseg.io.formats.picture import class_colour
from trustseg.io.names import CORRECTIONS, DECISIONS, REVIEW_STATE, WRITE_LOG, stem, unique_names
from trustseg.outputs.earlier_results import MAPS
from trustseg.outputs.folder import OutputFolder, old_record
from trustseg.outputs.write_log import CHANGED, FileStatus, WriteLog, digest_of
from trustseg.report.review.page import IDENTITY, PICTURES, picture_name
from trustseg.worklist import records
from trustseg.worklist.maps import SAMPLES, WrittenMaps, load_outline, new_outlines, outlines_path, store_outline
from trustseg.worklist.records import FORMAT, RECORDS, CaseRecord, PredictedStructure, inside, labels_digest

log = logging.getLogger(__name__)

_MARK = ".format"
_TIE = 1e-5  # the probabilities on disk don't say which of two classes this close won

Classes = tuple[str, ...]
Values = dict[Classes, tuple[int, ...]]  # that stand for a structure's classes in its mask files


def mark_format(folder: Path) -> None:
    write_text(folder / RECORDS / _MARK, str(FORMAT))


def upgrade_folder(folder: Path) -> None:
    """Upgrade the folder, unless it is of today's format or `predict` has not written there."""
    mark = folder / RECORDS / _MARK
    if mark.exists():
        if mark.read_text().strip() not in ("", str(FORMAT)):
            raise InputError(f"{folder} was written by a newer trustseg.", "Upgrade trustseg to open it.")
        return
    if not mark.parent.is_dir() and old_record(folder)[:1] != ["predict"]:
        return
    try:
        with FileLock(mark.with_suffix(".lock")):
            if not mark.exists():
                log.info("Upgrading %s, which an older release wrote.", folder)
                _upgrade(folder.resolve())
                mark_format(folder)
    except OSError as error:
        cause = f"{folder} is of an older release, and can't be upgraded: {error.strerror}."
        raise InputError(cause, "Copy it to a place where you may write, and where there is room.") from error


def _upgrade(folder: Path) -> None:
    output = OutputFolder(folder, "predict")
    loaded = (records.load_case(folder, path.stem) for path in sorted(inside(folder, RECORDS).glob("[!.]*.json")))
    cases = {case.name: case for case in loaded if case}
    if old_record(folder)[:1] == ["predict"]:  # format 1 kept no digests of its files
        output.inherit(folder / name for name in (records.REVIEW_TABLE, records.FAILED_TABLE, records.PAGE))
        for name in set(old_record(folder)[1:]) - {*cases, ""}:  # cases that were begun
            output.inherit(path for path in (folder / name).rglob("*") if stem(path) in MAPS)
    images = _listed_images(folder)
    usual: Values = {}  # from the case whose masks lack the fewest classes
    for name, case in sorted(cases.items(), key=lambda pair: sum(not size.value for size in pair[1].row.sizes)):
        if case.image is None:
            given = images.get(name, "")
            case = replace(case, image=_find_image(folder, given), input_path=given)
        if not outlines_path(folder, name).exists() or not case.structures:
            case = _with_outlines(output, case, usual)
        usual = {one.classes: one.values for one in case.structures} | usual
        _inherit_files(output, case)
        _upgrade_pictures(output, name)
        cases[name] = records.save_case(folder, replace(case, format=FORMAT))
    _upgrade_page(folder, cases)
    names = {name: _free_name(folder, name) for name in (DECISIONS, CORRECTIONS)}
    if any(name != free for name, free in names.items()):
        write_text(folder / RECORDS / records.NAMES_RECORD, json.dumps(names))
    _log_review_files(folder, cases, folder / names[DECISIONS], folder / names[CORRECTIONS])
    _add_voxel_sizes(folder, cases)


def _listed_images(folder: Path) -> dict[str, str]:
    table = folder / records.REVIEW_TABLE
    with suppress(OSError, KeyError, csv.Error), table.open(encoding="utf-8-sig", errors="replace", newline="") as file:
        return {row["case"]: row["image"] or "" for row in csv.DictReader(file)}
    return {}


def _find_image(folder: Path, given: str) -> ImageRef | None:
    """Format 1 named an image relative to wherever `predict` was run."""
    if not given:
        return None
    here = Path.cwd()
    for root in [here, *folder.parents] if here in folder.parents else [*folder.parents, here]:
        for names in ([given], given.split(", ")):
            if all((root / name).exists() for name in names):
                return records.absolute(ImageRef(tuple(root / name for name in names)))
    return records.absolute(ImageRef(tuple(map(Path, given.split(", ")))))


def _inherit_files(output: OutputFolder, case: CaseRecord) -> None:
    for name, size in case.files.items():
        if (path := output.path / name).is_file() and not output.write_log.entry(path):
            if path.stat().st_size != size:
                output.write_log.note(output.command, [(path, CHANGED)])
            elif path.parent.name == PICTURES:  # packed for the page, and of no use in an editor
                output.write_log.note(output.command, [(path, digest_of(path) or "")])
            else:
                output.inherit([path])


def _with_outlines(output: OutputFolder, case: CaseRecord, usual: Values) -> CaseRecord:
    """Work out the structures, the model's labels and plausible outlines, none of which format 1 stored."""
    structures = []
    try:
        described = [(one.name, one.classes) for one in case.structures] or _described(output.path, case.name)
        subfolders = unique_names(name for name, _ in described) if len(described) > 1 else [""]
        with new_outlines(output.path, case.name) as archive:
            for index, ((name, classes), subfolder) in enumerate(zip(described, subfolders, strict=True)):
                maps = WrittenMaps(output.path, case, subfolder)
                probabilities = np.stack(list(maps.probabilities(len(classes), range(len(classes)))))
                labels, values = _model_labels(output, case, maps, classes, probabilities, usual)
                store_outline(archive, labels, index)
                likeliest = probabilities[1:].argmax(axis=0).astype(np.uint8) + 1
                for sample in range(SAMPLES):
                    store_outline(archive, likeliest * (probabilities[0] < (sample + 0.5) / SAMPLES), index, sample)
                structures.append(PredictedStructure(name, classes, values, subfolder, labels_digest(labels)))
    except InputError:  # the case can be decided on, but not corrected
        return replace(case, row=replace(case.row, mask_digest=case.row.mask_digest or case.key[:16]))
    if case.structures:
        return case
    row = replace(case.row, mask_digest=records.mask_digest("", structures))
    return replace(case, row=row, structures=tuple(structures))


def _model_labels(
    output: OutputFolder, case: CaseRecord, maps: WrittenMaps, classes: Classes, probability: np.ndarray, usual: Values
) -> tuple[np.ndarray, tuple[int, ...]]:
    """Return the model's class indices and their values in the mask file, and log whether that file was edited."""
    labels = probability.argmax(axis=0).astype(np.uint8)
    path = maps.path("mask")
    mask = None
    with suppress(InputError):
        mask = maps.read("mask")
    stated, expected = _stated_values(path, classes), usual.get(classes, tuple(range(len(classes))))
    if path is None or mask is None or mask.shape != labels.shape:
        return labels, stated or expected
    values = stated or _seen_values(mask, labels, expected)
    stored = _as_indices(mask, values)
    second, first = np.sort(probability, axis=0)[-2:]
    clear = first - second > _TIE
    is_models = np.array_equal(stored[clear], labels[clear]) or (bool(stated) and _is_untouched(output, case, maps))
    if output.write_log.status(path) in (FileStatus.FOREIGN, FileStatus.UNVERIFIED):
        is_unedited = is_models and np.count_nonzero(stored) == np.count_nonzero(mask)
        output.write_log.note(output.command, [(path, digest_of(path) or "" if is_unedited else CHANGED)])
    return stored if is_models else labels, values


def _as_indices(mask: np.ndarray, values: tuple[int, ...]) -> np.ndarray:
    """Turn a mask file's values into class indices. A value that is no class's becomes background."""
    order = np.argsort(values)
    known = np.asarray(values)[order]
    labels = np.zeros(mask.shape, np.uint8)
    marked = mask != values[0]
    found = np.searchsorted(known, mask[marked]).clip(max=len(known) - 1)
    labels[marked] = np.where(known[found] == mask[marked], order[found], 0)
    return labels


def _is_untouched(output: OutputFolder, case: CaseRecord, maps: WrittenMaps) -> bool:
    """A mask is written just before its probability. Only a compressed file's size says something of its content."""
    mask = maps.path("mask")
    probability = maps.path("probability")
    if mask is None or probability is None or mask.suffix == ".npy":
        return False
    has_same_size = mask.stat().st_size == case.files[output.write_log.name(mask)]
    return has_same_size and mask.stat().st_mtime_ns <= probability.stat().st_mtime_ns


def _stated_values(path: Path | None, classes: Classes) -> tuple[int, ...]:
    """Read the classes' values from names such as "class 7", or from a PNG's palette. Empty if neither tells."""
    numbers = [re.fullmatch(r"class (\d+)", name) for name in classes[1:]]
    if all(numbers):
        return (0, *(int(number[1]) for number in numbers if number))
    if path and path.suffix == ".png":
        with suppress(OSError, ValueError), PIL.Image.open(path) as picture:
            palette = list(map(tuple, np.reshape(picture.getpalette() or [], (-1, 3)).tolist()))
            return (0, *(palette.index(class_colour(index)) for index in range(1, len(classes))))
    return ()


def _seen_values(mask: np.ndarray, labels: np.ndarray, expected: tuple[int, ...]) -> tuple[int, ...]:
    """Take the commonest value under each class. One that the case lacks gets the expected value, or the next free."""
    values, count = {0: 0}, len(expected)
    for index in range(1, count):
        found, counts = np.unique(mask[labels == index], return_counts=True)
        if free := [int(value) for value in found[np.argsort(-counts)] if value not in values.values()]:
            values[index] = free[0]
    for index in sorted(set(range(count)) - set(values)):
        values[index] = next(value for value in itertools.count(expected[index]) if value not in values.values())
    return tuple(values[index] for index in range(count))


def _first_picture(folder: Path, case: str) -> tuple[Path, dict[str, Any]]:
    """The file of a case's pictures that also describes the case, and its content."""
    path = inside(folder, PICTURES, f"{picture_name(case)}-0.js")
    try:
        text = path.read_text(encoding="utf-8")
        return path, json.loads(text[text.index("{") : text.rindex("}") + 1])
    except (OSError, ValueError) as error:
        raise InputError(f"{path}, which describes {case}, can't be read.", "Run predict again.") from error


def _described(folder: Path, case: str) -> list[tuple[str, tuple[str, ...]]]:
    return [(one["name"], tuple(one["classes"])) for one in _first_picture(folder, case)[1]["structures"]]


def _upgrade_pictures(output: OutputFolder, case: str) -> None:
    """Add what today's viewer reads to a description of format 1, which knew no distance between slices."""
    with suppress(InputError):
        path, content = _first_picture(output.path, case)
        if "spacing" in content:
            return
        height = content["pixel"][0] / content["steps"][1]
        width = content["pixel"][1] / content["steps"][2]
        content |= {"spacing": [max(height, width), height, width], "courses": None, "numbers": None}
        content["millimetres"] = content["millimetres"] and content["fullShape"][0] == 1
        content["ct"] = content["ct"] or content["channels"][0]["levels"][0] < -500
        for structure in content["structures"]:
            structure["maps"] = ["probability", "aleatoric", "epistemic"]
        script = f'receivePictures("{path.stem}",{json.dumps(content, separators=(",", ":"))});\n'.encode()
        output.write_log.note(output.command, [(path, hashlib.sha256(script).hexdigest())])
        write_bytes(path, script)


def _upgrade_page(folder: Path, cases: dict[str, CaseRecord]) -> None:
    """Record what only the page of format 1 held: its promises, and the name under which a browser kept decisions."""
    page = ""
    with suppress(OSError, InputError):
        page = inside(folder, records.PAGE).read_text(encoding="utf-8", errors="replace")
    if not (path := folder / RECORDS / records.LIST_RECORD).exists():
        promised = re.search(r"<h3>What is promised</h3>(.*?)<h3", page, re.DOTALL)
        promises = re.findall(r"<p>(.*?)</p>", promised[1], re.DOTALL) if promised else []
        failures = re.findall(r"<li><strong>(.*?)</strong> <br>(.*?)</li>", page)
        model = re.search(r"The model “(.*?)” outlined", page)
        about = records.ListRecord(
            promises=tuple(map(html.unescape, promises)),
            failures=tuple((html.unescape(name), html.unescape(cause)) for name, cause in failures),
            model=html.unescape(model[1]) if model else "model",
        )
        records.write_record(path, records.LIST_JSON, about)
    with suppress(ValueError, LookupError):
        if (folder / IDENTITY).exists():
            stored = json.loads((folder / IDENTITY).read_bytes())
            shown = stored.get("unsettled", ())  # format 2 had not yet found which masks the older page showed
        else:
            data = json.loads(re.findall(r'<script id="data" type="application/json">(.*?)</script>', page, re.S)[0])
            stored = {"folder": secrets.token_hex(8), "earlier_list": data["id"], "earlier_masks": {}}
            shown = [case["name"] for case in data["cases"]]
        masks = stored["earlier_masks"]
        for case in (cases[name] for name in shown if name in cases):
            is_of_format_1 = case.row.mask_digest == records.mask_digest("", case.structures)
            masks[case.name] = case.row.mask_digest if is_of_format_1 else "earlier"
        earlier = {"list": stored["earlier_list"], "masks": list(masks.items())}  # for static/older-decisions.js
        write_text(folder / IDENTITY, json.dumps({"folder": stored["folder"], "earlier": earlier}))


def _free_name(folder: Path, name: str) -> str:
    """Format 1 let a case take the name of a review's file. The case keeps it, and the file gets an underscore."""
    while (folder / RECORDS / f"{name}.json").exists():
        name = f"_{name}"
    return name


def _log_review_files(folder: Path, cases: dict[str, CaseRecord], table: Path, corrections: Path) -> None:
    """Enter in the write log the tables and masks of a review of format 2, which noted their digests elsewhere."""
    state = inside(folder, REVIEW_STATE)
    if not state.is_dir():
        return
    written = []
    for path in (table, corrections / records.MANIFEST):
        with suppress(FileNotFoundError):
            written += [(path, digest) for digest in (state / f"{path.name}.sha256").read_text().split()]
    for journal in state.glob("reviewers/*/*.jsonl"):
        case = cases.get(journal.stem)
        subfolders = {structure.name: structure.folder for structure in case.structures} if case else {}
        for line in journal.read_bytes().splitlines():
            with suppress(ValueError, KeyError):
                if (step := json.loads(line))["op"] == "save" and not step.get("theirs"):
                    place = corrections / journal.parent.name / journal.stem / subfolders[step["structure"]]
                    written += [(place / name, digest) for name, digest in step["files"].items()]
    if (table, digest_of(table)) in written:
        content = table.read_bytes().replace(b"\0", b"")  # a NUL in a note made the table unreadable
        written.append((table, hashlib.sha256(content).hexdigest()))
        write_bytes(state / DECISIONS, content)
        write_bytes(table, content)
    WriteLog(folder, state / WRITE_LOG).note("review", written)


def _add_voxel_sizes(folder: Path, cases: dict[str, CaseRecord]) -> None:
    """Add a voxel's size to the edits in journals of format 2. The model's sizes tell it, unless they are 0."""
    for journal in (folder / REVIEW_STATE).glob("reviewers/*/*.jsonl"):
        if (case := cases.get(journal.stem)) and records.is_inside(folder, journal):
            with suppress(InputError, PermissionError):
                outlines = (load_outline(folder, case.name, index) for index in range(len(case.structures)))
                size = sum(one.value for one in case.row.sizes) / max(sum(map(np.count_nonzero, outlines)), 1)
                added = f'"corrected": true, "voxel_size": {float(size)}}}'.encode()
                write_bytes(journal, re.sub(rb'"corrected": true}$', added, journal.read_bytes(), flags=re.MULTILINE))
