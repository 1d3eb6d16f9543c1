"""`trustseg.Study`: cases that the user holds in memory, listed as rows like those of a manifest."""

import os
import threading
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from trustseg.errors import InputError
from trustseg.image import ImageRef
from trustseg.io.held import Held, HeldImage, HeldMask, as_spacing, content_digest, described, is_a
from trustseg.io.masks.mask import MaskRef
from trustseg.io.names import PathLike
from trustseg.study.listing.rows import Row, StudyListing
from trustseg.study.problems import Problem, count, some

_MASK_KEYS = ("mask", "masks", "label")
_KEYS = ("image", *_MASK_KEYS, "structures", "name", "group", "split", "spacing")
_A_CASE = 'A case is a pair (image, masks), or a dict such as {"image": image, "masks": {"rater A": mask}}.'
_DATA = "Give the path of a manifest, a folder or an annotation export, or cases in memory as trustseg.Study(cases)."

Keys = tuple[Any, ...]  # the way from a case to one of its parts


class Study:
    """Cases in memory. It is taken wherever the path of a study is, and passes the same checks.

        trustseg.Study(zip(images, masks), groups=patients)
        trustseg.Study([{"image": scan, "masks": {"A": first, "B": second}, "group": "patient 1"}, ...])

    `cases` is a list, a torch Dataset or anything else with a length and an index. It is read once now, and again
    case by case when needed, so it must give the same values each time: switch random augmentation off.

    A case is a pair `(image, masks)`, or a dict with these keys:

    - `image`: a NumPy array or tensor with channels first, last or absent; an image of nibabel, SimpleITK, MONAI
      or TorchIO; a path; or a list with one of those for each channel.
    - `masks` (or `mask`, or `label`): one label map, a dict of them by rater, or a list from anonymous raters.
      `None` stands for a rater who did not rate the case. To name the classes, see `labels` of `trustseg.check`.
    - `structures`, in place of `masks` where outlines may overlap: a dict from each structure's name to its masks.
    - `name`, `group` (the patient), `split` and `spacing` (millimetres along each axis of an array), all optional.

    `names`, `groups` and `splits` give one value for each case, where the cases don't hold them. `spacing` is that
    of all arrays. `name` is what messages and reports call the study.
    """

    def __init__(
        self,
        cases: Iterable[Any],
        *,
        names: Iterable[Any] | None = None,
        groups: Iterable[Any] | None = None,
        splits: Iterable[str] | None = None,
        spacing: Sequence[float] | None = None,
        name: str = "Study",
    ) -> None:
        self._name, self._cases = str(name), _Cases(cases)
        self._listing = StudyListing([])
        columns = {"name": names, "group": groups, "split": splits}
        by_key = {key: _column(key, values, len(self)) for key, values in columns.items() if values is not None}
        shared = {} if spacing is None else {"spacing": as_spacing(spacing)}
        unused: set[str] = set()
        for index in range(len(self)):
            case = self._cases[index]
            unused.update(str(key) for key in case if key not in _KEYS)
            of_case = {key: values[index] for key, values in by_key.items()}
            if twice := [key for key in of_case if case.get(key) is not None]:
                cause = f"cases[{index}] has its own {twice[0]}, and {twice[0]}s are given too."
                raise InputError(cause, "Give one or the other.")
            self._list(index, shared | {key: value for key, value in case.items() if value is not None} | of_case)
        self._cases.forget()
        if unused:
            cause = f"The cases have keys that play no part: {some(map(repr, sorted(unused)))}."
            self._listing.problems.append(Problem("warning", "unused keys", cause, f"They may have {some(_KEYS, 9)}."))

    def __len__(self) -> int:
        return self._cases.length

    def __str__(self) -> str:
        return self._name

    def __repr__(self) -> str:
        return f"<{self._name} of {count(len(self), 'case')}>"

    def _list(self, index: int, case: Mapping[str, Any]) -> None:
        if "image" not in case:
            raise InputError(f"cases[{index}] has no image.", _A_CASE)
        image, origin = self._image(index, case), f"cases[{index}]"
        name, group, split = (_text(case.get(key), f"The {key} of {origin}") for key in ("name", "group", "split"))
        if not name and isinstance(image, HeldImage):
            name = f"case-{index:0{len(str(len(self) - 1))}}"
            group = group or f"{name}-{image.held.digest[:6]}"  # another study's case of that number is no relative
        row = Row(image, case=name, group=group, split=split, origin=origin)
        rows = [
            replace(row, mask=self._mask(index, keys, mask), rater=rater, structure=structure)
            for structure, way, masks in _structures(case, origin)
            for rater, keys, mask in self._raters(masks, way)
            if mask is not None
        ]
        self._listing.rows += rows or [row]

    def _raters(self, masks: Any, way: Keys) -> list[tuple[str, Keys, Any]]:
        if isinstance(masks, Mapping) and not hasattr(masks, "affine"):  # a TorchIO image is a dict too
            return [(_text(rater, "A rater's name"), (*way, rater), mask) for rater, mask in masks.items()]
        if isinstance(masks, list | tuple):
            self._listing.anonymous |= len(masks) > 1
            return [("", (*way, number), mask) for number, mask in enumerate(masks)]
        return [("", way, masks)]

    def _image(self, index: int, case: Mapping[str, Any]) -> ImageRef:
        if not (paths := paths_in(case["image"])):
            spacing = as_spacing(case["spacing"]) if "spacing" in case else None
            return HeldImage((), held=self._held(index, ("image",), case["image"]), spacing=spacing)
        if "spacing" in case:
            cause = f"cases[{index}] is given a spacing, but its image is the file {paths[0]}."
            raise InputError(cause, "Give the image as an array, or leave the spacing to the file.")
        return ImageRef(paths)

    def _mask(self, index: int, keys: Keys, mask: Any) -> MaskRef:
        if isinstance(mask, str | os.PathLike):
            return MaskRef(Path(mask).expanduser())
        held = self._held(index, keys, mask)
        return HeldMask(Path(held.name), held=held)

    def _held(self, index: int, keys: Keys, value: Any) -> Held:
        name = f"cases[{index}]" + "".join(f"[{key!r}]" for key in keys)
        digest = content_digest(value, name)
        return Held(name, digest, partial(self._cases.part, index, keys, name, digest))


