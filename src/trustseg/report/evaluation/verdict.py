"""An evaluation's main figures and its three questions, in plain words."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from trustseg.metrics.summary import Record, Summary
from trustseg.report.cautions import blank_cases, mixed_units
from trustseg.report.evaluation.promises import PromiseCheck
from trustseg.report.rendering import known, number, percent
from trustseg.study.problems import count

ON_A_PAR = 0.95  # the share of a left-out rater's Dice that counts as being within the raters' spread
FEW_GROUPS = 10  # with fewer patients or other independent groups, no question is answered
FEW_CASES = 25  # with fewer, the worst fifth is under five cases
WELL_CALIBRATED = 0.05
ROUGHLY_CALIBRATED = 0.10
WIDEST_GAP = 0.15  # the mean is dominated by easy pixels, so "yes" also needs every well-filled bin to be this close
MOST_SEEN = 0.05  # with a larger share of images that made the model, no question is answered
_MOST_BROKEN = 5  # promises that get a caution each
TOO_FEW = "Too few cases to tell"


@dataclass(frozen=True)
class Answer:
    question: str
    answer: str
    detail: str
    tone: str = ""  # "good", "warn", "bad", or empty where there is no answer


@dataclass(frozen=True)
class Verdict:
    headline: str
    answers: tuple[Answer, ...]
    cautions: tuple[str, ...]
    lead: tuple[Answer, ...] = ()  # the reviews that were spared, the poor cases let through, and the weakest class


@dataclass(frozen=True)
class Acceptance:
    """Which of the evaluated cases were accepted, and which are poor."""

    promise: str  # or why there is none
    promised: bool
    floor: str  # what makes a case poor, such as "Dice is below 0.8"
    accepted: frozenset[str]
    poor: frozenset[str]

    @property
    def let_through(self) -> frozenset[str]:
        return self.accepted & self.poor


def judge(
    summary: Summary,
    records: Sequence[Record] = (),
    checks: Sequence[PromiseCheck] = (),
    seen: int = 0,
    unfamiliar: int = 0,
    measure: str = "soft Dice",
    acceptance: Acceptance | None = None,
) -> Verdict:
    """Word an evaluation's verdict. `seen` counts images that helped to make the model; `unfamiliar`, novel ones."""
    headline, spread = _spread(summary, records)
    answers, cautions = [spread, _review(summary, measure), _calibration(summary)], []
    images = count(len(records) or summary.cases, "image")
    lead = [*(_spared(acceptance, summary) if acceptance else ()), _weakest(summary)]
    if acceptance and acceptance.promised and summary.cases_with("aurc"):
        through = count(len(acceptance.let_through), "poor case")
        spared = f"{len(acceptance.accepted):,} of {count(summary.cases, 'review')}"
        headline = f"The model spares {spared}, and lets {through} through"
    if seen:
        cautions.append(
            f"{seen:,} of the {images} helped to make the model, so the figures flatter it. Evaluate on other cases."
        )
    if seen > MOST_SEEN * summary.cases:
        headline = f"{_plain(summary)}, but it was made with {'them' if seen >= summary.cases else f'{seen:,} of them'}"
        answers = [replace(answer, answer="Images it has seen can't tell", tone="") for answer in answers]
    broken = sorted((check for check in checks if check.broken), key=lambda check: check.outcome[1] != "bad")
    cautions += [check.caution for check in broken[:_MOST_BROKEN]]
    if len(broken) > _MOST_BROKEN:
        cautions.append(f"The list of promises has {len(broken) - _MOST_BROKEN:,} more that were missed.")
    cautions += blank_cases(records) + mixed_units(records)
    if unfamiliar:
        cautions.append(f"The model found {unfamiliar:,} of the {images} unfamiliar, and estimated no Dice for those.")
    if summary.cases < FEW_CASES or summary.groups < FEW_GROUPS:
        cautions.append("There are few cases or groups, so every figure could change a good deal with other cases.")
    return Verdict(headline, tuple(answers), tuple(cautions), tuple(lead))


