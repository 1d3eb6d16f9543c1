import html
import io
import math
import re
from dataclasses import replace

import numpy as np
import PIL.Image
import pytest
from report_samples import AWKWARD, audited, box, evaluated, structure, view

from trustseg.metrics.calibration import CalibrationBins
from trustseg.metrics.scoring import CaseScore
from trustseg.metrics.summary import Record, summarise
from trustseg.report.charts import Axis, Chart, Line
from trustseg.report.check.page import SUSPECT, write_audit
from trustseg.report.evaluation.page import write_evaluation
from trustseg.report.evaluation.promises import check_promise
from trustseg.report.evaluation.verdict import Acceptance, judge
from trustseg.report.figures import figure_png, plot_case
from trustseg.report.training.page import write_training
from trustseg.report.tuning.page import write_tuning
from trustseg.study.problems import Problem

RATERS = ("rater-a", "rater-b", "rater-c", "rater-d")


def words(path):
    body = path.read_text(encoding="utf-8").partition("</head>")[2]
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", body)).split())


@pytest.fixture(scope="module")
def summary():
    return summarise(evaluated(list("abcde"), RATERS)[0], 20)


def posed(summary, ratios, cases=101, middle=0.5, **scores):
    """The summary with chosen figures. `ratios` gives each structure's (low, value, high) of left_out_ratio.

    `middle` is how often raters marked the pixels, one in twenty, where the model said 0.5.
    """
    sums = np.zeros((3, 10))
    sums[:, 0], sums[:, 4] = (95, 0, 0), (5, 2.5, 5 * middle)
    summary = replace(summary, reliability={"ece_near": CalibrationBins(sums)})
    parts = {
        name: replace(
            summary.structures["lesion"],
            cases=cases,
            groups=cases,
            scores=summary.scores | {"left_out_ratio": value},
            intervals={"left_out_ratio": (low, high)},
        )
        for name, (low, value, high) in ratios.items()
    }
    return replace(summary, cases=cases, groups=cases, structures=parts, scores=summary.scores | scores)


@pytest.mark.parametrize(
    ("ratio", "answer"),
    [
        ((0.95, 1.0, 1.05), "Yes"),
        ((0.9, 0.97, 1.05), "Probably"),
        ((0.9, 0.94, 0.98), "Probably not"),
        ((0.8, 0.9, 0.94), "No"),
    ],
)
def test_the_verdict_follows_the_interval(summary, ratio, answer):
    assert judge(posed(summary, {"lesion": ratio})).answers[0].answer == answer


def test_a_good_structure_does_not_hide_a_poor_one(summary):
    verdict = judge(posed(summary, {"disc": (1.1, 1.2, 1.3), "cup": (0.8, 0.85, 0.9)}))
    assert verdict.headline.startswith("For cup, the model agrees with the raters less well")


def test_the_page_leads_with_reviews_spared_poor_cases_let_through_and_the_weakest_class(tmp_path):
    score = CaseScore(dice=0.55, soft_dice=0.55, class_dice={"liver": 0.93, "tumour": 0.17})
    records = [Record(f"c{n}", f"g{n}", {"organ": score}, -n) for n in range(4)]
    accepted, poor = frozenset({"c1", "c2", "c3"}), frozenset({"c0", "c1"})
    acceptance = Acceptance("Try --max-poor <0.1>.", True, "Dice is below 0.8", accepted, poor)
    summary = summarise(records, 2)
    verdict = judge(summary, records, acceptance=acceptance)
    page = write_evaluation(tmp_path, summary, [], {}, [], records, verdict=verdict, acceptance=acceptance)
    assert verdict.headline == "The model spares 3 of 4 reviews, and lets 1 poor case through"
    figures = ["75% (3 of 4)", "25.0% (1 of 4)", "tumour, with a Dice of 0.17"]
    assert [figure.answer for figure in verdict.lead] == figures
    assert re.search(r"c0 .* review c1 .* accepted, though poor c2 .* accepted c3", words(page))
    assert "Try <code>--max-poor</code> &lt;0.1&gt;." in page.read_text(encoding="utf-8")


def test_few_cases_get_no_verdict(summary):
    verdict = judge(posed(summary, {"lesion": (1.0, 1.1, 1.2)}, cases=9, ece_near=0.0, bad_caught_20=1.0))
    assert {answer.answer for answer in verdict.answers} == {"Too few cases to tell"}


