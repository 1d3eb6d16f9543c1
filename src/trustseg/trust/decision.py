"""The rules by which the assessor says whether a person should look at a case, how urgently, and why."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from trustseg.study.cases import Structure
from trustseg.trust.faults import Fault
from trustseg.trust.lesions import Listing
from trustseg.trust.promises import Thresholds, class_title
from trustseg.trust.quality_features import QualityFeatures
from trustseg.trust.reader_maps import Agreement

_TOP_URGENCY = 1e6  # of a case whose scores could not be computed
_FAULT_URGENCY = 1e3  # of a mask with a fault: above that of any unfamiliar image
_SIZE_FACTOR = 1.25  # from this factor, an outline is larger or smaller than the second reader's
_TIE_BREAK = 1e-3  # keeps the order of the expected Dice among cases that a warning moves to one place
_SURE, _FAINT = 0.75, 0.2  # between these chances, raters dispute an object


@dataclass(frozen=True)
class Estimate:
    """What is expected of one structure in one case. NaN stands for what is not known."""

    dice: float  # in the measure that was asked for
    interval: tuple[float, float]
    all_dice: dict[str, float]  # the expected Dice in every measure and class, keyed like `dice_features`
    sizes: list[tuple[float, float, float]]  # for each class, in pixels: the mask's, and the raters' low and high
    outer_level: float | None
    lesions: dict[int, Listing] = field(default_factory=dict)  # by class
    oddities: dict[int, str] = field(default_factory=dict)  # by class: what is unusual about its outline
    doubt_at: tuple[int, ...] | None = None  # the array index of the place that a reason names
    reader_gap: float = math.nan  # pixels by which its sizes differ from the second reader's, summed over the classes

    def without_dice(self) -> "Estimate":
        """Drop the expected Dice and the lesions' figures, for an outline that is unlike the held-out ones."""
        all_dice = dict.fromkeys(self.all_dice, math.nan)
        lesions = {label: listing.without_figures() for label, listing in self.lesions.items()}
        return replace(self, dice=math.nan, interval=(0.0, 1.0), all_dice=all_dice, lesions=lesions)

    def without_figures(self) -> "Estimate":
        """Drop the size ranges too, for an image that is unlike the held-out ones."""
        return replace(self.without_dice(), sizes=[(size, math.nan, math.nan) for size, _, _ in self.sizes])

    def of_broken_mask(self, pixel: tuple[int, ...] | None) -> "Estimate":
        """Keep only the expected Dice, which follows the reader. No range was calibrated on masks with a fault."""
        kept = replace(self.without_figures(), dice=self.dice, all_dice=self.all_dice)
        return replace(kept, oddities={}, doubt_at=pixel)


def weakest_class(all_dice: Mapping[str, float]) -> int:
    """Return the class with the lowest expected Dice, or 0 where the classes have none of their own."""
    by_class = {int(key): dice for key, dice in all_dice.items() if key.isdigit()}
    return min(by_class, key=by_class.__getitem__, default=0)


@dataclass(frozen=True)
class ModelDecision:
    """Whether the assessor sends a case to review. What a reviewer then says is a `worklist.decisions.Decision`."""

    action: str  # "review" or "accept"
    reason: str
    urgency: float  # higher comes first in the review list
    structure: str = ""  # the one that the reason is about


def alarm(
    estimates: Mapping[str, Estimate], excess_novelty: float, by_reader: float | None, thresholds: Thresholds
) -> ModelDecision | None:
    """Send a case to review if none of its scores can be believed. Otherwise return None.

    A model's confidence means little on an unfamiliar image, so that leads the list. Two models seldom agree on a wrong
    outline, though. So it counts as a mere warning if a second reader gives a usual outline the Dice `by_reader`.
    """
    if not (math.isfinite(excess_novelty) and all(0 <= estimate.dice <= 1 for estimate in estimates.values())):
        return ModelDecision(
            "review", "A score of this image could not be computed, so nothing is known of it.", _TOP_URGENCY
        )
    if excess_novelty > 0:
        reason = "The image is unlike those the model learned from, so its maps and scores may be wrong."
        urgency = 1 + excess_novelty if by_reader is None else _warning_urgency(by_reader, thresholds)
        return ModelDecision("review", reason, urgency)
    return None


def _warning_urgency(expected: float, thresholds: Thresholds) -> float:
    """Order a case by its expected Dice, but before all that are expected to reach the floor or are accepted."""
    floor = min(thresholds.min_dice, thresholds.accept_from or 1)
    return 1 - min(expected, floor - _TIE_BREAK * (2 - expected))


