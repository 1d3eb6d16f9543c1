"""How far sound masks differ from the second reader, and so which suspects of `diagnosis.py` are faults."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import scipy

from trustseg.trust.diagnosis import Suspect, mean_agreement
from trustseg.trust.faults import Fault
from trustseg.trust.novelty import LEAST_BATCH
from trustseg.trust.quality_features import QualityFeatures
from trustseg.trust.reader_maps import Agreement

# For each kind, the least strength at which it is named, and the strength that no calibration case can excuse.
_STRENGTHS = {
    "copied": (0.05, math.inf),
    "swapped": (0.08, 0.4),
    "shifted": (0.08, 0.3),
    "mirrored": (0.08, 0.3),
    "missing": (0.65, 0.8),
    "gap": (0.35, 0.8),
    "cut": (0.25, math.inf),
}
_MENDS = ("swapped", "shifted", "mirrored")
_MARGIN = 0.02  # beyond the strongest suspect of calibration
_FAR_BELOW = 0.05  # how far below the lowest agreement of a calibration case
_CLASS_FAR_BELOW = 0.15  # and of any class in one
_NEARLY, _LEAST_RESTORED = 0.08, 0.5  # a mend must come this near to the lowest tenth of calibration, and reach this
_COMMON = 0.1  # a class that is cut by a face in this share of the cases is expected to be
_FAILED, _MOST_FAILED = 0.3, 0.05  # a Dice this far below the median, in up to this share of cases, is not sound
_ELSEWHERE = 0.75  # of the usual agreement: a mask with less precision and less recall lies somewhere else
_BATCH_RISK = 0.001
_FAULTY_SHARE = 0.4
_RANKED_BELOW = 0.75

Features = Mapping[str, QualityFeatures]  # of one case, by structure
_Cut = tuple[str, int, int, int]  # the structure, the class, the displayed axis and its end


@dataclass(frozen=True)
class FaultLimits:
    """What the sound masks of calibration showed. The defaults serve a reader that was not calibrated.

    All classes and structures share the limits, or with a hundred of them most cases would pass one by chance.
    """

    usual: float = 0.6  # the median agreement of a case
    lowest: float = 0.35  # a case's agreement below this is far below all of theirs
    lowest_class: float = 0.0  # likewise, of the class that agrees least
    restored: float = 0.6  # the agreement of a structure that a mend must reach
    strongest: dict[str, float] = field(default_factory=dict)  # of their suspects, by `_family`
    common_cuts: tuple[_Cut, ...] | None = None  # None where that isn't known

    @classmethod
    def of(cls, cases: Sequence[tuple[Features, float]]) -> "FaultLimits":
        """Fit to each rated case's features and true Dice. The few masks that plainly failed are left out."""
        ranked = sorted((case for case in cases if not math.isnan(case[1])), key=lambda case: case[1])
        if not (ranked := [(case, dice) for case, dice in ranked if case_agreement(case.values()) is not None]):
            return cls()
        failed = sum(dice < ranked[len(ranked) // 2][1] - _FAILED for _, dice in ranked)
        sound = [case for case, _ in ranked[min(failed, math.ceil(_MOST_FAILED * len(ranked))) :]]
        structures = [structure for case in sound for structure in case.values()]
        suspects = [suspect for structure in structures for suspect in structure.suspects]
        suspects += [copy for case in sound for copy in _copies(case)]
        cuts = Counter(filter(None, map(_cut, suspects)))
        common = {cut for cut, count in cuts.items() if count >= _COMMON * len(sound)}
        strongest: dict[str, float] = {}
        for suspect in suspects:
            if _cut(suspect) not in common:
                strongest[_family(suspect)] = max(strongest.get(_family(suspect), 0.0), suspect.strength)
        by_case = [case_agreement(case.values()) or 0.0 for case in sound]
        low = float(np.quantile([mean_agreement(structure.agreement) for structure in structures], 0.1))
        return cls(
            usual=float(np.median(by_case)),
            lowest=min(by_case) - _FAR_BELOW,
            lowest_class=min(one.dice for structure in structures for one in structure.agreement) - _CLASS_FAR_BELOW,
            restored=max(low - _NEARLY, _LEAST_RESTORED),
            strongest=strongest,
            common_cuts=tuple(sorted(common)),
        )

    def faults(self, case: Features) -> dict[str, Suspect]:
        """For each structure of a case whose mask doesn't seem sound, return the fault that explains it best."""
        if (agreement := case_agreement(case.values())) is None:
            return {}
        found = {name: self._fault(name, features, agreement < self.lowest) for name, features in case.items()}
        faults = {name: suspect for name, suspect in found.items() if suspect}
        faults |= {name: one for one in filter(self._stands_out, _copies(case)) for name in one.fault.structures}
        # What is plain in one structure settles the same move in another, though it gains too little there.
        return faults | {
            name: suspect
            for name, features in case.items()
            for suspect in features.suspects
            if name not in faults and any(_same_move(suspect.fault, one.fault) for one in faults.values())
        }

    def _fault(self, name: str, features: QualityFeatures, case_disagrees: bool) -> Suspect | None:
        plain = [suspect for suspect in features.suspects if self._stands_out(suspect)]
        agreement = mean_agreement(features.agreement)
        disagrees = case_disagrees and agreement < self.lowest
        elsewhere = disagrees and self._lies_elsewhere(features.agreement)
        restored = self.restored
        if elsewhere:  # no mend brings back a class that was lost too, as the first is when all labels are one too low
            restored *= np.mean([one.mask_size > 0 for one in features.agreement if one.is_shown])
        if mends := [one for one in plain if one.fault.kind in _MENDS and one.mended >= restored]:
            return max(mends, key=lambda one: one.mended)
        # The reader may misread an image that is cropped through the structure, so a cut explains even that,
        # unless the mask alone reaches the edge.
        for kind in ("cut",) if elsewhere else ("missing", "cut", "gap"):
            if found := [one for one in plain if one.fault.kind == kind and (one.in_image or not elsewhere)]:
                return max(found, key=lambda one: one.strength)
        if elsewhere:
            return Suspect(Fault("foreign", (name,)), 1 - agreement)
        label, weakest = min(enumerate(features.agreement, start=1), key=lambda pair: pair[1].dice)
        if disagrees or weakest.dice < self.lowest_class:
            return Suspect(Fault("disagrees", (name,), label), 1 - agreement)
        return None

    def _stands_out(self, suspect: Suspect) -> bool:
        if suspect.face and (self.common_cuts is None or _cut(suspect) in self.common_cuts):
            return False
        least, inexcusable = _STRENGTHS[suspect.fault.kind]
        return suspect.strength >= np.clip(self.strongest.get(_family(suspect), 0) + _MARGIN, least, inexcusable)

    def _lies_elsewhere(self, agreement: Sequence[Agreement]) -> bool:
        """Whether neither of the mask and the reader's outline holds the other, as after an erosion or a dilation."""
        held = [one.shared / size for one in agreement if (size := min(one.mask_size, one.reader_size))]
        return bool(held) and float(np.mean(held)) < _ELSEWHERE * self.usual


def _copies(case: Features) -> Iterator[Suspect]:
    """Yield each set of structures with one outline. Its strength is how much better that suits one than another."""
    twins = defaultdict(list)
    for name, features in case.items():
        twins[tuple(features.shapes)].append((mean_agreement(features.agreement), name))
    for shapes, found in twins.items():
        if any(shapes) and len(found) > 1:
            agreements, names = zip(*sorted(found), strict=True)
            yield Suspect(Fault("copied", names), agreements[-1] - agreements[0])


def _cut(suspect: Suspect) -> _Cut | None:
    return suspect.face and (suspect.fault.structures[0], suspect.fault.label, *suspect.face)


def _family(suspect: Suspect) -> str:
    """The suspects whose strengths are compared: those of one kind, and of cuts, those across one axis."""
    return f"cut {suspect.face[0]}" if suspect.face else suspect.fault.kind


def _same_move(one: Fault, other: Fault) -> bool:
    """Whether two structures need the same mend. Each shift is estimated by itself, so they seldom match exactly."""
    if one.kind == other.kind == "shifted":
        return math.dist(one.offset, other.offset) <= max(math.hypot(*one.offset), math.hypot(*other.offset)) / 2
    return one.kind == other.kind == "mirrored" and (one.transposed, one.flips) == (other.transposed, other.flips)


def case_fault(found: Mapping[str, Suspect]) -> Fault | None:
    """Choose one of the structures' faults for the case. A mend that several of them need is given for them all."""
    if not found:
        return None
    kinds = [*_STRENGTHS, "foreign", "disagrees"]
    first = min(found.values(), key=lambda one: (kinds.index(one.fault.kind), -one.strength)).fault
    if not (alike := {name: one.fault.offset for name, one in found.items() if _same_move(one.fault, first)}):
        return first
    offset = tuple(map(round, np.median(list(alike.values()), 0)))
    return replace(first, structures=tuple(dict.fromkeys([*first.structures, *alike])), offset=offset)


def case_agreement(features: Iterable[QualityFeatures]) -> float | None:
    """A case's mean agreement over all its structures' classes. None without a reader."""
    classes = [one for structure in features for one in structure.agreement]
    return mean_agreement(classes) if classes else None


def batch_disagreement(agreements: Sequence[float], faulty: int, usual: Sequence[float]) -> str:
    """Say how a batch's masks agree with the reader less than the `usual` ones. Empty if they don't.

    `agreements` are those of the masks without a fault. A few faulty ones go to review anyway, and say nothing of the
    rest. Many say that the pipeline is broken, also where that doesn't show.
    """
    total = len(agreements) + faulty
    if total >= LEAST_BATCH and usual and faulty >= _FAULTY_SHARE * total:
        return f"{faulty:,} of these {total:,} masks seem broken"
    if min(len(agreements), len(usual)) >= LEAST_BATCH:
        test = scipy.stats.mannwhitneyu(usual, agreements, alternative="greater")
        if test.pvalue < _BATCH_RISK and test.statistic >= _RANKED_BELOW * len(agreements) * len(usual):
            return f"taken together, these {total:,} masks agree clearly less with the second reader"
    return ""
