import html
import itertools
import json
import logging
import shutil
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from studies import TINY, by_reach, read_rows, save, tiny, write_study

import trustseg
from trustseg.metrics.confidence import top_label_ece
from trustseg.study.checks.inspection import inspect
from trustseg.study.options import DataOptions
from trustseg.study.roles import assign_roles
from trustseg.trust.calibration import Calibration
from trustseg.tuning.confirmation import Confirmation
from trustseg.tuning.tuner import split_for_tuning
from trustseg.workflows.export import export


def record(folder):
    return json.loads((folder / "model.json").read_text())["provenance"]["tunings"][-1]


def weights(model):
    return np.concatenate([p.detach().numpy().ravel() for p in model.source.network.parameters()])


def as_the_network_gives(model):
    plan = model.source.plan
    plan = plan.model_copy(update={"trust": plan.trust.model_copy(update={"calibrate": False})})
    structures = {name: replace(own, calibration=Calibration()) for name, own in model.assessor.structures.items()}
    trust = replace(model.assessor, structures=structures)
    return replace(model, source=replace(model.source, plan=plan), assessor=trust, settings=plan.trust)


@pytest.fixture(scope="module")
def doubters(tmp_path_factory):
    """Other simulated raters than the model's, who differ far more, so that it is too sure of itself."""

    def draw(inside, number):
        return {(f"other {reach}", "ball"): inside + reach > 0 for reach in (-4, -3, 0, 3, 4)}

    return write_study(tmp_path_factory.mktemp("doubters"), draw, splits=(4, 8, 2), seed=1)


@pytest.fixture
def confirmed(monkeypatch):
    """Every tuning is kept, to show what it did to the weights."""
    helped = Confirmation("helped", "", 1, 1, {}, {})
    monkeypatch.setattr("trustseg.tuning.confirmation.compare", lambda *_: helped)


def test_the_ood_reward_raises_pr_and_br_on_test_cases(run, model_folder, study, tmp_path):
    before = (model_folder / "weights.safetensors").read_bytes()
    options = ("--reward", "ood", "--steps", 40, "--learning-rate", 0.003, "--recipe", "uniform")
    result = run("tune", model_folder, study, *options, "--out", tmp_path / "tuned")
    assert result.exit_code == 0 and "Kept step" in result.output and "PR" in result.output
    scores = []
    for folder in (model_folder, tmp_path / "tuned"):
        assert run("evaluate", folder, study, "--corruptions", "--out", tmp_path / "test").exit_code == 0
        scores.append(json.loads((tmp_path / "test/metrics.json").read_text()))
    old, new = scores
    assert new["pr"] > 1.2 * old["pr"] and new["br"] > old["br"] and new["dice"] > old["dice"] - 0.01
    assert new["br_flat"] == 1 / 16 and new["seconds_per_image"] > 0
    assert (model_folder / "weights.safetensors").read_bytes() == before
    trusts = [json.loads((folder / "model.json").read_text())["trust"] for folder in (model_folder, tmp_path / "tuned")]
    assert trusts[0]["structures"]["ball"]["calibration"] != trusts[1]["structures"]["ball"]["calibration"]
    assert [row["step"] for row in read_rows(tmp_path / "tuned/tuning.csv")] == ["0", "8", "16", "24", "32", "40"]
    assert (tmp_path / "tuned/report.html").read_text().count("Tuning step") == 2


def test_by_default_the_ood_reward_changes_the_epistemic_map_alone(model, study, tmp_path):
    tuned = trustseg.tune(model, study, tmp_path / "tuned", reward="ood", steps=100, learning_rate=0.01)
    before, after = (record(tmp_path / "tuned")[when] for when in ("before", "after"))
    assert after["pr"] > 2 * before["pr"] and after["br"] > 1.3 * before["br"]
    export(tmp_path / "tuned", tmp_path / "exported")
    again = trustseg.tune(tuned, study, tmp_path / "again", reward="ood", steps=1)
    assert record(tmp_path / "again")["before"]["br"] == pytest.approx(after["br"], rel=1e-3)
    assert np.array_equal(weights(again), weights(model))
    image = study.parent / "images/c00.png"
    old, new = model.predict(image), tuned.predict(image)
    assert new.aleatoric == pytest.approx(old.aleatoric, abs=1e-5)
    assert 0 < new.epistemic.min() <= new.epistemic.max() <= 1 and new.epistemic.mean() < old.epistemic.mean()
    assert new.novelty_map == pytest.approx(old.novelty_map, abs=1e-3)
    for folder in ("tuned", "exported"):
        assert trustseg.load(tmp_path / folder).predict(image).epistemic == pytest.approx(new.epistemic, abs=1e-4)


