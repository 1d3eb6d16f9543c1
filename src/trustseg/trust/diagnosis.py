"""Looking for the faults that could explain how a mask differs from the second reader's probability.

Each mend is tried on a sample of the mask's pixels, so it costs little whatever the image's size and the number of
classes. What is found here are suspects. `fault_limits.py` says which of them stand out from the calibration cases.
"""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import scipy

from trustseg.arrays import Box, bounding_box, class_boxes, class_pixels, index_on_grid
from trustseg.trust.faults import Fault
from trustseg.trust.location import Location, labels_to_locate, locate
from trustseg.trust.reader_maps import Agreement, ReaderMaps

LEAST_GAIN = 0.06  # a mend that raises the agreement by less explains nothing
_POINTS = 12_000  # sampled from a mask, with at least `_LEAST_POINTS` from each class
_LEAST_POINTS = 200
_SPECK = 0.1  # of a class's area in its fullest slice
_MISPLACED = 0.8  # a class that agrees less may have been swapped
_CORRELATED_SIDE = {2: 512, 3: 64}  # by the number of axes; a larger box is thinned for the cross-correlation
_PRICE = 0.015  # of each step of a mend, in agreement, so that the simpler of two equal mends wins


@dataclass(frozen=True)
class Suspect:
    """A fault that a mask may have."""

    fault: Fault
    strength: float  # from 0 to 1: the agreement that its mend gains, or else how plain it is
    mended: float = 0.0  # the whole mask's agreement after the mend, less the mend's price
    face: tuple[int, int] | None = None  # of a cut: the displayed axis, and its end (0 or 1)
    pixel: tuple[int, ...] | None = None  # an array index at which it shows
    in_image: bool = True  # of a cut: whether the reader sees anything at that face too


def mean_agreement(agreement: Sequence[Agreement]) -> float:
    """The mean soft Dice over the classes that the mask or the reader has. It is 1 if there is none."""
    shown = [one.dice for one in agreement if one.is_shown]
    return float(np.mean(shown)) if shown else 1.0


