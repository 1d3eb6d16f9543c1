"""Matching the files of another model's outputs to cases."""

from collections.abc import Callable, Mapping, Sequence, Set
from dataclasses import dataclass, replace
from functools import partial
from itertools import takewhile
from pathlib import Path

from trustseg.errors import InputError
from trustseg.image import ImageRef
from trustseg.io.masks.exports import EXPORT_SUFFIXES
from trustseg.io.masks.segments import quoted
from trustseg.io.names import WRITE_LOG, stem
from trustseg.io.predictions import mirroring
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
    for place in dict.fromkeys(map(str, places)):
        search = partial(_search, place, organs, images, inputs)
        found = _of_these_images(place, search(names) or _search_by_folders(search, names, images), images)
        if not any(each.structure is not None for each in found):
            raise _nothing_found(place, found, list(images), organs)
        by_organ = any(each.structure for each in found)
        by_case: dict[str, list[Found]] = {}
        for each in found:
            if by_organ or each.structure is not None:
                by_case.setdefault(each.case, []).append(each)
        root = Path(place)
        if "{case}" in place:  # the folders before the pattern's first field or wildcard
            root = Path(*takewhile(lambda part: "{" not in part and "*" not in part, root.parts))
        for case, files in by_case.items():
            for groups in _by_model(files, images[case]):
                model = {name: _member(group, root) for name, group in groups.items()}
                if not model or model not in models.get(case, ()):
                    models.setdefault(case, []).append(model)
    _check_counts(models)
    return _numbered({case: models[case] for case in images if case in models})


def _numbered(models: Mapping[str, list[dict[str, Member]]]) -> dict[str, CaseFiles]:
    """Number each case's models. A lone file stays a mask only where the model's other cases have both kinds."""
    members = [
        (case, name, replace(member, model=number))
        for case, of_case in models.items()
        for number, model in enumerate(of_case)
        for name, member in model.items()
    ]
    paired = {(name, member.model) for _, name, member in members if member.mask and not member.lacks_probabilities}
    matched: dict[str, CaseFiles] = {case: {} for case in models}
    for case, name, member in members:
        mask = member.mask if (name, member.model) in paired else None
        matched[case].setdefault(name, []).append(replace(member, mask=mask))
    return matched


def _search(
    place: str, organs: Sequence[str], images: Mapping[str, Path], inputs: Set[Path], cases: Names
) -> list[Found]:
    """Leave out the images themselves. What trustseg wrote into a sub-folder counts only if there is nothing else."""
    root = Path(place)
    if "{case}" in place:
        return [each for each in in_pattern(place, cases, organs) if each.path.resolve() not in inputs]
    if not root.is_dir():
        raise InputError(f"{place} is not a folder.", "Give a folder of predictions, or a pattern with {case}.")
    found = in_folder(root, cases, Names.of_organs(organs), images)
    outputs = [each for each in found if each.path.resolve() not in inputs]
    folders = {folder for each in outputs for folder in each.path.parents if root in folder.parents}
    results = {folder for folder in folders if (folder / WRITE_LOG).exists()}
    return [each for each in outputs if results.isdisjoint(each.path.parents)] or outputs


def _search_by_folders(search: Callable[[Names], list[Found]], names: Names, images: Mapping[str, Path]) -> list[Found]:
    """Name images by their folders, where they share a file name as in s1/ct.nii.gz, or are a folder's only image."""
    clashing = {case for case, path in images.items() if len(names[stem(path)]) > 1}
    alone = mirroring.alone_in_their_folders(images)
    found = search(Names((images[case].parent.name, case) for case in clashing | alone))
    return [each for each in found if each.case in clashing or mirroring.is_plainly_of_folder(each, images[each.case])]


def _of_these_images(place: str, found: list[Found], images: Mapping[str, Path]) -> list[Found]:
    """Drop the outputs of other images of the same name."""
    own = [each for each in found if not mirroring.mirrors_another(each, images[each.case])]
    if found and not own:
        raise InputError(
            f"By their folders, the files of {place} belong to other images of the same name, as {found[0].path} does.",
            f"If that is the output for {images[found[0].case]}, give its own folder: {found[0].path.parent}",
        )
    return own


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
    files = mirroring.nearest_mirrors(files, image)
    models: dict[tuple[str, ...], dict[str, list[Found]]] = {}
    for each in files:
        groups = models.setdefault(each.member, {})
        if each.structure is not None:
            groups.setdefault(each.structure, []).append(each)
    return list(models.values())


def _member(files: list[Found], root: Path) -> Member:
    """Tell a mask from the probabilities beside it, and leave out sidecars and copies. A lone file may be a mask."""
    files = [each for each in files if each.path.suffix.lower() not in EXPORT_SUFFIXES] or files
    copies = {each.path.with_name(f"{stem(each.path)}.dcm") for each in files if each.path.name.endswith(".nii.gz")}
    files = [each for each in files if each.path not in copies]  # trustseg writes a DICOM image's mask both ways
    labels = find_settings(files[0].path, "dataset.json", root)
    maps = [each for each in files if each.probabilities]
    maps = maps or [each for each in files if each.path.suffix in (".npz", ".npy")]
    if len(files) == 1:
        return Member(files[0].path, None if maps else files[0].path, labels)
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