def against_one(verdict: Verdict, rater: str, skipped: int, fitted: bool) -> Verdict:
    """Reword a verdict for cases scored against one rater alone. `fitted` says whether the model is calibrated."""
    spread, review, calibration = verdict.answers
    why = f"Only {rater}'s masks were scored, so there is no spread to compare with."
    spread = replace(spread, answer="One rater can't tell", detail=why)
    if calibration.tone:
        calibration = replace(calibration, detail=f"Here the raters are {rater} alone. {calibration.detail}")
    cautions = [
        f"Every figure is against {rater} alone, who stands for the raters and their majority."
        + (f" That leaves out {count(skipped, 'case')} that {rater} did not rate." if skipped else "")
    ]
    if fitted:
        cautions.append(
            "The probabilities, the expected Dice and the promises are about all the raters that the model was "
            "calibrated on, so no promise is judged here. Evaluate without --reference to judge them."
        )
    headline = f"Against {rater}, {verdict.headline[0].lower()}{verdict.headline[1:]}"
    return Verdict(headline, (spread, review, calibration), (*cautions, *verdict.cautions), verdict.lead)


def _plain(summary: Summary) -> str:
    return f"The model scores a Dice of {number(summary.scores['dice'])} on {count(summary.cases, 'case')}"


def _spared(acceptance: Acceptance, summary: Summary) -> list[Answer]:
    cases, judged = summary.cases, summary.cases_with("aurc")
    accepted, through = len(acceptance.accepted), len(acceptance.let_through)
    spared = f"{percent(accepted / cases)} ({accepted:,} of {cases:,})"
    poor = f"A case is poor if its {acceptance.floor}. That is true of {len(acceptance.poor):,} of the {judged:,}."
    answers = [Answer("Reviews spared", spared, acceptance.promise)]
    if judged:
        share = f"{percent(through / judged, 1)} ({through:,} of {judged:,})"
        answers.append(Answer("Poor cases let through", share, poor))
    return answers


def _weakest(summary: Summary) -> Answer:
    dices = {}
    for name, part in summary.structures.items():
        for label, scores in part.classes.items():
            title = f"class {label}" if label.isdigit() else label
            if len(summary.structures) > 1:
                title = f"{name} {title}" if len(part.classes) > 1 else name
            if known(scores.scores["dice"]):
                dices[title] = scores.scores["dice"]
    if len(dices) < 2:
        return Answer("Dice", number(summary.scores["dice"]), "The mean overlap of its masks with the raters'.")
    weakest = min(dices, key=dices.__getitem__)
    detail = f"Over all {len(dices):,} classes, the Dice is {number(summary.scores['dice'])}."
    return Answer("Weakest class", f"{weakest}, with a Dice of {number(dices[weakest])}", detail)


