"""`Source`, the interface of whatever turns images into maps, and the functions that call one safely."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import TYPE_CHECKING, ClassVar, Self, TypeVar

from trustseg.errors import InputError
from trustseg.image import Image
from trustseg.runtime.memory import memory_explained
from trustseg.study.cases import Case, CheckedStudy, Structure
from trustseg.study.options import DataOptions
from trustseg.trust.calibration import Calibration
from trustseg.trust.maps import CaseMaps
from trustseg.trust.settings import TrustSettings

if TYPE_CHECKING:
    from trustseg.inference.prediction_files import Codings, PredictionFiles
    from trustseg.inference.reader import Reader
    from trustseg.inference.torch_source import TorchSource
    from trustseg.plan.schema import Plan

T = TypeVar("T")

MORE_MEMORY = "Crop it, close other programs, or use a machine with more memory."


class Source(ABC):
    """Turns images into maps. A subclass gives `structures` and `maps`, and overrides what else it can do.

    Callers ask a source through these members, and never test its class.
    """

    plan: "Plan | None" = None  # how its network was made, if it has one
    files: "PredictionFiles | None" = None  # another model's outputs, if that is what it reads
    codings: "Codings" = MappingProxyType({})  # with `files`: what their values meant at calibration
    reader: "Reader | None" = None  # with `files`: the second reader, a model that they are compared with
    mask_only: bool = False  # whether it gives masks alone, with no probability
    stored_as: ClassVar[str] = ""  # the kind of folder that holds it: "model", "export" or "checker"

    if TYPE_CHECKING:  # a subclass gives it as a field or as a property

        @property
        def structures(self) -> Sequence[Structure]: ...

    @abstractmethod
    def maps(self, images: Iterable[Image]) -> Iterator[CaseMaps]:
        """Yield each image's uncalibrated maps, on its own grid. The source may read ahead to fill a batch."""

    def image_form(self) -> tuple[int, int] | None:
        """The number of axes and of channels that its images must have, if that is fixed."""
        return None

    def with_fusion_and_flips(self, fusion: str | None, flips: bool) -> Self:
        """Return a copy that fuses the raters' opinions in another way, or averages over mirrored passes."""
        raise InputError("Only a trustseg network can change its fusion or flip.", "Drop --fusion and --flips.")

    def calibrating(self, calibrations: Mapping[str, Calibration]) -> Self:
        """Return a copy that calibrates its maps itself where that is quicker, as on a GPU, and marks them so."""
        return self

    def with_files(self, files: "PredictionFiles") -> Self:
        """Return a copy that reads other outputs. Only a source that has `files` can."""
        raise NotImplementedError

    def with_settings(self, data: DataOptions, trust: TrustSettings) -> Self:
        """Return a copy whose plan, if it has one, records how masks are read and what is promised."""
        return self

    def at_site(self, study: CheckedStudy, cases: list[Case], familiar: bool, seconds: float) -> "Source":
        """Return a copy whose novelty map, if any, stays dark on these cases. `familiar` says that it already does."""
        return self

    def torch_copy(self, device: str | None = None) -> "TorchSource | None":
        """Return a copy of its torch network to tune or export, by default on the same device. None if it has none."""
        return None


@dataclass(frozen=True)
class AbsentNetwork(Source):
    """Stands in for a network where its maps are only assessed, so that a worker process needs no torch."""

    structures: Sequence[Structure] = field()  # `field` keeps them from taking the base class's values as defaults
    plan: "Plan" = field()

    def maps(self, images: Iterable[Image]) -> Iterator[CaseMaps]:
        raise NotImplementedError

    def with_fusion_and_flips(self, fusion: str | None, flips: bool) -> Self:
        return self


def with_maps(
    source: Source, items: Iterable[T], image_of: Callable[[T], Image], waiting: deque[T] | None = None
) -> Iterator[tuple[T, CaseMaps]]:
    """Yield each item with its image's maps. A map with NaN or impossible values raises InputError.

    After an error, `waiting` holds the items that the source had taken and not yet given maps for.
    """
    waiting = deque() if waiting is None else waiting

    def images() -> Iterator[Image]:
        for item in items:
            waiting.append(item)
            yield image_of(item)

    for case in source.maps(images()):
        for maps in case.structures.values():
            if name := maps.invalid_map():
                raise InputError(
                    f"The {name} map of {image_of(waiting[0]).source or 'the array'} holds NaN or impossible values.",
                    "Check the image's values. If other images fail too, the model is damaged.",
                )
        yield waiting.popleft(), case
        del case, maps  # free a large scan's maps before the next one's are made


def with_maps_or_errors(
    source: Source, items: Iterable[T], image_of: Callable[[T], Image]
) -> Iterator[tuple[T, CaseMaps | InputError]]:
    """Like `with_maps`, but yield an image's error in place of its maps. A failed batch is retried image by image."""
    waiting: deque[T] = deque()

    def retry(item: T) -> CaseMaps | InputError:
        try:
            with memory_explained(str((image := image_of(item)).source or "the array"), MORE_MEMORY):
                return maps_of(source, image)
        except InputError as error:
            return error

    rest = iter(items)
    while True:
        try:
            with memory_explained("a batch", MORE_MEMORY):
                yield from with_maps(source, rest, image_of, waiting)
            return
        except InputError:
            if not waiting:  # the error came from `items`, not from the source
                raise
        while waiting:
            item = waiting.popleft()
            yield item, retry(item)


def maps_of(source: Source, image: Image) -> CaseMaps:
    return next(with_maps(source, [image], lambda image: image))[1]
