"""Reading one model's outputs for one case as a label map or probabilities on the image's grid."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Literal

import numpy as np

from trustseg.arrays import Box, by_slabs, class_boxes
from trustseg.errors import InputError
from trustseg.geometry import Geometry
from trustseg.image import Image
from trustseg.io.masks.mask import MaskRef, OverlapError
from trustseg.io.masks.values import look_up
from trustseg.io.predictions import nnunet
from trustseg.io.predictions.channels import add_background, class_probabilities, converter, match_channels
from trustseg.io.predictions.coding import ANY_MARK, OTHERS, Coding, Labels, Table, Target, class_of, table_by_name
from trustseg.io.predictions.match import Member
from trustseg.io.predictions.names import organ_key
from trustseg.io.predictions.output import Output, Segments
from trustseg.io.predictions.placement import channels_of, is_same_grid, placed, placed_probabilities, placed_segments
from trustseg.votes import winner

# Another threshold, or dropping small parts, leaves one outline inside the other. A wrong axis order or case does not.
_LEAST_INSIDE = 0.9
_TIES = 0.01  # the share of an outline that rounded probabilities may change


@dataclass(frozen=True)
class Predicted:
    """One model's prediction of one structure. It has a mask, probabilities or both."""

    mask: np.ndarray | None = None  # (*spatial) uint8 class indices
    probabilities: np.ndarray | None = None  # (K, *spatial) float32

    def labels(self) -> np.ndarray:
        """Return the model's own mask, or else its most probable classes."""
        return winner(np.asarray(self.probabilities)) if self.mask is None else self.mask

    def as_probabilities(self, classes: int) -> np.ndarray:
        """Return (K, *spatial). A mask counts as certain, which only serves to average it with probabilities."""
        if self.probabilities is not None:
            return self.probabilities
        return np.equal.outer(np.arange(classes), self.labels()).astype(np.float32)


@dataclass(frozen=True)
class Numbered:
    """A prediction in the model's own numbers, to be compared with the raters' classes."""

    by: Literal["values", "channels", "names"]  # what the numbers stand for
    array: np.ndarray  # (*spatial) integers
    keys: Mapping[int, str]  # the key of each number in `table`
    table: Table  # how they are read now
    graded: bool = False  # named segments turned out to hold fractions


def own_files(files: Mapping[str, Member], target: Target) -> dict[str, Member]:
    """Pick a structure's files from a model's: the one of its name, else those of its classes, else the unnamed one."""
    if target.name in files:
        return {target.name: files[target.name]}
    of_classes = {name: member for name, member in files.items() if organ_key(name) in target.names}
    return of_classes or {name: member for name, member in files.items() if not name}


def labels_of(member: Member, output: Output) -> Labels:
    """Return the model's list of labels: that of its dataset.json, or else that in the file's header."""
    in_header: dict[str, list[int]] = {}
    for value, name in output.names.items():
        in_header.setdefault(name, []).append(value)
    return nnunet.read_labels(member.labels) or in_header


