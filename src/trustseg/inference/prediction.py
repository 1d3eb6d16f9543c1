"""`Prediction`: the mask, the maps, the scores and the decision that a model gives for one image."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, cast

import numpy as np

from trustseg.errors import InputError
from trustseg.image import Image
from trustseg.inference.lesion_list import lesion_views
from trustseg.io.atomic import discard
from trustseg.io.names import stem, unique_names
from trustseg.io.write import Provenance, write_map, write_mask
from trustseg.outputs.folder import output_folder
from trustseg.report.views import CaseView, LesionView, Outlines, SizeView, StructureView
from trustseg.runtime.parallel import in_threads
from trustseg.study.cases import OnDemand, Structure
from trustseg.trust.assessor import Assessment
from trustseg.trust.candidates import Candidates, outline_candidates
from trustseg.trust.guarantees import outer_outline
from trustseg.trust.maps import LabelMap, Maps
from trustseg.trust.margins import margin_outline
from trustseg.trust.promises import class_label
from trustseg.trust.quality_features import case_patch_score
from trustseg.trust.reader_maps import ReaderMaps
from trustseg.trust.sampling import draw_outlines

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_SAMPLES_SHOWN = 8


def rater_outlines(maps: Maps | LabelMap) -> Mapping[str, np.ndarray]:
    """Each named rater's predicted outline, worked out when it is asked for."""
    if isinstance(maps, LabelMap):
        return {}
    return OnDemand({rater: partial(maps.head_outline, head) for head, rater in enumerate(maps.raters)})


def _plausible_outlines(maps: Maps | LabelMap) -> Outlines:
    if isinstance(maps, Maps):
        for number, outline in enumerate(draw_outlines(maps, _SAMPLES_SHOWN, 0), start=1):
            yield f"Outline {number}", outline


def _nested_outlines(maps: Maps | LabelMap) -> Outlines:
    """The outlines that the page shows for anonymous raters."""
    if isinstance(maps, Maps) and maps.panel > 1:
        for raters in range(1, maps.panel + 1):
            yield f"At least {raters} of {maps.panel}", maps.nested_outline(raters)


def _discard_earlier(folder: Path, kind: str) -> None:
    """Remove a file of an earlier run, which would be taken for this run's."""
    for ending in ("png", "tif", "npy", "nii.gz", "nrrd", "mha", "dcm"):
        discard(folder / f"{kind}.{ending}")


