import json
import re
import signal
import sys

import pytest
import torch
import yaml
from launched_jobs import CPU, TRAINING_MODE, frozen_norms, one_step
from launches import launch
from safetensors.torch import load_file
from studies import by_reach, read_rows, tiny, write_study

import trustseg
from trustseg.arrays import IGNORE
from trustseg.methods import NAMES
from trustseg.plan.config import check_config
from trustseg.plan.heads import assign_heads
from trustseg.plan.measure import measure
from trustseg.study.checks.inspection import inspect
from trustseg.study.options import DataOptions
from trustseg.study.roles import assign_roles
from trustseg.training import synchronised_step
from trustseg.training.batches import training_batch, widened
from trustseg.training.checkpoint import read_checkpoint
from trustseg.training.distributed import ALONE
from trustseg.training.loop import _training_mode
from trustseg.training.new_network import new_source
from trustseg.training.run import decode
from trustseg.workflows.train import _plan

COMMAND = "launched_jobs:command"
FROZEN = "launched_jobs:command_with_frozen_norms"
STEP = "trustseg.training.loop.seed_step"
CHANGES = {"rotation": 30, "zoom": 0.2, "shift": 0.1, "intensity": 0.2}
EXACT = {
    "default": {},
    "paper-loss": {"method": {"loss": "paper"}},
    "timm": {"network": {"encoder": "test_efficientnet", "pretrained": False}},
    **{name: {"method": {"name": name}} for name in ("softmax", "ensemble", "layer-ensemble", "edl-mv")},
}
OTHERS = {name: {"method": {"name": name}} for name in NAMES if name not in {"tms", *EXACT}}
OTHERS["bf16"] = {"training": {"precision": "bf16", "batch": 5}}


def some_raters(inside, number):
    return dict(list(by_reach(inside, number).items())[number % 3 :])


@pytest.fixture(scope="module")
def patchy(tmp_path_factory):
    return write_study(tmp_path_factory.mktemp("patchy"), some_raters, splits=(9, 3, 0))


@pytest.fixture(scope="module")
def checked(patchy):
    return inspect(patchy, DataOptions())


def planned(checked, sections):
    """A batch of five, which two processes split unevenly."""
    settings = check_config(tiny(**{"training": {"batch": 5}, "augmentation": CHANGES} | sections), "")
    return _plan(checked.study, measure(checked.study), CPU, settings)


@pytest.fixture(scope="module")
def stepped(checked, tmp_path_factory):
    """For a name, what one process finds in a step, and what each of two finds."""
    folder = tmp_path_factory.mktemp("steps")
    runs = {name: (checked.study, planned(checked, sections)) for name, sections in (EXACT | OTHERS).items()}
    volumes = inspect(write_study(folder, some_raters, (5, 2, 0), ((16, 16, 16),), ".nii.gz"), DataOptions())
    runs["3D"] = volumes.study, planned(volumes, {})
    ended = launch(folder, 2, "launched_jobs:steps", runs, folder)
    assert [(one.code, one.output) for one in ended] == [(0, "")] * 2
    return lambda name: (
        one_step(*runs[name], folder, ALONE),
        *(load_file(folder / f"{name}-{rank}.safetensors") for rank in range(2)),
    )


@pytest.mark.parametrize("name", [*EXACT, "3D"])
def test_two_processes_find_one_processs_gradients(stepped, name):
    alone, *together = stepped(name)
    for found in together:
        torch.testing.assert_close(found, alone, rtol=1e-3, atol=2e-5)


@pytest.mark.parametrize("name", OTHERS)
def test_with_any_method_the_processes_stay_alike(stepped, name):
    alone, first, second = stepped(name)
    assert first.keys() == alone.keys() and all(value.isfinite().all() for value in first.values())
    torch.testing.assert_close(first, second, rtol=0, atol=0)