@dataclass(frozen=True)
class OutputParser:
    """Reads one model's files of one image as one structure. It raises InputError, and nothing else, on bad input."""

    image: Image
    target: Target
    coding: Coding
    open: Callable[[Path], Output | Segments]
    notes: list[str] = field(default_factory=list)  # what was assumed, which the user should hear of
    as_masks: bool = False  # give masks alone, and never hold a map for each class

    def read(self, files: Mapping[str, Member]) -> Predicted:
        """`files` are those that `own_files` picked. A class that has none is empty."""
        if member := files.get(self.target.name) or files.get(""):
            return self._read_file(member)
        ordered = sorted(files, key=lambda name: self.target.names[organ_key(name)])
        parts = ((self.target.names[organ_key(name)], *self._read_class(files[name])) for name in ordered)
        return self._most_probable(parts) if self.as_masks and self.coding.kind != "labels" else self._joined(parts)

    def numbered(self, files: Mapping[str, Member]) -> Numbered:
        """Read the files without giving their numbers a class, where they have numbers of their own."""
        member = files.get(self.target.name) or files.get("")
        if member and isinstance(output := self.open(member.mask or member.file), Output):
            channels, grid = self._channels(output)
            if len(channels) == 1 and (member.mask or not self._holds_probabilities(output)):
                keys = dict(zip(output.values, output.keys(self.coding.by_colour), strict=True))
                array = placed(channels[0], grid, self.image, output.path, self.notes)
                return Numbered("values", array, {0: "0"} | keys, self._table(member, output))
            coding = replace(self.coding, values={})
            channels, table = match_channels(channels, output, labels_of(member, output), self.target, coding)
            unmerged = {key: number for number, key in enumerate(table)}
            convert = partial(class_probabilities, table=unmerged, output=output, coding=coding, classes=len(table))
            array = by_slabs(lambda slab: convert(slab).argmax(0), channels, np.uint16)
            return Numbered("channels", self._placed_labels(array, output, grid, member), dict(enumerate(table)), table)
        predicted, names = self.read(files), dict(enumerate(f"'{name}'" for name in self.target.classes))
        table = {name: index for index, name in names.items()}
        return Numbered("names", predicted.labels(), names, table, predicted.probabilities is not None)

    def _read_file(self, member: Member) -> Predicted:
        if member.mask and (self.as_masks or member.lacks_probabilities):
            return Predicted(self._own_mask(member, member.mask))
        output = self.open(member.file)
        if isinstance(output, Segments):
            return self._read_segments(output)
        channels, grid = self._channels(output)
        graded = self._holds_probabilities(output)
        if len(channels) == 1 and not graded:
            if member.mask:
                cause = f"{member.file} should hold the probabilities of {member.mask}, but is a mask too."
                raise InputError(cause, "Keep one mask for each case.")
            return Predicted(self._read_labels(member, output, channels[0], grid))
        mask = self._own_mask(member, member.mask) if member.mask else None
        coding = self.coding if member.mask else replace(self.coding, values={})
        channels, table = match_channels(channels, output, labels_of(member, output), self.target, coding)
        classes = len(self.target.classes)
        convert = partial(class_probabilities, table=table, output=output, coding=coding, classes=classes)
        if mask is None and (self.as_masks or not graded):
            labels = by_slabs(lambda slab: winner(convert(slab)), channels, np.uint8)
            return Predicted(self._placed_labels(labels, output, grid, member))
        ways, grid = self._orientations(convert(channels), output, grid, member)
        ways = [placed_probabilities(each, grid, self.image, output.path, self.notes) for each in ways]
        return Predicted(mask, ways[0] if mask is None else self._agreeing(ways, mask, member))

    def _holds_probabilities(self, output: Output) -> bool:
        return self.coding.kind != "labels" or output.array.dtype.kind == "f"

    def _channels(self, output: Output) -> tuple[np.ndarray, Geometry]:
        """Return (C, *spatial) and its grid. A grey picture that was saved in colour has one channel."""
        if nnunet.is_softmax(output.path, output.array):
            return output.array, Geometry(output.array.shape[1:])
        channels, grid = channels_of(output, self.image)
        if output.colour and self.coding.kind != "labels":
            channels = np.concatenate([channels >> shift & 255 for shift in (16, 8, 0)])
        if len(channels) == 3 and channels.dtype.kind != "f" and (channels == channels[0]).all():
            channels = channels[:1]
        return channels, grid

    def _table(self, member: Member, output: Output) -> Table:
        if self.coding.by_name and (labels := labels_of(member, output)):
            return table_by_name(labels, self.coding.names) or {OTHERS: 0}
        return self.coding.values

    def _read_labels(self, member: Member, output: Output, array: np.ndarray, grid: Geometry) -> np.ndarray:
        table, keys = self._table(member, output), output.keys(self.coding.by_colour)
        if unknown := [key for key in keys if class_of(key, table) is None]:
            raise InputError(
                f"{output.path} holds values that stand for no class: {', '.join(unknown[:6])}. The other outputs are "
                f"read as {self.coding.described(self.target.classes)}.",
                "Save it as those are saved, or run trustseg calibrate on outputs like this one.",
            )
        classes = np.array([class_of(key, table) for key in keys], np.uint8)
        return placed(look_up(array, output.values, classes), grid, self.image, output.path, self.notes)

    def _own_mask(self, member: Member, path: Path) -> np.ndarray:
        """Read the mask that a model saved beside its probabilities."""
        as_labels = replace(self, coding=replace(self.coding, kind="labels"), as_masks=False)
        mask = as_labels._read_file(replace(member, file=path, mask=None)).mask
        if mask is None:
            raise InputError(f"{path} should be a mask, but holds fractions.", "Keep one file of probabilities a case.")
        return mask

    def _placed_labels(self, labels: np.ndarray, output: Output, grid: Geometry, member: Member) -> np.ndarray:
        ways, grid = self._orientations(labels[None], output, grid, member)
        return placed(ways[0][0], grid, self.image, output.path, self.notes)

    def _orientations(
        self, stack: np.ndarray, output: Output, grid: Geometry, member: Member
    ) -> tuple[list[np.ndarray], Geometry]:
        """Return the ways in which (K, *spatial) may lie on a grid, the likeliest first, and that grid."""
        if nnunet.is_softmax(output.path, output.array):
            return nnunet.orientations(stack, output.path, member.mask, self.image, self.notes)
        if grid.columns_first is None and self.image.geometry.affine is not None and grid.shape == grid.shape[::-1]:
            if member.mask:
                return [stack, stack.transpose(0, *range(len(grid.shape), 0, -1))], grid
            self.notes.append(f"{output.path} fits either way round. It was taken to have its image's axis order.")
        return [stack], grid

    def _agreeing(self, ways: list[np.ndarray], mask: np.ndarray, member: Member) -> np.ndarray:
        """Return the probabilities whose most probable classes are nearest to the model's own mask."""
        pairs = ((each, winner(each)) for each in ways)
        probabilities, likeliest = min(pairs, key=lambda pair: np.count_nonzero(pair[1] != mask))
        sizes = np.count_nonzero(mask), np.count_nonzero(likeliest)
        differing = np.count_nonzero(likeliest != mask)
        cause = f"{member.mask} differs from the most probable classes of {member.file} in {differing:,} pixels."
        if np.count_nonzero(mask[likeliest == mask]) < _LEAST_INSIDE * min(sizes):
            raise InputError(cause, "Check that one run wrote both, with the same order of axes and of classes.")
        if differing > _TIES * max(sizes):
            self.notes.append(cause)
        return probabilities

    def _read_class(self, member: Member) -> tuple[Box, np.ndarray]:
        """Read a file that holds one class: return a box of the image, and the marks or probabilities in it."""
        output = self.open(member.file)
        if isinstance(output, Output) and output.box and self.coding.kind != "logits":
            part = output.array[0]
            if is_same_grid(output.grid, self.image):
                graded = self._holds_probabilities(output) and not member.lacks_probabilities
                return output.box, converter(part, output, self.coding, has_background=False)(part) if graded else part
        names = dict.fromkeys(map(organ_key, output.names), 1) if isinstance(output, Segments) else {}
        coding = replace(self.coding, values=ANY_MARK, channels={}, names=names, by_name=False)
        target = Target("", ("background", member.file.name), (0, 1), ANY_MARK, {})
        predicted = replace(self, target=target, coding=coding, as_masks=False)._read_file(replace(member, labels=None))
        return (), predicted.labels() if predicted.probabilities is None else predicted.probabilities[1]

    def _read_segments(self, segments: Segments) -> Predicted:
        classes = {name: self.coding.names.get(organ_key(name), 0) for name in segments.names}
        try:
            mask = placed_segments(MaskRef(segments.path), self.image, self.notes)
        except OverlapError:
            wanted = sorted((name for name in classes if classes[name]), key=classes.__getitem__)
            masks = (placed_segments(MaskRef(segments.path, segment=name), self.image, self.notes) for name in wanted)
            return self._joined((classes[name], (), mask.array) for name, mask in zip(wanted, masks, strict=True))
        names = (mask.names or {}).values()  # numbered from 1
        table = np.array([0, *(self.coding.names.get(organ_key(name), 0) for name in names)], np.uint8)
        if mask.array.dtype.kind == "f":  # one segment of fractions
            return self._joined([(int(table[1]), (), mask.array)] if table[1] else [])
        return Predicted(look_up(mask.array, range(len(table)), table))

    def _joined(self, parts: Iterable[tuple[int, Box, np.ndarray]]) -> Predicted:
        """Join the marks or probabilities of single classes, one at a time. Where marks overlap, the later one wins."""
        mask = np.zeros_like(self.image.array[0], np.uint8)
        stack = None
        for index, box, part in parts:
            if part.dtype.kind != "f":
                np.copyto(mask[box], index, where=part != 0, casting="unsafe")
                continue
            if stack is None:
                stack = np.zeros((len(self.target.classes), *mask.shape), np.float32)
            np.add(stack[index][box], part, out=stack[index][box], where=part > 0)
        if stack is None:
            return Predicted(mask)
        for index, box in class_boxes(mask).items():
            stack[index][box][mask[box] == index] = 1
        return Predicted(None, add_background(stack))

    def _most_probable(self, parts: Iterable[tuple[int, Box, np.ndarray]]) -> Predicted:
        """Return the mask that `_joined` would imply, a class at a time. The parts are sorted by class."""
        mask = np.zeros_like(self.image.array[0], np.uint8)
        best, total = np.zeros_like(mask, np.float32), np.zeros_like(mask, np.float32)
        for index, of_class in groupby(parts, lambda part: part[0]):
            probability = np.zeros_like(best)
            for _, box, part in of_class:
                probability[box] += part
            mask[probability > best] = index
            np.maximum(best, probability, out=best)
            total += probability
        mask[1 - total > best] = 0
        return Predicted(mask)