@pytest.mark.usefixtures("confirmed")
def test_a_training_case_is_never_held_out_and_a_branch_that_goes_stale_is_warned_of(model, study, tmp_path, caplog):
    caplog.set_level("INFO", "trustseg")
    tuned = trustseg.tune(model, study, tmp_path / "first", reward="ood", steps=1)
    assert "Moved from val" not in caplog.text and "undoes" not in caplog.text
    moved = shutil.copytree(study.parent, tmp_path / "study") / study.name
    lines = moved.read_text().splitlines()
    moved.write_text("\n".join(line.replace("train", "val") if "c00" in line else line for line in lines))
    assert trustseg.tune(tuned, moved, tmp_path / "second", steps=1).source.ood_branch
    assert "Moved from val to training: 1 case" in caplog.text and "undoes" not in caplog.text
    assert trustseg.tune(tuned, moved, tmp_path / "third", recipe="direct", steps=1).source.ood_branch is None
    assert "undoes" in caplog.text


@pytest.mark.usefixtures("confirmed")
def test_each_recipe_calibrates_towards_the_votes_in_its_own_way(model, doubters, tmp_path):
    before, found = weights(model), {}
    for recipe, rate in (("direct", 1e-3), ("fisher", 3e-4), ("uniform", 1e-3), ("coded", 1e-2)):
        tuned = trustseg.tune(model, doubters, tmp_path / recipe, recipe=recipe, steps=15, learning_rate=rate)
        assert record(tmp_path / recipe)["after"]["ece_top"] < record(tmp_path / recipe)["before"]["ece_top"]
        found[recipe] = np.abs(weights(tuned) - before)
    assert np.array_equal(weights(model), before)
    assert np.count_nonzero(found["coded"]) <= 6 * (8 + 1)  # the last convolution
    shares = {recipe: np.sort(moves)[-len(moves) // 20 :].sum() / moves.sum() for recipe, moves in found.items()}
    assert shares["fisher"] > 2 * shares["uniform"]


def test_the_kl_penalty_holds_the_model_back(model, study, tmp_path):
    options = {"reward": "ood", "recipe": "uniform", "steps": 10, "learning_rate": 0.002}
    for name, weight in (("loose", 0), ("firm", 10)):
        trustseg.tune(model, study, tmp_path / name, kl_weight=weight, **options)
    loose, firm = ([float(row["reward"]) for row in read_rows(tmp_path / n / "tuning.csv")] for n in ("loose", "firm"))
    assert loose[-1] - loose[0] > 2 * abs(firm[-1] - firm[0])


@pytest.mark.usefixtures("confirmed")
def test_test_cases_play_no_part(model, doubters, tmp_path):
    shutil.copytree(doubters.parent, tmp_path / "changed")
    for number, case in enumerate(("c12", "c13")):
        save(tmp_path / f"changed/images/{case}.png", np.eye(32, k=number, dtype=np.uint8))
        save(tmp_path / f"changed/masks/ball/other 4/{case}.png", np.eye(32, dtype=np.uint8))
    for name, data in (("a", doubters), ("b", tmp_path / "changed/study.csv")):
        trustseg.tune(model, data, tmp_path / name, steps=5)
    assert record(tmp_path / "a")["after"]["step"] > 0
    assert (tmp_path / "a/weights.safetensors").read_bytes() == (tmp_path / "b/weights.safetensors").read_bytes()


@pytest.mark.parametrize("reward", ["calibration", "ood"])
def test_no_group_both_tunes_and_judges_or_backs_a_guarantee(study, reward):
    roles = assign_roles(inspect(study, DataOptions()).study)
    parts = [{case.group for case in cases} for cases in (*split_for_tuning(roles, reward), roles.calibrate)]
    assert all(parts) and len(set().union(*parts)) == sum(map(len, parts))


@pytest.mark.usefixtures("confirmed")
def test_part_of_a_change_is_kept_if_all_of_it_costs_dice(model, doubters, tmp_path, monkeypatch):
    before, moves = weights(model), []

    def judge(source, cache, reward):
        """The reward grows with the change, and Dice holds up to 60% of the first one."""
        moves.append(np.abs(np.concatenate([p.detach().numpy().ravel() for p in source.network.parameters()]) - before))
        return {
            "reward": moves[-1].sum(),
            "dice": 0.9 - 0.1 * (len(moves) > 1 and moves[-1].sum() > 0.6 * moves[1].sum()),
        }

    monkeypatch.setattr("trustseg.tuning.tuner.judge", judge)
    tuned = trustseg.tune(model, doubters, tmp_path / "out", recipe="direct", steps=1, learning_rate=0.01)
    assert np.abs(weights(tuned) - before) == pytest.approx(moves[1] / 2, abs=1e-6)
    assert record(tmp_path / "out")["after"]["share"] == 0.5 and "50%" in (tmp_path / "out/report.html").read_text()


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_the_old_weights_stay_if_held_out_cases_get_worse(model, doubters, tmp_path, caplog):
    with caplog.at_level(logging.WARNING, "trustseg"):
        tuned = trustseg.tune(model, doubters, tmp_path / "out", recipe="uniform", steps=5, learning_rate=50)
    assert "kept as they were" in caplog.text and np.array_equal(weights(tuned), weights(model))
    assert "didn't help" in html.unescape((tmp_path / "out/report.html").read_text())


def test_a_tuning_that_held_out_groups_confirm_is_kept(model, doubters, tmp_path):
    uncalibrated = as_the_network_gives(model)
    tuned = trustseg.tune(uncalibrated, doubters, tmp_path / "out", steps=15, learning_rate=0.1)
    assert record(tmp_path / "out")["confirmation"]["outcome"] == "helped"
    assert "helped on held-out groups" in (tmp_path / "out/report.html").read_text()
    image = doubters.parent / "images/c12.png"
    masks = np.stack([Image.open(path) for path in doubters.parent.glob("masks/ball/*/c12.png")])
    old, new = (top_label_ece(one.predict(image).maps["ball"].probability, masks) for one in (uncalibrated, tuned))
    assert new < 0.7 * old


@pytest.mark.parametrize(
    ("fault", "outcome", "said"),
    [
        ("the held-out groups' raters agree", "no gain", "gained nothing"),
        ("val is one video", "too alike", "nearly the same picture"),
        ("val is small", "too few", "too small"),
    ],
)
def test_a_gain_that_is_not_confirmed_leaves_the_model_as_it_was(
    model, doubters, tmp_path, caplog, fault, outcome, said
):
    data = shutil.copytree(doubters.parent, tmp_path / "study") / doubters.name
    _, held_out = split_for_tuning(assign_roles(inspect(data, DataOptions()).study), "calibration")
    if outcome == "no gain":
        for case, rater in itertools.product(held_out, ("-4", "-3", "3", "4")):
            shutil.copy(data.parent / f"masks/ball/other 0/{case.name}.png", data.parent / f"masks/ball/other {rater}")
    elif outcome == "too alike":
        for number in range(5, 12):
            frame = np.array(Image.open(data.parent / "images/c04.png"))
            frame[0, number] += 1
            save(data.parent / f"images/c{number:02}.png", frame)
    else:
        data.write_text("".join(line for line in data.read_text().splitlines(True) if "c11" not in line))
    old = as_the_network_gives(model) if outcome == "no gain" else model
    caplog.set_level("INFO")
    trustseg.tune(old, data, tmp_path / "out", steps=5, learning_rate=0.1)
    rewards = [float(row["reward"]) for row in read_rows(tmp_path / "out/tuning.csv")]
    assert rewards[-1] > rewards[0] and record(tmp_path / "out")["confirmation"]["outcome"] == outcome, fault
    assert said in caplog.text and said in (tmp_path / "out/report.html").read_text() and "Kept step" not in caplog.text
    new, image = trustseg.load(tmp_path / "out"), data.parent / "images/c12.png"
    assert np.array_equal(weights(new), weights(old)) and new.promises() == old.promises()
    assert new.predict(image).probability == pytest.approx(old.predict(image).probability, abs=1e-5)


@pytest.mark.parametrize("method", ["edl-mv", "natpn"])
@pytest.mark.usefixtures("confirmed")
def test_the_default_recipe_changes_how_sure_a_head_is_and_not_its_mask(doubters, tmp_path, method):
    old = trustseg.train(doubters, tmp_path / "old", method=method, epochs=30, config=tiny(trust={"calibrate": False}))
    trustseg.tune(old, doubters, tmp_path / "new", steps=5)
    before, after = (m.predict(doubters.parent / "images/c12.png") for m in (old, trustseg.load(tmp_path / "new")))
    assert np.abs(after.probability - before.probability).max() > 1e-3
    assert np.array_equal(*(one.maps["ball"].probability.argmax(0) for one in (before, after)))


def test_volumes_with_three_classes_one_rater_and_two_structures(tmp_path):
    def draw(inside, number):
        layers = {("one", "layers"): np.where(inside > -6, (inside > 0) * 1 + (inside > 2), 255)}
        return layers | ({("one", "ball"): by_reach(inside, number)["large", "ball"]} if number % 3 else {})

    study = write_study(tmp_path, draw, splits=(4, 4, 0), shapes=((16, 16, 12),), ending=".nii.gz")
    model = trustseg.train(study, tmp_path / "model", epochs=4, config=tiny(training={"batch": 2}), ignore=255)
    for reward in ("calibration", "ood"):
        model = trustseg.tune(model, study, tmp_path / reward, reward=reward, steps=2)
        assert len({row["reward"] for row in read_rows(tmp_path / reward / "tuning.csv")}) == 3
    assert trustseg.load(tmp_path / "ood").predict(tmp_path / "images/c00.nii.gz")["layers"].mask.shape == (16, 16, 12)


@pytest.mark.parametrize(
    ("options", "said"),
    [
        (["--reward", "magic"], "'calibration' or 'ood'"),
        (["--reward", "ood", "--recipe", "coded"], "neither the ood reward"),
        (["--recipe", "branch"], "only the ood reward"),
        (["--reward", "ood", "--recipe", "scale"], "only the calibration reward"),
        (["--steps", 1, "--minutes", 1], "not both"),
        (["--kl-weight", -1], "kl_weight"),
    ],
)
def test_bad_options(run, model_folder, study, tmp_path, options, said):
    result = run("tune", model_folder, study, "--out", tmp_path / "out", *options)
    assert result.exit_code == 2 and said in result.output and not (tmp_path / "out").exists()


def test_a_time_limit_that_allows_one_step_is_said_and_recorded(model, doubters, tmp_path, monkeypatch, caplog):
    caplog.set_level("INFO")
    ticks = itertools.count(1000)
    monkeypatch.setattr("time.monotonic", lambda: next(ticks))
    trustseg.tune(model, doubters, tmp_path, minutes=0.1, learning_rate=1e-7)
    kept = record(tmp_path)
    assert (kept["steps_taken"], kept["out_of_time"], kept["negligible"]) == (1, True, True)
    assert "Time ran out after 1 step" in caplog.text and "100 steps need about --minutes" in caplog.text


def test_what_cannot_be_tuned(model_folder, study, tmp_path):
    with pytest.raises(trustseg.InputError, match="already holds a model"):
        trustseg.tune(model_folder, study, model_folder)
    small = write_study(tmp_path, splits=(4, 1, 0), seed=1)
    with pytest.raises(trustseg.InputError, match="two or more groups"):
        trustseg.tune(model_folder, small, tmp_path / "out")
    softmax = trustseg.train(small, tmp_path / "softmax", method="softmax", epochs=1, config=TINY)
    with pytest.raises(trustseg.InputError, match="no evidence"):
        trustseg.tune(softmax, small, tmp_path / "out")


def test_a_refused_tuning_returns_a_model_that_predicts_as_its_folder_does(model_folder, study, tmp_path):
    tuned, image = trustseg.tune(model_folder, study, tmp_path, steps=1), study.parent / "images/c00.png"
    assert record(tmp_path)["confirmation"]["outcome"] != "helped"
    assert np.array_equal(tuned.predict(image).probability, trustseg.load(tmp_path).predict(image).probability)
