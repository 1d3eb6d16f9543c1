"""Finding the images among files and folders, and giving each a name of its own."""

import os
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from trustseg.errors import InputError
from trustseg.image import ImageRef
from trustseg.io.formats.dicom_series import Frame, group_stacks, read_frames
from trustseg.io.names import folded, safe_name, stem, unique_names
from trustseg.io.read import read_image
from trustseg.io.sniff import PICTURES, is_companion, sniff, walk

_DICOM_ENDINGS = (".dcm", ".dicom", ".ima")
IMAGE_ENDINGS = (
    ".png", ".jpg", ".jpeg", ".gif", ".bmp", ".webp", ".tif", ".tiff", ".npy", ".npz",
    ".nii", ".nii.gz", ".nrrd", ".nhdr", ".mha", ".mhd", *_DICOM_ENDINGS, ".mgz", ".mgh",
    ".heic", ".avif", ".jp2", ".svs", ".czi", ".nd2", ".mnc",  # not read, but not passed over in silence
    ".mnc.gz", ".gipl", ".gipl.gz", ".lif", ".mrc",
)  # fmt: skip
_NOT_CASES = (".raw", ".zraw", ".raw.gz", ".seg.nrrd", ".seg.nhdr")
_NNUNET_FOLDERS = ("imagesTr", "imagesTs")
_CHANNEL = re.compile(r"(.+)_(\d{4})")

Choice = Callable[[Path, list[Path]], list[Path]]


@dataclass(frozen=True)
class _Found:
    name: str
    ref: ImageRef


def find_images(
    inputs: Sequence[Path], *, channels: int = 1, choose: Choice | None = None, lenient: bool = False
) -> list[tuple[str, ImageRef]]:
    """Every image in `inputs`, once, with a name that is unique and safe as a folder's.

    A file that is named, or that has an image's ending, is returned even if it is missing or damaged, so that
    reading it gives the cause. With `channels` above 1, nnU-Net's files x_0000, x_0001 ... become the one case x.
    `choose` picks among each folder's files. With `lenient`, a folder that can't be listed is returned likewise.
    """
    found: dict[tuple[Path, str | None], _Found] = {}
    for path in map(Path, inputs):
        for each in _in_folder(path, choose, lenient) if os.path.isdir(path) else [_file(path)]:  # noqa: PTH112 (never raises)
            found.setdefault((_absolute(each.ref.paths[0]), each.ref.series), each)
    cases = _join_channels(list(found.values()), channels)
    return [(name, case.ref) for name, case in zip(_names(cases), cases, strict=True)]


def _file(path: Path) -> _Found:
    return _Found(stem(path), ImageRef((path,)))


def _absolute(path: Path) -> Path:
    return Path(os.path.normpath(path.absolute()))


def _in_folder(root: Path, choose: Choice | None, lenient: bool) -> Iterator[_Found]:
    unreadable: list[Path] = []
    for folder, files in walk(root, unreadable if lenient else None):
        scans, damaged = [], []
        for path in choose(folder, files) if choose else files:
            name = path.name.lower()
            if name.endswith(_NOT_CASES) or is_companion(path):
                continue
            kind = sniff(path)
            if kind == "dicom" or (not kind and name.endswith(_DICOM_ENDINGS)):
                try:
                    scans.append(read_frames(path))
                except InputError:
                    damaged.append(path)
            elif kind or name.endswith(IMAGE_ENDINGS):
                yield _file(path)
        yield from _series(folder, [frames for frames in scans if frames], damaged)
    yield from map(_file, unreadable)


def _series(folder: Path, scans: list[list[Frame]], damaged: list[Path]) -> Iterator[_Found]:
    """A series is named after its folder, and where that holds several, its number. Never after the patient.

    A damaged file may be a slice of any series in its folder, so it fails them, rather than leave one short.
    """
    stacks = [(key, stack, tuple(dict.fromkeys(f.path for f in stack))) for key, stack in group_stacks(scans)]
    volumes = sum(len(files) > 1 for _, _, files in stacks)
    yield from map(_file, () if volumes else damaged)
    for count, (key, stack, files) in enumerate(stacks, 1):
        if len(files) == 1:
            yield _file(files[0])
        else:
            number = stack[0].series_number if stack[0].series_number.isdigit() else count
            name = _absolute(folder).name + (f"-series{number}" if volumes > 1 else "")
            yield _Found(name, ImageRef((folder,), key, slices=(*files, *damaged)))


def _join_channels(found: list[_Found], channels: int) -> list[_Found]:
    """Join x_0000, x_0001 ... into the case x, unless the numbers look like those of a video's frames."""
    groups: dict[tuple[Path, str, str] | int, dict[int, _Found]] = {}
    for index, each in enumerate(found):
        path = each.ref.paths[0]
        if each.ref.series is None and (match := _CHANNEL.fullmatch(each.name)):
            groups.setdefault((path.parent, match[1], path.name[len(each.name) :]), {})[int(match[2])] = each
        else:
            groups[index] = {0: each}
    whole = [group for group in groups.values() if len(group) == channels and max(group) == channels - 1]
    joining = channels > 1 and bool(whole) and not _is_colour(whole[0][0].ref.paths[0])
    cases = []
    for key, group in groups.items():
        if isinstance(key, tuple) and joining and max(group) < channels:
            folder, name, ending = key  # a channel that is missing is named when the case is read
            cases.append(_Found(name, ImageRef(tuple(folder / f"{name}_{c:04}{ending}" for c in range(channels)))))
        elif isinstance(key, tuple) and set(group) == {0} and _absolute(key[0]).name in _NNUNET_FOLDERS:
            cases.append(replace(group[0], name=key[1]))
        else:
            cases += group.values()
    return cases


def _is_colour(path: Path) -> bool:
    try:
        return sniff(path) in PICTURES and len(read_image(path).array) > 1
    except InputError:
        return False


def _names(cases: list[_Found]) -> list[str]:
    """Names that clash get, in front, the folders in which their paths differ; then their endings; then a number."""
    names = [case.name for case in cases]
    clashes: dict[str, list[int]] = {}
    for index, name in enumerate(names):
        clashes.setdefault(folded(safe_name(name)), []).append(index)
    for indices in (indices for indices in clashes.values() if len(indices) > 1):
        paths = [_absolute(cases[index].ref.paths[0]) for index in indices]
        prefixes = _differing([path.parent.parts[1:] for path in paths])
        counts = Counter(prefixes)
        endings = Counter(zip(prefixes, (path.suffix.lower() for path in paths), strict=True))
        for index, path, prefix in zip(indices, paths, prefixes, strict=True):
            by_ending = counts[prefix] > endings[prefix, path.suffix.lower()]
            ending = path.name.removeprefix(stem(path)).replace(".", "-") if by_ending else ""
            names[index] = "-".join((*prefix, names[index])) + ending
    return unique_names(names)


def _differing(folders: list[tuple[str, ...]]) -> list[tuple[str, ...]]:
    """Each path's parts, without those at the start and at the end that all of them share."""
    for _ in ("start", "end"):
        shared = shared_start(*folders)
        folders = [parts[shared:][::-1] for parts in folders]
    return folders


def shared_start(*paths: Sequence[str]) -> int:
    """How many parts all the paths share, counted from the start."""
    differing = (depth for depth, parts in enumerate(zip(*paths, strict=False)) if len(set(parts)) > 1)
    return next(differing, min(map(len, paths)))
