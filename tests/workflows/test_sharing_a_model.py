"""A model folder can be sent whole: no byte of it names a patient or a place, and it holds no picture."""

import re

import numpy as np
import pytest
import yaml
from studies import blob, read_rows, save, tiny

from trustseg.workflows.train import train_with

pytestmark = pytest.mark.usefixtures("few_repeats")

CONFIG = tiny(network={"widths": [4, 6]}, trust={"lesions": True})
PRIVATE = re.compile(rb"SURNAME|PATIENT|CLINIC|data:image/(png|jpeg|webp)|\x89PNG")


def write_clinic(folder, seed):
    """Six patients, with another model's outputs. Returns the options that read them."""
    rng = np.random.default_rng(seed)
    for number in range(6):
        image, inside = blob(rng)
        name = f"PATIENT{seed}{number}/SURNAME{seed}{number}.png"
        save(folder / "images" / name, image)
        save(folder / "masks" / name, (inside > 0).astype(np.uint8))
        save(folder / "outputs" / name, (inside > rng.normal()).astype(np.uint8))
    return [f"--{kind}={folder}/{kind}/{{group}}/{{case}}.png" for kind in ("images", "masks")]


def leaks(folder, root):
    files = {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
    assert files
    found = {path: PRIVATE.search(bytes(path.relative_to(folder)) + content) for path, content in files.items()}
    return [(path.name, found[path]) for path, content in files.items() if found[path] or bytes(root) in content]


def test_no_command_leaves_a_name_a_path_or_a_picture_in_a_model_folder(tmp_path, run):
    first, second = write_clinic(tmp_path / "CLINIC1", 1), write_clinic(tmp_path / "CLINIC2", 2)
    (tmp_path / "tiny.yaml").write_text(yaml.safe_dump(CONFIG))
    training = "--epochs", 2, "--config", tmp_path / "tiny.yaml"
    commands = {
        "plain": ["train", *first, *training],
        "folds": ["train", *first, *training, "--folds", 2],
        "further": ["train", *second, "--epochs", 1, "--from", tmp_path / "plain"],
        "tuned": ["tune", tmp_path / "plain", *first, "--steps", 1, "--reward", "ood"],
        "site": ["calibrate", tmp_path / "plain", *second],
        "checker": ["calibrate", tmp_path / "CLINIC2/outputs", *second],
        "exported": ["export", tmp_path / "site"],
    }
    for name, words in commands.items():
        result = run(*words, "--out", tmp_path / name)
        assert result.exit_code == 0, result.output
        assert leaks(tmp_path / name, tmp_path) == [], name
        if name in ("folds", "further", "site", "checker"):
            table = "old-against-new.csv" if name == "further" else "cases.csv"
            assert "SURNAME" in read_rows(tmp_path / f"{name}-by-case" / table)[0]["case"]
            assert f"{name}-by-case" in "".join(result.output.split())
    for summary in ("folds/cross-validation", "site/calibration"):
        assert {path.name for path in (tmp_path / summary).iterdir()} == {"metrics.json", "report.html"}


def test_nor_does_a_training_that_was_stopped(tmp_path):
    def stop(stage, share, detail):
        if stage == "Training":
            raise KeyboardInterrupt

    data = dict(option[2:].split("=") for option in write_clinic(tmp_path / "CLINIC1", 1))
    with pytest.raises(KeyboardInterrupt):
        train_with(None, tmp_path / "model", CONFIG | {"data": data}, progress=stop)
    assert (tmp_path / "model/checkpoint.safetensors").exists() and leaks(tmp_path / "model", tmp_path) == []
