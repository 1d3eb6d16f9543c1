"""A case as the review left it: its status, and each structure's final mask."""

import warnings
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from trustseg.errors import InputError
from trustseg.image import Image
from trustseg.io.read import read_image
from trustseg.study.cases import ACCEPTED
from trustseg.votes import majority
from trustseg.worklist.corrections import FinalMask
from trustseg.worklist.maps import load_outline
from trustseg.worklist.mask_files import read_labels
from trustseg.worklist.records import CaseRecord
from trustseg.worklist.reviews import Reviews
from trustseg.worklist.scan import Scan


class FinalCase:
    """Reads a case's final masks, as of the last `sync`. No file is opened until labels are asked for."""

    def __init__(self, reviews: Reviews, case: CaseRecord, reviewers: Sequence[str]) -> None:
        self.case = case
        self._reviews = reviews
        self._drawn: dict[int, list[np.ndarray]] = {}
        self.status, self.masks = reviews.final_masks(case, reviewers)

    @property
    def reviewers(self) -> list[str]:
        """Those who have finished a mask."""
        return list(dict.fromkeys(mask.reviewer for mask in self.masks if mask.reviewer))

    def masks_of(self, structure: int) -> list[FinalMask]:
        return [mask for mask in self.masks if mask.structure.name == self.case.structures[structure].name]

    def is_models(self, structure: int) -> bool:
        """Whether the final mask is the model's present one: nobody has finished another, or all have accepted it."""
        reviews = (self._reviews.review(mask.reviewer, self.case) for mask in self.masks_of(structure) if mask.reviewer)
        return all(review.origin(structure) == ACCEPTED for review in reviews)

    def is_disputed(self, structure: int) -> bool:
        """Whether reviewers have finished masks that differ."""
        if len(self.masks_of(structure)) < 2 or self.is_models(structure):
            return False
        first, *others = self._reviewers_labels(structure)
        return not all(np.array_equal(first, other) for other in others)

    def labels(self, structure: int) -> np.ndarray:
        """The final class indices on the grid of `grid_image`: the reviewers' majority, or the model's."""
        if self.is_models(structure):
            return self.model_labels(structure)
        return majority(np.stack(self._reviewers_labels(structure)), len(self.case.structures[structure].classes))

    def model_labels(self, structure: int) -> np.ndarray:
        return load_outline(self._reviews.worklist.path, self.case.name, structure).reshape(self.image.geometry.shape)

    @cached_property
    def image(self) -> Image:
        return Scan(self._reviews.worklist, self.case).image

    @cached_property
    def grid_image(self) -> Image:
        """The image or, if it is gone, a reviewer's mask file that has the image's spacing and can stand in for it."""
        try:
            return self.image
        except InputError:
            for mask in (mask for mask in self.masks if mask.reviewer):
                if (image := read_image(mask.path)).geometry.size_unit == self.case.row.sizes[0].unit:
                    return image
            raise

    def _reviewers_labels(self, structure: int) -> list[np.ndarray]:
        if structure not in self._drawn:
            with warnings.catch_warnings(action="ignore"):
                self._drawn[structure] = [
                    read_labels(mask.path, self.grid_image, self.case.structures[structure])[0]
                    for mask in self.masks_of(structure)
                ]
        return self._drawn[structure]
