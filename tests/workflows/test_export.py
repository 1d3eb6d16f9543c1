import copy
import json
import pickle
import re
import shutil
import subprocess
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

import numpy as np
import pytest
from studies import blob, read_rows, save, write_study

import trustseg

STORED = Path(__file__).parents[1] / "stored"
MODEL = STORED / "format-1" / "model"
EXPORTS = sorted(STORED.glob("export-*"))
MAPS = ("probability", "aleatoric", "epistemic")

WITHOUT_TRAINING_PACKAGES = """
import sys

class Missing:
    def find_spec(self, name, *rest):
        if name.partition(".")[0] in ("torch", "torchvision", "timm", "sklearn", "skimage", "onnx"):
            raise ModuleNotFoundError(f"No module named {name!r}", name=name)

sys.meta_path.insert(0, Missing())
import trustseg
from trustseg.cli.commands import app

export, model, study = sys.argv[1:]
print(trustseg.load(export).predict("images/c00.png").expected_dice)
for words in (["predict", export, "images"], ["evaluate", export, study], ["predict", model, "images"]):
    print("exit", app([*words, "--out", words[0]], standalone_mode=False) or 0)
print("exit", app(["export", model, "--out", "again"], standalone_mode=False))
assert "torch" not in sys.modules
"""


@pytest.fixture(scope="module")
def export(tmp_path_factory):
    from trustseg.workflows.export import export

    return export(MODEL, tmp_path_factory.mktemp("exported") / "export").graph.parent


@pytest.mark.parametrize("folder", EXPORTS, ids=lambda folder: folder.name)
def test_exports_of_every_release_predict_as_their_model_did(folder):
    """Never remake these files: they stand for what users have deployed. Each was made from the stored format-1."""
    expected = np.load(MODEL.parent / "expected.npz")
    result = trustseg.load(folder).predict(expected["image"])
    for name in (*MAPS, "expected_dice", "expected_dice_range", "novelty"):
        np.testing.assert_allclose(getattr(result, name), expected[name], atol=2e-3, err_msg=name)
    assert np.mean(result.outer != expected["outer"]) < 0.005
    assert list(result.raters) == ["large", "middle", "small"]


def test_there_is_a_stored_export_for_the_current_format(export):
    assert EXPORTS[-1].name == f"export-{json.loads((export / 'export.json').read_text())['format']}"


@pytest.mark.parametrize(("shape", "flips"), [((23, 30), False), ((70, 45), False), ((41, 32), True)])
def test_an_export_predicts_as_its_model(export, shape, flips):
    image = blob(np.random.default_rng(1), shape)[0]
    wanted, found = (trustseg.load(folder).predict(image, flips=flips) for folder in (MODEL, export))
    for name in (*MAPS, "expected_dice", "expected_dice_range", "novelty", "patch_score"):
        np.testing.assert_allclose(getattr(found, name), getattr(wanted, name), atol=1e-4, rtol=0, err_msg=name)
    assert (found.decision, found.reason) == (wanted.decision, wanted.reason)
    np.testing.assert_equal(vars(found.sizes["ball"]), vars(wanted.sizes["ball"]))  # a range may be NaN


