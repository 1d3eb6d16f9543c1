"""Finding a case's image again, also after the folders were moved."""

import warnings
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from trustseg.errors import InputError
from trustseg.image import Image, ImageRef
from trustseg.io.masks.mask import MaskRef
from trustseg.io.masks.read import fitted_to
from trustseg.io.read import read_image
from trustseg.review.cases import PredictedCase, pixels_digest
from trustseg.review.places import Places

_FIX = "Put it back, or run predict with its new place and the same --out."


def image_places(places: Places, case: PredictedCase) -> Iterator[ImageRef]:
    """Where it was, then wherever the end of its path is found under the predict folder or a folder above that.

    A file's name alone will do only where the pixels can be checked, or where the user gave no more than that.
    """
    if case.image is None:
        return
    paths = case.image.paths
    if all(path.exists() for path in paths):
        yield case.image
    shortest = min(len(path.parts) for path in paths)
    for dropped in range(1, shortest if case.pixels or paths[0].parent == Path.cwd() else shortest - 1):
        for root in (places.folder, *places.folder.parents):
            moved = tuple(root.joinpath(*path.parts[dropped:]) for path in paths)
            if moved != paths and all(map(_exists, moved)):
                yield replace(case.image, paths=moved)


def open_image(places: Places, case: PredictedCase, mask: Path | None) -> Image:
    """`mask` settles a file that doesn't name its axes."""
    errors = []
    for place in image_places(places, case):
        place = replace(place, fill_gaps=True)  # had it been refused for its gaps, it would not be a case
        try:
            with warnings.catch_warnings(action="ignore"):
                image = read_image(fitted_to(place, MaskRef(mask)) if mask else place)
        except InputError as error:
            errors.append(error)
            continue
        if case.pixels in ("", pixels_digest(image)):
            return image
        errors.append(InputError(f"{place} is not the image from which {case.name} was predicted.", _FIX))
    raise errors[0] if errors else missing_image(case)


def missing_image(case: PredictedCase) -> InputError:
    return InputError(f"The image of {case.name} is not found: it was {case.image or 'not recorded'}.", _FIX)


def _exists(path: Path) -> bool:
    try:
        return path.exists()
    except OSError:
        return False
