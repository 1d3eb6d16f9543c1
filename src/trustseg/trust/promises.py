"""The thresholds that keep the assessor's promises, and those promises in plain words."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from trustseg.study.cases import Structure
from trustseg.study.problems import every, some
from trustseg.trust.guarantees import RiskCurve, groups_needed
from trustseg.trust.intervals import ENOUGH_GROUPS, LEAST_GROUPS
from trustseg.trust.lesions import LesionFit
from trustseg.trust.settings import MEASURES

WITHOUT_READER = (
    "No case is accepted: this checker has no second reader, so it can't tell whether a mask fits its image. To make "
    "one that has, run: trustseg calibrate RATED_OUTPUTS DATA --out NEW_CHECKER"
)
_MORE = "Give more patients to trustseg calibrate. Or give them to train, with enough time to calibrate on them."
_FULLY_RATED = " with masks of every structure"
_MOST_OFFERED = 0.5  # share of missed lesions
_OFFERED_MAX_POOR = (0.02, 0.05, 0.1)


@dataclass(frozen=True)
class Thresholds:
    """The operating point: what a user asked for, the thresholds that give it, and what they promise."""

    measure: str
    min_dice: float
    max_miss: float
    outer_levels: dict[str, float | None]  # by structure: the level at which the outer outline is drawn
    accept_from: float | None  # the lowest expected Dice that is accepted; None if no case is
    promises: tuple[str, ...]
    lesion_levels: dict[str, dict[int, float | None]] = field(default_factory=dict)  # by structure and class
    typical_dice: float = 0.5  # the median expected Dice of the calibration cases
    max_poor: float = 0.05
    dice_name: str = "Dice"  # the measure in words
    acceptance: str = ""  # the one of the promises that says which cases are accepted, or why none is

    def withdrawn(self, why: str) -> "Thresholds":
        """Return thresholds that accept no case and promise nothing."""
        levels = dict.fromkeys(self.outer_levels)
        said = f"Nothing is promised: {why}."
        return replace(self, outer_levels=levels, accept_from=None, promises=(said,), lesion_levels={}, acceptance=said)


def dice_name(measure: str, structures: Sequence[Structure]) -> str:
    """Name a measure for a sentence. Where there is only one class, the weakest class's Dice is just the Dice."""
    classes = sum(len(structure.classes) - 1 for structure in structures)
    return MEASURES["mask" if measure == "class" and classes == 1 else measure]


def class_label(structure: Structure, label: int, among_structures: bool) -> str:
    """Name a foreground class for a table."""
    if len(structure.classes) == 2:
        return structure.name
    return f"{structure.name} {structure.classes[label]}" if among_structures else structure.classes[label]


def class_title(structure: Structure, label: int, among_structures: bool) -> str:
    """Name a class, or with `label` 0 the structure, for a sentence. Empty if there is no other to tell it from."""
    words = [structure.name] if among_structures else []
    if label and len(structure.classes) > 2:
        name = structure.classes[label]
        words.append(f"class {name}" if name.isdigit() else name)
    return " ".join(words)


def assumption(groups: int, folds: int, networks: int) -> str:
    said = (
        "These promises are about averages in which each patient counts once, not about each case. They hold only for "
        f"patients, scanners and raters like those of the {groups} calibration groups."
    )
    if not folds:
        return said
    shipped = "their mean" if networks > 1 else "one more network, trained on all cases"
    return (
        f"{said} They were measured on the {folds} networks of a cross-validation, each on cases that it never saw. "
        f"This model is not one of those: it is {shipped}. They carry over if it does no worse, which is usual but not "
        "proven."
    )


def of_intervals(groups: int, with_rare_classes: Sequence[str]) -> list[str]:
    """Say where too few held-out groups back the intervals and the size ranges."""
    if groups < LEAST_GROUPS:
        return [
            f"The expected Dice has no interval, and the size range is not calibrated: that takes {LEAST_GROUPS} "
            f"held-out groups, and the model had {groups}."
        ]
    said = []
    if groups < ENOUGH_GROUPS:
        said.append(f"The intervals of the expected Dice and the size rest on only {groups} groups, so they are rough.")
    if with_rare_classes:
        said.append(
            f"Not every class of {', '.join(with_rare_classes)} has a size range: that takes {LEAST_GROUPS} "
            "held-out groups that show the class."
        )
    return said


