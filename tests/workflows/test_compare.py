import html
import json
import shutil
from functools import partial

import numpy as np
import pytest
from studies import REACH, TINY, read_rows, save, tiny, write_rows, write_study

import trustseg
from trustseg import InputError
from trustseg.inference.trust_fitting import AssessorFitter
from trustseg.metrics import paired
from trustseg.metrics.summary import summarise
from trustseg.report.comparison import page as comparison
from trustseg.runtime.hardware import Hardware
from trustseg.training.cache import Cache
from trustseg.training.loop import Loop
from trustseg.workflows import studies
from trustseg.workflows.compare import training as runs
from trustseg.workflows.compare.rows import read_rows as typed_rows
from trustseg.workflows.compare.run import compare

DIVERGES = "softmax:training.learning_rate=1e30"
ROWS = ["tms", "tms:fusion=weighted:trust.order=patch_score", DIVERGES, "ensemble:members=2"]


def two_structures(inside, number):
    return {
        (rater, name): inside + reach > depth
        for rater, reach in REACH.items()
        for name, depth in (("disc", 0), ("cup", 3))
    }


def counted(patch, owner, name):
    calls, real = [], getattr(owner, name)
    patch.setattr(owner, name, lambda *args, **kwargs: calls.append(args) or real(*args, **kwargs))
    return calls


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_study(tmp_path_factory.mktemp("compared"), two_structures, splits=(8, 2, 4))


