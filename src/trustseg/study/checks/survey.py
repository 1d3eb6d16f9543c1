"""One pass over a study's files, keeping a few facts about each and none of its pixels."""

import hashlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from trustseg.errors import InputError
from trustseg.image import Image, check_values
from trustseg.io.read import read_image
from trustseg.study.cases import Case, Rating
from trustseg.study.checks.copied_masks import Copies, checksum
from trustseg.study.checks.near_duplicates import near_identical, thumbnail
from trustseg.study.labels.contents import MANY_OBJECTS, Contents, Found, describe, numbered_otherwise
from trustseg.study.labels.values import read_layers
from trustseg.study.options import DataOptions
from trustseg.study.problems import Problem, Severity, count, some

_FEW = 0.02  # of the images; the planner's sample may hold none of so few


@dataclass
class Survey:
    options: DataOptions
    problems: list[Problem]
    masks: dict[str, Found] = field(default_factory=dict)  # by the structure they were listed under
    digests: dict[str, bytes] = field(default_factory=dict)  # by case; blank and unreadable images have none
    _forms: dict[str, tuple[int, int]] = field(default_factory=dict)  # by case: dimensions and channels
    _eight_bit: set[str] = field(default_factory=set)  # cases
    _any_ct: bool = False
    thumbnails: dict[str, np.ndarray] = field(default_factory=dict)  # by case
    _copies: Copies = field(default_factory=Copies)

    def add(self, case: Case) -> None:
        image = self._image(case)
        checksums: dict[Rating, int] = {}
        numbered: dict[str, np.ndarray] = {}  # by structure, the first mask whose values may number objects
        for rating in case.ratings:
            found = self.masks.setdefault(rating.structure, {})
            if not rating.mask.path.exists():
                fix = "Correct the path, or remove the row if this rater did not rate the case."
                self._report("error", "missing file", f"{rating.mask.path} does not exist.", fix, case, rating)
            elif image is not None:
                try:
                    contents, mask = self._contents(case, rating, image)
                except InputError as error:
                    self._report("error", "unusable mask", error.cause, error.fix, case, rating)
                    continue
                many = contents.pieces and len(contents.solid) > MANY_OBJECTS and not contents.palette
                if many and (first := numbered.setdefault(rating.structure, mask)) is not mask:
                    contents = replace(contents, renumbered=numbered_otherwise(first, mask))
                found.setdefault(contents, []).append((case.name, rating))
                if len(case.ratings) > 1 and not contents.overlaps and (number := checksum(mask)) is not None:
                    checksums[rating] = number
        self._copies.add(case.name, checksums)

    def compare(self, cases: Sequence[Case]) -> None:
        """Report what only shows across cases. The cases have their final splits."""
        self._check_forms()
        self._check_depths(cases)
        self.problems += self._copies.problems() + near_identical(cases, self.thumbnails)
        alike: dict[bytes, list[Case]] = {}
        for case in cases:
            if case.name in self.digests:
                alike.setdefault(self.digests[case.name], []).append(case)
        for first, *others in alike.values():
            for case in others:
                cause = f"{case.image} has the same pixels as case {first.name}"
                if case.split == first.split:
                    fix = "They count as one group. If they are one image with several raters, give them one case name."
                    self._report("warning", "duplicate image", f"{cause}.", fix, case)
                else:
                    cause += f", and they are in different splits ({case.split} and {first.split})."
                    fix = "Remove one, or move it: figures on an image seen in training flatter the model."
                    self._report("warning", "duplicate image across splits", cause, fix, case)

    def _image(self, case: Case) -> Image | None:
        missing = [path for path in case.image.paths if not path.exists()]
        if missing:
            fix = "Correct the path; in a manifest, paths are relative to the manifest's folder."
            self._report("error", "missing file", f"{some(missing)} does not exist.", fix, case)
            return None
        try:
            image = read_image(case.image)
        except InputError as error:
            self._report("error", "unusable image", error.cause, error.fix, case)
            return None
        array = image.array
        self._forms[case.name] = (array.ndim - 1, len(array))
        if array.dtype == np.uint8:
            self._eight_bit.add(case.name)
        self._any_ct |= image.modality == "CT"
        for note in image.notes:
            self._report("note", "image read with a change", note, "", case)
        try:
            check_values(image)
        except InputError as error:
            self._report("error", "NaN in image", error.cause, error.fix, case)
            return image
        if digest := fingerprint(image):
            self.digests[case.name] = digest
            self.thumbnails[case.name] = thumbnail(array)
        else:
            cause = f"{case.image} is blank: every pixel is {array.flat[0]:g}."
            self._report("warning", "blank image", cause, "Export it again, or remove the case.", case)
        return image

    def _contents(self, case: Case, rating: Rating, image: Image) -> tuple[Contents, np.ndarray]:
        contents, layer, notes = describe(read_layers(rating.mask, image, self.options))
        if layer.mask.emptied:
            cause = f"{rating.mask.path} has only values below --threshold, so it counts as empty."
            fix = "If they are class numbers, use --threshold 1 to take them all, or leave --threshold out."
            self._report("warning", "mask emptied by the threshold", cause, fix, case, rating)
        for note in notes:
            cause = note if rating.mask.path.name in note else f"{rating.mask.path}: {note}"
            self._report("note", "mask read with a change", cause, "", case, rating)
        return contents, layer.mask.array

    def _check_forms(self) -> None:
        if not self._forms:
            return
        dimensions = Counter(form[0] for form in self._forms.values()).most_common(1)[0][0]
        channels = Counter(form[1] for form in self._forms.values()).most_common(1)[0][0]
        for name, (own_dimensions, own_channels) in self._forms.items():
            if own_dimensions != dimensions:
                cause = f"Its image is {own_dimensions}D, but most are {dimensions}D."
                self.problems.append(Problem("error", "2D mixed with 3D", cause, "Make two studies of them.", name))
            elif own_channels != channels and not (dimensions == 2 and {own_channels, channels} == {1, 3}):
                cause = f"Its image has {count(own_channels, 'channel')}, but most have {channels}."
                fix = "Give every case the same channels, in the same order."
                self.problems.append(Problem("error", "channel counts differ", cause, fix, name))

    def _check_depths(self, cases: Sequence[Case]) -> None:
        """Name the odd images where they are few, or where the plan puts all on one scale: for CT and for 8 bits."""
        most_are = 2 * len(self._eight_bit) >= len(self._forms)
        odd = [name for name in self._forms if (name in self._eight_bit) != most_are]
        training = [case for case in cases if case.split == "train"] or cases
        deep = [case.name not in self._eight_bit for case in training if case.name in self._forms]
        if len(odd) > max(1, _FEW * len(self._forms)) and sum(deep) >= _FEW * len(deep) and not self._any_ct:
            cause = f"{len(self._eight_bit):,} of {len(self._forms):,} images are 8-bit, and the rest are not."
            fix = "That does no harm where each image is normalised by itself, as the plan for such a study does."
            self.problems.append(Problem("note", "bit depths differ", cause, fix))
            return
        cause = "Its image is not 8-bit, but most are." if most_are else "Its image is 8-bit, but most are not."
        fix = "Export all images alike, or their values may be on different scales."
        self.problems.extend(Problem("warning", "bit depths differ", cause, fix, name) for name in odd)

    def _report(
        self, severity: Severity, kind: str, cause: str, fix: str, case: Case, rating: Rating | None = None
    ) -> None:
        if rating and severity == "error" and rating.origin:
            cause = f"{cause.removesuffix('.')} ({rating.origin})."
        who = (rating.rater, rating.structure) if rating else ()
        self.problems.append(Problem(severity, kind, cause, fix, case.name, *who))


def fingerprint(image: Image) -> bytes | None:
    """Equal for images with equal pixels. None for a blank image, which duplicates nothing."""
    array = image.array
    if all(channel.min() == channel.max() for channel in array):
        return None
    digest = hashlib.sha256(repr((array.shape, array.dtype.str)).encode())
    for part in array[0] if array.ndim == 4 and len(array) == 1 else array:
        digest.update(np.ascontiguousarray(part).data)
    return digest.digest()[:16]
