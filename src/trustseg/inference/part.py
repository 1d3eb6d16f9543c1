"""One structure of one prediction."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from trustseg.data.heads import Task
from trustseg.inference.assess import Assessment
from trustseg.inference.runner import ReadOut
from trustseg.io.geometry import Geometry
from trustseg.methods.maps import Maps, by_head, with_background
from trustseg.metrics.votes import winner
from trustseg.report.views import Outlines, SizeView, StructureView
from trustseg.trust.guarantees import outer_outline

_SAMPLES_SHOWN = 8


class RaterOutlines(Mapping[str, np.ndarray]):
    """Each named rater's predicted outline, worked out when it is asked for."""

    def __init__(self, raters: tuple[str, ...], maps: Maps[np.ndarray]) -> None:
        self._heads = dict(zip(raters, by_head(maps), strict=True)) if raters else {}

    def __getitem__(self, rater: str) -> np.ndarray:
        return winner(with_background(self._heads[rater]))

    def __contains__(self, rater: object) -> bool:
        return rater in self._heads

    def __iter__(self) -> Iterator[str]:
        return iter(self._heads)

    def __len__(self) -> int:
        return len(self._heads)


@dataclass(frozen=True)
class Part:
    task: Task
    method: ReadOut
    maps: Maps[np.ndarray]
    assessment: Assessment
    expected_dice: float
    expected_dice_range: tuple[float, float]
    outer_level: float | None

    @cached_property
    def mask(self) -> np.ndarray:
        return winner(self.maps["probability"])

    @cached_property
    def outer(self) -> np.ndarray | None:
        if self.outer_level is None:
            return None
        return outer_outline(self.maps["probability"], self.outer_level) | (self.mask > 0)

    @property
    def raters(self) -> RaterOutlines:
        named = self.method.predicts_raters and not self.task.anonymous
        return RaterOutlines(self.task.raters if named else (), self.maps)

    def samples(self, count: int, seed: int | None = 0) -> Iterator[np.ndarray]:
        return self.method.sample(self.maps, count, np.random.default_rng(seed))

    def sizes(self, geometry: Geometry, qualify: bool) -> list[SizeView]:
        """One size per foreground class. With `qualify`, the labels of several classes name their structure too."""
        structure, flat = self.task.structure, len(geometry.shape) == 2
        unit = ("mm²" if flat else "mm³") if geometry.spacing else ("px" if flat else "voxels")
        each = geometry.voxel_size or 1
        labels = [f"{structure.name} {name}" if qualify else name for name in structure.classes[1:]]
        labels = labels if len(labels) > 1 else [structure.name]
        sizes = []
        for index, (label, (low, high)) in enumerate(zip(labels, self.assessment.size_ranges, strict=True), start=1):
            count = int(np.count_nonzero(self.mask == index))
            low, high = min(round(low), count), max(round(high), count)
            sizes.append(SizeView(label, count * each, low * each, high * each, unit))
        return sizes

    def view(self, references: Outlines = ()) -> StructureView:
        structure, maps = self.task.structure, self.maps
        return StructureView(
            structure.name,
            structure.classes,
            self.mask,
            maps["probability"],
            maps["aleatoric"][0],
            maps["epistemic"][0],
            self.outer,
            samples=((f"Outline {number}", outline) for number, outline in enumerate(self.samples(_SAMPLES_SHOWN), 1)),
            raters=self.raters.items() if len(self.raters) > 1 else (),
            references=references,
        )