@pytest.fixture(scope="module")
def done(data):
    """A finished comparison, its rows, and how often it checked, decoded and trained."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(paired, "REPEATS", 20)
        calls = [counted(patch, *what) for what in ((studies, "inspect"), (Cache, "__init__"), (Loop, "run"))]
        rows = compare(data, ",".join(ROWS), data.parent / "out", epochs=4, config=TINY).rows
    return data.parent / "out", {row["method"]: row for row in rows}, [len(own) for own in calls]


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    monkeypatch.setattr(paired, "REPEATS", 20)
    monkeypatch.setattr(comparison, "_write_figures", lambda *args: [])


@pytest.fixture
def copy(done, tmp_path):
    return shutil.copytree(done[0], tmp_path / "out")


def model_of(out, label, run="seed-0"):
    return out / "runs" / json.loads((out / "comparison.json").read_text())["rows"][label]["folder"] / run / "model"


def test_the_table_holds_what_evaluate_finds_for_each_model(done, data, run, tmp_path, monkeypatch):
    monkeypatch.setattr("trustseg.workflows.evaluate.results.summarise", partial(summarise, repeats=2))
    table = read_rows(done[0] / "results.csv")
    assert [row["method"] for row in table] == ROWS and list(table[0])[:3] == ["method", "soft_dice", "soft_dice_sd"]
    assert run("evaluate", model_of(done[0], ROWS[1]), data, "--out", tmp_path).exit_code == 0
    metrics = json.loads((tmp_path / "metrics.json").read_text())
    for key in set(paired.HIGHER_IS_BETTER) - {"seconds_per_image"}:
        assert float(table[1][key]) == pytest.approx(metrics[key], abs=1e-6), key
    assert float(table[1]["cup/soft_dice"]) == pytest.approx(metrics["structures"]["cup"]["soft_dice"], abs=1e-6)
    assert float(table[1]["seconds_per_image"]) > 0
    assert {row["metric"] for row in read_rows(done[0] / "paired.csv")} == set(paired.HIGHER_IS_BETTER)
    maps = {f"{kind}-{name}" for kind in ("predictions", "uncertainty") for name in ("disc", "cup")}
    assert {path.stem for path in (done[0] / "figures").iterdir()} == {"metrics", "referral", *maps}


def test_rows_share_the_check_the_decoding_and_where_they_can_the_training(done):
    out, _, calls = done
    assert calls == [1, 2, 3]  # one cache for train and one for val
    first, second = (json.loads((model_of(out, label) / "model.json").read_text()) for label in ROWS[:2])
    assert (first["plan"]["method"]["fusion"], second["plan"]["method"]["fusion"]) == ("pooled", "weighted")
    assert first["weights_sha256"] == second["weights_sha256"]
    assert first["trust"]["structures"]["cup"]["calibration"] != second["trust"]["structures"]["cup"]["calibration"]


@pytest.mark.parametrize("step", [1, -1])
def test_a_row_that_learns_presence_shares_no_training_with_those_that_cannot(data, tmp_path, monkeypatch, step):
    trainings = counted(monkeypatch, Loop, "run")
    methods = ["tms", "tms:fusion=weighted", "tms:sampling=dirichlet"][::step]
    rows = compare(data, methods, tmp_path, epochs=1, config=tiny(method={"presence": True})).rows
    assert [row["failed"] for row in rows] == [0, 0, 0] and len(trainings) == 2


def test_an_ensemble_has_the_budget_for_each_member_and_a_diverged_run_is_marked(done):
    out, rows, _ = done
    assert (rows[ROWS[3]]["budget"], rows[ROWS[3]]["steps"]) == ("4 epochs per member", rows["tms"]["steps"])
    assert (rows[DIVERGES]["seeds"], rows[DIVERGES]["failed"]) == (0, 1) and np.isnan(rows[DIVERGES]["soft_dice"])
    for name in ("results.md", "results.tex", "report.html"):
        text = (out / name).read_text(encoding="utf-8")
        assert text.count("(budget per member, of 2)") == text.count("(failed)") == 5


def test_minutes_are_given_to_each_member_with_the_data_already_decoded(data, tmp_path, monkeypatch):
    order = []

    def train(study, plan, folder, device, clock, *others, decoded, reserve):
        order.append((plan.method.name, clock.budget, reserve, len(decoded[0])))
        raise InputError("Stopped here.")

    monkeypatch.setattr(runs, "run_training", train)
    compare(data, "softmax,ensemble:members=3", tmp_path, minutes=2, config=TINY)
    assert order == [("softmax", 120, 18, 8), ("ensemble", 360, 54, 8)]


def test_a_method_that_is_slow_to_calibrate_loses_no_training_time(data, tmp_path, monkeypatch):
    reserves = []

    def run(loop):
        reserves.append(loop.reserve)
        raise InputError("Stopped here.")

    seconds = iter([0.01, 500.0])
    monkeypatch.setattr(AssessorFitter, "estimate_seconds", lambda *_: [next(seconds)] * 2)
    monkeypatch.setattr(Loop, "run", run)
    compare(data, "softmax,tms", tmp_path, minutes=2, config=TINY)
    assert reserves == [18, 18]


def test_tables_are_remade_without_models_and_seeds_are_added(done, copy, data, monkeypatch):
    for model in copy.glob("runs/*/*/model"):
        shutil.rmtree(model)
    trainings = counted(monkeypatch, Loop, "run")
    rows = compare(data, "tms", copy, epochs=4, seeds=2, config=TINY).rows
    assert len(trainings) == 1 and [row["seeds"] for row in rows] == [2, 1, 0, 1]
    assert rows[3]["aurc"] == done[1][ROWS[3]]["aurc"]
    first = done[1]["tms"]["ncc"]  # after so few steps no seed draws anything, so their Dice is the same
    assert rows[0]["ncc_sd"] == pytest.approx(abs(rows[0]["ncc"] - first) * 2**0.5) != 0


def test_a_comparison_goes_on_with_its_own_plan_on_another_machine(data, tmp_path, monkeypatch):
    config = {"network": TINY["network"]}
    for threads, methods in ((1, "softmax"), (4, "softmax,tms,edl-mv:training.batch=2")):
        monkeypatch.setattr("trustseg.training.run.describe", lambda _, count=threads: Hardware(False, "fp32", count))
        compare(data, methods, tmp_path, epochs=1, folds=2, config=config)
    for fold in ("seed-0-fold-1", "seed-0-fold-2"):
        first, *later = (trustseg.load(model_of(tmp_path, row, fold)).source.plan for row in methods.split(","))
        assert [plan.training for plan in later] == [first.training, first.with_training(batch=2).training]


def test_another_split_is_scored_with_the_same_models(copy, data, monkeypatch):
    trainings = counted(monkeypatch, Loop, "run")
    (row,) = compare(data, "tms", copy, epochs=4, split="val", config=TINY).rows
    assert row["split"] == "val" and not trainings and "flatters" in (copy / "results.md").read_text(encoding="utf-8")


def test_a_stopped_training_goes_on_from_its_checkpoint(done, data, tmp_path, monkeypatch):
    def stop(stage, share, detail):
        if stage == "Training":
            raise KeyboardInterrupt

    steps = counted(monkeypatch, Loop, "_step")
    with pytest.raises(KeyboardInterrupt):
        compare(data, "tms", tmp_path, epochs=4, config=TINY, progress=stop)
    (row,) = compare(data, "tms", tmp_path, epochs=4, config=TINY).rows
    assert len(steps) == row["steps"] and row["soft_dice"] == pytest.approx(done[1]["tms"]["soft_dice"], abs=1e-5)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"epochs": 5}, "training.epochs was 4 and is now 5"),
        ({"epochs": None, "minutes": 1}, "training.minutes was null and is now 1"),
        ({"folds": 2}, "--folds was null and is now 2"),
        ({"config": tiny(training={"batch": 4})}, "training.batch was 8 and is now 4"),
        ({"reading": {"raters": "anonymous"}}, "doesn't hold the cases"),
    ],
)
def test_other_settings_are_refused(copy, data, changes, message):
    before = (copy / "comparison.json").read_bytes()
    with pytest.raises(InputError, match=message):
        compare(data, "tms", copy, **{"epochs": 4, "config": TINY} | changes)
    assert (copy / "comparison.json").read_bytes() == before


def test_a_study_may_move_but_not_change(copy, data, tmp_path):
    moved = shutil.copytree(data.parent, tmp_path / "moved", ignore=shutil.ignore_patterns("out")) / data.name
    assert len(compare(moved, "tms", copy, epochs=4, config=TINY).rows) == 4
    save(moved.parent / "masks/cup/small/c13.png", np.zeros((32, 32), np.uint8))
    with pytest.raises(InputError, match="doesn't hold the cases"):
        compare(moved, "tms", copy, epochs=4, config=TINY)


def test_damaged_scores_are_named(copy, data):
    (model_of(copy, "tms").parent / "test-scores.json.gz").write_bytes(b"cut")
    with pytest.raises(InputError, match=r"test-scores\.json\.gz is damaged"):
        compare(data, "tms", copy, epochs=4, config=TINY)


def test_folds_score_every_case_once_with_a_model_that_never_saw_it(data, tmp_path, monkeypatch):
    scored, real = [], runs.score_cases
    monkeypatch.setattr(runs, "score_cases", lambda *args: (scored.append(case) or case for case in real(*args)))
    (row,) = compare(data, "softmax", tmp_path, epochs=1, folds=2, config=TINY).rows
    assert sorted(case.record.case for case in scored) == [f"c{number:02}" for number in range(14)]
    assert not any(case.seen for case in scored)
    assert row["soft_dice"] == pytest.approx(np.mean([case.record.soft_dice for case in scored]))


def test_folds_overrule_a_group_that_the_study_has_in_two_splits(tmp_path):
    study = write_study(tmp_path / "study", splits=(6, 2, 2))
    rows = [row | {"group": int(row["case"][1:]) % 5} for row in read_rows(study)]
    write_rows(study, [list(rows[0]), *(row.values() for row in rows)])
    with pytest.raises(InputError, match="The group"):
        compare(study, "softmax", tmp_path / "as split", epochs=1, config=TINY)
    (row,) = compare(study, "softmax", tmp_path / "in folds", epochs=1, folds=2, config=TINY).rows
    assert 0 <= row["soft_dice"] <= 1


@pytest.mark.parametrize(
    ("row", "unread"),
    [
        ("prob-unet:kl_weight=1", "method.kl_weight"),
        ("mose:dice_weight=0:loss=paper", "method.loss, method.dice_weight"),
        ("tab:dice_weight=0:loss=likelihood", None),
        ("edl-mv:kl_weight=1", None),
    ],
)
def test_a_setting_that_the_method_does_not_read_gets_a_warning(row, unread, caplog):
    typed_rows(row, {})
    expected = f"The method {row.partition(':')[0]} doesn't use {unread}, and runs the same without."
    assert caplog.messages == ([expected] if unread else [])


def test_the_command_takes_volumes_and_a_config_file_and_says_when_there_is_no_test_split(run, tmp_path):
    study = write_study(tmp_path / "study", splits=(4, 2, 0), shapes=((16, 16, 16),), ending=".nii.gz")
    (tmp_path / "small.json").write_text(json.dumps(tiny(training={"batch": 2}, method={"name": "softmax"})))
    words = ("compare", study, "--methods", tmp_path / "small.json", "--epochs", 1, "--out", tmp_path / "out")
    result = run(*words)
    assert result.exit_code == 0 and "no test split, so val is scored" in result.output
    assert [(row["method"], row["split"]) for row in read_rows(tmp_path / "out/results.csv")] == [("small", "val")]
    assert trustseg.load(model_of(tmp_path / "out", "small")).predict(study.parent / "images/c00.nii.gz").mask.ndim == 3
    (tmp_path / "small.json").write_text(json.dumps(TINY))
    result = run(*words)
    assert result.exit_code == 2 and "The row 'small'" in result.output and "training.batch was 2" in result.output


def test_rows_are_read_as_typed():
    first, second = typed_rows("ldu:training.learning_rate=4e-3:network.widths=[8,16], edl-mv:targets=staple", {})
    assert first.config["training"] == {"learning_rate": 0.004} and first.config["network"] == {"widths": (8, 16)}
    assert (second.label, second.config) == (
        "edl-mv:targets=staple",
        {"method": {"name": "edl-mv", "targets": "staple"}},
    )


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["tms,sofmax"], "There is no method 'sofmax'"),
        (["tms,tms"], "Two rows are called 'tms'"),
        ([" , "], "names no method"),
        (["tms,tms:fusoin=weighted"], "Did you mean method.fusion?"),
        (["tms,tms:fusion=best"], "method.fusion can't be 'best'"),
        (["tms,tms:weighted"], "in place of key=value"),
        (["tms,tms:network.widths=[8"], "no readable value"),
        (["tms,tms:members=3"], "has no setting method.members"),
        (["tms,tms:training.epochs=9"], "all rows have the same data, budget and seeds"),
        (["tms,absent.yaml"], "There is no file absent.yaml"),
        (["tms,softmax:fusion=weighted"], "Remove fusion from the row"),
        (["tms,tms:training.patch=[8,8,8]"], "The row 'tms:training.patch=[8,8,8]' can't be run"),
        (["tms", "--seeds", 0], "--seeds can't be 0"),
        (["tms", "--folds", 1], "--folds can't be 1"),
        (["tms", "--folds", 2, "--split", "val"], "Drop --split"),
        (["tms", "--split", "calibration"], "no cases to score in the split 'calibration'"),
    ],
)
def test_bad_rows_and_options_are_refused_before_any_training(run, data, tmp_path, words, message):
    (tmp_path / "tiny.json").write_text(json.dumps(TINY))
    result = run("compare", data, "--out", tmp_path / "out", "--config", tmp_path / "tiny.json", "--methods", *words)
    assert result.exit_code == 2 and message in result.output and not (tmp_path / "out/runs").exists()


def test_the_page_has_the_warnings_of_the_terminal_also_when_it_is_made_again(tmp_path, caplog):
    data = write_study(tmp_path / "data", splits=(4, 0, 2))
    compare(data, "softmax:kl_weight=0.5", tmp_path / "out", epochs=1, config=TINY)
    warned = {record.getMessage()[:30] for record in caplog.records if record.levelname == "WARNING"}
    page = compare(data, "softmax:kl_weight=0.5", tmp_path / "out", epochs=1, config=TINY).report.read_text("utf-8")
    assert len(warned) >= 2 and [text for text in warned if text not in html.unescape(page)] == []
