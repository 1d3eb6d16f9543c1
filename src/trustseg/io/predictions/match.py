"""Matching the files of another model's outputs to cases."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from trustseg.errors import InputError
from trustseg.image import ImageRef
from trustseg.io.masks.segments import quoted
from trustseg.io.names import stem
from trustseg.io.predictions.layouts import TEXT_ENDINGS, Found, in_folder, in_pattern
from trustseg.io.predictions.names import Names


@dataclass(frozen=True, slots=True)
class Member:
    """What one model, or one fold, gave for one case."""

    file: Path  # a mask or probabilities, which its content tells
    mask: Path | None = None  # the model's own mask, where `file` holds probabilities and both were saved


def match_predictions(
    places: Sequence[str | Path], cases: Sequence[tuple[str, ImageRef]], structures: Sequence[str] = ()
) -> dict[str, dict[str, list[Member]]]:
    """Case -> structure, or "" where the files name none -> members. A case without files is left out.

    A place is a folder, or a pattern with {case}. Give all of a study's cases, so that names which clash are noticed.
    """
    images = {case: image.paths[0].absolute() if image.paths else Path() for case, image in cases}
    inputs = {path.resolve() for _, image in cases for path in image.paths}
    names = Names.of_cases(cases)
    matched: dict[str, dict[str, list[Member]]] = {}
    for place in places:
        by_case: dict[str, list[Found]] = {}
        for found in _search(place, names, structures, images):
            if found.path.resolve() not in inputs:
                by_case.setdefault(found.case, []).append(found)
        if not by_case:
            raise InputError(
                f"No file of {place} is named after a case or its image. The cases are {quoted(list(images), 3)}.",
                "Name the files so, or give a pattern such as predictions/{case}_out.nii.gz.",
            )
        for case, files in by_case.items():
            for (structure, _), group in _by_member(files, images[case]).items():
                members = matched.setdefault(case, {}).setdefault(structure, [])
                if (member := _member(group)) not in members:
                    members.append(member)
    _check_members(matched)
    return {case: matched[case] for case in images if case in matched}


def _search(place: str | Path, cases: Names, structures: Sequence[str], images: Mapping[str, Path]) -> list[Found]:
    if "{case}" in str(place):
        return list(in_pattern(str(place), cases, structures))
    if not Path(place).is_dir():
        raise InputError(f"{place} is not a folder.", "Give a folder of predictions, or a pattern with {case}.")
    return list(in_folder(Path(place), cases, Names((name, name) for name in structures), images))


def _by_member(files: list[Found], image: Path) -> dict[tuple[str, tuple[str, ...]], list[Found]]:
    """One case's files by structure and member. Folders of other structures or other patients are no members."""
    files = [each for each in files if each.structure] or files
    files = [each for each in files if each.member[-1:] == (image.parent.name,)] or files
    groups: dict[tuple[str, tuple[str, ...]], list[Found]] = {}
    for each in files:
        groups.setdefault((each.structure, each.member), []).append(each)
    return groups


def _member(files: list[Found]) -> Member:
    files = [each for each in files if each.path.suffix.lower() not in TEXT_ENDINGS] or files  # sidecars
    copies = {each.path.with_name(f"{stem(each.path)}.dcm") for each in files if each.path.name.endswith(".nii.gz")}
    files = [each for each in files if each.path not in copies]  # trustseg writes a DICOM image's mask both ways
    if len(files) == 1:
        return Member(files[0].path)
    maps = [each for each in files if each.probabilities] or [f for f in files if f.path.suffix in (".npz", ".npy")]
    if len(files) == 2 and len(maps) == 1:
        return Member(maps[0].path, next(each.path for each in files if each is not maps[0]))
    raise InputError(
        f"Several files could be the prediction for {files[0].case}: {quoted([str(each.path) for each in files], 4)}.",
        "Keep one mask and one file of probabilities for each case, or pick with a pattern such as out/{case}.png.",
    )


def _check_members(matched: dict[str, dict[str, list[Member]]]) -> None:
    """Members' disagreement is comparable between cases only if each case has as many."""
    first: dict[str, tuple[str, list[Member]]] = {}
    for case, by_structure in matched.items():
        if "" in by_structure and len(by_structure) > 1:
            raise InputError(
                f"Some files of {case} name their structure, but {by_structure[''][0].file} does not.",
                "Lay every model's outputs out alike, or give patterns with {structure}.",
            )
        for structure, members in by_structure.items():
            other, theirs = first.setdefault(structure, (case, members))
            if len(members) != len(theirs):
                files = quoted([str(each.file) for each in max(members, theirs, key=len)], 4)
                raise InputError(
                    f"{case} has {len(members)} prediction(s), but {other} has {len(theirs)}. One has {files}.",
                    "Let every model predict every case, or give only the folders that belong together.",
                )