@pytest.mark.parametrize("name", ["default", "timm"])
def test_the_layers_for_gpus_train_the_networks_own_tensors_and_leave_again(checked, tmp_path, monkeypatch, name):
    """In one process they have nothing to share, and so run on a CPU."""
    monkeypatch.setattr(synchronised_step, "summed", lambda values, group: values.clone())
    plan, found = planned(checked, EXACT[name]), []
    train, _ = decode(checked.study, assign_roles(checked.study), plan, tmp_path, lambda *_: None)
    batch = training_batch(train, plan, 0, CPU)
    for synchronise in (False, True):
        source = new_source(plan, assign_heads(checked.study), CPU)
        layers, step = list(source.network.modules()), synchronised_step._Step(source, None, synchronise)
        assert bool(step._norms) == synchronise
        _training_mode(source.network, 5000)
        step(batch.images, batch.masks, 0.5).backward()
        assert list(source.network.modules()) == layers
        found.append((source.network.state_dict(), [weight.grad for weight in source.network.parameters()]))
    torch.testing.assert_close(*found)


def test_an_ensembles_idle_members_get_no_gradient(stepped):
    assert {name.split(".")[1] for name in stepped("ensemble")[1] if name.endswith("weight")} == {"0"}


def test_the_parts_of_a_batch_make_up_the_whole(checked, tmp_path):
    plan = planned(checked, {})
    train, _ = decode(checked.study, assign_roles(checked.study), plan, tmp_path, lambda *_: None)
    whole, parts = training_batch(train, plan, 0, CPU), [training_batch(train, plan, 0, CPU, r, 2) for r in range(2)]
    for rank, part in enumerate(parts):
        torch.testing.assert_close((part.images, part.masks), (whole.images[rank::2], whole.masks[rank::2]))
    rated = [(part.masks != IGNORE).flatten(2).any(2).float().mean() for part in parts]
    assert rated[0] != rated[1]  # or the gradients above would agree for the wrong reason


def test_a_step_on_whole_tiles_leaves_no_process_idle(checked, tmp_path):
    plan = planned(checked, {"training": {"batch": 4, "patch": [8, 8], "tile": [32, 32], "tile_share": 0.99}})
    train, _ = decode(checked.study, assign_roles(checked.study), plan, tmp_path, lambda *_: None)
    shapes = [{training_batch(train, plan, step, CPU, rank, 4).images.shape for rank in range(4)} for step in range(4)]
    assert all(len(alike) == 1 for alike in shapes) and {(1, 1, 32, 32)} in shapes


@pytest.mark.parametrize(("cases", "processes", "batch"), [(1000, 1, 5), (1000, 4, 20), (40, 4, 12), (9, 8, 8)])
def test_the_planned_batch_grows_with_the_processes(checked, cases, processes, batch):
    assert widened(planned(checked, {}), cases, processes).training.batch == batch


@pytest.fixture
def words(patchy, tmp_path):
    def make(**training):
        (tmp_path / "tiny.yaml").write_text(yaml.safe_dump(tiny(training=training, augmentation=CHANGES)))
        return ["train", patchy, "--out", tmp_path / "model", "--config", tmp_path / "tiny.yaml"]

    return make


def test_torchrun_trains_one_model_with_one_voice(words, tmp_path):
    (ended,) = launch(tmp_path, 1, "launched_jobs:under_torchrun", 2, words(epochs=1))
    assert ended.code == 0, ended.output
    assert [ended.output.count(line) for line in ("cpu in 2 processes", "The model is in", "Warning")] == [1, 1, 0]
    assert (tmp_path / "model/train.log").read_text().count("Kept step") == 1
    assert trustseg.load(tmp_path / "model").promises()


