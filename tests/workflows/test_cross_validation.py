"""`train --folds`."""

import json
import shlex
import signal
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import yaml
from launches import launch
from safetensors.torch import load_file
from studies import read_rows, tiny, write_study

import trustseg
from trustseg.inference.trust_fitting import AssessorFitter
from trustseg.training import loop
from trustseg.training.checkpoint import read_checkpoint
from trustseg.workflows.train import train_with

CONFIG = tiny(training={"epochs": 15, "folds": 2, "ship": "folds"}, network={"widths": [6, 8]})
pytestmark = pytest.mark.usefixtures("few_repeats")


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    """Five patients with two cases each, and two more cases that are set aside for testing."""
    path = write_study(tmp_path_factory.mktemp("small"), splits=(8, 2, 2))
    header, *rows = path.read_text().splitlines()
    path.write_text("\n".join([f"{header},group", *(f"{row},p{int(row[1:3]) // 2}" for row in rows)]))
    (path.parent / "plan.yaml").write_text(yaml.safe_dump(CONFIG))
    return path


@pytest.fixture(scope="module", params=["folds", "one"])
def trained(request, small, tmp_path_factory):
    """With the cases that each network took steps on, and those that it was scored on."""
    out, learned, scored = tmp_path_factory.mktemp("folds") / "model", {}, {}
    training_batch, rated = loop.training_batch, AssessorFitter._rated

    def mark(source):
        return float(next(source.network.parameters()).detach().sum())

    def run(self, whole=loop.Loop.run):
        names = set()
        patch.setattr(loop, "training_batch", lambda *a: (names.update((b := training_batch(*a)).names), b)[1])
        whole(self)
        learned[mark(self.learner.source)] = names

    def noted(self, source, cases):
        for loaded, case in rated(self, source, cases):
            scored.setdefault(mark(source), set()).add(loaded.case.name)
            yield loaded, case

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(loop.Loop, "run", run)
        patch.setattr(AssessorFitter, "_rated", noted)
        model = trustseg.train(small, out, config=CONFIG, ship=request.param)
    return SimpleNamespace(out=out, model=model, ship=request.param, learned=learned, scored=scored)


