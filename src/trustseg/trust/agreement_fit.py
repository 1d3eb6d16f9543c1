"""Estimating each class's Dice from its agreement with the second reader, its size and the model's confidence."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import scipy
from scipy import special

from trustseg.metrics.undefined import group_weights
from trustseg.trust.quality_features import DiceFeatures, QualityFeatures
from trustseg.trust.reader_maps import Agreement

LEAST_READER_DICE = 0.5  # against the raters, to judge a class
# The weights of the agreement, the confidence and the size are shrunk towards these.
_PRIOR_OF_MASKS, _PRIOR_OF_PROBABILITIES = (0.5, 0.0, 0.7), (0.4, 0.5, 0.2)
_LEAST_WEIGHTS = (0.2, 0.0, 0.0)
_RIDGE, _OFFSET_RIDGE = 0.3, 0.05
_LOW_SHARE, _LOW_FACTOR = 0.1, 0.85  # an agreement is low among the lowest tenth, or under this times the median
_LARGER = 1.25
_UNSURE = 0.04  # about the error of a class's estimate
_LEAST_DOUBT = 1e-3  # less is lost in rounding
_SPECK = 0.05  # of a class's usual size


def _logit(dice: float | np.ndarray) -> np.ndarray:
    return special.logit(np.clip(dice, 0.02, 0.995))


def _log_size(agreement: Agreement) -> float:
    """A larger outline scores higher. It counts only as far as the reader sees it too, or dilating a mask would pay."""
    return math.log1p(min(agreement.mask_size, _LARGER * agreement.reader_size)) / 2


@dataclass(frozen=True)
class ClassFit:
    """A logistic regression of one class's Dice. Without fitting, it gives the agreement itself."""

    offset: float = 0.0
    agreement_weight: float = 1.0
    confidence_weight: float = 0.0
    size_weight: float = 0.0
    highest_confidence: float = 1.0  # that a held-out case had; more is no better
    highest_log_size: float = 0.0  # likewise
    low_agreement: float = 0.0  # below it, where few cases were seen, the Dice falls in proportion to the agreement
    when_absent: float = 1.0  # the Dice where neither the mask nor the reader has the class
    speck: float = 10.0  # pixels, up to which the reader may see a class that rightly isn't in the mask

    def estimate(self, agreement: Agreement, confidence: float) -> float:
        if not agreement.mask_size:
            return self.when_absent * math.exp(-agreement.reader_size / self.speck)
        offset = self.offset + self.confidence_weight * _logit(min(confidence, self.highest_confidence))
        offset += self.size_weight * min(_log_size(agreement), self.highest_log_size)
        dice, at_low = special.expit(
            offset + self.agreement_weight * _logit(np.array([agreement.dice, self.low_agreement]))
        )
        if agreement.dice < self.low_agreement:
            dice = min(dice, at_low * agreement.dice / self.low_agreement)
        return float(dice)

    def is_too_sure(self, confidence: float) -> bool:
        """Whether the model shows less than half the doubt that it had on its surest held-out case."""
        return 2 * (1 - confidence) + _LEAST_DOUBT < 1 - self.highest_confidence


def by_agreement(fits: Sequence[ClassFit], features: QualityFeatures) -> dict[str, DiceFeatures]:
    """Return the features of each kind of Dice. With a reader, their first guess comes from its agreement."""
    if not features.agreement:
        return features.dice_features
    rows = zip(fits or [ClassFit()] * len(features.sizes), features.agreement, features.confidence, strict=True)
    dice = np.array([fit.estimate(agreement, confidence) for fit, agreement, confidence in rows])
    marked = np.array([agreement.mask_size > 0 for agreement in features.agreement])
    # A class that the mask lacks scores 0 in the mean if raters would mark it, and else takes no part.
    mean = dice[marked].sum() / np.where(marked, 1, 1 - dice).sum() if marked.any() else dice.prod()
    # Any class that is expected near the lowest may turn out the weakest, so a soft minimum is the better guess.
    weakest = -_UNSURE * special.logsumexp(-dice / _UNSURE) if fits else dice.min()
    guesses = {"class": weakest} | {str(label): one for label, one in enumerate(dice, start=1)}
    found = {
        key: replace(old, sampled_dice=float(guesses.get(key, mean))) for key, old in features.dice_features.items()
    }
    return found | {"class": replace(found["class"], at_most=float(dice.min()) if len(dice) > 1 else 1.0)}