def of_outer_outlines(curves: Mapping[Structure, Mapping[int, RiskCurve]], max_miss: float) -> list[str]:
    """Say what the structures' outer outlines promise, with one sentence for all that promise the same."""
    alike: dict[str, list[Structure]] = {}
    for structure, by_class in curves.items():
        alike.setdefault(_of_outer_outline("", structure, by_class, max_miss), []).append(structure)
    sentences = []
    for first, *others in alike.values():
        names = every(one.name for one in (first, *others))
        outline = f"outer outline of {names}" if len(alike) > 1 else "outer outline"
        sentences.append(_of_outer_outline(outline, first, curves[first], max_miss))
    return sentences


def _of_outer_outline(outline: str, structure: Structure, curves: Mapping[int, RiskCurve], max_miss: float) -> str:
    share, needed = f"{100 * max_miss:g}%", groups_needed(max_miss)
    levels = {label: curve.level(max_miss) for label, curve in curves.items()}
    if all(level is None for level in levels.values()):
        return (
            f"No {outline} is promised: one that misses at most {share} needs {needed} calibration groups with marks, "
            f"and the model has {max(curve.groups for curve in curves.values())}."
        )
    said = f"The {outline} misses at most {share} of what raters mark in a case, on average."
    rare = [class_title(structure, label, False) for label, level in levels.items() if level is None]
    if rare:
        said += f" That holds for each class but {some(rare)}: a class needs {needed} calibration groups that show it."
    elif len(structure.classes) > 2 and 0 in curves:
        said += " That is for all classes together. Run trustseg calibrate to have it promised for each class."
    elif len(structure.classes) > 2:
        said += " That holds for each class by itself."
    if 0 in levels.values():
        said += " To keep that promise it has to cover the whole image."
    return said


def of_lesions(fit: LesionFit, title: str, max_miss: float) -> str:
    listed = f"list of lesions ({title})" if title else "list of lesions"
    share, groups = f"{100 * max_miss:g}%", fit.misses.groups
    if fit.level(max_miss) is not None:
        return f"The {listed} misses at most {share} of the objects that raters mark in a case, on average."
    least = math.ceil(100 * fit.least_promised - 1e-10) / 100
    offer = f" A --max-miss of {least:g} can be promised." if least <= _MOST_OFFERED else ""
    if groups < groups_needed(max_miss):
        return (
            f"The {listed} promises nothing: missing at most {share} of them needs {groups_needed(max_miss)} "
            f"calibration groups with lesions, and the model has {groups}.{offer}"
        )
    cure = "more such groups" if fit.misses.curve[0] < max_miss else "a better model"
    return (
        f"The {listed} promises nothing: on {groups} calibration groups, even its longest form missed "
        f"{fit.misses.curve[0]:.1%} of the objects that raters marked. Promising {share} takes {cure}.{offer}"
    )


def of_poor_reader(dice: Mapping[str, float], least: float) -> str:
    """Say which classes the second reader can't judge. `dice` is its own against the raters, by class."""
    classes = some(f"{name} ({value:.2f})" for name, value in dice.items())
    return (
        f"No case is accepted: the second reader is too poor to judge {classes}. Its own Dice must reach {least:g}. "
        "Give trustseg calibrate more --minutes, more rated patients, or a better model as --reader."
    )


def of_study_size(groups: int, max_poor: float, several: bool) -> str:
    """Say, before training, whether the groups outside a study's test split are enough for accepting cases."""
    which = _FULLY_RATED if several else ""
    needs = f"needs {groups_needed(max_poor)} groups{which} outside the test split, and it has {groups:,}"
    if groups >= groups_needed(max_poor):
        return f"The study has enough patients: accepting cases without review {needs}."
    return f"The study has too few patients: accepting cases {needs}. {_offer(groups) or 'All will go to review.'}"


def _offer(groups: int) -> str:
    shares = (share for share in _OFFERED_MAX_POOR if groups >= groups_needed(share))
    return next((f"In predict, --max-poor {share:g} can be promised." for share in shares), "")


def of_accepting(
    groups: int, min_dice: float, max_poor: float, dice: str, rater_dice: float | None, several: bool
) -> str:
    """Say what accepting promises, or why no case is accepted. `dice` names the measure; `several` is of structures."""
    promise = f"at most {100 * max_poor:g} in 100 cases are accepted though their {dice} is below {min_dice:g}"
    if groups >= groups_needed(max_poor):
        said = f"On average, {promise}."
    else:
        said = (
            f"No case is accepted: promising that {promise} needs {groups_needed(max_poor)} calibration groups"
            f"{_FULLY_RATED if several else ''}, and the model has {groups}. {_offer(groups) or _MORE}"
        )
    if rater_dice is not None and rater_dice < min_dice:
        said += (
            f" The raters themselves don't reach {min_dice:g}: one scores {rater_dice:g} against the others. "
            "--min-dice raters makes that the floor."
        )
    return said