def test_an_export_is_copied_and_pickled_as_its_model_is(export):
    model, image = trustseg.load(export), blob(np.random.default_rng(1), (23, 30))[0]
    for twin in (copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        np.testing.assert_array_equal(twin.predict(image).probability, model.predict(image).probability)


def test_predict_and_evaluate_need_no_torch(export, run, tmp_path):
    study = write_study(tmp_path, splits=(0, 0, 3), shapes=((40, 36),))
    command = [sys.executable, "-c", WITHOUT_TRAINING_PACKAGES, export, MODEL, study]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert re.findall(r"^exit (\d)", done.stdout, re.M) == ["0", "0", "2", "2"]
    assert "needs torch" in done.stderr and "needs the package torch" in done.stderr
    assert run("evaluate", MODEL, study, "--out", tmp_path / "torch").exit_code == 0
    found, wanted = (read_rows(tmp_path / name / "cases.csv") for name in ("evaluate", "torch"))
    for column in ("soft_dice", "expected_dice", "novelty"):
        assert [float(row[column]) for row in found] == pytest.approx([float(row[column]) for row in wanted], abs=1e-3)
    assert len(read_rows(tmp_path / "predict" / "review.csv")) == 3


def test_the_manual_installs_every_dependency_but_those_and_its_first_line_is_enough_to_predict(export):
    root = STORED.parents[1]
    needs = tomllib.loads((root / "pyproject.toml").read_text())["project"]["dependencies"]
    names = {re.match(r"[\w-]+", need)[0] for need in needs}
    names -= {"torch", "torchvision", "timm", "huggingface-hub"}  # only training needs these
    commands = re.findall(
        r"^pip install ((?:[\w -]|\\\n)+)$", (root / "docs/how-to/export.md").read_text("utf-8"), re.M
    )
    assert set(" ".join(commands).replace("\\", "").split()) == names | {"onnxruntime"}
    later = {"torch", "torchvision", "timm", "huggingface-hub", *commands[1].split()}
    modules = [name for name, found in packages_distributions().items() if later & {each.lower() for each in found}]
    program = f"""
import sys
sys.modules.update(dict.fromkeys({modules}))
import numpy, trustseg
trustseg.load(sys.argv[1]).predict(numpy.eye(30, dtype="uint8")).decision"""
    subprocess.run([sys.executable, "-c", program, export], check=True)


def test_the_command_replaces_only_its_own_files(run, tmp_path):
    out = tmp_path / "out"
    for _ in range(2):
        assert run("export", MODEL, "--out", out).exit_code == 0
    assert {path.name for path in out.glob("[!.]*")} == {"export.json", "model.onnx", "fitted.safetensors"}
    assert Path(trustseg.__file__).parent.as_posix().encode() not in (out / "model.onnx").read_bytes()
    theirs = tmp_path / "model.onnx"
    theirs.write_text("somebody else's")
    assert run("export", MODEL, "--out", tmp_path).exit_code == 2 and theirs.read_text() == "somebody else's"
    model = shutil.copytree(MODEL, tmp_path / "model")
    assert "a folder of its own" in run("export", model, "--out", model).output


def test_commands_that_need_the_weights_say_what_they_were_given(export, run, tmp_path):
    study, out = write_study(tmp_path, splits=(2, 1, 0)), tmp_path / "out"
    for words in (
        ("export", export, "--out", out),
        ("tune", export, study, "--reward", "calibration", "--out", out),
        ("tune", MODEL, study, "--reward", "calibration", "--out", export),
        ("train", study, "--out", export),
    ):
        result = run(*words)
        assert result.exit_code == 2 and "holds an export" in result.output, words


def test_only_the_built_in_fusion_and_present_devices_are_taken(export, run, tmp_path):
    image = save(tmp_path / "image.png", blob(np.random.default_rng(0))[0])
    for options, status, message in (
        (("--fusion", "pooled"), 0, "report.html"),
        (("--fusion", "weighted"), 2, "can't change to the fusion 'weighted'"),
        (("--device", "mps"), 2, "can't run on the device 'mps'"),
    ):
        result = run("predict", export, image, "--out", tmp_path / "out", *options)
        assert result.exit_code == status and message in result.output


@pytest.mark.parametrize("package", ["onnx", "onnxruntime"])
def test_a_missing_package_gives_the_install_line(run, tmp_path, monkeypatch, package):
    monkeypatch.setitem(sys.modules, package, None)
    result = run("export", MODEL, "--out", tmp_path)
    assert result.exit_code == 2 and 'pip install ".[onnx]"' in result.output


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("model.onnx", lambda content: content[:-100], "model.onnx is cut off"),
        ("fitted.safetensors", lambda content: b"", "fitted.safetensors is cut off"),
        ("export.json", lambda content: content[:-100], "export.json is damaged"),
        ("export.json", lambda content: content.replace(b'"format": 3', b'"format": 99', 1), "Upgrade trustseg"),
        ("export.json", lambda content: content.replace(b'"multiple"', b'"other"'), "damaged at multiple"),
        ("model.onnx", None, "model.onnx is missing"),
        ("export.json", None, "no model.json or export.json"),
    ],
)
def test_a_damaged_export_is_refused_with_the_cause(export, tmp_path, name, change, message):
    path = shutil.copytree(export, tmp_path / "export") / name
    if change:
        path.write_bytes(change(path.read_bytes()))
    else:
        path.unlink()
    with pytest.raises(trustseg.InputError, match=message):
        trustseg.load(path.parent)


def test_the_graph_declares_the_batch_and_channel_axes_by_their_lengths(tmp_path):
    import onnx

    graph = onnx.load(trustseg.export(STORED / "presence-2" / "model", tmp_path).graph).graph
    axes = {out.name: [d.dim_param or d.dim_value for d in out.type.tensor_type.shape.dim] for out in graph.output}
    assert axes["0.novelty"] == [1, 1, "height", "width"] and axes["0.probability"] == [1, 2, "height", "width"]
