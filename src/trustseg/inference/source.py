"""A source of maps: all that calibration, the guarantees, the evaluation and the pages need of a model."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Protocol, TypeVar

from trustseg.errors import InputError
from trustseg.image import Image
from trustseg.runtime.memory import memory_explained
from trustseg.study.cases import Structure
from trustseg.trust.maps import CaseMaps

T = TypeVar("T")

MORE_MEMORY = "Crop it, or use a machine with more memory."


class MapSource(Protocol):
    @property
    def structures(self) -> Sequence[Structure]: ...

    def maps(self, images: Iterable[Image]) -> Iterator[CaseMaps]:
        """Uncalibrated maps for each image in turn, on its own grid. The source may read ahead to fill a batch."""


def with_maps(source: MapSource, items: Iterable[T], image_of: Callable[[T], Image]) -> Iterator[tuple[T, CaseMaps]]:
    """Each item with its image's maps. An impossible value in those is an error, so that nothing is decided on it."""
    waiting: deque[T] = deque()

    def images() -> Iterator[Image]:
        for item in items:
            waiting.append(item)
            yield image_of(item)

    for case in source.maps(images()):
        for maps in case.structures.values():
            if name := maps.impossible():
                raise InputError(
                    f"The {name} map of {image_of(waiting[0]).source or 'the array'} holds NaN or impossible values.",
                    "Check the image's values. If other images fail too, the model is damaged.",
                )
        yield waiting.popleft(), case
        del case, maps  # or a large scan's would be held while the next one's are made


def with_maps_or_errors(
    source: MapSource, items: Iterable[T], image_of: Callable[[T], Image]
) -> Iterator[tuple[T, CaseMaps | InputError]]:
    """As `with_maps`, but an image that fails does so alone: those that shared its batch are tried one by one."""
    waiting: deque[T] = deque()

    def noted(rest: Iterator[T]) -> Iterator[T]:
        for item in rest:
            waiting.append(item)
            yield item

    def alone(item: T) -> CaseMaps | InputError:
        try:
            with memory_explained(str((image := image_of(item)).source or "the array"), MORE_MEMORY):
                return maps_of(source, image)
        except InputError as error:
            return error

    rest = iter(items)
    while True:
        try:
            with memory_explained("a batch", MORE_MEMORY):
                for _, case in with_maps(source, noted(rest), image_of):
                    yield waiting.popleft(), case
                    del case
            return
        except InputError:
            if not waiting:  # it came from `items`
                raise
        while waiting:
            yield (item := waiting.popleft()), alone(item)


def maps_of(source: MapSource, image: Image) -> CaseMaps:
    return next(with_maps(source, [image], lambda image: image))[1]