@pytest.mark.parametrize(
    ("caught", "error", "answers"),
    [
        (0.2, 0.2, ["No better than chance", "No"]),
        (0.35, 0.08, ["Perhaps: it could be luck", "Roughly"]),  # among 101 cases, chance gives 0.20 ± 0.08
        (0.6, 0.05, ["3.0 times better than chance", "Yes"]),
    ],
)
def test_review_order_and_calibration_are_judged(summary, caught, error, answers):
    verdict = judge(posed(summary, {"lesion": (1, 1, 1)}, bad_caught_20=caught, ece_near=error))
    assert [answer.answer for answer in verdict.answers[1:]] == answers


def test_easy_pixels_do_not_hide_miscalibrated_ones(summary):
    answer = judge(posed(summary, {"lesion": (1, 1, 1)}, middle=0.9, ece_near=0.02)).answers[2]
    assert answer.answer == "Roughly"
    assert "by 40 at" in answer.detail


def test_images_that_made_the_model_answer_nothing_and_the_page_says_so_first(tmp_path, summary):
    good = posed(summary, {"lesion": (1, 1, 1)}, bad_caught_20=0.6, ece_near=0.01)
    assert {answer.tone for answer in judge(good, seen=1).answers} == {"good"}
    assert judge(good, seen=1).cautions[0].startswith("1 of the 101 images helped to make the model")
    verdict = judge(good, seen=101)
    assert {answer.tone for answer in verdict.answers} == {""}
    text = words(write_evaluation(tmp_path, summary, [], {}, [], verdict=verdict))
    assert "but it was made with them 101 of the 101 images helped to make the model" in text


def test_blank_cases_that_raise_the_dice_are_counted():
    blank = CaseScore(dice=1.0, soft_dice=1.0, class_dice={"tool": math.nan})
    missed = CaseScore(dice=0.3, soft_dice=0.3, class_dice={"tool": 0.3})
    records = [Record(f"c{n}", f"g{n}", {"tool": score}, n) for n, score in enumerate([blank] * 3 + [missed] * 2)]
    verdict = judge(summarise(records, 2), records)
    assert "Dice of 0.72" in verdict.headline
    assert verdict.cautions[0].startswith("In 3 of 5 cases") and "other 2, the Dice is 0.30" in verdict.cautions[0]
    assert len(judge(summarise(records[3:], 2), records[3:]).cautions) == len(verdict.cautions) - 1


@pytest.mark.parametrize(
    ("values", "outcome"),
    [
        ([], "No such case"),
        ([0.7, 0.95] * 6, "Held"),
        ([0.6, 0.95] * 6, "Missed, perhaps by chance"),
        ([0.6, 0.65] * 6, "Did not hold"),
    ],
)
def test_a_promise_is_held_to_account(summary, values, outcome):
    check = check_promise("Dice", [(f"g{n}", value) for n, value in enumerate(values)], 0.8, at_most=False)
    assert check.outcome[0] == outcome
    warned = any(f"{outcome.lower()}. Dice" in caution for caution in judge(summary, checks=[check]).cautions)
    assert warned == (outcome not in ("Held", "No such case"))


@pytest.mark.parametrize(("hits", "outcome"), [(27, "Held"), (26, "Missed, perhaps by chance"), (21, "Did not hold")])
def test_a_range_that_covers_less_than_it_says_never_held(hits, outcome):
    values = [(f"g{n}", float(n < hits)) for n in range(30)]
    check = check_promise("Covered", values, 0.9, at_most=False, nominal=True)
    assert check.to_json()["outcome"] == outcome and check.broken == (outcome == "Did not hold")


def test_a_promise_counts_each_group_once():
    check = check_promise("Missed", [("a", 0.0)] * 9 + [("b", 0.4)], 0.1, at_most=True)
    assert (check.found, check.groups, check.broken) == (0.2, 2, True)


