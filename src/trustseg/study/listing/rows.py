"""From rows that each name an image and a mask, whatever listed them, to cases."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from os.path import commonpath
from pathlib import Path

from trustseg.image import ImageRef
from trustseg.io.find import IMAGE_ENDINGS
from trustseg.io.masks.exports import EXPORT_SUFFIXES
from trustseg.io.masks.mask import MaskRef
from trustseg.io.names import folded, stem
from trustseg.io.sniff import is_companion, sniff
from trustseg.study.cases import DEFAULT_STRUCTURE, Case, Rating
from trustseg.study.options import LabelMap
from trustseg.study.problems import Problem, every, printable

_SPLITS = {
    "train": ("train", "training", "tr", "trn"),
    "val": ("val", "valid", "validation", "validate", "validating", "dev", "development", "tune", "tuning"),
    "calibration": ("calibration", "calib", "cal", "calibrate"),
    "test": ("test", "testing", "ts", "tst", "holdout", "heldout"),
}


@dataclass(frozen=True, slots=True)
class Row:
    """One image with at most one mask. Empty text means that the data give no value."""

    image: ImageRef | None
    mask: MaskRef | None = None
    case: str = ""
    rater: str = ""
    structure: str = ""
    group: str = ""
    split: str = ""
    channel: str = ""
    origin: str = ""
    provenance: str = ""
    unlabelled: frozenset[str] = frozenset()  # as in `Rating`


@dataclass
class StudyListing:
    """What a manifest, a pair of patterns or a folder holds, before any image is opened."""

    rows: list[Row]
    problems: list[Problem] = field(default_factory=list)
    anonymous: bool = False  # the layout is known to number its raters afresh in each case
    labels: LabelMap | None = None  # the layout's own label map
    tables: tuple[Path, ...] = ()


def is_image_file(path: Path) -> bool:
    return path.name.lower().endswith(IMAGE_ENDINGS) or (sniff(path) is not None and not is_companion(path))


def is_mask_file(path: Path) -> bool:
    return (path.suffix.lower() in EXPORT_SUFFIXES and not is_companion(path)) or is_image_file(path)


def unpaired(mask: Path) -> Problem:
    fix = (
        "Name it like its image, or say how names pair up with --images and --masks. "
        "If its image was deleted, restore that or remove the mask."
    )
    return Problem("warning", "mask without an image", f"{mask} matches no image, so it is left out.", fix)


def misspelt(unread: Iterable[str], read: Collection[str], where: str) -> list[Problem]:
    """Find the columns or fields that nearly name the group, split or structure, where none of those `read` does."""
    meant = {"group": "group", "patient": "group", "subject": "group", "split": "split", "structure": "structure"}
    fix = "If that is what it gives, call it '{}'."
    return [
        Problem("warning", "misspelt name", f"'{name}' in {where} is not read as the {word}.", fix.format(word))
        for name in unread
        for word in get_close_matches(name.casefold(), meant, n=1, cutoff=0.7)
        if meant[word] not in read
    ]


def natural(text: str) -> list[tuple[int, str]]:
    """A sort key that puts 2 before 10."""
    return [(int(digits or -1), rest) for digits, rest in re.findall(r"([0-9]{0,30})([^0-9]*)", text)]


def visible(name: str) -> str:
    """Remove what a reader can't see: kinds of space, signs without width, and how accents are stored."""
    if not name.isascii():
        name = unicodedata.normalize("NFC", "".join(sign for sign in name if unicodedata.category(sign) != "Cf"))
    return " ".join(name.split())


def loosely(name: str) -> str:
    """Give the same text for file names that differ only invisibly or in letter case."""
    return folded(visible(name))


def _quoted(name: str) -> str:
    """Quote a name with its invisible signs spelt out, as in 'case\\xa01'."""
    return f"'{name}'" if name == visible(name) else ascii(name)


def split_name(text: str) -> str | None:
    """The standard name of a split, or None if the text names none."""
    word = re.sub(r"[\W_]+|(set|data)$", "", text.casefold())
    return next((name for name, words in _SPLITS.items() if word in words), None)


def gather(rows: Sequence[Row], problems: list[Problem], literal: bool = False) -> list[Case]:
    """Join the rows of each case. Cases may have no ratings, and ratings no rater.

    With `literal`, only letter case and spacing may differ between two spellings of a name.
    """
    raters = _spellings((row.rater for row in rows), "rater", problems, literal)
    structures = _spellings((row.structure for row in rows), "structure", problems, literal) | {"": DEFAULT_STRUCTURE}
    groups = _spellings((row.group for row in rows), "group", problems, literal)
    rows = rows if literal else _with_one_spelling_per_case(rows, problems)
    names = _case_names(rows)
    by_case: dict[str, list[Row]] = {}
    for row in rows:
        name = row.case or (names[row.image] if row.image else "")
        if name:
            by_case.setdefault(name, []).append(row)
        else:
            cause = f"{row.origin} names neither a case nor an image."
            problems.append(Problem("error", "missing image", cause, "Fill in the image on every row."))
    cases = []
    channels = {row.channel for row in rows if row.image}
    for name, case_rows in by_case.items():
        if image := _image(name, case_rows, channels, problems):
            ratings = tuple(
                Rating(
                    raters[row.rater], structures[row.structure], row.mask, row.origin, row.provenance, row.unlabelled
                )
                for row in case_rows
                if row.mask
            )
            group = _agreed(name, "group", {groups[row.group]: row for row in case_rows}, problems)
            cases.append(Case(name, image, ratings, group or name, _split(name, case_rows, problems)))
    return cases