@dataclass(frozen=True, eq=False, repr=False)
class Prediction:
    """Maps and scores for one image, from `Model.predict`. Arrays are on the image's own grid.

    With several structures, pick one for its maps: `result["cup"].probability`. The reference lists what is public.
    """

    image: Image
    labels: dict[str, Structure]  # each structure's class names and mask values
    maps: Mapping[str, Maps | LabelMap]
    assessment: Assessment
    patch: tuple[int, ...]  # the window of the patch score
    by_patch_score: bool  # whether that score orders the review list
    reader: Mapping[str, ReaderMaps]  # by structure, if a second reader saw the image
    _lesions: dict[str, list[LesionView]] = field(default_factory=dict)  # by structure, once they are asked for

    def __getitem__(self, structure: str) -> "Prediction":
        if structure not in self.maps:
            raise KeyError(f"There is no structure {structure!r}. The model has: {', '.join(self.structures)}.")
        if len(self.maps) == 1:
            return self
        return replace(self, maps={structure: self.maps[structure]})

    @property
    def _name(self) -> str:
        first, *others = self.maps
        if others:
            raise InputError(
                f"The model predicts several structures: {', '.join(self.structures)}.",
                f'Pick one first, as in result["{first}"].',
            )
        return first

    @property
    def structures(self) -> tuple[str, ...]:
        return tuple(self.maps)

    @property
    def classes(self) -> tuple[str, ...]:
        """The K class names, background first."""
        return self.labels[self._name].classes

    @property
    def probability(self) -> np.ndarray:
        """(K, *spatial): the share of raters expected to choose each class. None from a checker of masks alone."""
        return cast(np.ndarray, self.maps[self._name].probability)

    @property
    def mask(self) -> np.ndarray:
        """(*spatial) indices into `classes`."""
        return self.maps[self._name].mask

    @property
    def aleatoric(self) -> np.ndarray:
        """(*spatial), from 0 to ln K: where raters would disagree."""
        return cast(np.ndarray, self.maps[self._name].aleatoric)  # only another model's outputs may lack it

    @property
    def epistemic(self) -> np.ndarray:
        """(*spatial), from 0 to 1: where the model lacks evidence."""
        return cast(np.ndarray, self.maps[self._name].epistemic)

    @property
    def novelty_map(self) -> np.ndarray | None:
        """(*spatial), from 0 to 1: where the image is unfamiliar, for all structures. None if the model can't tell."""
        return next(iter(self.maps.values())).novelty

    @cached_property
    def outer(self) -> np.ndarray | None:
        """(*spatial) bool: the outline that misses at most `max_miss` of what raters mark. None if not promised."""
        maps = self.maps[self._name]
        level = self.assessment.estimates[self._name].outer_level
        if level is None:
            return None
        if isinstance(maps, LabelMap):
            return margin_outline(maps, level)
        return outer_outline(maps.probability, level) | (maps.mask > 0)

    @property
    def raters(self) -> Mapping[str, np.ndarray]:
        """The outline that each named rater is predicted to draw. Empty for anonymous raters."""
        return rater_outlines(self.maps[self._name])

    @cached_property
    def nested(self) -> dict[int, np.ndarray]:
        """By k, the outline that at least k raters would mark, as class indices. Empty for a model of one rater."""
        maps = self.maps[self._name]
        if isinstance(maps, LabelMap) or maps.panel == 1:
            return {}
        return {raters: maps.nested_outline(raters) for raters in range(1, maps.panel + 1)}

    def sample(self, n: int, seed: int | None = None) -> np.ndarray:
        """(n, *spatial) plausible outlines, which vary as raters do and may be empty. A mask alone is repeated."""
        if n < 1:
            raise InputError(f"{n} outlines can't be drawn.", "Ask for at least one.")
        maps = self.maps[self._name]
        return np.stack(list(draw_outlines(maps, n, seed)) if isinstance(maps, Maps) else [maps.mask] * n)

    @property
    def expected_dice(self) -> float:
        """The Dice expected against a panel of raters, in the measure that was asked for. NaN if unfamiliar."""
        return self.assessment.expected(self.maps)[0]

    @property
    def expected_dice_range(self) -> tuple[float, float]:
        """A 90% interval for that Dice; 0 to 1 where there is none."""
        return self.assessment.expected(self.maps)[1:]

    @property
    def expected_mask_dice(self) -> dict[str, float]:
        """The plain Dice expected of the mask, by structure or class as in `sizes`. Empty if the model can't tell."""
        expected = {}
        for label, name, index in self._classes():
            estimates = self.assessment.estimates[name].all_dice
            key = str(index) if len(self.labels[name].classes) > 2 else "mask"
            if key in estimates:
                expected[label] = estimates[key]
        return expected

    def _classes(self) -> Iterator[tuple[str, str, int]]:
        """Each foreground class's label in tables, its structure and its index."""
        for name in self.maps:
            for index in range(1, len(self.labels[name].classes)):
                yield class_label(self.labels[name], index, len(self.maps) > 1), name, index

    @property
    def novelty(self) -> float:
        """Higher for images less like the training images. Ordinary ones score about 1."""
        return self.assessment.novelty

    @property
    def unfamiliar(self) -> bool:
        return self.assessment.unfamiliar

    @cached_property
    def patch_score(self) -> float:
        """The TMS paper's case score: the highest mean of aleatoric + epistemic in any window."""
        return case_patch_score(self.maps.values(), self.patch)

    @property
    def urgency(self) -> float:
        """The score by which the review list is ordered, highest first."""
        return self.patch_score if self.by_patch_score else self.assessment.decision.urgency

    @property
    def sizes(self) -> dict[str, SizeView]:
        """Area or volume by structure or class, each with `value`, `low`, `high` and `unit`."""
        grid = self.image.geometry
        sizes = {}
        for label, name, index in self._classes():
            value, low, high = (
                pixels * (grid.voxel_size or 1) for pixels in self.assessment.estimates[name].sizes[index - 1]
            )
            sizes[label] = SizeView(label, value, low, high, grid.size_unit)
        return sizes

    @property
    def size_error(self) -> float:
        """How far the sizes are expected to be off, summed over the classes. NaN if nothing tells.

        That is their distance from a second reader's sizes, or without one, about a quarter of their ranges.
        """
        if not self.reader:
            ranges = [size.high - size.low for size in self.sizes.values() if size.high >= size.low]
            return sum(ranges) / 4 if ranges else math.nan
        pixels = sum(self.assessment.estimates[name].reader_gap for name in self.maps)
        return pixels * (self.image.geometry.voxel_size or 1)

    @property
    def lesions(self) -> list[LesionView]:
        """The mask's objects and the fainter ones that may be lesions too. Empty if no class is a kind of lesion."""
        return [lesion for name in self.maps for lesion in self._lesions_of(name)]

    @property
    def lists_lesions(self) -> bool:
        return any(self.assessment.estimates[name].lesions for name in self.maps)

    def _lesions_of(self, name: str) -> list[LesionView]:
        if name not in self._lesions:
            maps = self.maps[name]
            views = []
            for index, listing in self.assessment.estimates[name].lesions.items():
                found = Candidates.of(outline_candidates(maps, index, listing.level), maps)
                views += lesion_views(found, listing, class_label(self.labels[name], index, len(self.labels) > 1))
            self._lesions[name] = views
        return self._lesions[name]

    @property
    def decision(self) -> str:
        """Either "review" or "accept", for the case as a whole."""
        return self.assessment.decision.action

    @property
    def reason(self) -> str:
        return self.assessment.decision.reason

    def save(self, folder: str | Path) -> None:
        """Write the mask and maps as `trustseg predict` does for one case. No edited file is replaced."""
        with output_folder(out := Path(folder).expanduser(), "save") as output:
            output.protect(self.image.source.paths if self.image.source else ())
            self.write(out)

    @property
    def sub_folders(self) -> dict[str, str]:
        """Where each structure's files lie within the case's folder. A model's only structure has no sub-folder."""
        return dict(zip(self.maps, unique_names(self.maps) if len(self.maps) > 1 else [""], strict=True))

    def write(self, folder: Path) -> None:
        """Write the files of each structure."""
        for name, sub_folder in self.sub_folders.items():
            self._write_structure(folder / sub_folder, name)

    def _write_structure(self, folder: Path, name: str) -> None:
        """Write a structure's mask, and each map and outline that it has. Remove an earlier run's others."""
        structure, maps = self.labels[name], self.maps[name]

        def outline(kind: str, labels: np.ndarray | None, classes: Sequence[str], values: Sequence[int]) -> None:
            if labels is None:
                _discard_earlier(folder, kind)
            else:
                write_mask(folder, kind, labels, self.image, classes, values, Provenance("model", structure.name))

        def float_map(kind: str, values: np.ndarray | None, highest: float) -> None:
            if values is None:
                _discard_earlier(folder, kind)
            else:
                write_map(folder, kind, values, self.image, highest)

        outline("mask", maps.mask, structure.classes, structure.values)
        probability = maps.probability
        if probability is not None and maps.classes == 2:
            probability = probability[1]
        float_maps = (
            ("probability", probability, 1.0),
            ("aleatoric", maps.aleatoric, math.log(maps.classes)),
            ("epistemic", maps.epistemic, 1.0),
            ("novelty", maps.novelty, 1.0),
        )
        in_threads(lambda row: float_map(*row), float_maps, math.prod(maps.grid.shape))
        counts = range(maps.panel + 1)
        names = ["background", *(f"{count} of {maps.panel} raters" for count in counts[1:])]
        for index, value in enumerate(structure.values[1:]):
            votes = maps.nested[index] if isinstance(maps, Maps) and maps.panel > 1 else None
            outline(f"nested-{value}" if maps.classes > 2 else "nested", votes, names, counts)
        outline("second-opinion", self.reader[name].mask if self.reader else None, structure.classes, structure.values)
        outline("outer", self[name].outer, ("background", "outer"), (0, 1))

    def view(self, name: str) -> CaseView:
        """Gather what the review page and the figures show of the case with this name."""
        return CaseView(name, self.image, map(self.structure_view, self.maps))

    def structure_view(self, name: str) -> StructureView:
        structure = self[name]
        maps = self.maps[name]
        reader = self.reader[name].mask if self.reader else None
        return StructureView(
            name=name,
            classes=structure.classes,
            mask=structure.mask,
            probability=structure.probability,
            aleatoric=structure.aleatoric,
            epistemic=structure.epistemic,
            outer=structure.outer,
            samples=_plausible_outlines(maps),
            raters=structure.raters.items() if len(structure.raters) > 1 else _nested_outlines(maps),
            references=[] if reader is None else [("The second reader's outline", reader)],
            reader=reader,
            lesions=self._lesions_of(name) if structure.lists_lesions else None,
            novelty=structure.novelty_map,
            doubt_at=self.assessment.estimates[name].doubt_at,
        )

    def plot(self) -> "Figure":
        """A Matplotlib figure of the outline and the three maps."""
        from trustseg.report.figures import plot_case

        paths = self.image.source.paths if self.image.source else ()
        return plot_case(self.view(stem(paths[0]) if paths else ""))

    def _repr_png_(self) -> bytes:
        from trustseg.report.figures import figure_png

        return figure_png(self.plot())

    def __repr__(self) -> str:
        scores = f"expected Dice {self.expected_dice:.2f}, novelty {self.novelty:.1f}"
        return f"<Prediction of {', '.join(self.structures)}: {scores}, {self.decision}>"