def test_the_evaluation_gives_units_corruptions_and_no_estimate_where_there_is_none(tmp_path):
    records = evaluated(["odd", "usual"], RATERS[:1])[0]
    records = [replace(record, measures={"pr": 3.25, "br": 0.5, "br_flat": 0.0625}) for record in records]
    records[0] = replace(records[0], expected_dice=math.nan)
    text = words(write_evaluation(tmp_path, summarise(records, 20), [], {}, [], records))
    assert re.search(r"HD95 \(px\).* PR .* 3\.25 BR .* scores 0\.062\. 0\.500", text)
    assert re.search(r"odd (worst fifth )?2 not estimated", text) and "leave out 1 case" in text
    records[1] = replace(records[1], scores={"lesion": replace(records[1].scores["lesion"], hd95_unit="mm")})
    mixed = summarise(records, 2)
    assert math.isnan(mixed.scores["hd95"]) and "have no mean" in " ".join(judge(mixed, records).cautions)


def test_one_case_with_one_rater_claims_nothing(tmp_path):
    records, views = evaluated(["only"], RATERS[:1])
    text = words(write_evaluation(tmp_path, summarise(records, 20), views, {}, []))
    assert "The model scores a Dice of 1.00 on 1 case" in text
    assert "Each case has one rater" in text
    assert not re.search(r"\b(nan|None|Yes)\b", text)


def test_a_volume_is_compared_on_the_slice_with_the_most_error(tmp_path, summary):
    mask, classes = 2 * box((6, 16, 16), (0, 3), (2, 9), (2, 9)), ("background", "vein", "artery")
    drawn = mask + box(mask.shape, (4, 5), (10, 14), (10, 14))
    drawn[5] = 255
    shown = view("scan", structure(mask, classes=classes, references=iter([("rater-a", drawn)])))
    assert "slice 5 of 6 Model: nothing Raters vein" in words(write_evaluation(tmp_path, summary, [shown], {}, []))


def test_the_audit_marks_the_suspect_mask(tmp_path):
    audit, load = audited(list("abcde"), RATERS)
    path = write_audit(tmp_path, audit, [], load, RATERS)
    assert "first look at 1 suspect mask" in words(path)
    outline = re.search(rf'<path d="M([^"]*)Z" stroke="{SUSPECT}" class="bold"', path.read_text(encoding="utf-8"))
    corners = np.array([point.split(",") for point in outline[1].split()], float)
    assert [corners.min(0).tolist(), corners.max(0).tolist()] == [[4, 43], [16, 60]]  # rows 4 to 21, upside down


def test_the_audit_shows_no_absolute_path_under_any_error(tmp_path):
    audit, load = audited(list("abcde"), RATERS)
    error = replace(audit.structures[0].annotation_errors[0], explanation="It is in /srv/Jane Doe/masks/a.png.")
    audit = replace(audit, structures=(replace(audit.structures[0], annotation_errors=(error,) * 13),))
    text = words(write_audit(tmp_path, audit, [], load, RATERS))
    assert text.count("It is in …/masks/a.png.") == 13 and "Jane" not in text


def test_anonymous_raters_get_no_traits(tmp_path):
    audit, load = audited(list("abcde"), RATERS, anonymous=True)
    text = words(write_audit(tmp_path, audit, [], load, RATERS))
    assert "rater-a" not in text
    assert "Sensitivity" not in text


def test_errors_come_first_even_without_an_audit(tmp_path):
    problems = [Problem("note", "minor", "A note."), Problem("error", "grave", "/srv/x/masks/1.png is lost.", "Mend.")]
    text = words(write_audit(tmp_path, None, problems, {}.__getitem__, ()))
    assert "1 error must be fixed before training" in text
    assert text.index("…/masks/1.png is lost. Mend.") < text.index("A note.")


@pytest.mark.parametrize(
    ("scores", "advice"),
    [
        ([], "not scored"),
        ([math.nan], "not scored"),
        ([0.5], "too few"),
        ([0.2, 0.4, 0.5, 0.6], "longer may help"),
        ([0.2, 0.6, 0.6, 0.6], "whether training for longer would help"),
        ([0.2, 0.6, 0.5, 0.4], "fell after its peak"),
        ([0.5] * 8, "never rose after"),
        ([0.0] * 8, "did not learn to outline anything Don't use this model"),
    ],
)
def test_the_training_page_reads_its_curve(tmp_path, scores, advice):
    history = [{"step": step, "loss": math.inf, "val_soft_dice": score} for step, score in enumerate(scores)]
    text = words(write_training(tmp_path, history, 0))
    assert advice in text
    assert not re.search(r"\b(nan|inf)\b", text)


