"""The problems that only show across a study's cases, found from a few facts about each."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import combinations

import numpy as np

from trustseg.study.cases import Case, Rating
from trustseg.study.checks.case_facts import CaseFacts
from trustseg.study.checks.near_duplicates import near_identical
from trustseg.study.labels.contents import ListedMask, MasksByContents
from trustseg.study.problems import Problem, count, every, some

_FEW = 0.02  # of the images; the planner's sample may hold none of so few
_LEAST_COPIES = 3  # cases in which two raters' masks are identical
_LEAST_SHARE = 0.1  # of the cases in which both drew enough to tell

Pair = tuple[str, str, str]  # a structure and two raters


class CrossCaseChecks:
    """Call `add` with the facts of each case, then `compare`. Both append to `problems`."""

    def __init__(self, problems: list[Problem]) -> None:
        self.problems = problems
        self.masks: dict[str, MasksByContents] = {}  # by the structure they were listed under
        self.disjoint: list[bool] = []  # for each case in which three raters mark something
        self.thumbnails: dict[str, np.ndarray] = {}  # by case
        self._forms: dict[str, tuple[int, int]] = {}  # by case: dimensions and channels
        self._eight_bit: set[str] = set()  # cases
        self._any_ct = False
        self._compared: Counter[Pair] = Counter()  # the number of cases in which both masks have a checksum
        self._identical: dict[Pair, list[str]] = defaultdict(list)  # the cases in which those are equal

    def add(self, case: Case, facts: CaseFacts) -> None:
        if facts.form:
            self._forms[case.name] = facts.form
        if facts.eight_bit:
            self._eight_bit.add(case.name)
        if facts.disjoint is not None:
            self.disjoint.append(facts.disjoint)
        self._any_ct |= facts.ct
        if facts.thumbnail is not None:
            self.thumbnails[case.name] = facts.thumbnail
        for severity, kind, cause, fix, number in facts.problems:
            if number is None:
                self.problems.append(Problem(severity, kind, cause, fix, case.name))
                continue
            rating = case.ratings[number]
            if severity == "error" and rating.origin:
                cause = f"{cause.removesuffix('.')} ({rating.origin})."
            self.problems.append(Problem(severity, kind, cause, fix, case.name, rating.rater, rating.structure))
        for rating in case.ratings:
            self.masks.setdefault(rating.structure, {})
        checksums: list[tuple[Rating, int]] = []
        for number, contents, checksum, small_marks in facts.masks:
            rating = case.ratings[number]
            mask = ListedMask(case.name, rating.rater, rating.mask.path, small_marks)
            self.masks[rating.structure].setdefault(contents, []).append(mask)
            if checksum is not None:
                checksums.append((rating, checksum))
        for (first, one), (second, other) in combinations(sorted(checksums, key=lambda each: each[0].rater), 2):
            if first.structure == second.structure and first.mask != second.mask:
                pair = (first.structure, first.rater, second.rater)
                self._compared[pair] += 1
                if one == other:
                    self._identical[pair].append(case.name)

    def compare(self, cases: Sequence[Case]) -> None:
        """Report what only shows across cases. The cases have their final splits."""
        self._check_forms()
        self._check_depths(cases)
        self._check_copied_masks()
        self.problems += near_identical(cases, self.thumbnails)
        self._check_duplicates(cases)

    def _check_copied_masks(self) -> None:
        """Warn of raters whose masks are the same pixel for pixel, which no two people draw."""
        fix = "If they are copies, remove one of each: it votes twice, and flatters the raters' agreement."
        for (structure, first, second), cases in self._identical.items():
            if len(cases) >= max(_LEAST_COPIES, _LEAST_SHARE * self._compared[structure, first, second]):
                who = "Two raters" if first == second else f"The raters {first} and {second}"
                cause = f"{who} have identical masks of {structure} in {count(len(cases), 'case')}: {some(cases, 3)}."
                self.problems.append(
                    Problem("warning", "identical masks", cause, fix, structure=structure, items=every(cases))
                )

    def _check_duplicates(self, cases: Sequence[Case]) -> None:
        alike: dict[bytes, list[Case]] = {}
        for case in cases:
            if case.fingerprint:
                alike.setdefault(case.fingerprint, []).append(case)
        for first, *others in alike.values():
            for case in others:
                cause = f"{case.image} has the same pixels as case {first.name}"
                if case.split == first.split:
                    fix = "They count as one group. If they are one image with several raters, give them one case name."
                    self.problems.append(Problem("warning", "duplicate image", f"{cause}.", fix, case.name))
                else:
                    cause += f", and they are in different splits ({case.split} and {first.split})."
                    fix = "Remove one, or move it: figures on an image seen in training flatter the model."
                    self.problems.append(Problem("warning", "duplicate image across splits", cause, fix, case.name))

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
