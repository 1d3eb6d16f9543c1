"""Kills and full disks never cost the last good model."""

import errno
import itertools
import logging
import os
import shutil
import signal
from pathlib import Path

import pytest
import yaml
from launches import launch
from studies import tiny, write_study

import trustseg
from trustseg.training.checkpoint import checkpoints, read_checkpoint
from trustseg.workflows.messages import logged_to

CONFIG = tiny(training={"epochs": 1, "batch": 3}, augmentation={"rotation": 30, "intensity": 0.2})


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    return write_study(tmp_path_factory.mktemp("small"), splits=(9, 3, 0))


@pytest.fixture(scope="module")
def unbroken(small, tmp_path_factory):
    """The weights of a run, and what a kill would have left of its folder before each rename and removal."""
    root, moments = tmp_path_factory.mktemp("unbroken"), []

    def watched(operation):
        def call(path, *arguments, **options):
            if path.parent == root / "model" and path.exists():
                moments.append(shutil.copytree(path.parent, root / f"{len(moments)}-{path.name}"))
            return operation(path, *arguments, **options)

        return call

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("trustseg.training.loop._SAVE_EVERY", -1)
        for name in ("replace", "unlink"):
            patch.setattr(Path, name, watched(getattr(Path, name)))
        trustseg.train(small, out=root / "model", config=CONFIG)
    return weights(root / "model"), moments


def weights(folder):
    return (folder / "weights.safetensors").read_bytes()


def test_a_kill_between_any_two_file_operations_costs_nothing(small, unbroken):
    expected, moments = unbroken
    finished = [folder for folder in moments if (folder / "model.json").exists() and not checkpoints(folder)]
    assert all(weights(folder) == expected for folder in finished)
    moments = [folder for folder in moments if folder not in finished]
    steps = [read_checkpoint(folder).notes["tally"]["step"] if checkpoints(folder) else 0 for folder in moments]
    assert steps == sorted(steps) and set(steps) == {0, 1, 2, 3}
    assert any((folder / "model.json").exists() for folder in moments)
    for folder in moments:
        trustseg.train(small, out=folder, config=CONFIG, resume=True)
        assert weights(folder) == expected, folder.name
        assert not checkpoints(folder) and not list(folder.glob("*partial*"))


def test_a_killed_and_resumed_run_ends_with_an_unbroken_runs_weights(small, unbroken, tmp_path):
    (tmp_path / "tiny.yaml").write_text(yaml.safe_dump(CONFIG))
    words = ["train", small, "--out", tmp_path / "model", "--config", tmp_path / "tiny.yaml"]
    kill = (0, "trustseg.training.loop.seed_step", 3, [signal.SIGKILL])
    assert launch(tmp_path, 1, "launched_jobs:command", words, kill)[0].code == -signal.SIGKILL
    assert checkpoints(tmp_path / "model")
    trustseg.train(small, out=tmp_path / "model", resume=True)
    assert weights(tmp_path / "model") == unbroken[0]


@pytest.mark.parametrize("full_from", [2, 3, 4], ids=["checkpoint", "weights", "description"])
def test_a_full_disk_is_named_and_costs_nothing(small, unbroken, tmp_path, monkeypatch, full_from):
    flushes = itertools.count(1)

    def flush(_):
        if next(flushes) >= full_from:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch, pytest.raises(trustseg.InputError, match=r"(?s)is full.*--resume"):
        patch.setattr("os.fsync", flush)
        trustseg.train(small, out=tmp_path, config=CONFIG)
    assert read_checkpoint(tmp_path).notes["tally"]["step"] >= 1 and not list(tmp_path.glob("*partial*"))
    if full_from == 4:  # what didn't reach the disk is not to be trusted
        (tmp_path / "model.json").write_text("")
    trustseg.train(small, out=tmp_path, resume=True)
    assert weights(tmp_path) == unbroken[0]
    trustseg.load(tmp_path)
    assert (tmp_path / "model.earlier-1.json").exists() == (full_from == 4)


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
def test_a_log_without_room_prints_no_traceback(capsys):
    with logged_to(Path("/dev/full")):
        logging.getLogger("trustseg").info("A line.")
    assert capsys.readouterr().err == ""


def test_checkpoints_that_are_all_cut_off_are_named_and_kept(small, tmp_path):
    (tmp_path / "checkpoint.safetensors").write_bytes(bytes(100))
    with pytest.raises(trustseg.InputError, match="no readable checkpoint"):
        trustseg.train(small, out=tmp_path, resume=True)
    assert checkpoints(tmp_path)