def test_training_cases_are_not_called_validation_cases(tmp_path):
    text = words(write_training(tmp_path, [{"step": 1, "val_soft_dice": 0.9}], 1, held_out=False))
    assert "0.90 on training cases The study has no validation cases" in text
    assert text.lower().count("validation") == 1


@pytest.mark.parametrize(
    ("gain", "steps", "said"),
    [
        (0.00001, 1, "changed next to nothing on held-out cases Time ran out after 1 step,"),
        (0.3, 200, "raised the reward on held-out cases The weights of step 200"),
    ],
)
def test_the_tuning_page_weighs_its_gain_and_its_time(tmp_path, gain, steps, said):
    history = [{"step": 0, "reward": 3, "dice": 0.8}, {"step": steps, "reward": 3 + gain, "dice": 0.8}]
    assert said in words(write_tuning(tmp_path, history, history[1], "calibration", 0.005, minutes=1))


@pytest.mark.parametrize(("values", "ends"), [((0.8, 0.801), ["0.74", "0.86"]), ((0, 0), ["0.00", "0.10"])])
def test_a_chart_does_not_magnify_a_tiny_gap(values, ends):
    ticks = Chart([Line("", [0, 1], values)], Axis(""), Axis("")).y_ticks
    assert [ticks[0][1], ticks[-1][1]] == ends


def test_a_chart_puts_points_on_their_ticks():
    chart = Chart([Line("", [0, 0.4, 0.5, 1], [0.62, 0.7, math.nan, 0.98])], Axis("", (0, 1), True), Axis(""))
    across, down = ({label: place for place, label in ticks} for ticks in (chart.x_ticks, chart.y_ticks))
    assert list(down) == ["0.6", "0.7", "0.8", "0.9", "1.0"]
    assert chart.lines[0][1][1] == (across["40%"], down["0.7"])
    assert len(chart.lines[0][1]) == 3


def test_the_figure_has_a_row_per_structure_on_fixed_scales():
    shape = (5, 24, 24)
    mask = box(shape, (1, 4), (4, 12), (6, 20))
    vessels = structure(2 * mask, box(shape, (3, 4)), AWKWARD[4], ("background", "vein", "_$\\oops$"))
    figure = plot_case(view(AWKWARD[4], vessels, structure(mask)))
    assert [figure.axes[n].get_title() for n in (0, 4)] == ["$\\oops$, slice 4 of 5", "lesion, slice 2 of 5"]
    assert [panel.images[0].get_clim() for panel in figure.axes[1:4]] == [(0, 1), (0, math.log(3)), (0, 1)]
    outline = figure.axes[4].collections[0].get_segments()[0]
    assert [outline.min(0).tolist(), outline.max(0).tolist()] == [[5.5, 3.5], [19.5, 11.5]]
    assert figure.canvas.manager is None  # pyplot doesn't hold on to it
    assert PIL.Image.open(io.BytesIO(figure_png(figure))).width == 1200


def test_cases_that_lack_the_measure_are_neither_poor_nor_good(tmp_path):
    score = CaseScore(dice=0.55, soft_dice=0.55)
    records = [Record(f"c{n}", f"g{n}", {"organ": score}, -n, measured=math.nan) for n in range(4)]
    acceptance = Acceptance("", True, "Dice against the other raters is below 0.8", frozenset({"c3"}), frozenset())
    summary = summarise(records, 2)
    verdict = judge(summary, records, acceptance=acceptance)
    text = words(write_evaluation(tmp_path, summary, [], {}, [], records, verdict=verdict, acceptance=acceptance))
    assert "25% (1 of 4)" in text and not re.search("poor|Poor|AURC|worst fifth|nan", text)


def test_the_raters_spread_takes_enough_patients_who_had_several_raters():
    lone = CaseScore(dice=0.9, soft_dice=0.9)
    panel = replace(lone, left_out_rater_dice=0.8, left_out_model_dice=0.9)
    records = [Record(f"c{n}", f"g{n % 3}", {"organ": panel}, n) for n in range(30)]
    records += [Record(f"d{n}", f"h{n}", {"organ": lone}, n) for n in range(10)]
    assert judge(summarise(records, 50), records).answers[0].answer == "Too few cases to tell"
