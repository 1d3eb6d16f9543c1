"""Matching the files of another model's outputs to cases."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile
from pathlib import Path

from trustseg.errors import InputError
from trustseg.image import ImageRef
from trustseg.io.find import IMAGE_ENDINGS
from trustseg.io.masks.exports import EXPORT_SUFFIXES
from trustseg.io.masks.segments import quoted
from trustseg.io.names import stem
from trustseg.io.predictions.layouts import Found, in_folder, in_pattern
from trustseg.io.predictions.names import Names
from trustseg.io.predictions.nnunet import find_settings


@dataclass(frozen=True, slots=True)
class Member:
    """What one model, or one fold, gave for one case and one structure or class."""

    file: Path  # a mask, probabilities or logits
    mask: Path | None = None  # the model's own mask, where `file` holds probabilities and both were saved
    labels: Path | None = None  # the dataset.json that lists the model's labels
    model: int = 0  # which of the models that are judged together

    @property
    def lacks_probabilities(self) -> bool:
        """Whether it is a mask alone, though other cases have probabilities beside theirs. `file` is then `mask`."""
        return self.file == self.mask


CaseFiles = dict[str, list[Member]]  # by the structure or class that the files are named after, or by "" for none


def match_predictions(
    places: Sequence[str | Path], cases: Sequence[tuple[str, ImageRef]], organs: Sequence[str] = ()
) -> dict[str, CaseFiles]:
    """Find the files of each case that has any. `organs` are the names of the study's structures and classes.

    A place is a folder, or a pattern with {case}. Give all of a study's cases, so that names which clash are noticed.
    A case whose files are all of other organs has an empty entry.
    """
    images = {case: image.paths[0].absolute() if image.paths else Path() for case, image in cases}
    inputs = {path.resolve() for _, image in cases for path in image.paths}
    names = Names.of_cases(cases)
    models: dict[str, list[dict[str, Member]]] = {}

    def search(place: str, known: Names) -> list[Found]:
        found = (each for each in _search(place, known, organs, images) if each.path.resolve() not in inputs)
        return [each for each in found if not each.mirrors_another(images[each.case])]

    for place in dict.fromkeys(map(str, places)):
        found = search(place, names) or search(place, _folder_names(images, names))
        if not any(each.structure is not None for each in found):
            raise _nothing_found(place, found, list(images), organs)
        by_organ = any(each.structure for each in found)
        kinds = {each: (each.model_folders(images[each.case]), each.structure) for each in found}
        with_maps = {kinds[each] for each in found if each.is_named_as_maps}
        by_case: dict[str, list[Found]] = {}
        for each in found:
            if by_organ or each.structure is not None:
                by_case.setdefault(each.case, []).append(each)
        root = Path(place)
        if "{case}" in place:  # the folders before the pattern's first field or wildcard
            root = Path(*takewhile(lambda part: "{" not in part and "*" not in part, root.parts))
        for case, files in by_case.items():
            for groups in _by_model(files, images[case]):
                model = {name: _member(group, root, kinds[group[0]] in with_maps) for name, group in groups.items()}
                if not model or model not in models.get(case, ()):
                    models.setdefault(case, []).append(model)
    _check_counts(models)
    matched: dict[str, CaseFiles] = {case: {} for case in images if case in models}
    for case, files_of_case in matched.items():
        for number, model in enumerate(models[case]):
            for name, member in model.items():
                files_of_case.setdefault(name, []).append(replace(member, model=number))
    return matched


def _folder_names(images: Mapping[str, Path], names: Names) -> Names:
    """Name images by their folders, where they share a file name as in s1/ct.nii.gz, or are a folder's only image."""
    given = Counter(path.parent for path in images.values())

    def is_alone(image: Path) -> bool:
        beside = (path for path in image.parent.glob("[!.]*") if path.name.lower().endswith(IMAGE_ENDINGS))
        return given[image.parent] == 1 and list(beside) == [image]

    return Names(
        (path.parent.name, case) for case, path in images.items() if len(names[stem(path)]) > 1 or is_alone(path)
    )


def _search(place: str, cases: Names, organs: Sequence[str], images: Mapping[str, Path]) -> list[Found]:
    if "{case}" in place:
        return list(in_pattern(place, cases, organs))
    if not Path(place).is_dir():
        raise InputError(f"{place} is not a folder.", "Give a folder of predictions, or a pattern with {case}.")
    return list(in_folder(Path(place), cases, Names.of_organs(organs), images))


def _nothing_found(place: str, others: Sequence[Found], cases: Sequence[str], organs: Sequence[str]) -> InputError:
    if not others:
        return InputError(
            f"No file of {place} is named after a case or its image. The cases are {quoted(cases, 3)}.",
            "Name the files so, or give a pattern such as out/{case}_final.nii.gz or out/{case}_{structure}.nii.gz.",
        )
    names = sorted({stem(each.path) for each in others})
    return InputError(
        f"The cases' files in {place} are called {quoted(names, 6)}, and the study's classes {quoted(organs, 6)}.",
        f"Give the classes the files' names, as in --labels '{names[0]}=1', or pick one file with a pattern such as "
        f"'{Path(place, '{case}', others[0].path.name)}'.",
    )


def _by_model(files: list[Found], image: Path) -> list[dict[str, list[Found]]]:
    """Group one case's files by model and then by name. Folders of other organs or other patients are no models."""
    files = [each for each in files if each.structure] or [each for each in files if each.structure == ""] or files
    deepest = max(each.mirrored_depth(image) for each in files)
    files = [each for each in files if each.mirrored_depth(image) == deepest]
    models: dict[tuple[str, ...], dict[str, list[Found]]] = {}
    for each in files:
        groups = models.setdefault(each.member, {})
        if each.structure is not None:
            groups.setdefault(each.structure, []).append(each)
    return list(models.values())


def _member(files: list[Found], root: Path, has_maps: bool) -> Member:
    """Tell a mask from the probabilities beside it, and leave out sidecars and copies.

    `has_maps` says that the model has a file of this structure's probabilities for any case.
    """
    files = [each for each in files if each.path.suffix.lower() not in EXPORT_SUFFIXES] or files
    copies = {each.path.with_name(f"{stem(each.path)}.dcm") for each in files if each.path.name.endswith(".nii.gz")}
    files = [each for each in files if each.path not in copies]  # trustseg writes a DICOM image's mask both ways
    labels = find_settings(files[0].path, "dataset.json", root)
    if len(files) == 1:
        lacks_maps = has_maps and not files[0].is_named_as_maps
        return Member(files[0].path, files[0].path if lacks_maps else None, labels)
    maps = [each for each in files if each.probabilities]
    maps = maps or [each for each in files if each.is_named_as_maps]
    if len(files) == 2 and len(maps) == 1:
        return Member(maps[0].path, next(each.path for each in files if each is not maps[0]), labels)
    raise InputError(
        f"Several files could be the prediction for {files[0].case}: {quoted([str(each.path) for each in files], 4)}.",
        "Keep one mask and one file of probabilities for each case, or pick with a pattern such as out/{case}.png.",
    )


def _check_counts(models: Mapping[str, list[dict[str, Member]]]) -> None:
    """The models' disagreement is comparable between cases only if each case has as many."""
    fewest, most = (pick(models, key=lambda case: len(models[case])) for pick in (min, max))
    if len(models[fewest]) < len(models[most]):
        files = quoted([str(member.file) for model in models[most] for member in model.values()], 4)
        raise InputError(
            f"{fewest} has {len(models[fewest])} prediction(s), but {most} has {len(models[most])}: {files}.",
            "Let every model predict every case, or give only the folders that belong together.",
        )
