"""`train --from`. The reviewer and the raters are simulated."""

import csv
import logging
import signal

import numpy as np
import pytest
import torch
from studies import REACH, blob, read_rows, save, tiny, write_rows, write_study

import trustseg
from trustseg import InputError, metrics
from trustseg.training.fine_tuning import StartingModel
from trustseg.training.loop import Loop

FROZEN = {"training": {"learning_rate": 1e-12}}


def corrections(folder, count, reach=3.0, origin="corrected", seed=7):
    rng, rows = np.random.default_rng(seed), [["case", "image", "rater", "structure", "mask", "origin"]]
    for number in range(count):
        image, inside = blob(rng)
        paths = (
            save(folder / f"n{number}.png", image),
            save(folder / f"m{number}.png", (inside + reach > 0).astype("u1")),
        )
        rows.append([f"new{number}", paths[0].name, "dana", "ball", paths[1].name, origin])
    return write_rows(folder / "manifest.csv", rows)


@pytest.fixture
def case():
    return blob(np.random.default_rng(99))


def test_heads_are_matched_by_name_and_new_ones_are_added(model_folder, model, case, tmp_path):
    def draw(inside, number):
        rings = (inside > 0).astype(int) + (inside > 4)
        return {("aaron", "ball"): rings, ("small", "ball"): rings, ("aaron", "dot"): inside > 4}

    data = write_study(tmp_path / "data", draw, (4, 2, 0))
    new = trustseg.train(data, tmp_path / "new", start=model_folder, epochs=1, config=FROZEN)
    assert new.structures == ("ball", "dot") and new.plan.input == model.plan.input
    assert new.source.tasks[0].raters == ("aaron", "large", "middle", "small")
    assert new.predict(case[0])["ball"].classes == ("background", "ball", "class 2")
    old_rows = model.source.network.head.weight.view(3, 2, -1)
    rows = new.source.network.head.weight[:12].view(4, 3, -1)[:, :2]
    torch.testing.assert_close(rows, torch.cat([old_rows.mean(0, keepdim=True), old_rows]))
    torch.testing.assert_close(new.source.network.stem[0].weight, model.source.network.stem[0].weight)


def test_a_new_class_on_one_side_ends_the_mirroring(tmp_path):
    def halves(inside, number):
        return {("aaron", "ball"): (inside > 0) * (1 + (np.arange(32) > np.nonzero(inside > 0)[1].mean()))}

    config = tiny(augmentation={"flips": [0, 1], "transpose": True})
    trustseg.train(write_study(tmp_path / "one", splits=(4, 0, 0)), tmp_path / "old", epochs=1, config=config)
    data = write_study(tmp_path / "two", halves, (12, 0, 0))
    plan = trustseg.train(data, tmp_path / "new", start=tmp_path / "old", epochs=1).plan
    assert (plan.augmentation.flips, plan.augmentation.transpose) == ((0,), False)


def test_corrections_alone_teach_every_head_and_back_no_promise(model_folder, model, case, tmp_path, caplog):
    with caplog.at_level(logging.INFO, "trustseg"):
        new = trustseg.train(corrections(tmp_path, 30), tmp_path / "new", start=model_folder, epochs=10)
    before, after, wanted = model.predict(case[0]), new.predict(case[0]), case[1] + 3 > 0
    assert metrics.dice(after.mask, wanted) > metrics.dice(before.mask, wanted) + 0.1
    sizes = {rater: np.count_nonzero(outline) for rater, outline in after.raters.items()}
    assert sizes["small"] < sizes["middle"] < sizes["large"]
    assert all(sizes[rater] > np.count_nonzero(before.raters[rater]) for rater in REACH)
    assert new.assessor.results.groups == 0 and after.outer is None and after.decision == "review"
    rows = read_rows(tmp_path / "new-by-case" / "old-against-new.csv")
    assert len(rows) == 6 and all(float(row["new_dice"]) > float(row["old_dice"]) for row in rows)
    assert "On the same 6 held-out cases" in caplog.text and "worse" not in caplog.text
    assert model.seen < new.seen and "rest on 15 groups, but the new one's can rest on at most 0" in caplog.text


