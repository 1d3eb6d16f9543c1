import itertools
import json
import os
import re
import signal
import time
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from studies import TINY, read_rows, tiny, write_study

import trustseg
from trustseg.methods.tms import Tms
from trustseg.outputs.folder import output_folder
from trustseg.plan.config import check_config
from trustseg.study.checks.inspection import inspect
from trustseg.training.averaging import BATCHES_TO_MEASURE, add_to_average
from trustseg.training.batches import cut, training_batch
from trustseg.training.stepping import seed_step
from trustseg.training.time_limit import Reserve
from trustseg.trust.novelty import image_summary
from trustseg.workflows.train import train_with

ONCE_AN_IMAGE = "trustseg.inference.network_source.image_summary"


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    return write_study(tmp_path_factory.mktemp("small"), splits=(9, 3, 0))


def interrupt(study, out, config, after):
    def progress(stage, share, detail):
        if stage == "Training" and share >= after:
            os.kill(os.getpid(), signal.SIGTERM)

    with pytest.raises(KeyboardInterrupt):
        train_with(study, out, check_config(config, "test"), progress=progress)


@pytest.mark.parametrize("damaged", [False, True])
def test_a_stopped_and_resumed_run_ends_with_an_unbroken_runs_weights(small, tmp_path, caplog, damaged):
    config = tiny(training={"epochs": 10}, augmentation={"rotation": 30, "intensity": 0.2})
    trustseg.train(small, out=tmp_path / "whole", config=config)
    out = tmp_path / "broken"
    interrupt(small, out, config, after=0.4)
    with pytest.raises(trustseg.InputError, match="--resume"):
        trustseg.train(small, out=out, config=config)
    with pytest.raises(trustseg.InputError, match=r"another training\.seed"):
        trustseg.train(small, out=out, seed=5, resume=True)
    if damaged:
        (out / "checkpoint.safetensors").write_bytes((out / "checkpoint.safetensors").read_bytes()[:9000])
    trustseg.train(small, out=out, resume=True)
    assert ("is damaged" in caplog.text) == damaged
    torch.testing.assert_close(*(load_file(folder / "weights.safetensors") for folder in (tmp_path / "whole", out)))


def test_a_long_run_ends_with_the_average_of_its_last_weights_also_after_a_resume(small, tmp_path, monkeypatch):
    monkeypatch.setattr("trustseg.training.averaging.LEAST_STEPS_BEFORE", 10)
    config, taken = tiny(training={"epochs": 20}), []

    def noting(average, network):
        taken.append(network.head.weight.detach().clone())
        add_to_average(average, network)

    monkeypatch.setattr("trustseg.training.averaging.add_to_average", noting)
    trustseg.train(small, out=tmp_path / "whole", config=config)
    weights = load_file(tmp_path / "whole/weights.safetensors")
    assert len(taken) > 2 and not torch.allclose(taken[-1], weights["network.head.weight"])
    torch.testing.assert_close(weights["network.head.weight"], torch.stack(taken).mean(0))
    assert weights["network.stem.1.num_batches_tracked"] == BATCHES_TO_MEASURE
    rates = [float(row["lr"]) for row in read_rows(tmp_path / "whole/history.csv")]
    assert rates[0] > rates[-1] == rates[-2] > rates[0] / 3

    interrupt(small, tmp_path / "broken", config, after=0.75)
    trustseg.train(small, out=tmp_path / "broken", resume=True)
    torch.testing.assert_close(weights, load_file(tmp_path / "broken/weights.safetensors"))


def test_resuming_on_other_data_is_refused(small, study, tmp_path):
    interrupt(small, tmp_path, tiny(training={"epochs": 10}), after=0.1)
    with pytest.raises(trustseg.InputError, match="Resume with the same data"):
        trustseg.train(study, out=tmp_path, resume=True)
    with pytest.raises(trustseg.InputError, match="Resume with the same data"):
        trustseg.train(small, out=tmp_path, resume=True, raters="anonymous")


def with_specks(inside, number):
    mask = 100 * (inside > 0)
    mask[0, 0] = 7 * (number < 2)
    return {("anna", "ball"): mask}


def with_two_spellings(inside, number):
    return {("anna" if number % 3 else "anna.", "ball"): inside > 0}


@pytest.mark.parametrize(("draw", "then", "now"), [(with_specks, (3, 1), (2, 1)), (with_two_spellings, (2, 2), (2, 1))])
@pytest.mark.parametrize("older", [True, False])
def test_a_run_goes_on_reading_its_study_as_it_began(tmp_path, monkeypatch, caplog, draw, then, now, older):
    study, out = write_study(tmp_path, draw, splits=(9, 3, 0)), tmp_path / "model"
    with monkeypatch.context() as patch:
        patch.setattr("trustseg.workflows.training_data.inspect", partial(inspect, literal=older))
        interrupt(study, out, tiny(training={"epochs": 2}), after=0.1)
    (task,) = trustseg.train(study, out=out, resume=True).source.tasks
    assert (task.classes, len(task.raters)) == (then if older else now)
    assert ("as when this run began" in caplog.text) == older


