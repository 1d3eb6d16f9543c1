"""Testing the promise about accepted cases on the spot checks."""

from collections.abc import Iterable, Sequence
from statistics import fmean

import numpy as np
from scipy import special

from trustseg.errors import InputError
from trustseg.metrics.overlap import class_overlaps, soft_dice
from trustseg.trust.assessor import case_dice
from trustseg.trust.quality_features import dice_by_measure
from trustseg.worklist.final_case import FinalCase
from trustseg.worklist.maps import WrittenMaps
from trustseg.worklist.outside_edits import cached_digest
from trustseg.worklist.records import Promise, SpotCheckOutcome, was_accepted
from trustseg.worklist.reviews import Reviews

_SIGNIFICANCE = 0.05


def refutes(losses: Sequence[float], accepted: float, max_poor: float) -> bool:
    """Test whether more than `max_poor` of a list was accepted though poor, by a one-sided binomial test by patient.

    Only a patient with an accepted case can break the promise, and the list shows which share of them has one:
    `accepted`. `losses` are of those among the spot checks: the share of each one's cases that was accepted and poor.
    """
    if not (total := sum(losses)) or accepted <= max_poor:
        return False
    chance = special.betainc(total, len(losses) - total + 1, max_poor / accepted)
    return bool(round(chance, 9) < _SIGNIFICANCE)


class PromiseChecker:
    """Holds the reviewers' corrections of spot checks against the promise. It keeps the Dice that it has worked out."""

    def __init__(self, reviews: Reviews) -> None:
        self.reviews = reviews
        self._dice: dict[tuple[object, ...], float] = {}

    def check(self) -> SpotCheckOutcome | None:
        """Test the promise. None if there is none, or no spot check has been made.

        Spot checks that have failed it go on doing so, however many are added, until their masks or its terms change.
        """
        about = self.reviews.worklist.list_record()
        cases = self.reviews.worklist.cases()
        if about.promise is None:
            return None
        reviewers = self.reviews.reviewers()
        drawn = {name: FinalCase(self.reviews, cases[name], reviewers) for name in about.spot_checks if name in cases}
        checked = [name for name, case in drawn.items() if case.reviewers]
        if not checked:
            return None
        # Cases that were passed over count as good, so a reviewer who does the bad ones first can't fail the promise.
        last = max(about.spot_checks[name] for name in checked)
        try:
            found = self._test(about.promise, (drawn[name] for name in drawn if about.spot_checks[name] <= last))
            if about.failed and not found.has_failed:
                again = self._test(about.promise, (drawn[name] for name in about.failed.cases if name in drawn))
                return again if again.has_failed else found
        except InputError:  # an image is away, so what was found before stands
            return about.failed
        return found

    def _test(self, promise: Promise, sample: Iterable[FinalCase]) -> SpotCheckOutcome:
        about, cases = self.reviews.worklist.list_record(), self.reviews.worklist.cases()
        by_patient: dict[str, dict[str, bool]] = {}
        finished = []  # whether each finished one had been accepted
        for final in sample:
            row = final.case.row
            if final.reviewers:
                finished.append(was_accepted(row))
            # Its final mask may be a correction, or an earlier model's that a reviewer accepted.
            is_replaced = not all(map(final.is_models, range(len(final.case.structures))))
            is_poor = was_accepted(row) and is_replaced and self._dice_of(final, promise) < promise.min_dice
            by_patient.setdefault(about.group_of(row.case), {})[row.case] = is_poor
        patients = about.drawable(cases)
        accepted = {patient for name, patient in patients.items() if was_accepted(cases[name].row)}
        losses = [fmean(own.values()) for patient, own in by_patient.items() if patient in accepted]
        has_failed = refutes(losses, len(accepted) / len(set(patients.values())), promise.max_poor)
        tested = {name: is_poor for own in by_patient.values() for name, is_poor in own.items()}
        poor = tuple(filter(tested.get, tested))
        return SpotCheckOutcome(promise, tuple(tested), len(finished), sum(finished), poor, has_failed)

    def _dice_of(self, final: FinalCase, promise: Promise) -> float:
        """Score the model against the final masks, in the promised measure."""
        key = (promise.measure, final.case.row.mask_digest, *(cached_digest(mask.path) for mask in final.masks))
        if key not in self._dice:
            scores = []
            for index, structure in enumerate(final.case.structures):
                classes = len(structure.classes)
                model = final.model_labels(index)
                labels = final.labels(index)
                maps = WrittenMaps(self.reviews.worklist.path, final.case, structure.folder)
                if promise.measure == "soft" and maps.path("probability"):
                    probability = np.stack(list(maps.probabilities(classes, range(classes))))
                    scores.append(soft_dice(probability.reshape(classes, *labels.shape), labels[None]))
                else:
                    shared, predicted, drawn = class_overlaps(model, labels, classes)
                    dice = dice_by_measure(shared, predicted + drawn)
                    scores.append(float(dice.get(promise.measure, dice["mask"])))
            self._dice[key] = case_dice(promise.measure, scores)
        return self._dice[key]
