"""What a model says of one image."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from trustseg.errors import InputError
from trustseg.inference.outcome import CaseOutcome
from trustseg.inference.part import Part
from trustseg.io.names import stem
from trustseg.report.views import SizeView

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Prediction:
    """Maps and scores for one image, from `Model.predict`. Arrays are on the image's own grid.

    With several structures, pick one for its maps: `result["cup"].probability`.
    """

    def __init__(self, outcome: CaseOutcome) -> None:
        self._outcome = outcome

    def __getitem__(self, structure: str) -> "Prediction":
        if structure not in self._outcome.parts:
            raise KeyError(f"There is no structure {structure!r}. The model has: {', '.join(self.structures)}.")
        return Prediction(replace(self._outcome, parts={structure: self._outcome.parts[structure]}))

    @property
    def _part(self) -> Part:
        first, *others = self._outcome.parts.values()
        if others:
            raise InputError(
                f"The model predicts several structures: {', '.join(self.structures)}.",
                f'Pick one first, as in result["{self.structures[0]}"].',
            )
        return first

    @property
    def structures(self) -> tuple[str, ...]:
        return tuple(self._outcome.parts)

    @property
    def classes(self) -> tuple[str, ...]:
        """The K class names, background first."""
        return self._part.task.structure.classes

    @property
    def probability(self) -> np.ndarray:
        """(K, *spatial): the share of raters expected to choose each class."""
        return self._part.maps["probability"]

    @property
    def mask(self) -> np.ndarray:
        """(*spatial) indices into `classes`."""
        return self._part.mask

    @property
    def aleatoric(self) -> np.ndarray:
        """(*spatial), from 0 to ln K: where raters would disagree."""
        return self._part.maps["aleatoric"][0]

    @property
    def epistemic(self) -> np.ndarray:
        """(*spatial), from 0 to 1: where the model lacks evidence."""
        return self._part.maps["epistemic"][0]

    @property
    def outer(self) -> np.ndarray | None:
        """(*spatial) bool: the outline that misses at most `max_miss` of what raters mark. None if not promised."""
        return self._part.outer

    @property
    def raters(self) -> Mapping[str, np.ndarray]:
        """The outline that each named rater is predicted to draw. Empty for anonymous raters."""
        return self._part.raters

    def sample(self, n: int, seed: int | None = None) -> np.ndarray:
        """(n, *spatial) plausible outlines, which vary as raters do and may be empty."""
        if n < 1:
            raise InputError(f"{n} outlines can't be drawn.", "Ask for at least one.")
        return np.stack(list(self._part.samples(n, seed)))

    @property
    def expected_dice(self) -> float:
        """The soft Dice expected against a panel of raters; the mean, if there are several structures."""
        return self._outcome.expected_dice

    @property
    def expected_dice_range(self) -> tuple[float, float]:
        """A 90% interval for that soft Dice."""
        return self._outcome.expected_dice_range

    @property
    def novelty(self) -> float:
        """Higher for images less like the training images. Ordinary ones score about 1."""
        return self._outcome.novelty

    @property
    def unfamiliar(self) -> bool:
        return self._outcome.unfamiliar

    @property
    def patch_score(self) -> float:
        """The TMS paper's case score: the highest mean of aleatoric + epistemic in any window."""
        return self._outcome.patch_score

    @property
    def sizes(self) -> dict[str, SizeView]:
        """Area or volume by structure or class, each with `value`, `low`, `high` and `unit`."""
        return {size.label: size for size in self._outcome.sizes}

    @property
    def decision(self) -> str:
        """Either "review" or "accept", for the case as a whole."""
        return self._outcome.verdict.decision

    @property
    def reason(self) -> str:
        return self._outcome.verdict.reason

    def save(self, folder: str | Path) -> None:
        """Write the mask and maps as `trustseg predict` does for one case. No edited file is replaced."""
        from trustseg.store.owner import owned

        with owned(out := Path(folder).expanduser(), "save") as owner:
            source = self._outcome.image.source
            owner.protect(source.paths if source else ())
            self._outcome.save(out)

    def plot(self) -> "Figure":
        """A Matplotlib figure of the outline and the three maps."""
        from trustseg.report.figures import plot_case

        source = self._outcome.image.source
        return plot_case(self._outcome.view(stem(source.paths[0]) if source else ""))

    def _repr_png_(self) -> bytes:
        from trustseg.report.figures import figure_png

        return figure_png(self.plot())

    def __repr__(self) -> str:
        scores = f"expected Dice {self.expected_dice:.2f}, novelty {self.novelty:.1f}"
        return f"<Prediction of {', '.join(self.structures)}: {scores}, {self.decision}>"