@dataclass(frozen=True)
class ReadCase:
    """One structure of a held-out case. The arrays have a value for each foreground class."""

    group: str
    features: QualityFeatures
    dice: np.ndarray  # the mask's against the raters; 1 where neither has the class


def fit_agreement(cases: Sequence[ReadCase], reader_dice: Sequence[float]) -> tuple[ClassFit, ...]:
    """Fit each class. They share three weights, as there are few patients, and each has an offset of its own."""
    if not cases:
        return ()
    dice = np.array([case.dice for case in cases])
    shares = group_weights([case.group for case in cases])[:, None]
    sizes = np.array([[(one.mask_size, one.reader_size) for one in case.features.agreement] for case in cases])
    agreement = np.array([[one.dice for one in case.features.agreement] for case in cases])
    confidence, marked = np.array([case.features.confidence for case in cases]), sizes[..., 0] > 0

    weights = shares * marked  # (cases, classes)
    log_sizes = np.array([list(map(_log_size, case.features.agreement)) for case in cases])
    inputs = np.stack([_logit(agreement), _logit(confidence), log_sizes])
    centres = (inputs * weights).sum(1) / weights.sum(0).clip(1e-9)
    scales = np.stack([reader_dice, np.ones(len(reader_dice)), reader_dice])  # a poorer reader has less say
    design = (inputs - centres[:, None]) * scales[:, None]
    prior = _PRIOR_OF_MASKS if cases[0].features.mask_only else _PRIOR_OF_PROBABILITIES
    start, ridge = np.r_[prior, centres[0]], np.r_[np.full(3, _RIDGE), np.full(len(reader_dice), _OFFSET_RIDGE)]

    def objective(values: np.ndarray) -> tuple[float, np.ndarray]:
        logits = np.tensordot(values[:3], design, 1) + values[3:]
        loss = (weights * (np.logaddexp(0, logits) - dice * logits)).sum() + ridge @ (values - start) ** 2 / 2
        errors = weights * (special.expit(logits) - dice)
        return loss, np.r_[(design * errors).sum((1, 2)), errors.sum(0)] + ridge * (values - start)

    bounds = [(least, None) for least in _LEAST_WEIGHTS] + [(None, None)] * len(reader_dice)
    values = scipy.optimize.minimize(objective, start, jac=True, bounds=bounds).x
    fits = []
    for index, has in enumerate(marked.T):
        fit = ClassFit()
        if has.any():
            slopes, seen = values[:3] * scales[:, index], agreement[has, index]
            low = max(np.quantile(seen, _LOW_SHARE), _LOW_FACTOR * np.median(seen))
            haze = np.r_[0, sizes[~has & (dice[:, index] == 1), index, 1]]  # where the mask rightly lacks the class
            fit = ClassFit(
                offset=float(values[3 + index] - slopes @ centres[:, index]),
                agreement_weight=float(slopes[0]),
                confidence_weight=float(slopes[1]),
                size_weight=float(slopes[2]),
                highest_log_size=float(log_sizes[has, index].max()),
                highest_confidence=float(confidence[has, index].max()),
                low_agreement=float(low) if reader_dice[index] >= LEAST_READER_DICE else 0.0,
                speck=float(max(_SPECK * np.median(sizes[has, index, 0]), np.quantile(haze, 0.9, method="lower"))),
            )
        # Until cases without the class show otherwise, its absence is as often right as the mask lacks it.
        unseen = ~has * np.exp(-sizes[:, index, 1] / fit.speck)
        when_absent = (unseen @ dice[:, index] + np.mean(~has)) / (unseen.sum() + 1)
        fits.append(replace(fit, when_absent=float(when_absent)))
    return tuple(fits)