def _spread(summary: Summary, records: Sequence[Record]) -> tuple[str, Answer]:
    """Return the headline, and whether the model is within the raters' spread on its weakest structure."""
    question, plain = "Is it within the raters' own spread?", _plain(summary)
    parts = {name: part for name, part in summary.structures.items() if known(part.scores["left_out_ratio"])}
    if not parts:
        single = not known(summary.scores["left_out_rater_dice"])
        why = "Each case has one rater" if single else "The raters never overlap"
        return plain, Answer(question, "These data can't tell", f"{why}, so there is no spread to compare with.")
    name, part = min(parts.items(), key=lambda item: item[1].scores["left_out_ratio"])
    scores, compared = part.scores, part.cases_with("left_out_rater_dice")
    low, high = part.intervals.get("left_out_ratio", (math.nan, math.nan))
    detail = (
        (f"For {name}, its weakest structure: against" if len(parts) > 1 else "Against")
        + f" the majority of the other raters, the model scores a Dice of {number(scores['left_out_model_dice'])}"
        + f" and a left-out rater {number(scores['left_out_rater_dice'])}. That is {percent(scores['left_out_ratio'])}"
        + (f" (likely {percent(low)} to {percent(high)})" if known(low) else "")
        + f" of a rater's score; the bar is {percent(ON_A_PAR)}."
        + (f" Only {count(compared, 'case')} had several raters." if compared < part.cases else "")
    )
    rated = (record for record in records if name in record.scores)
    groups = {record.group for record in rated if known(record.scores[name].left_out_rater_dice)}
    if min(len(groups) or part.groups, compared) < FEW_GROUPS or not known(low):
        return f"{plain}, too little data for a verdict", Answer(question, TOO_FEW, detail)
    if low >= ON_A_PAR:
        headline = "agrees with the raters about as well as they agree with each other"
        answer = "Yes"
        tone = "good"
    elif high < ON_A_PAR:
        headline = "agrees with the raters less well than they agree with each other"
        answer = "No"
        tone = "bad"
    elif scores["left_out_ratio"] >= ON_A_PAR:
        headline = "seems on a par with a rater, but it takes more cases to tell"
        answer = "Probably"
        tone = "warn"
    else:
        headline = "seems to trail the raters, but it takes more cases to tell"
        answer = "Probably not"
        tone = "warn"
    subject = f"For {name}, the model" if len(summary.structures) > 1 and (tone != "good" or len(parts) == 1) else ""
    return f"{subject or 'The model'} {headline}", Answer(question, answer, detail, tone)


def _review(summary: Summary, measure: str) -> Answer:
    question, scores = "Does its review list find the bad cases?", summary.scores
    caught, chance = scores["bad_caught_20"], scores["bad_caught_20_random"]
    if not known(caught):
        return Answer(question, TOO_FEW, f"It takes two cases with a {measure} to judge their order.")
    detail = (
        f"Reviewing the top 10% of the list catches {percent(scores['bad_caught_10'])} of the bad cases, and the top"
        f" 20% catches {percent(caught)}. A random order would catch {percent(scores['bad_caught_10_random'])} and"
        f" {percent(chance)}. Bad means the worst fifth: a {measure} of {number(scores['bad_soft_dice'])} or less."
    )
    if summary.cases_with("aurc") < FEW_CASES or summary.groups < FEW_GROUPS:
        return Answer(question, TOO_FEW, detail)
    # The hypergeometric spread of the share that one random order catches, with a fifth bad and a fifth reviewed.
    # A group's cases succeed and fail together, so it counts groups.
    noise = 0.8 / math.sqrt(summary.groups - 1)
    if caught <= chance + 1e-9:
        return Answer(question, "No better than chance", detail, "bad")
    if caught <= chance + 2 * noise:
        return Answer(question, "Perhaps: it could be luck", detail, "warn")
    times = f"{caught / chance:.1f} times better than chance"
    return Answer(question, times, detail, "good" if caught >= 2 * chance - 1e-9 else "warn")


def _calibration(summary: Summary) -> Answer:
    question = "Do its probabilities mean what they say?"
    error = summary.scores["ece_near"]
    if not known(error):
        if not known(summary.scores["ece"]):
            return Answer(question, "Bare masks can't tell", "Only masks were scored, and those hold no probabilities.")
        return Answer(question, "These data can't tell", "Neither the raters nor the model marked anything.")
    before = summary.scores["ece_near_before"]
    bins = summary.reliability["ece_near"]
    gap = abs(bins.predicted - bins.observed)[bins.pixels >= bins.pixels.sum() / 100].max()
    detail = (
        "Near the structure, its probability differs from how often raters mark a point by"
        f" {number(100 * error, 1)} percentage points on average"
        + (f" ({number(100 * before, 1)} before calibration)" if known(before) else "")
        + f", and by {number(100 * gap, 0)} at the probability where it is furthest off."
    )
    if summary.groups < FEW_GROUPS:
        return Answer(question, TOO_FEW, detail)
    if error <= WELL_CALIBRATED and gap <= WIDEST_GAP:
        return Answer(question, "Yes", detail, "good")
    if error <= ROUGHLY_CALIBRATED:
        return Answer(question, "Roughly", detail, "warn")
    return Answer(question, "No", detail, "bad")
