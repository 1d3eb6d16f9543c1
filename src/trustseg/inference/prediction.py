"""What a model says of one image."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from trustseg.errors import InputError
from trustseg.image import Image
from trustseg.inference.saving import save_maps
from trustseg.io.names import stem
from trustseg.outputs.owner import owned
from trustseg.report.views import CaseView, Outlines, SizeView, StructureView
from trustseg.study.cases import Structure
from trustseg.trust.fitted import Assessment
from trustseg.trust.guarantees import outer_outline
from trustseg.trust.maps import Maps
from trustseg.trust.patch_score import patch_score
from trustseg.trust.sampling import draw_outlines

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_SAMPLES_SHOWN = 8


class RaterOutlines(Mapping[str, np.ndarray]):
    """Each named rater's predicted outline, worked out when it is asked for."""

    def __init__(self, maps: Maps) -> None:
        self._maps, self._heads = maps, {rater: head for head, rater in enumerate(maps.raters)}

    def __getitem__(self, rater: str) -> np.ndarray:
        return self._maps.head_outline(self._heads[rater])

    def __contains__(self, rater: object) -> bool:
        return rater in self._heads

    def __iter__(self) -> Iterator[str]:
        return iter(self._heads)

    def __len__(self) -> int:
        return len(self._heads)


@dataclass(frozen=True, eq=False, repr=False)
class Prediction:
    """Maps and scores for one image, from `Model.predict`. Arrays are on the image's own grid.

    With several structures, pick one for its maps: `result["cup"].probability`. The reference lists what is public.
    """

    image: Image
    labels: dict[str, Structure]
    maps: dict[str, Maps]
    assessment: Assessment
    patch: tuple[int, ...]  # the window of the patch score
    by_patch_score: bool  # whether that score orders the review list

    def __getitem__(self, structure: str) -> "Prediction":
        if structure not in self.maps:
            raise KeyError(f"There is no structure {structure!r}. The model has: {', '.join(self.structures)}.")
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
        """(K, *spatial): the share of raters expected to choose each class."""
        return self.maps[self._name].probability

    @property
    def mask(self) -> np.ndarray:
        """(*spatial) indices into `classes`."""
        return self.maps[self._name].mask

    @property
    def aleatoric(self) -> np.ndarray:
        """(*spatial), from 0 to ln K: where raters would disagree."""
        return self.maps[self._name].aleatoric

    @property
    def epistemic(self) -> np.ndarray:
        """(*spatial), from 0 to 1: where the model lacks evidence."""
        return self.maps[self._name].epistemic

    @cached_property
    def outer(self) -> np.ndarray | None:
        """(*spatial) bool: the outline that misses at most `max_miss` of what raters mark. None if not promised."""
        level = self.assessment.estimates[self._name].outer_level
        return None if level is None else outer_outline(self.probability, level) | (self.mask > 0)

    @property
    def raters(self) -> Mapping[str, np.ndarray]:
        """The outline that each named rater is predicted to draw. Empty for anonymous raters."""
        return RaterOutlines(self.maps[self._name])

    def sample(self, n: int, seed: int | None = None) -> np.ndarray:
        """(n, *spatial) plausible outlines, which vary as raters do and may be empty."""
        if n < 1:
            raise InputError(f"{n} outlines can't be drawn.", "Ask for at least one.")
        return np.stack(list(draw_outlines(self.maps[self._name], n, seed)))

    @property
    def expected_dice(self) -> float:
        """The soft Dice expected against a panel of raters, as a mean over the structures. NaN if unfamiliar."""
        return float(np.mean([self.assessment.estimates[name].dice for name in self.maps]))

    @property
    def expected_dice_range(self) -> tuple[float, float]:
        """A 90% interval for that soft Dice."""
        low, high = np.mean([self.assessment.estimates[name].interval for name in self.maps], 0)
        return float(low), float(high)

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
        return max(patch_score(maps.aleatoric + maps.epistemic, self.patch) for maps in self.maps.values())

    @property
    def urgency(self) -> float:
        return self.patch_score if self.by_patch_score else self.assessment.decision.urgency

    @property
    def sizes(self) -> dict[str, SizeView]:
        """Area or volume by structure or class, each with `value`, `low`, `high` and `unit`."""
        grid, sizes = self.image.geometry, {}
        unit = (("px", "voxels"), ("mm²", "mm³"))[bool(grid.spacing)][len(grid.shape) - 2]
        for name, maps in self.maps.items():
            classes, each = self.labels[name].classes[1:], grid.voxel_size or 1
            for index, (low, high) in enumerate(self.assessment.estimates[name].size_ranges):
                label = name if len(classes) == 1 else f"{name} " * (len(self.maps) > 1) + classes[index]
                count = int(np.count_nonzero(maps.mask == index + 1))
                low, high = min(round(low), count), max(round(high), count)
                sizes[label] = SizeView(label, count * each, low * each, high * each, unit)
        return sizes

    @property
    def decision(self) -> str:
        """Either "review" or "accept", for the case as a whole."""
        return self.assessment.decision.action

    @property
    def reason(self) -> str:
        return self.assessment.decision.reason

    def save(self, folder: str | Path) -> None:
        """Write the mask and maps as `trustseg predict` does for one case. No edited file is replaced."""
        with owned(out := Path(folder).expanduser(), "save") as owner:
            owner.protect(self.image.source.paths if self.image.source else ())
            self.write(out)

    def write(self, folder: Path) -> None:
        save_maps(folder, self.image, [(self.labels[name], self.maps[name], self[name].outer) for name in self.maps])

    def view(self, name: str, references: Mapping[str, Outlines] | None = None) -> CaseView:
        """For the pages. With `references`, the raters' own outlines, only the structures that have some."""
        views = []
        for key in self.maps if references is None else references:
            one, samples = self[key], enumerate(draw_outlines(self.maps[key], _SAMPLES_SHOWN, 0), 1)
            views.append(
                StructureView(
                    *(key, one.classes, one.mask, one.probability, one.aleatoric, one.epistemic, one.outer),
                    samples=((f"Outline {number}", outline) for number, outline in samples),
                    raters=one.raters.items() if len(one.raters) > 1 else (),
                    references=references[key] if references else (),
                )
            )
        return CaseView(name, self.image, tuple(views))

    def plot(self) -> "Figure":
        """A Matplotlib figure of the outline and the three maps."""
        from trustseg.report.figures import plot_case

        return plot_case(self.view(stem(self.image.source.paths[0]) if self.image.source else ""))

    def _repr_png_(self) -> bytes:
        from trustseg.report.figures import figure_png

        return figure_png(self.plot())

    def __repr__(self) -> str:
        scores = f"expected Dice {self.expected_dice:.2f}, novelty {self.novelty:.1f}"
        return f"<Prediction of {', '.join(self.structures)}: {scores}, {self.decision}>"