def test_every_case_trains_and_no_network_scores_a_group_that_it_trained_on(trained):
    pooled = {f"c{number:02}" for number in range(10)}
    assert len(trained.learned) == (2 if trained.ship == "folds" else 3) and len(trained.scored) == 2
    assert set.union(*trained.learned.values()) == set.union(*trained.scored.values()) == pooled
    for network, names in trained.scored.items():
        patients = [{int(name[1:]) // 2 for name in own} for own in (names, trained.learned[network])]
        assert not set.intersection(*patients)
    assert (pooled in trained.learned.values()) == (trained.ship == "one")


def test_the_folder_holds_the_evaluation_out_of_fold_and_a_model_that_says_what_it_is(trained, small):
    folder, model = trained.out / "cross-validation", trustseg.load(trained.out)
    metrics = json.loads((folder / "metrics.json").read_text())
    assert (metrics["cases"], metrics["groups"], metrics["split"]) == (10, 5, "out of fold") and metrics["dice"] > 0.7
    assert metrics["expected_dice_coverage"] is None  # each group is judged by four, too few for an interval
    assert (
        len(read_rows(trained.out.with_name("model-by-case") / "cases.csv")) == 10
        and (folder / "report.html").is_file()
    )
    assert not (trained.out / "folds").exists()
    page = (trained.out / "report.html").read_text(encoding="utf-8")
    assert f"reached a Dice of {metrics['dice']:.2f}" in page and 'href="cross-validation/report.html"' in page
    assert "Fold 2" in page and ("All cases" in page) == (trained.ship == "one") and "chose the model" not in page
    assert ("their mean" if trained.ship == "folds" else "one more network") in " ".join(model.promises(max_miss=0.2))
    results = [own.predict(small.parent / "images/c10.png") for own in (model, trained.model)]
    np.testing.assert_allclose(*(result.probability for result in results), atol=1e-5)


@pytest.mark.parametrize("trained", ["folds"], indirect=True)
def test_a_stopped_run_resumes_to_the_same_weights(trained, small, tmp_path):
    def stop(stage, share, detail):
        if stage == "Fold 2 of 2" and share > 0.4:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train_with(small, tmp_path, CONFIG, progress=stop)
    with pytest.raises(trustseg.InputError, match="has not finished"):
        trustseg.load(tmp_path)
    with pytest.raises(trustseg.InputError, match="Resume with the same data"):
        trustseg.train(small, tmp_path, resume=True, raters="anonymous")
    trustseg.train(small, tmp_path, resume=True)
    torch.testing.assert_close(*(load_file(folder / "weights.safetensors") for folder in (trained.out, tmp_path)))


@pytest.mark.parametrize("trained", ["folds"], indirect=True)
def test_two_processes_go_on_after_a_kill_and_the_next_steps_run(trained, small, tmp_path, run, monkeypatch):
    words = ["train", small, "--out", tmp_path / "model", "--config", small.parent / "plan.yaml"]
    kill = 1, "trustseg.training.loop.seed_step", 8, [signal.SIGKILL]
    left, killed = launch(tmp_path, 2, "launched_jobs:command", words, kill)
    assert (left.code, killed.code) == (2, -9) and "--resume" in left.output, left.output
    assert 0 < read_checkpoint(tmp_path / "model/folds/2").notes["tally"]["progress"] < 1
    (ended,) = launch(tmp_path, 1, "launched_jobs:under_torchrun", 2, [*words, "--resume"])
    assert ended.code == 0 and ended.output.count("The model is in") == 1, ended.output
    weights = (load_file(folder / "weights.safetensors") for folder in (trained.out, tmp_path / "model"))
    networks = [{name: own[name] for name in own if name.startswith("network.")} for own in weights]
    torch.testing.assert_close(*networks, atol=0.02, rtol=0.02)  # the number of threads may differ
    monkeypatch.chdir(tmp_path)
    steps = [shlex.split(line)[1:] for line in ended.output.splitlines() if line.startswith("  trustseg ")]
    assert [(step[0], run(*step).exit_code) for step in steps] == [("evaluate", 0), ("predict", 0)]
    assert json.loads((tmp_path / "evaluation/metrics.json").read_text())["seen_cases"] == 0


@pytest.mark.parametrize("trained", ["folds"], indirect=True)
def test_it_exports_and_other_commands_say_what_they_cant_do_with_it(trained, small, tmp_path, run):
    assert run("export", trained.out, "--out", tmp_path / "export").exit_code == 0
    exported, image = trustseg.load(tmp_path / "export"), small.parent / "images/c10.png"
    np.testing.assert_allclose(exported.predict(image).probability, trained.model.predict(image).probability, atol=1e-3)
    assert exported.promises(max_miss=0.2) == trained.model.promises(max_miss=0.2)
    for words, said in (
        (("tune", trained.out, small), "without --ship folds"),
        (("compare", small, "--methods", "tms", "--config", trained.out / "plan.yaml"), "training.folds"),
        (("calibrate", trained.out, small), "0 groups to calibrate on"),
    ):
        result = run(*words, "--out", tmp_path / words[0])
        assert result.exit_code == 2 and said in result.output, result.output


def test_too_little_time_is_refused_and_leaves_nothing_in_the_way(small, tmp_path):
    with pytest.raises(trustseg.InputError, match="--minutes"):
        trustseg.train(small, tmp_path, config=tiny(), folds=2, minutes=0.01)
    assert not list(tmp_path.rglob("*.safetensors"))


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"folds": 6}, "too few for 6 folds"),
        ({"ship": "one"}, "Add --folds"),
        ({"folds": 2, "ship": "folds", "method": "prob-unet"}, "can't be averaged"),
    ],
)
def test_bad_requests_are_refused(small, tmp_path, options, words):
    with pytest.raises(trustseg.InputError, match=words):
        trustseg.train(small, tmp_path, epochs=1, config=tiny(), **options)


def test_a_raters_level_that_cant_be_known_is_refused_before_training(tmp_path):
    study = write_study(tmp_path, lambda inside, number: {("anna", "ball"): inside > 0}, splits=(4, 0, 0))
    with pytest.raises(trustseg.InputError, match="has two raters"):
        trustseg.train(study, tmp_path / "model", config=CONFIG | {"trust": {"min_dice": "raters"}})
    assert not list(tmp_path.rglob("*.safetensors"))