def _with_one_spelling_per_case(rows: Sequence[Row], problems: list[Problem]) -> Sequence[Row]:
    """Join case names that look the same. Letter case counts, since it may tell two files apart."""
    alike: dict[str, list[str]] = {}
    for name in dict.fromkeys(row.case for row in rows):
        alike.setdefault(visible(name), []).append(name)
    renamed: dict[str, str] = {}
    for plain, names in alike.items():
        if len(names) > 1:
            renamed |= dict.fromkeys(names, plain)
            cause = f"The cases {' and '.join(map(_quoted, names))} are taken to be the same."
            problems.append(Problem("note", "spelling", cause, "If they are not, give them different names.", plain))
    return [replace(row, case=renamed[row.case]) if row.case in renamed else row for row in rows]


def _spellings(names: Iterable[str], noun: str, problems: list[Problem], literal: bool) -> dict[str, str]:
    """Map names that differ only in letter case, spacing, width or a closing full stop to their commonest spelling."""
    usual: dict[str, str] = {}
    similar: dict[str, str] = {}
    spellings = {}
    for name, _ in Counter(names).most_common():
        shown = name if noun == "group" else printable(name)  # a model stores its raters' and structures' names
        key = folded(" ".join(name.split()) if literal else visible(unicodedata.normalize("NFKC", name)))
        key = key if literal else key.rstrip(".,; ") or key
        spellings[name] = usual.setdefault(key, shown)
        letters = re.sub(r"[\W_]", "", unicodedata.normalize("NFD", key))
        if shown != name:
            cause = f"The {noun} '{shown}' is named in another encoding than the system's, so it is spelt like that."
            problems.append(Problem("note", "spelling", cause, "Rename its folder or files to spell it properly."))
        elif spellings[name] != name:
            cause = f"The {noun}s {_quoted(name)} and {_quoted(usual[key])} are taken to be the same."
            problems.append(Problem("note", "spelling", cause, "If they are not, give them different names."))
        elif noun == "rater" and letters and similar.setdefault(letters, name) != name:
            cause = f"The raters '{name}' and '{similar[letters]}' have similar names, but are taken to be two."
            problems.append(Problem("note", "spelling", cause, "If they are one person, spell the name one way."))
    return spellings


def _case_names(rows: Sequence[Row]) -> dict[ImageRef, str]:
    """Name each image as another row does, or by its file, with as many folders as it takes to tell them apart."""
    wanted = dict.fromkeys(row.image for row in rows if row.image and not row.case)
    if not wanted:
        return {}
    typed = {row.image: row.case for row in rows if row.image and row.case}
    paths = {image: image.paths[0].absolute() for image in wanted if image not in typed}
    root = Path(commonpath([path.parent for path in paths.values()])) if paths else Path()
    names = {image: stem(path) for image, path in paths.items()}
    for longer in (lambda path: path.with_name(stem(path)), lambda path: path):
        taken = Counter([*names.values(), *set(typed.values())])
        for image in [image for image, name in names.items() if taken[name] > 1]:
            names[image] = longer(paths[image]).relative_to(root).as_posix()
    repeats: Counter[str] = Counter()
    for image, name in names.items():  # series of one folder, or sets of channels that share their first file
        repeats[name] += 1
        names[image] = name if repeats[name] == 1 else f"{name} ({repeats[name]})"
    return names | typed


def _image(name: str, rows: Sequence[Row], expected: set[str], problems: list[Problem]) -> ImageRef | None:
    channels: dict[str, tuple[ImageRef, Row]] = {}
    for row in rows:
        if row.image and (first := channels.setdefault(row.channel, (row.image, row)))[0] != row.image:
            cause = f"It has two images: {first[0]} ({first[1].origin}) and {row.image} ({row.origin})."
            fix = "Give each image its own case name, or tell them apart as channels."
            problems.append(Problem("error", "two images for one case", cause, fix, name))
            return None
    if not channels:
        problems.append(Problem("error", "missing image", f"{rows[0].origin} names no image.", "Fill it in.", name))
        return None
    if lacking := sorted(expected - channels.keys()):
        cause = f"It lacks the channel {every(map(repr, lacking))}, which other cases have."
        problems.append(Problem("error", "missing channel", cause, "Give every channel, or remove the case.", name))
        return None
    images = [channels[channel][0] for channel in sorted(channels, key=natural)]
    return replace(images[0], paths=tuple(path for image in images for path in image.paths))


def _split(name: str, rows: Sequence[Row], problems: list[Problem]) -> str | None:
    splits = {}
    for text, row in {row.split: row for row in rows if row.split}.items():
        if split := split_name(text):
            splits[split] = row
        else:
            fix = f"Use {', '.join(_SPLITS)}, or leave it empty."
            problems.append(Problem("error", "unknown split", f"{row.origin} has the split '{text}'.", fix, name))
    return _agreed(name, "split", splits, problems) or None


def _agreed(name: str, noun: str, rows: dict[str, Row], problems: list[Problem]) -> str:
    values = [value for value in rows if value]
    if len(values) > 1:
        cause = f"It has more than one {noun}: {every(f'{value} ({rows[value].origin})' for value in values)}."
        problems.append(Problem("error", f"case in two {noun}s", cause, f"Give all its rows one {noun}.", name))
    return values[0] if values else ""