def test_a_run_stopped_on_one_process_goes_on_with_any_number(words, patchy, tmp_path, monkeypatch):
    """With Adam, rounding grows with every step, so the losses are compared and not the weights."""
    monkeypatch.setattr(TRAINING_MODE, frozen_norms)
    command = words(epochs=4, learning_rate=0.002, schedule="plateau")
    ended = launch(tmp_path, 2, FROZEN, command, (1, STEP, 3, [signal.SIGTERM] * 2))
    assert [one.code for one in ended] == [130, 130] and "--resume" in ended[0].output and not ended[1].output
    assert read_checkpoint(tmp_path / "model").notes["tally"]["step"] == 3
    ended = launch(tmp_path, 3, FROZEN, [*command, "--resume"], (0, STEP, 3, [signal.SIGINT]))
    assert [one.code for one in ended] == [130] * 3
    trustseg.train(patchy, out=tmp_path / "model", resume=True)
    trustseg.train(patchy, out=tmp_path / "whole", config=tmp_path / "tiny.yaml")
    broken, whole = (
        [float(row["val_loss"]) for row in read_rows(tmp_path / name / "history.csv")] for name in ("model", "whole")
    )
    assert len(whole) == 4 and broken == pytest.approx(whole, rel=1e-3)


def test_all_hold_the_learning_rate_while_the_first_averages(words, tmp_path):
    ended = launch(tmp_path, 2, "launched_jobs:command_that_averages", words(epochs=6), tmp_path)
    assert [one.code for one in ended] == [0, 0], ended
    first, second = (torch.load(tmp_path / f"rates-{rank}.pt") for rank in range(2))
    assert first == second and first[-1] == first[-2] > max(first) / 3


def test_all_stop_together_under_a_time_limit(words, tmp_path):
    ended = launch(tmp_path, 2, "launched_jobs:hurried", words(minutes=1))
    assert [one.code for one in ended] == [0, 0], ended
    facts = json.loads((tmp_path / "model/model.json").read_text())["provenance"]
    assert facts["steps"] > 20 and facts["minutes"] <= 1


@pytest.mark.parametrize(("rank", "what"), [(0, "full disk"), (1, "full disk"), (1, [signal.SIGKILL])])
def test_a_mishap_in_one_process_ends_all_and_keeps_the_checkpoint(words, tmp_path, rank, what):
    ended = launch(tmp_path, 2, COMMAND, words(epochs=4), (rank, STEP, 3, what))
    assert (ended[rank].code, "is full" in ended[rank].output) == ((2, True) if what == "full disk" else (-9, False))
    assert ended[1 - rank].code == 2 and "Another process of this training has ended" in ended[1 - rank].output
    assert "Traceback" not in ended[0].output + ended[1].output
    assert read_checkpoint(tmp_path / "model").notes["tally"]["step"] >= 1


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere each process has a cache of its own")
def test_processes_share_one_cache_and_the_parts_of_a_batch_that_one_has_no_room_for(words, tmp_path):
    ended = launch(tmp_path, 2, "launched_jobs:short_of_memory", words(epochs=1, batch=8))
    assert [one.code for one in ended] == [0, 0], ended
    (told,) = {re.search(r"\[file \d+, .*", one.output)[0] for one in ended}
    assert told.endswith("passes of [2]]") and "4 doesn't fit in the device's memory" in ended[0].output


def test_a_process_may_have_a_single_value_to_normalise(words, tmp_path):
    side = 2 ** (len(tiny()["network"]["widths"]) - 1)
    ended = launch(tmp_path, 2, COMMAND, words(epochs=1, batch=2, patch=[side, side]))
    assert [one.code for one in ended] == [0, 0], ended


def test_more_processes_than_cases_in_a_batch_are_refused(words, tmp_path):
    ended = launch(tmp_path, 3, COMMAND, words(batch=2))
    assert [one.code for one in ended] == [2] * 3 and "can't be split among 3 processes" in ended[0].output


def test_a_process_without_its_launch_says_so(patchy, tmp_path, monkeypatch):
    monkeypatch.setenv("RANK", "0")
    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.delenv("MASTER_ADDR", raising=False)
    with pytest.raises(trustseg.InputError, match="unset RANK and WORLD_SIZE"):
        trustseg.train(patchy, out=tmp_path, device="cpu")
