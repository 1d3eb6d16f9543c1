"""All that is known of one case after prediction. `Prediction` is its public face."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from trustseg.inference.part import Part
from trustseg.io.atomic import discard
from trustseg.io.image import Image
from trustseg.io.names import unique_names
from trustseg.io.write import write_map, write_mask
from trustseg.report.views import CaseView, ReviewRow, SizeView
from trustseg.trust.decision import Verdict
from trustseg.trust.patch import patch_score


@dataclass(frozen=True)
class CaseOutcome:
    image: Image
    parts: dict[str, Part]
    novelty: float
    unfamiliar: bool
    verdict: Verdict
    patch_side: int
    by_patch_score: bool  # whether the paper's score orders the review list

    @property
    def expected_dice(self) -> float:
        return float(np.mean([part.expected_dice for part in self.parts.values()]))

    @property
    def expected_dice_range(self) -> tuple[float, float]:
        low, high = np.mean([part.expected_dice_range for part in self.parts.values()], 0)
        return float(low), float(high)

    @cached_property
    def patch_score(self) -> float:
        maps = (part.maps["aleatoric"][0] + part.maps["epistemic"][0] for part in self.parts.values())
        return max(patch_score(uncertainty, self.patch_side) for uncertainty in maps)

    @property
    def urgency(self) -> float:
        return self.patch_score if self.by_patch_score else self.verdict.urgency

    @property
    def sizes(self) -> tuple[SizeView, ...]:
        several = len(self.parts) > 1
        return tuple(size for part in self.parts.values() for size in part.sizes(self.image.geometry, several))

    def view(self, name: str) -> CaseView:
        return CaseView(name, self.image, tuple(part.view() for part in self.parts.values()))

    def row(self, name: str) -> ReviewRow:
        verdict, dice, interval = self.verdict, self.expected_dice, self.expected_dice_range
        return ReviewRow(
            name, verdict.decision, verdict.reason, dice, interval, self.novelty, self.unfamiliar, self.sizes
        )

    def save(self, folder: Path) -> None:
        """Write the maps, in a sub-folder per structure if there are several."""
        for name, part in zip(unique_names(self.parts), self.parts.values(), strict=True):
            target, structure = folder / name if len(self.parts) > 1 else folder, part.task.structure
            write_mask(target, "mask", part.mask, self.image, structure.classes, structure.values)
            probability = part.maps["probability"]
            write_map(target, "probability", probability[1] if len(probability) == 2 else probability, self.image)
            write_map(target, "aleatoric", part.maps["aleatoric"][0], self.image, float(np.log(len(probability))))
            write_map(target, "epistemic", part.maps["epistemic"][0], self.image)
            if part.outer is not None:
                write_mask(target, "outer", part.outer.view(np.uint8), self.image, ("background", "outer"), (0, 1))
            else:  # an earlier run's would pass for this one's
                for ending in ("png", "tif", "npy", "nii.gz", "nrrd", "mha", "dcm"):
                    discard(target / f"outer.{ending}")