def test_with_the_old_study_its_own_cases_back_the_promises(model_folder, model, study, tmp_path, run):
    more = corrections(tmp_path, 20, reach=0, origin="accepted")
    result = run("train", study, more, "--from", model_folder, "--out", tmp_path / "new", "--epochs", 2)
    assert result.exit_code == 0, result.output
    assert "old model's promises" not in result.output
    new = trustseg.load(tmp_path / "new")
    assert new.provenance["cases"] == {"train": 32 + 20, "choose": 0, "calibrate": 30}
    assert new.assessor.results.groups == 30
    assert {row["case"][0] for row in read_rows(tmp_path / "new-by-case" / "old-against-new.csv")} == {"c"}


def test_it_says_when_the_new_model_is_worse(model_folder, study, tmp_path, caplog):
    with study.open() as file:
        rows = [row for row in csv.reader(file) if row[1] in ("split", "val")]
    val = write_rows(study.with_name("val-only.csv"), rows)
    with caplog.at_level(logging.WARNING, "trustseg"):
        trustseg.train([val, corrections(tmp_path, 8, reach=5)], tmp_path / "new", start=model_folder, epochs=15)
    assert "The new model is worse than the old one" in caplog.text


def test_cases_that_trained_the_old_model_are_not_held_out(model_folder, study, tmp_path):
    with study.open() as file:
        swap = {"train": "val", "val": "train"}
        swapped = [[row[0], swap.get(row[1], row[1]), *row[2:]] for row in csv.reader(file)]
    data = write_rows(study.with_name("swapped.csv"), swapped)
    new = trustseg.train(data, tmp_path / "new", start=model_folder, epochs=1)
    held_out = {int(row["case"][1:]) for row in read_rows(tmp_path / "new-by-case" / "old-against-new.csv")}
    assert held_out == set(range(32, 62)) and new.assessor.results.groups == 30


def test_accepted_masks_are_never_held_out_even_without_from(tmp_path):
    from studies import TINY

    new = trustseg.train(corrections(tmp_path, 120, origin="accepted"), tmp_path / "new", epochs=1, config=TINY)
    assert not new.provenance["held_out"] and new.assessor.results.groups == 0


def test_with_folds_only_new_cases_of_raters_are_held_out(model_folder, study, tmp_path):
    data = [study, corrections(tmp_path, 4)]
    new = trustseg.train(data, tmp_path / "new", start=model_folder, epochs=1, folds=2)
    scored = {row["case"] for row in read_rows(tmp_path / "new-by-case" / "cases.csv")}
    assert scored == {f"c{number}" for number in range(32, 62)} and new.assessor.results.groups == 30
    with pytest.raises(InputError, match="too few groups to hold out"):
        trustseg.train(data[1], tmp_path / "other", start=model_folder, epochs=1, folds=2)


def test_a_stopped_run_resumes_only_with_the_same_start(model_folder, tmp_path, monkeypatch):
    data, step = corrections(tmp_path, 6), Loop._step
    whole = trustseg.train(data, tmp_path / "whole", start=model_folder, epochs=6)

    def stopping(self):
        step(self)
        if self.learner.state.step == 3:
            signal.raise_signal(signal.SIGINT)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Loop, "_step", stopping)
        trustseg.train(data, tmp_path / "new", start=model_folder, epochs=6)
    with pytest.raises(InputError, match="another --from"):
        trustseg.train(data, tmp_path / "new", resume=True)
    resumed = trustseg.train(data, tmp_path / "new", start=model_folder, resume=True)
    torch.testing.assert_close(resumed.source.network.state_dict(), whole.source.network.state_dict())


def test_a_tile_that_the_user_gives_does_not_grow(model_folder):
    start = StartingModel.load(model_folder, torch.device("cpu"))
    assert start.config({})["training"]["tile_growth"] == 2
    assert "tile_growth" not in start.config({"training": {"tile": [16, 16]}})["training"]


def test_a_setting_that_the_weights_do_not_fit_is_named(model_folder, tmp_path):
    with pytest.raises(InputError, match=r"method\.name tms"):
        trustseg.train(corrections(tmp_path, 2), tmp_path / "new", start=model_folder, method="softmax")
