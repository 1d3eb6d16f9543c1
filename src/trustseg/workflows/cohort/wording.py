"""A cohort's results in words: what the means rest on, what to do next, and the methods paragraph."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence

import trustseg
from trustseg.io.names import folded
from trustseg.metrics.cohort_means import LEAST_PATIENTS
from trustseg.report.cohort.page import estimate_text, size_text
from trustseg.study.problems import count, some
from trustseg.workflows.cohort.means import ALL_CHECKED, CALIBRATION, EVERYONE, SPOT_CHECKS, Basis
from trustseg.workflows.cohort.measuring import Measurement
from trustseg.workflows.result import Row
from trustseg.worklist.corrections import ACCEPTED_AUTOMATICALLY, EXCLUDED, STATUSES
from trustseg.worklist.records import ListRecord, SpotCheckOutcome
from trustseg.worklist.reviews import UNNAMED

_MEANS_TOLD = 12  # more belong in a table


def patients_of(cases: Sequence[Measurement]) -> str:
    return f"{count(len(cases), 'case')} of {count(len({one.group for one in cases}), 'patient')}"


def status_counts(cases: Sequence[Measurement]) -> dict[str, int]:
    return {status: sum(one.status == status for one in cases) for status in STATUSES}


def statuses_of(cases: Sequence[Measurement]) -> str:
    return ", ".join(f"{number:,} {status}" for status, number in status_counts(cases).items() if number)


def cautions(
    cases: Sequence[Measurement], by: str | None, check: SpotCheckOutcome | None, about: ListRecord
) -> Iterator[str]:
    if failed := [name for name, _ in about.failures]:
        yield (
            f"In no table, as their last prediction failed: {some(failed)}. Predict them again into the same folder, "
            "and any review of them counts again."
        )
    if check and not check.has_failed and len(check.poor) > check.promise.max_poor * check.checked:
        yield (
            f"More spot checks were accepted though poor than was promised: {some(check.poor)}. That may be chance, so "
            "the accepted cases stay accepted. To find out, run predict again with more --spot-checks."
        )
    if check and not check.accepted and any(one.status == ACCEPTED_AUTOMATICALLY for one in cases):
        yield f"{check.text} To test it, run predict again with more --spot-checks."
    if disputed := [one.case.name for one in cases if one.is_disputed]:
        yield f"The reviewers' masks differ, so their majority is used, in: {some(disputed)}."
    if contested := [one.case.name for one in cases if one.reviewers and one.flagged_by]:
        yield f"One reviewer accepts the mask and another wants it corrected, in: {some(contested)}."
    if left_out := [one.case.name for one in cases if one.sizes and not one.subset]:
        yield f"In no mean, for want of a value in '{by}': {count(len(left_out), 'case')}: {some(left_out)}."
    if absent := Counter(label for one in cases if one.subset for label, size in one.sizes.items() if not size):
        where = some(f"{label} in {count(number, 'case')}" for label, number in absent.most_common())
        yield f"What a mask lacks counts as 0 in the mean: {where}. Check that they are truly absent."
    if len(units := sorted({one.unit for one in cases if one.sizes})) > 1:
        yield f"The sizes are in {' and '.join(units)}, as the images differ. Each unit has its own means."


def _name_of(mean: Row) -> str:
    return mean["class"] if mean["subset"] == EVERYONE else f"{mean['class']}, {mean['subset']}"


def mean_lines(means: Sequence[Row]) -> list[str]:
    """Put each mean in words, unless there are too many to read."""
    lines = []
    for row in means if len(means) <= _MEANS_TOLD else ():
        name = _name_of(row)
        plain = f"{size_text(row['uncorrected_mean'])} {row['unit']} uncorrected"
        lines.append(f"{name}: {estimate_text(row)}, {plain}" if row["bias_from"] else f"{name}: {plain}")
    return lines


def correction_text(cases: Sequence[Measurement], means: Sequence[Row], basis: Basis) -> str:
    """Say how the means were corrected for the model's bias, and what that assumes."""
    if not means:
        return "The exclusions left no case to take a mean of."
    sources = {row["bias_from"] for row in means}
    if SPOT_CHECKS in sources:
        sample = [one for one in cases if one.subset and one.case.name in basis.sample and one.is_checked]
        return (
            "The unchecked cases were corrected for the model's bias by its errors on the spot checks, "
            f"{patients_of(sample)} (prediction-powered inference; Angelopoulos et al., 2023)."
        )
    if CALIBRATION in sources:
        patients = max(map(len, basis.calibration.values()))
        return (
            f"The unchecked cases were corrected for the model's bias by its errors on {patients:,} calibration "
            "patients. That assumes that this cohort's patients and scans are like those, and that a reviewer would "
            "draw as their raters did."
        )
    if sources == {ALL_CHECKED}:
        return "Every case in the means was checked, so they need no correction."
    return "The means of the unchecked cases were not corrected for the model's bias, which is not known."