def test_a_model_is_never_replaced(study, model_folder):
    before = (model_folder / "weights.safetensors").read_bytes()
    with pytest.raises(trustseg.InputError, match="already holds a trained model"):
        trustseg.train(study, out=model_folder, epochs=1)
    assert (model_folder / "weights.safetensors").read_bytes() == before


def test_a_second_run_on_one_folder_is_refused(small, tmp_path):
    with output_folder(tmp_path, "train"), pytest.raises(trustseg.InputError, match="Another run"):
        trustseg.train(small, out=tmp_path, epochs=1)


def test_the_schedule_fits_itself_to_the_time_limit(small, tmp_path, monkeypatch):
    """On a clock that moves a second whenever it is read, so that the machine's speed plays no part."""
    ticks = itertools.count(1000)
    monkeypatch.setattr("time.monotonic", lambda: next(ticks))
    trustseg.train(small, out=tmp_path, minutes=5, config=TINY)
    history = read_rows(tmp_path / "history.csv")
    assert 4 < json.loads((tmp_path / "model.json").read_text())["provenance"]["minutes"] <= 5
    assert float(history[-1]["lr"]) < float(history[0]["lr"]) / 10


def poison(monkeypatch, steps):
    def batch(cache, plan, step, *place):
        sound = training_batch(cache, plan, step, *place)
        return replace(sound, images=sound.images * torch.nan) if step in steps else sound

    monkeypatch.setattr("trustseg.training.loop.training_batch", batch)


def test_one_nan_step_leaves_no_trace(small, tmp_path, monkeypatch):
    poison(monkeypatch, [5])
    trustseg.train(small, out=tmp_path, epochs=5, config=TINY)
    assert all(tensor.isfinite().all() for tensor in load_file(tmp_path / "weights.safetensors").values())


def test_running_out_of_memory_gives_advice(small, tmp_path, monkeypatch):
    monkeypatch.setattr(Tms, "loss", lambda *_: torch.empty(2**60, dtype=torch.uint8))
    with pytest.raises(trustseg.InputError, match=r"(?s)not enough memory.*training\.batch"):
        trustseg.train(small, out=tmp_path, epochs=1, config=TINY)


@pytest.fixture
def slowed(monkeypatch):
    """On a clock that starts at 0, only the functions that are slowed take time."""
    now = [0.0]
    monkeypatch.setattr("time.monotonic", lambda: now[0])

    def slow(function, seconds):
        def call(*arguments, **options):
            now[0] += seconds
            return function(*arguments, **options)

        return call

    return slow


@pytest.mark.parametrize(("case", "late"), [(5, False), (30, True)])
def test_the_clock_shortens_training_or_is_overrun_but_leaves_every_calibration_group(
    study, tmp_path, monkeypatch, slowed, caplog, case, late
):
    monkeypatch.setattr(ONCE_AN_IMAGE, slowed(image_summary, case))
    monkeypatch.setattr("trustseg.training.loop.seed_step", slowed(seed_step, 15))
    model = trustseg.train(study, out=tmp_path, minutes=20, config=TINY)
    assert model.assessor.results.groups == 15 and "misses at most 10%" in " ".join(model.promises())
    assert (time.monotonic() > 20 * 60) == ("past --minutes" in caplog.text) == late


@pytest.mark.parametrize(("seconds", "cases"), [(1, 9), (1.5, 6), (10, 4)])
def test_a_slow_source_is_validated_on_fewer_cases(study, tmp_path, monkeypatch, slowed, seconds, cases):
    """Each of the eight validations has 7.5 s, from the end of its first case."""
    monkeypatch.setattr("trustseg.training.validation.cut", slowed(cut, seconds))
    monkeypatch.setattr("trustseg.training.loop.seed_step", slowed(seed_step, 6))
    trustseg.train(study, out=tmp_path, minutes=20, config=TINY)
    assert {int(row["val_cases"]) for row in read_rows(tmp_path / "history.csv")} == {cases}


def test_a_timed_run_validates_large_images_only_at_its_end(small, tmp_path, monkeypatch, slowed):
    monkeypatch.setattr("trustseg.training.loop.window_size", lambda *_: np.array([512, 512]))
    monkeypatch.setattr("trustseg.training.loop.seed_step", slowed(seed_step, 6))
    trustseg.train(small, out=tmp_path, minutes=10, config=TINY)
    steps = json.loads((tmp_path / "model.json").read_text())["provenance"]["steps"]
    assert [int(row["step"]) for row in read_rows(tmp_path / "history.csv")] == [steps]


