"""Telling a case's outputs from other patients', where only their folders tell the images apart.

A folder of outputs often mirrors that of the images, as out/p1/ct.png does scans/p1/ct.png. The folders above an output
may name a model too, though, and the outputs of patients who were not given must not pass for further models.
"""

import re
from collections import Counter
from collections.abc import Mapping
from itertools import takewhile
from pathlib import Path

from trustseg.io.find import IMAGE_ENDINGS
from trustseg.io.predictions.layouts import CONTENT, Found


def alone_in_their_folders(images: Mapping[str, Path]) -> set[str]:
    """Return the cases whose image is the only one given from its folder."""
    given = Counter(path.parent for path in images.values())
    return {case for case, path in images.items() if given[path.parent] == 1}


def is_only_image(image: Path) -> bool:
    """Whether its folder holds no other image or mask."""
    return [path for path in image.parent.glob("[!.]*") if path.name.lower().endswith(IMAGE_ENDINGS)] == [image]


def is_plainly_of_folder(file: Found, image: Path) -> bool:
    """Whether the image's folder names this output, with no folder above or below that could be another scan's."""
    name = image.parent.name
    folders = [folder for folder in file.path.parent.parts if not re.fullmatch(CONTENT, folder, re.IGNORECASE)]
    return not _unmirrored(file, image) and (folders[-1:] == [name] or file.path.name.startswith(name))


def mirrors_another(file: Found, image: Path) -> bool:
    """Whether an output's folders lead to another image of the same name, as out/p2/ct.png does to scans/p2/ct.png."""
    folders, own = _folders(file, image), (image.parent.resolve(), *file.path.resolve().parents)
    places = (root.joinpath(*folders[-depth:]) for depth, root in enumerate(image.parents[1 : len(folders) + 1], 1))
    return any((place / image.name).exists() and place.resolve() not in own for place in places)


def nearest_mirrors(files: list[Found], image: Path) -> list[Found]:
    """Drop a case's files that lie within a model's folder, if that has one which mirrors the image's more closely."""
    above = {file: _unmirrored(file, image) for file in files}
    models = {folders for file, folders in above.items() if folders != _folders(file, image)}
    return [file for file in files if not any(above[file][:end] in models for end in range(len(above[file])))]


def _unmirrored(file: Found, image: Path) -> tuple[str, ...]:
    """Return an output's folders without the last ones that it has in common with its image."""
    folders = _folders(file, image)
    pairs = zip(reversed(folders), reversed(image.parent.parts), strict=False)
    return folders[: len(folders) - len(list(takewhile(lambda pair: pair[0] == pair[1], pairs)))]


def _folders(file: Found, image: Path) -> tuple[str, ...]:
    """Return `file.member`. That ends before a folder which names the case, so the image's folder may be added."""
    parent = image.parent.name
    return (*file.member, parent) if parent in file.path.parts and parent not in file.member else file.member