Data = Path | Study | None  # what stands for DATA; None where patterns do


def as_data(data: PathLike | Study | None) -> Data:
    if isinstance(data, str | os.PathLike):
        return Path(data).expanduser()
    if data is None or isinstance(data, Study):
        return data
    raise InputError(f"The data is {described(data)}, which is not a study.", _DATA)


def listing_of(study: Study) -> StudyListing:
    """A copy, since an inspection adds its problems to it."""
    return replace(study._listing, problems=list(study._listing.problems))


def paths_in(image: Any) -> tuple[Path, ...]:
    """Its file, or its file for each channel. Empty for an image in memory."""
    parts = image if isinstance(image, list | tuple) else [image]
    is_stored = all(isinstance(part, str | os.PathLike) for part in parts)
    return tuple(Path(part).expanduser() for part in parts) if is_stored else ()


class _Cases:
    """The user's sequence. A thread keeps its last case, whose image and masks it asks for one after another."""

    def __init__(self, cases: Any) -> None:
        if isinstance(cases, str | os.PathLike):
            raise InputError(f"{cases} is a path, and a Study is of cases in memory.", "Give the path itself as data.")
        if is_a(cases, "pandas", "DataFrame"):
            cases = cases.astype(object).where(cases.notna(), None).to_dict("records")
        if is_a(cases, "torch.utils.data", "DataLoader"):
            raise InputError("A DataLoader gives batches, not cases.", "Give its dataset.")
        if isinstance(cases, Mapping) or (not isinstance(cases, Iterable) and not hasattr(cases, "__len__")):
            raise InputError(f"The cases are {described(cases)}, not a sequence.", f"Give a list of cases. {_A_CASE}")
        indexed = hasattr(cases, "__len__") and hasattr(cases, "__getitem__") and not is_a(cases, "pandas", "Series")
        self._cases = cases if indexed and not is_a(cases, "torch.utils.data", "IterableDataset") else list(cases)
        self.length, self._lock = len(self._cases), threading.Lock()
        self.forget()
        if not self.length:
            raise InputError("There are no cases.", _A_CASE)

    def __reduce__(self) -> tuple[Any, ...]:
        return _Cases, (self._cases,)

    def forget(self) -> None:
        self._last = threading.local()

    def __getitem__(self, index: int) -> Mapping[str, Any]:
        if getattr(self._last, "index", None) != index:
            with self._lock:  # a Dataset need not expect threads
                case = self._cases[index]
            if isinstance(case, list | tuple) and len(case) == 2:
                case = {"image": case[0], "masks": case[1]}
            if not isinstance(case, Mapping):
                what = f"has {count(len(case), 'part')}" if isinstance(case, list | tuple) else f"is {described(case)}"
                raise InputError(f"cases[{index}] {what}.", _A_CASE)
            self._last.index, self._last.case = index, case
        return self._last.case

    def part(self, index: int, keys: Keys, name: str, digest: str) -> Any:
        changed = InputError(
            f"{name} is not what it was when the Study was made.",
            "If you changed it, make the Study again. If a Dataset augments at random, switch that off: training "
            "augments by itself.",
        )
        try:
            value: Any = self[index]
            for key in keys:
                value = value[key]
        except LookupError as error:
            raise changed from error
        if content_digest(value, name) != digest:
            raise changed
        return value


def _structures(case: Mapping[str, Any], origin: str) -> list[tuple[str, Keys, Any]]:
    """Each structure's name, the way to its masks, and those."""
    keys = [key for key in (*_MASK_KEYS, "structures") if key in case]
    if len(keys) > 1:
        raise InputError(f"{origin} has both '{keys[0]}' and '{keys[1]}'.", "Keep one of them.")
    if keys != ["structures"]:
        return [("", (key,), case[key]) for key in keys]
    if not isinstance(structures := case["structures"], Mapping):
        fix = 'Give a dict such as {"disc": masks, "cup": masks}.'
        raise InputError(f"The structures of {origin} are {described(structures)}.", fix)
    return [(_text(name, "A structure's name"), ("structures", name), masks) for name, masks in structures.items()]


def _column(key: str, values: Any, cases: int) -> list[Any]:
    if isinstance(values, str | Mapping) or not isinstance(values, Iterable):
        raise InputError(f"The {key}s are {described(values)}.", f"Give a list with one {key} for each case.")
    if len(listed := list(values)) != cases:
        cause = f"There are {count(cases, 'case')}, but {count(len(listed), key)}."
        raise InputError(cause, f"Give one {key} for each case, in their order.")
    return listed


def _text(value: Any, what: str) -> str:
    """Empty if it is missing. A tensor of one number is that number, as Datasets give it."""
    if (isinstance(value, np.ndarray | np.generic) or is_a(value, "torch", "Tensor")) and not value.ndim:
        value = value.item()
    if value is None or (isinstance(value, float) and np.isnan(value)) or is_a(value, "pandas._libs.missing", "NAType"):
        return ""
    if not isinstance(value, str | int | float):
        raise InputError(f"{what} is {described(value)}.", "Give text or a number.")
    return str(value).strip()
