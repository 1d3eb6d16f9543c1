"""Reading one case's prediction, from one model or several, onto the image's grid."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from trustseg.errors import InputError
from trustseg.image import Image
from trustseg.io.predictions import nnunet
from trustseg.io.predictions.labels import Labels, Target, check_unshared, read_classes
from trustseg.io.predictions.match import Member
from trustseg.io.predictions.probabilities import check_range, is_label_map, of_classes, placed, read_channels

# Another threshold, or dropping small parts, leaves one outline inside the other. A wrong axis order or case does not.
_LEAST_INSIDE = 0.9
_TIES = 0.01  # the share of an outline that rounded probabilities may change


@dataclass(frozen=True)
class Predicted:
    """One structure of one case, on the image's own grid."""

    mask: (
        np.ndarray | None
    )  # (*spatial) uint8 class indices: the model's own mask, if there is one member and it has one
    members: np.ndarray  # (M, K, *spatial) float32 probabilities; one-hot for a member that is a bare mask
    bare: bool  # no member had probabilities
    notes: tuple[str, ...] = ()  # what was assumed, which the user should hear of


def read_prediction(
    files: Sequence[Member], image: Image, classes: Sequence[str], values: Sequence[int], structure: str = ""
) -> Predicted:
    """Read what `match_predictions` found for one structure. Raises InputError, and nothing else, on bad input.

    Give `structure` only if there are several and the files name none. It is then picked from inside them by name.
    """
    target = Target(classes, values, structure)
    members = np.empty((len(files), len(classes), *image.geometry.shape), np.float32)
    notes: list[str] = []
    mask, bare = None, True
    for member, slot in zip(files, members, strict=True):
        mask, probabilities = _read_member(member, image, target, notes)
        bare = bare and probabilities is None
        slot[:] = np.equal.outer(np.arange(len(classes)), np.asarray(mask)) if probabilities is None else probabilities
    return Predicted(mask if len(files) == 1 else None, members, bare, tuple(dict.fromkeys(notes)))


def _read_member(
    member: Member, image: Image, target: Target, notes: list[str]
) -> tuple[np.ndarray | None, np.ndarray | None]:
    """Its mask and its probabilities, of which it has at least one."""
    path, labels = member.file, nnunet.read_labels(member.file)
    if (softmax := nnunet.read_softmax(path)) is not None:
        ways = nnunet.orientations(
            nnunet.to_classes(softmax, labels, target, path, notes), path, member.mask, image, notes
        )
    elif (stored := read_channels(path, image)) and (member.mask or not is_label_map(stored[0])):
        channels, grid = stored
        check_range(channels, path)
        check_unshared(target, path)
        ways = [of_classes(placed(channels, grid, image, path, notes), target.classes, path)]
        if member.mask is None and np.isin(channels, (0, 1)).all():  # a mask with a channel for each class
            return ways[0].argmax(0).astype(np.uint8), None
        if grid.columns_first is None and image.geometry.affine is not None and grid.shape == grid.shape[::-1]:
            ways.append(ways[0].transpose(0, *range(len(grid.shape), 0, -1)))
            if member.mask is None:
                notes.append(f"{path} fits either way round. It was taken to have its image's axis order.")
    else:
        read = read_classes(path, image, target, labels, notes)
        if read.dtype.kind != "f" and member.mask:
            raise InputError(
                f"{path} should hold the probabilities of {member.mask}, but is a mask too.",
                "Save probabilities as floats from 0 to 1, in TIFF, NIfTI or NumPy.",
            )
        if read.dtype.kind != "f":
            return read, None
        ways = [of_classes(read[None], target.classes, path)]
    if member.mask is None:
        return None, ways[0]
    mask = _own_mask(member.mask, image, target, labels, notes)
    return mask, _agreeing(ways, mask, member, notes)


def _own_mask(path: Path, image: Image, target: Target, labels: Labels | None, notes: list[str]) -> np.ndarray:
    mask = read_classes(path, image, target, labels, notes)
    if mask.dtype.kind == "f":
        raise InputError(f"{path} should be a mask, but holds fractions.", "Keep one file of probabilities a case.")
    return mask


def _agreeing(ways: list[np.ndarray], mask: np.ndarray, member: Member, notes: list[str]) -> np.ndarray:
    """The probabilities whose most probable classes are nearest to the model's own mask."""
    pairs = ((each, each.argmax(0)) for each in ways)
    probabilities, winner = min(pairs, key=lambda pair: np.count_nonzero(pair[1] != mask))
    sizes = np.count_nonzero(mask), np.count_nonzero(winner)
    differing = np.count_nonzero(winner != mask)
    cause = f"{member.mask} differs from the most probable classes of {member.file} in {differing:,} pixels."
    if np.count_nonzero(mask[winner == mask]) < _LEAST_INSIDE * min(sizes):
        raise InputError(cause, "Check that one run wrote both, with the same order of axes and of classes.")
    if differing > _TIES * max(sizes):
        notes.append(cause)
    return probabilities
