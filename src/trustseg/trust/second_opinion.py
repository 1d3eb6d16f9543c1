"""Judging masks that came from elsewhere against the panel of raters that a model foresees."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from trustseg.study.cases import Structure
from trustseg.trust.assessor import Assessment, Assessor, Thresholds, class_title, of_case
from trustseg.trust.decision import Decision
from trustseg.trust.location import ALL_ROUND
from trustseg.trust.promise_wording import assumption, thresholds_for
from trustseg.trust.quality_features import QualityFeatures
from trustseg.trust.settings import TrustSettings

_PROMISE = (
    "No given mask is accepted, and its expected Dice has no interval: the model's promises were calibrated on its own "
    "outlines. For promises about another model's masks, run trustseg calibrate on those."
)
_AGREES = 0.95  # of the Dice expected of the model's own outline
_OFF_SIZE = 1.1


def second_opinion_thresholds(trust: Assessor, asked: TrustSettings, networks: int = 1) -> Thresholds:
    """The outer outline's promise is about the raters' marks, so it holds whatever mask is given."""
    thresholds = thresholds_for(trust, asked.model_copy(update={"measure": "soft", "min_dice": 0.8}))
    assumed = [assumption(trust, networks)] * any(level is not None for level in thresholds.outer_levels.values())
    promises = (*thresholds.promises[: len(thresholds.outer_levels)], *assumed, _PROMISE)
    return replace(thresholds, measure=asked.measure, accept_from=None, promises=promises, lesion_levels={})


def second_opinion(
    structures: Sequence[Structure],
    own: Assessment,
    own_checks: Mapping[str, QualityFeatures],
    given: Mapping[str, QualityFeatures],
) -> Assessment:
    """The given masks' scores against the foreseen panels, lowered as far as the model's own have to be."""
    estimates, measure = {}, own.measure
    for name, estimate in own.estimates.items():
        scores = {
            key: given[name].dice_features[key].sampled_dice
            * min(value / max(own_checks[name].dice_features[key].sampled_dice, 1e-6), 1.0)
            for key, value in (estimate.others | {measure: estimate.dice}).items()
            if key != "soft"
        }
        sizes = [(size.mask, *usual[1:]) for size, usual in zip(given[name].sizes, estimate.sizes, strict=True)]
        estimates[name] = replace(estimate.unknown(), dice=scores[measure], others=scores, sizes=sizes)
    if not all(0 <= estimate.dice <= 1 for estimate in estimates.values()):
        return replace(own, estimates=estimates)
    # Before the lowering, which takes both to 0 where the model found nothing and is not trusted for that.
    pairs = {
        name: [check[name].dice_features[measure].sampled_dice for check in (given, own_checks)] for name in estimates
    }
    structure = min(structures, key=lambda one: pairs[one.name][0] - _AGREES * pairs[one.name][1])
    name, several = structure.name, len(structures) > 1
    agrees = pairs[name][0] >= _AGREES * pairs[name][1]
    if agrees and (blank := [name for name, check in given.items() if not any(check.shapes)]):
        name, nothing = blank[0], f"no {blank[0]}" if several else "nothing"
        reason = f"The given mask marks {nothing}, and the model expects no more. Check that nothing was missed."
    elif agrees:
        reason = "The given mask agrees with what the model expects raters to draw."
    else:
        faults = (_fault(class_title(structure, k, several), *size) for k, size in enumerate(estimates[name].sizes, 1))
        subject = f"The given outline of {name}" if several else "The given outline"
        reason = next(filter(None, faults), f"{subject} differs from what the model expects raters to draw")
        where = given[name].where
        reason += f"; it differs {'most ' * (not where.startswith(ALL_ROUND))}{where}." if where else "."
    expected = of_case(measure, [estimate.dice for estimate in estimates.values()])
    return replace(own, estimates=estimates, decision=Decision("review", reason, 1 - expected, name))


def _fault(title: str, size: float, low: float, high: float) -> str:
    outline = f"The given outline{title and ' of ' + title}"
    if not size and low:
        return f"{outline} is empty, where the model expects raters to mark something"
    if size * _OFF_SIZE < low or size > _OFF_SIZE * high:
        return f"{outline} is {'smaller' if size < low else 'larger'} than the model expects raters to draw"
    return ""
