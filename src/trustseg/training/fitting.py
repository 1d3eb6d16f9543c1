"""Making a `Model` of a source, by fitting an assessor to it. Every command that makes a model comes through here."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

from trustseg.inference.model import Model
from trustseg.inference.trust_fitting import AssessorFitter, Watcher
from trustseg.runtime.clock import Clock
from trustseg.study.cases import identities
from trustseg.study.roles import Roles
from trustseg.trust.carry_over import carried_over, with_own_alarm
from trustseg.trust.fit import HeldOut, fit_assessor, refit_assessor
from trustseg.trust.guarantees import groups_needed
from trustseg.trust.left_out import assess_left_out
from trustseg.trust.settings import TrustSettings

if TYPE_CHECKING:  # calibrating an export or a checker needs no torch
    from trustseg.inference.torch_source import TorchSource


def fit_model(
    networks: Sequence["TorchSource"],
    fitter: AssessorFitter,
    seen: frozenset[int],
    provenance: dict[str, Any],
    seed: int,
    settings: TrustSettings | None = None,
    watch: Watcher | None = None,
) -> tuple["Model[TorchSource]", list[HeldOut]]:
    """Fit a novelty map and an assessor to new weights. Returns the model, and the cases that back its promises.

    There is a network for each of the fitter's folds, and the first becomes the model's source.
    """
    from trustseg.inference.novelty_fitting import with_novelty_map

    sources = [network.frozen() for network in networks]
    sources[0] = with_novelty_map(sources[0], fitter.study, fitter.roles_for_novelty_map)
    settings = settings or sources[0].plan.trust
    records = fitter.records(sources, settings, seed, watch)
    assessor = fit_assessor(records.base, records.choose, records.kept, settings)
    assessor = replace(assessor, folds=fitter.folds)
    kept, spared = records.kept, dict[str, float]()
    if watch or assessor.results.groups >= groups_needed(settings.max_poor):
        kept, spared = assess_left_out(assessor, sources[0].structures, kept, settings, choose=records.choose)
    assessor = with_own_alarm(carried_over(assessor, records.pairs), records.shipped_novelties, settings.false_alarms)
    return Model.of_network(sources[0], assessor, seen, provenance | records.facts | {"spared": spared}), kept


def with_kept_folds(
    model: "Model[TorchSource]", networks: Sequence["TorchSource"], roles: Sequence[Roles]
) -> "Model[TorchSource]":
    """Keep in the model those of the networks that held cases out."""
    from trustseg.inference.torch_source import KeptFold

    folds = [(source, own.calibrate) for source, own in zip(networks, roles, strict=True) if own.calibrate]
    kept = tuple(KeptFold.of(source.network, identities(cases)) for source, cases in folds)
    return replace(model, source=replace(model.source, kept_folds=kept))


def refit_model(
    old: Model, fitter: AssessorFitter, settings: TrustSettings, clock: Clock, watch: Watcher
) -> tuple[Model, list[HeldOut]]:
    """Fit a model's assessor anew to other cases, with its weights as they are. Returns what `fit_model` does."""
    records = fitter.records([old.source], settings, watch=watch, known=old.assessor.references)
    cases = fitter.roles.calibrate[: len(records.kept)]
    used, facts = identities(cases), old.provenance
    again = not used.isdisjoint(facts.get("familiar_from", ()))
    assessor, kept = refit_assessor(old.assessor, records.base, records.kept, settings, again)
    familiar = assessor.references is old.assessor.references
    level = assessor.alarm_level if familiar else None
    kept, spared = assess_left_out(assessor, old.source.structures, kept, settings, level)
    calibration = {"date": datetime.now(UTC).date().isoformat(), "cases": len(cases)}
    facts = facts | {
        "calibrations": [*facts.get("calibrations", ()), calibration],
        "spared": spared,
        "calibrated_on": sorted({*facts.get("calibrated_on", ()), *used}),
        "familiar_from": facts.get("familiar_from", []) if familiar else sorted(used),
    }
    reading = fitter.study.options
    source = old.source.with_settings(reading, settings).at_site(fitter.study, cases, familiar, clock.left)
    return Model(source, assessor, settings, reading, old.seen | used, facts | records.facts), kept