def advice(cases: Sequence[Measurement], means: Sequence[Row], basis: Basis) -> Iterator[str]:
    """Say what is missing, and which checks would narrow the intervals."""
    due = [one for one in cases if one.sizes and one.case.row.spot_check and not one.is_checked]
    if flagged := [one.case.name for one in due if one.flagged_by]:
        yield f"The spot checks count once these have a finished correction, or are excluded: {some(flagged)}."
    if due:
        yield f"Still to do, in trustseg review: {count(len(due), 'spot check')}."
    drawn = [one for one in cases if one.case.row.spot_check and one.is_checked]
    if partial := [one.case.name for one in drawn if one.sizes.keys() - one.checked_classes]:
        yield f"These spot checks have an unchecked structure, so finish them in trustseg review: {some(partial)}."
    if basis.is_unlike_calibration:
        yield "This cohort is unlike the calibration patients, so their bias is not used."
    if lacking := [_name_of(row) for row in means if not row["bias_from"]]:
        which = "" if len(lacking) == len(means) else f" for {some(f'“{name}”' for name in lacking)}"
        more = "" if due or partial else " To draw more, run predict again with --spot-checks N."
        yield f"There is no corrected mean{which}: that takes spot checks of {LEAST_PATIENTS} patients or more.{more}"
    if needed := [row["patients_to_halve"] for row in means if not math.isnan(row["patients_to_halve"])]:
        used = {one.group for one in cases if one.case.name in basis.sample and one.is_checked}
        used |= {one.group for one in cases if one.case.row.spot_check and one.status == EXCLUDED}
        total = math.ceil((len(used) + max(needed)) * len(cases) / len({one.group for one in cases}))
        is_drawn = total <= sum(bool(one.case.row.spot_check) for one in cases)
        how = "" if is_drawn else f" To draw enough, run predict again with --spot-checks {total}."
        yield f"Spot checks of about {count(int(max(needed)), 'more patient')} would halve the intervals.{how}"


def methods_text(
    cases: Sequence[Measurement], means: Sequence[Row], basis: Basis, about: ListRecord, check: SpotCheckOutcome | None
) -> str:
    """Write the paragraph for a paper's methods."""
    release = trustseg.__version__ if about.fingerprint else "0.2.0 or earlier"  # whose lists have no fingerprint
    said = [
        f"A model outlined {patients_of(cases)}. We assessed its outlines with trustseg {release}, using "
        f"the model folder “{about.model}”."
    ]
    if about.fingerprint and (outdated := sum(one.case.fingerprint != about.fingerprint for one in cases)):
        said.append(f"For {count(outdated, 'case')}, another model, other options or another release had been used.")
    if about.failures:
        said.append(f"Another {count(len(about.failures), 'input')} could not be processed.")
    if drawn := [one for one in cases if one.case.row.spot_check]:
        done = sum(bool(one.reviewers) for one in drawn)
        said.append(f"As spot checks, we drew {patients_of(drawn)} at random, and reviewed {done:,}.")
    if reviewers := {folded(reviewer) for one in cases for reviewer in one.reviewers}:
        reviewed = sum(bool(one.reviewers) for one in cases)
        who = ("at least " if UNNAMED in reviewers else "") + count(len(reviewers - {UNNAMED}) or 1, "reviewer")
        said.append(f"In all, {who} reviewed {count(reviewed, 'case')}.")
    said.append(f"The cases ended as follows: {statuses_of(cases)}.")
    if reasons := exclusion_reasons(cases):
        said.append(f"The reasons for exclusion were: {', '.join(f'{why} ({n})' for why, n in reasons.items())}.")
    if disputed := sum(one.is_disputed for one in cases):
        said.append(
            f"Where reviewers' masks differed ({count(disputed, 'case')}), their majority was used, with ties counted "
            "as inside the outline."
        )
    if flagged := sum(bool(one.flagged_by) for one in cases):
        said.append(f"In {count(flagged, 'case')}, a reviewer asked for a correction that was not made.")
    if check:
        said.append(check.text)
    said.append("Sizes were measured on the final masks, and each patient counts once in a mean.")
    if left_out := [one for one in cases if one.sizes and not one.subset]:
        said.append(f"The means leave out {patients_of(left_out)}, whose subset was not given.")
    said.append(correction_text(cases, means, basis))
    if any(row["bias_from"] in (SPOT_CHECKS, CALIBRATION) for row in means):
        said.append("The 95% intervals are by patient, and bound the mean that a review of every case would give.")
    if lines := mean_lines(means):
        said.append(f"The means were: {'; '.join(lines)}.")
    return " ".join(said)


def exclusion_reasons(cases: Sequence[Measurement]) -> dict[str, int]:
    return dict(Counter(one.reason or "no reason given" for one in cases if one.status == EXCLUDED).most_common())