def decide_on_fault(
    structures: Sequence[Structure], fault: Fault, where: str, expected: float, alarmed: ModelDecision | None
) -> ModelDecision:
    """Put a mask with a fault at the head of the list. `where` names the place where the reader differs most."""
    reason = fault.reason(structures)
    if alarmed and fault.kind in ("foreign", "disagrees"):  # on an unfamiliar image, the reader may be the one at fault
        reason = f"{alarmed.reason} The mask differs much from the second reader's outline."
    elif fault.kind == "disagrees" and where:
        reason += f" Look {where}."
    urgency = _FAULT_URGENCY + 1 - expected if 0 <= expected <= 1 else _TOP_URGENCY
    return ModelDecision("review", reason, urgency, fault.structures[0])


def decide(
    structures: Sequence[Structure],
    features: Mapping[str, QualityFeatures],
    estimates: Mapping[str, Estimate],
    unmarked: Sequence[str],
    expected: float,
    thresholds: Thresholds,
) -> ModelDecision:
    """Decide on a familiar case by its expected Dice. An unusual outline or an `unmarked` structure goes to review.

    Unusual outlines come first. A case with any other warning comes before all without one, whatever its Dice.
    """
    several = len(structures) > 1
    accept_from = thresholds.accept_from
    warning_urgency = _warning_urgency(expected, thresholds)
    odd = [structure for structure in structures if estimates[structure.name].oddities]
    oddity_urgency = 1 - _TIE_BREAK * expected
    if empty := [name for name in unmarked if features[name].dice_features["soft"].empty]:
        found = "no " + " or ".join(empty) if several else "nothing"
        urgency = oddity_urgency if odd else max(warning_urgency, 1 - thresholds.typical_dice)
        return ModelDecision("review", f"The model found {found}. Check that nothing was missed.", urgency, empty[0])
    if odd:
        label, oddity = min(estimates[odd[0].name].oddities.items())
        return ModelDecision("review", f"The {_outline(odd[0], label, several)} {oddity}.", oddity_urgency, odd[0].name)

    if accept_from is not None and expected >= accept_from and not unmarked:
        urgency = 1 - expected - 1e-9  # below that of a case which misses the threshold by the last digit
        return ModelDecision("accept", "Expected to agree well with the raters.", urgency)

    in_doubt = [structure for structure in structures if structure.name in unmarked] or structures
    weakest = min(in_doubt, key=lambda structure: estimates[structure.name].dice)
    quality = features[weakest.name]
    label = weakest_class(estimates[weakest.name].all_dice)
    outline = _outline(weakest, label, several)
    where = f"; most doubt is {words}" if (words := quality.location(label).words) else ""
    chances = [chance for chance in quality.chances if chance >= _FAINT]
    disputed = sum(chance < _SURE for chance in chances)
    faint = max(quality.chances, default=quality.dice_features["soft"].peak) < _SURE
    anything = f"any {weakest.name}" if several else "anything"
    urgency = 1 - expected
    if quality.dice_features["soft"].empty or (label and not unmarked and not quality.shapes[label - 1]):
        reason = f"The model found no {class_title(weakest, label, several)}. Check that nothing was missed."
    elif unmarked and quality.mask_only:
        reason = f"The mask is empty. Check whether there is {anything} to mark."
        urgency = warning_urgency
    elif unmarked or (faint and not quality.mask_only):
        reason = f"Raters would likely disagree on whether there is {anything} to mark."
        urgency = warning_urgency
    elif expected < thresholds.min_dice and quality.agreement:
        reason = f"The {outline} {_compared_with_reader(quality.agreement[max(label - 1, 0)])}{where}."
    elif expected < thresholds.min_dice and quality.mask_only:
        reason = f"Judged by its size and shape alone, the {outline} is expected to fall short of the target."
    elif expected < thresholds.min_dice and disputed:
        objects = f"objects of {weakest.name}" if several else "objects"
        reason = f"Raters would likely disagree on whether to mark {disputed} of the {len(chances)} {objects}."
    elif expected < thresholds.min_dice:
        reason = f"The {outline} is uncertain{where}."
    elif accept_from is None:
        reason = "No warning signs, but the model has no threshold for accepting a case unseen."
    elif quality.mask_only and not quality.agreement:
        reason = f"The size and shape of the {outline} are usual, but not safely enough to accept it."
    else:
        reason = f"The {outline} looks good, but not safely enough to accept it{where}."
    return ModelDecision("review", reason, urgency, weakest.name)


def _compared_with_reader(agreement: Agreement) -> str:
    if agreement.mask_size > _SIZE_FACTOR * agreement.reader_size:
        return "is larger than the second reader's"
    if agreement.mask_size * _SIZE_FACTOR < agreement.reader_size:
        return "is smaller than the second reader's"
    return "differs from the second reader's"


def _outline(structure: Structure, label: int, several: bool) -> str:
    title = class_title(structure, label, several)
    return f"outline of {title}" if title else "outline"
