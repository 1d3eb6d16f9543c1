import json
import os
import re
import shutil
import signal
import threading
from pathlib import Path

import numpy as np
import pytest
from launches import launch
from studies import blob, read_rows, save

from trustseg.errors import InputError
from trustseg.inference.model import Model
from trustseg.inference.prediction import Prediction
from trustseg.outputs.folder import output_folder
from trustseg.trust.settings import PredictOptions
from trustseg.workflows.predict.run import predict

COMMAND = "launched_jobs:command"
WRITE = "trustseg.inference.prediction.write_map"  # four times for a case
CASES = 6


@pytest.fixture(autouse=True)
def one_thread(monkeypatch):
    """So that cases are finished in their order. A test that allows more has them used for the smallest images."""
    monkeypatch.setattr("trustseg.inference.side_by_side._WORTH_A_THREAD", 0)
    monkeypatch.setenv("OMP_NUM_THREADS", "1")


@pytest.fixture
def scans(tmp_path):
    """Each has a shape of its own, and so a batch of its own: other batches would round otherwise."""
    for number in range(CASES):
        image = blob(np.random.default_rng(number))[0]
        save(tmp_path / "scans" / f"{number}.png", image[4 * (number % 3) :, 4 * (number // 3) :])
    return tmp_path / "scans"


@pytest.fixture
def predicted(monkeypatch):
    """The names of the files that reach the network."""
    names, function = [], Model.assess

    def noted(self, image, raw, request, **options):
        names.append(image.source.paths[0].stem)
        return function(self, image, raw, request, **options)

    monkeypatch.setattr(Model, "assess", noted)
    return names


def contents(folder):
    """Less the random name by which a browser tells folders apart, and the digests of the two files that hold it."""
    own = json.loads((folder / ".trustseg-page.json").read_text())["folder"].encode()
    paths = filter(Path.is_file, folder.rglob("*"))
    files = {str(path.relative_to(folder)): path.read_bytes().replace(own, b"") for path in paths}
    listed = re.sub(rb'("(report.html|.trustseg-page.json)", "predict"), "\w+"', rb"\1", files[".trustseg-files"])
    return files | {".trustseg-files": listed}


@pytest.mark.parametrize(("kind", "code", "left"), [(signal.SIGKILL, -9, "2345"), (signal.SIGINT, 130, "2345")])
def test_an_interrupted_run_goes_on_to_an_unbroken_runs_files(
    model_folder, scans, tmp_path, predicted, kind, code, left
):
    out = tmp_path / "broken"
    (ended,) = launch(tmp_path, 1, COMMAND, ["predict", model_folder, scans, "--out", out], (0, WRITE, 10, [kind]))
    assert ended.code == code and not (out / "review.csv").exists()
    for folder in (out, out / "report", out / "5"):
        folder.mkdir(exist_ok=True)
        (folder / ".77.partial.mask.png").write_bytes(b"half")
    predict(model_folder, [scans], out, PredictOptions())
    assert predicted == list(left)
    predict(model_folder, [scans], tmp_path / "whole", PredictOptions())
    assert contents(out) == contents(tmp_path / "whole")


def test_only_what_changed_is_done_again(model_folder, scans, tmp_path, predicted, caplog):
    out, model = tmp_path / "out", shutil.copytree(model_folder, tmp_path / "model")

    def redone(**options):
        predicted.clear()
        assert len(predict(model, [scans], out, PredictOptions(**options)).rows) == CASES
        return "".join(predicted)

    assert (redone(), redone()) == ("012345", "")
    os.utime(scans / "0.png", (0, 0))
    shutil.copy(scans / "0.png", scans / "1.png")
    (out / "2" / "epistemic.tif").unlink()
    (out / "3" / "mask.png").write_bytes(b"")
    (out / ".trustseg-cases" / "4.json").write_text("{")
    assert redone() == "1234"
    assert re.findall(r"has changed since case (\w+)", caplog.text) == ["1"]
    next((out / "report").glob("*.js")).unlink()
    assert len(redone()) == 1
    assert redone(max_miss=0.3) == "012345"
    with (model / "model.json").open("a") as file:
        file.write("\n")
    assert redone(max_miss=0.3) == "012345"


def test_a_change_in_a_headers_data_file_is_noticed(model_folder, tmp_path, predicted):
    fields = "NDims = 2\nDimSize = 32 32\nElementType = MET_UCHAR\nElementDataFile = pixels.raw\n"
    (tmp_path / "scan.mhd").write_text(f"ObjectType = Image\n{fields}")
    for seed in (0, 0, 1):
        (tmp_path / "pixels.raw").write_bytes(blob(np.random.default_rng(seed))[0].tobytes())
        assert predict(model_folder, [tmp_path / "scan.mhd"], tmp_path / "out", PredictOptions()).rows
    assert len(predicted) == 2


def test_three_processes_write_what_one_does(model_folder, scans, tmp_path):
    (scans / "1-broken.png").write_bytes(b"not a picture")
    out = scans / "out"  # so that a process that looked for images itself could find the others' maps
    predict(model_folder, [scans], tmp_path / "alone", PredictOptions())
    first, *others = launch(tmp_path, 3, COMMAND, ["predict", model_folder, scans, "--out", out])
    assert first.code == 2 and f"{CASES} cases" in first.output and "1-broken.png" in first.output
    assert [(one.code, one.output) for one in others] == [(0, "")] * 2
    assert contents(out) == contents(tmp_path / "alone")


def test_an_error_in_one_process_reaches_the_first(model_folder, scans, tmp_path, predicted):
    words = ["predict", model_folder, scans, "--out", tmp_path / "out"]
    ended = launch(tmp_path, 2, COMMAND, words, (1, WRITE, 5, "full disk"))
    assert [one.code for one in ended] == [2, 2] and "Process 1 stopped" in ended[0].output
    assert "No space left" in ended[0].output and not (tmp_path / "out" / "review.csv").exists()
    assert len(predict(model_folder, [scans], tmp_path / "out", PredictOptions()).rows) == CASES
    assert "1" not in predicted and "3" in predicted


@pytest.mark.parametrize("rank", "01")
def test_processes_that_share_no_folder_say_so(model_folder, scans, tmp_path, monkeypatch, rank):
    monkeypatch.setenv("RANK", rank)
    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.setattr("trustseg.worklist.sharing._PATIENCE", 0.05)
    with pytest.raises(InputError, match="must be one folder for all"):
        predict(model_folder, [scans], tmp_path / "out", PredictOptions())


def test_a_second_run_on_one_folder_is_refused(model_folder, scans, tmp_path):
    with output_folder(tmp_path / "out", "predict"), pytest.raises(InputError, match="Another run"):
        predict(model_folder, [scans], tmp_path / "out", PredictOptions())


def test_cases_are_written_side_by_side(model_folder, scans, tmp_path, monkeypatch):
    meeting, write = threading.Barrier(2, timeout=60), Prediction.write

    def together(self, folder):
        meeting.wait()
        write(self, folder)

    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    monkeypatch.setattr(Prediction, "write", together)
    assert len(predict(model_folder, [scans], tmp_path / "out", PredictOptions()).rows) == CASES


def test_a_case_that_was_short_of_memory_is_tried_again_alone(model_folder, scans, tmp_path, monkeypatch):
    tried, write = [], Prediction.write

    def short_at_first(self, folder):
        tried.append(folder.name)
        if tried.count("1") == 1 and folder.name == "1":
            raise MemoryError
        write(self, folder)

    monkeypatch.setattr(Prediction, "write", short_at_first)
    assert len(predict(model_folder, [scans], tmp_path / "out", PredictOptions()).rows) == CASES
    assert "".join(tried) == "0123451"


@pytest.mark.parametrize("unlucky", ["0", str(CASES - 1)])
def test_errors_in_the_background_are_not_lost(model_folder, scans, tmp_path, monkeypatch, unlucky):
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    save_case = Prediction.write

    def fail_with(error):
        def failing(self, folder):
            if folder.name == unlucky:
                raise error
            save_case(self, folder)

        monkeypatch.setattr(Prediction, "write", failing)
        return predict(model_folder, [scans], tmp_path / "out", PredictOptions())

    with pytest.raises(PermissionError):
        fail_with(PermissionError())
    assert len(fail_with(InputError("No SEG can be made.")).rows) == CASES - 1
    assert [row["case"] for row in read_rows(tmp_path / "out" / "failed.csv")] == [unlucky]


@pytest.mark.parametrize("helpers", ["threads", "workers"])
def test_helpers_write_the_same_files_and_keep_an_edited_one(
    model_folder, scans, tmp_path, predicted, monkeypatch, caplog, helpers
):
    if helpers == "workers":
        monkeypatch.setattr("trustseg.inference.side_by_side._CASES_EACH", CASES // 2)
    (scans / "1-damaged.png").write_bytes(b"no picture")
    np.save(scans / "1-volume.npy", np.zeros((9, 9, 9), np.uint8))
    for out in (tmp_path / "alone", tmp_path / "shared"):
        predict(model_folder, [scans / "0.png"], out, PredictOptions(flips=True))
        (out / "0" / "probability.tif").write_bytes(b"edited")
        predicted.clear()
        caplog.clear()
        result = predict(model_folder, [scans], out, PredictOptions())
        assert [failure["case"] for failure in result.failures] == ["1-damaged", "1-volume"] and len(
            result.rows
        ) == CASES
        assert "probability.tif, which was edited" in caplog.text
        monkeypatch.setenv("OMP_NUM_THREADS", "3")
    assert ("0" in predicted) == (helpers == "threads")
    assert contents(tmp_path / "shared") == contents(tmp_path / "alone")
