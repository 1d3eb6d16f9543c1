"""Telling a case's outputs from other patients', where only their folders tell the images apart.

A folder of outputs often mirrors that of the images, as out/p1/ct.png does scans/p1/ct.png. The folders above an output
may name a model too, though, and the outputs of patients who were not given must not pass for further models.
"""

import filecmp
import re
from collections import Counter
from collections.abc import Mapping
from itertools import takewhile
from pathlib import Path

from trustseg.io.find import IMAGE_ENDINGS
from trustseg.io.names import folded
from trustseg.io.predictions.layouts import CONTENT, Found


def alone_in_their_folders(images: Mapping[str, Path]) -> set[str]:
    """Return the cases whose image's folder holds no other image or mask."""
    given = Counter(path.parent for path in images.values())

    def is_alone(image: Path) -> bool:
        beside = (path for path in image.parent.glob("[!.]*") if path.name.lower().endswith(IMAGE_ENDINGS))
        return given[image.parent] == 1 and list(beside) == [image]

    return {case for case, image in images.items() if is_alone(image)}


def is_plainly_of_folder(file: Found, image: Path) -> bool:
    """Whether the image's folder names this output, with no folder above or below that could be another scan's."""
    name = folded(image.parent.name)
    folders = [folded(folder) for folder in file.path.parent.parts if not re.fullmatch(CONTENT, folder, re.IGNORECASE)]
    return not _unmirrored(file, image) and (folders[-1:] == [name] or folded(file.path.name).startswith(name))


def mirrors_another(file: Found, image: Path) -> bool:
    """Whether an output's folders lead to another image of the same name, as out/p2/ct.png does to scans/p2/ct.png."""
    folders, own = _folders(file, image), (image.parent.resolve(), *file.path.resolve().parents)
    places = (root.joinpath(*folders[-depth:]) for depth, root in enumerate(image.parents[1 : len(folders) + 1], 1))
    others = (place / image.name for place in places if (place / image.name).exists() and place.resolve() not in own)
    return any(not (image.is_file() and filecmp.cmp(other, image, shallow=False)) for other in others)  # not a copy


def nearest_mirrors(files: list[Found], image: Path) -> list[Found]:
    """Where some of a case's files mirror its image's folders, keep each model's that mirrors the most of them."""
    above = {file: folders for file in files if (folders := _unmirrored(file, image)) != _folders(file, image)}
    models = set(above.values())
    nearest = [
        file for file, folders in above.items() if not any(folders[:end] in models for end in range(len(folders)))
    ]
    return nearest or files


def _unmirrored(file: Found, image: Path) -> tuple[str, ...]:
    """Return an output's folders without the last ones that it has in common with its image."""
    folders = _folders(file, image)
    pairs = zip(reversed(folders), reversed(image.parent.parts), strict=False)
    return folders[: len(folders) - len(list(takewhile(lambda pair: pair[0] == pair[1], pairs)))]


def _folders(file: Found, image: Path) -> tuple[str, ...]:
    """Return `file.member`. That ends before a folder which names the case, so the image's folder may be added."""
    parent = image.parent.name
    return (*file.member, parent) if parent in file.path.parts and parent not in file.member else file.member