class Diagnosis:
    """One structure's mask beside the reader's probability. Volumes and points here are in the page's three axes."""

    def __init__(self, name: str, mask: np.ndarray, reader: ReaderMaps, agreement: Sequence[Agreement]) -> None:
        self.name = name
        self.agreement = agreement
        self._grid = reader.grid
        self._probability = self._grid.to_display_slices(reader.probability)
        self._totals = np.array([one.mask_size + one.reader_size if one.is_shown else 0 for one in agreement])
        mask = self._grid.to_display_slices(mask)
        self._shape = np.array(mask.shape)
        self._boxes = class_boxes(mask)
        self._areas: dict[int, list[np.ndarray]] = {}  # by class and axis: its area in each plane of its box
        points, labels, weights = [np.zeros((0, 3), int)], [np.zeros(0, int)], [np.zeros(0)]
        rng, each = np.random.default_rng(0), max(_POINTS // len(agreement), _LEAST_POINTS)
        for label, box in self._boxes.items():
            marked = class_pixels(mask, label, box)
            self._areas[label] = [marked.sum(others, np.int32) for others in ((1, 2), (0, 2), (0, 1))]
            places = np.flatnonzero(marked)
            chosen = rng.choice(places, each, replace=False, shuffle=False) if places.size > each else places
            points.append(np.stack(np.unravel_index(chosen, marked.shape), 1) + [side.start for side in box])
            labels.append(np.full(chosen.size, label))
            weights.append(np.full(chosen.size, places.size / chosen.size))
        self._points = np.concatenate(points)
        self._labels = np.concatenate(labels)
        self._weights = np.concatenate(weights)  # how many pixels each point stands for
        self._outline = self._grid.to_display_slices(reader.labels)
        self._shift = self._best_shift(mask) if mean_agreement(agreement) < 1 - LEAST_GAIN else None

    def suspects(self, slice_numbers: Sequence[int] = ()) -> list[Suspect]:
        """Return all but the swaps, which `swapped` finds for a whole case."""
        return [*self._moved(), *self._missing(), *self._gaps(slice_numbers), *self._cuts()]

    def shared_with(self, other: "Diagnosis", label: int) -> np.ndarray:
        """For each of this mask's classes, the sum over it of the reader's probability of another's class."""
        return self._sums(other._probability_at(label, self._points))

    def _array_index(self, voxel: Sequence[int]) -> tuple[int, ...]:
        shape, turn = self._grid.shape, self._grid.display_turn()
        shown = zip(turn, voxel[-len(turn) :], strict=True)
        index = {axis: int(shape[axis] - 1 - at if flipped else at) for (axis, flipped), at in shown}
        return tuple(index[axis] for axis in range(len(shape)))

    def _probability_at(self, labels: np.ndarray | int, points: np.ndarray) -> np.ndarray:
        """The reader's probability of a class at each point. It is 0 outside the image."""
        inside = points.clip(0, self._shape - 1)
        coarse = index_on_grid(inside, self._shape, self._outline.shape)
        return self._probability[(labels, *coarse.T)] * (inside == points).all(1)

    def _sums(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self._labels, values * self._weights, len(self._totals) + 1)[1:]

    def _agreement_at(self, points: np.ndarray) -> float:
        """The mask's mean agreement, if its points lay at these places."""
        shared, shown = self._sums(self._probability_at(self._labels, points)), self._totals > 0
        return float(np.mean(2 * shared[shown] / self._totals[shown]))

    def _moved(self) -> Iterator[Suspect]:
        """Yield the shift, mirroring or transposition that fits best."""
        if self._shift is None:
            return
        shift = Fault("shifted", (self.name,), offset=tuple(self._shift.tolist()))
        tried = [(self._agreement_at(self._points + self._shift), 2, shift)]
        axes = [axis for axis in range(3) if self._shape[axis] > 1]
        pairs = [pair for pair in itertools.combinations(axes, 2) if self._shape[pair[0]] == self._shape[pair[1]]]
        for pair, count in itertools.product([(), *pairs], range(len(axes) + 1)):
            for flips in itertools.combinations(axes, count):
                points = self._points.copy()
                points[:, pair] = points[:, pair[::-1]]
                points[:, flips] = self._shape[list(flips)] - 1 - points[:, flips]
                fault = Fault("mirrored", (self.name,), transposed=pair, flips=flips)
                tried.append((self._agreement_at(points), count + bool(pair), fault))
        after, steps, fault = max(tried, key=lambda one: one[0] - _PRICE * one[1])
        if (gain := after - self._agreement_at(self._points)) >= LEAST_GAIN:
            yield Suspect(fault, gain, after - _PRICE * steps)

    def _best_shift(self, mask: np.ndarray) -> np.ndarray | None:
        """Cross-correlate the two foregrounds, and refine the peak class by class. None if either is empty."""
        mask_box, found = bounding_box(mask), bounding_box(self._outline)
        if mask_box is None or found is None:
            return None
        boxes = mask_box, self._on_image_grid(found)
        starts, stops = (np.array([[getattr(side, end) for side in box] for box in boxes]) for end in ("start", "stop"))
        steps = np.ceil((stops - starts).max(0) / _CORRELATED_SIDE[len(self._grid.shape)]).astype(int)
        marked = mask[mask_box][:: steps[0], :: steps[1], :: steps[2]] > 0
        lines = map(np.arange, starts[1], stops[1], steps)
        seen = self._outline[np.ix_(*map(index_on_grid, lines, self._shape, self._outline.shape))] > 0
        overlap = scipy.signal.correlate(seen.astype(np.float32), marked.astype(np.float32), method="fft")
        peak = np.array(np.unravel_index(overlap.argmax(), overlap.shape)) - marked.shape + 1
        guesses = (np.zeros(3, int), starts[1] - starts[0] + peak * steps)  # the first serves a mask with no background
        best, offset = max(((self._agreement_at(self._points + one), one) for one in guesses), key=lambda one: one[0])
        moves = [sign * row for row in np.eye(3, dtype=int)[self._shape > 1] for sign in (1, -1)]
        for _ in range(4 * steps.max() + 8):
            scores = [self._agreement_at(self._points + offset + move) for move in moves]
            if max(scores, default=0) <= best:
                break
            best = max(scores)
            offset = offset + moves[scores.index(best)]
        return offset

    def _on_image_grid(self, box: Box) -> Box:
        sides = zip(box, self._outline.shape, self._shape.tolist(), strict=True)
        return tuple(slice(side.start * new // old, math.ceil(side.stop * new / old)) for side, old, new in sides)

    def _missing(self) -> Iterator[Suspect]:
        """Yield each class that the reader alone has. Its strength is the reader's mean probability of it."""
        absent = [
            label for label, one in enumerate(self.agreement, start=1) if label not in self._boxes and one.is_shown
        ]
        boxes = class_boxes(self._outline) if absent else {}
        for label in boxes.keys() & absent:
            values = self._probability[label][boxes[label]][self._outline[boxes[label]] == label]
            yield Suspect(Fault("missing", (self.name,), label), float(values.mean()))

    def _gaps(self, slice_numbers: Sequence[int]) -> Iterator[Suspect]:
        """Yield each run of empty slices between marked ones, in any plane of a volume.

        Its strength is the reader's mean probability, in the run, under the outlines of the slices on both sides. So a
        gap between two objects has none. A slice with a mere speck doesn't count as marked.
        """
        axes = range(3) if len(self._grid.shape) == 3 else ()
        for (label, box), axis in itertools.product(self._boxes.items(), axes):
            areas = self._areas[label][axis]
            marked = np.flatnonzero(areas >= max(_SPECK * areas.max(), 1))
            for before, after in itertools.pairwise(marked if areas.min() == 0 else ()):
                if not (empty := np.flatnonzero(areas[before:after] == 0)).size:
                    continue
                points = self._points[self._labels == label]
                if len(beside := points[np.isin(points[:, axis] - box[axis].start, (before, after))]):
                    beside[:, axis] = index = int(box[axis].start + before + empty[empty.size // 2])
                    values = self._probability_at(label, beside)
                    number = None if axis else slice_numbers[index] if slice_numbers else index + 1
                    fault = Fault("gap", (self.name,), label, slice_number=number)
                    yield Suspect(fault, float(values.mean()), pixel=self._array_index(beside[values.argmax()]))

    def _cuts(self) -> Iterator[Suspect]:
        """Yield each class and face of the image that meet. Its strength is the area there over the largest."""
        for label, box in self._boxes.items():
            agreement = self.agreement[label - 1]
            if agreement.mask_size - agreement.shared > self._shape.prod() / 2:
                continue  # it has taken the background's place, as in an inverted mask
            for axis, end in itertools.product(np.flatnonzero(self._shape > 1).tolist(), (0, 1)):
                if (box[axis].stop == self._shape[axis]) if end else (box[axis].start == 0):
                    areas, points = self._areas[label][axis], self._points[self._labels == label]
                    nearest = points[points[:, axis].argmax() if end else points[:, axis].argmin()]
                    strength = float(areas[-1 if end else 0] / areas.max())
                    fault, pixel = Fault("cut", (self.name,), label), self._array_index(nearest)
                    in_image = bool(np.moveaxis(self._probability[1:], axis + 1, 0)[-end].any())
                    yield Suspect(fault, strength, face=(axis, end), pixel=pixel, in_image=in_image)


def swapped(diagnoses: Mapping[str, Diagnosis]) -> Suspect | None:
    """Find the renumbering of a case's classes, within and between structures, that agrees best with the reader."""
    classes = [
        (name, label, one)
        for name, diagnosis in diagnoses.items()
        for label, one in enumerate(diagnosis.agreement, start=1)
        if one.dice < _MISPLACED
    ]
    if len(classes) < 2:
        return None
    dice = np.zeros((len(classes), len(classes)))  # of each class of the mask with each of the reader's
    names = dict.fromkeys(name for name, _, _ in classes)
    for column, (to_name, to_label, theirs) in enumerate(classes):
        shared = {name: diagnoses[name].shared_with(diagnoses[to_name], to_label) for name in names}
        for row, (name, label, agreement) in enumerate(classes):
            dice[row, column] = Agreement(shared[name][label - 1], agreement.mask_size, theirs.reader_size).dice
    rows, columns = scipy.optimize.linear_sum_assignment(dice + _PRICE * np.eye(len(dice)), maximize=True)
    _, cycles = scipy.sparse.csgraph.connected_components(np.eye(len(dice))[columns], directed=False)
    gains = dice[rows, columns] - dice.diagonal()
    strengths = np.bincount(cycles, gains) / np.bincount(cycles)
    moved = rows[strengths[cycles] >= max(LEAST_GAIN, strengths.max() / 2)]
    if not any(classes[row][2].mask_size and gains[row] >= LEAST_GAIN for row in moved):
        return None
    moves = tuple((*classes[row][:2], *classes[columns[row]][:2]) for row in moved)
    involved = tuple(dict.fromkeys(move[0] for move in moves))
    after = {classes[columns[row]][:2]: dice[row, columns[row]] for row in moved}
    first = enumerate(diagnoses[involved[0]].agreement, start=1)
    mended = [after.get((involved[0], label), one.dice) for label, one in first if one.is_shown]
    return Suspect(Fault("swapped", involved, moves=moves), float(gains[moved].mean()), float(np.mean(mended)) - _PRICE)


def locate_differences(mask: np.ndarray, reader: ReaderMaps, slice_numbers: Sequence[int]) -> dict[int, Location]:
    """Find where a mask, on the reader's grid, differs most from the reader's outline."""
    places = np.flatnonzero((mask > 0) | (reader.labels > 0))
    at = np.unravel_index(places[:: 1 + places.size // (5 * _POINTS)], mask.shape)
    given, seen = mask[at], reader.labels[at]
    doubt = reader.probability[(seen, *at)] - reader.probability[(given, *at)]
    on_image = np.ravel_multi_index(list(map(index_on_grid, at, mask.shape, reader.grid.shape)), reader.grid.shape)
    locations = {}
    for label in labels_to_locate(len(reader.probability)):
        marked = given == label if label else given > 0
        own = marked | (seen == label) if label else slice(None)
        locations[label] = locate(reader.grid, on_image[own], doubt[own], marked[own], slice_numbers)
    return locations