def test_too_few_minutes_stop_early_and_name_a_time_that_works(small, tmp_path, monkeypatch, slowed):
    step = 30
    monkeypatch.setattr("trustseg.training.loop.seed_step", slowed(seed_step, step))
    with pytest.raises(trustseg.InputError, match=f"--minutes 3 can't yield a model.*a step takes {step} s") as stopped:
        trustseg.train(small, out=tmp_path, minutes=3, config=TINY)
    assert time.monotonic() <= 3 * step
    least = int(re.search(r"at least (\d+) minutes", stopped.value.cause)[1])
    trustseg.train(small, out=tmp_path, minutes=least, config=TINY)
    assert json.loads((tmp_path / "model.json").read_text())["provenance"]["steps"] >= 20


def test_a_timed_run_that_has_learned_nothing_is_not_calibrated(small, tmp_path, monkeypatch, slowed):
    evidence = Tms.evidence
    monkeypatch.setattr(Tms, "evidence", lambda self, output: evidence(self, output - 200))
    monkeypatch.setattr("trustseg.training.loop.seed_step", slowed(seed_step, 2))
    with pytest.raises(trustseg.InputError, match="Run again with --minutes"):
        trustseg.train(small, out=tmp_path, minutes=1, config=TINY)
    assert not list(tmp_path.glob("*.safetensors"))


def test_each_seed_and_step_has_draws_of_its_own(small, tmp_path, monkeypatch):
    draws = []

    def seed_and_draw(*arguments):
        seed_step(*arguments)
        draws.append(torch.rand(()).item())

    monkeypatch.setattr("trustseg.training.loop.seed_step", seed_and_draw)
    for run, seed in enumerate((0, 1, 1)):
        trustseg.train(small, out=tmp_path / str(run), epochs=1, seed=seed, config=TINY)
    assert len(set(draws)) == 4 and draws[2:4] == draws[4:]


@pytest.mark.parametrize(("scale", "said"), [(0.5, True), (1, False)])
def test_the_plan_line_says_when_images_are_shrunk(small, tmp_path, scale, said):
    trustseg.train(small, out=tmp_path, epochs=1, config=tiny(input={"scale": scale}))
    line = re.search("Plan: .*", (tmp_path / "train.log").read_text(encoding="utf-8"))[0]
    assert ("images shrunk to 50% (such as 32×32 to 16×16)" in line) == ("images" in line) == said


def test_a_loss_that_stays_nan_stops_and_names_the_cases(small, tmp_path, monkeypatch):
    poison(monkeypatch, range(30, 80))
    with pytest.raises(trustseg.InputError, match=r"(?s)diverged.*c0\d.*learning_rate"):
        trustseg.train(small, out=tmp_path, epochs=40, config=TINY)
    assert all(tensor.isfinite().all() for tensor in load_file(tmp_path / "checkpoint.safetensors").values())


def test_vanished_evidence_stops_with_advice(small, tmp_path, monkeypatch):
    evidence = Tms.evidence
    monkeypatch.setattr(Tms, "evidence", lambda self, output: evidence(self, output - 200))
    monkeypatch.setattr("trustseg.training.loop.STEPS_TO_LEARN", 5)
    with pytest.raises(trustseg.InputError, match="finds nothing"):
        trustseg.train(small, out=tmp_path, epochs=10, config=TINY)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_weights_that_blow_up_before_a_validation_stop_with_advice(small, tmp_path):
    with pytest.raises(trustseg.InputError, match="diverged"):
        trustseg.train(small, out=tmp_path, epochs=2, config=tiny(training={"learning_rate": 1e30}))


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_mixed_precision_trains(small, tmp_path, precision):
    with torch.autocast("cpu"):  # as a caller may have it
        trustseg.train(small, out=tmp_path, epochs=8, config=tiny(training={"precision": precision}))
    history = read_rows(tmp_path / "history.csv")
    assert float(history[-1]["loss"]) < float(history[0]["loss"])


def test_a_written_plan_trains_the_same_model(small, tmp_path):
    trustseg.train(small, out=tmp_path / "a", epochs=3, config=TINY)
    trustseg.train(small, out=tmp_path / "b", config=tmp_path / "a" / "plan.yaml")
    torch.testing.assert_close(*(load_file(tmp_path / name / "weights.safetensors") for name in "ab"))


@pytest.mark.parametrize(("seconds", "kept"), [((20, 60), 60), ((20, 900), 90), ((250, 900), 250), ((3000, 9000), 300)])
def test_calibrating_takes_up_to_half_of_the_time_only_for_the_cases_that_are_needed(seconds, kept):
    assert Reserve(*seconds).within(600) == pytest.approx(kept + 12)
