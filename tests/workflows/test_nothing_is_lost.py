"""Every command, over folders that hold people's files and other commands' results."""

import json
import os
import shutil
from pathlib import Path

import pytest
from studies import read_rows

import trustseg
from trustseg.io.atomic import write_text
from trustseg.outputs.folder import output_folder

STORED = Path(__file__).parents[1] / "stored"
STUDY, MODEL, SCAN = (STORED / name for name in ("study-1/study.csv", "format-1/model", "study-1/images/c08.png"))
BRIEFLY = ("--epochs", 1, "--config", STORED / "study-1/tiny.yaml")
COMMANDS = {
    "check": (STUDY,),
    "fuse": (STUDY, "--method", "mean"),
    "predict": (MODEL, SCAN),
    "evaluate": (MODEL, STUDY),
    "export": (MODEL,),
    "calibrate": (STUDY.parent / "masks/ball/small", STUDY, "--split", "test"),
    "train": (STUDY, *BRIEFLY),
    "tune": (MODEL, STUDY, "--reward", "calibration", "--steps", 1),
    "compare": (STUDY, "--methods", "softmax", *BRIEFLY),
}


def contents(folder):
    return {
        path: path.read_bytes() for path in folder.rglob("[!.]*") if path.is_file() and ".trustseg" not in str(path)
    }


def test_every_command_leaves_foreign_files_edits_and_other_results_intact(run, tmp_path):
    for command, words in COMMANDS.items():
        out = tmp_path / command
        for name in ("notes.txt", "c08/drawing.png", "report/mine.js"):
            (out / name).parent.mkdir(parents=True, exist_ok=True)
            (out / name).write_text("mine")
        if command != "fuse":  # whose names no other command needs
            assert run("fuse", STUDY, "--method", "union", "--out", out / "fused").exit_code == 0
        with output_folder(out, "other"):
            write_text(out / "other.csv", "another command's")
        before = contents(out)
        result = run(command, *words, "--out", out)
        assert result.exit_code == 0 and before.items() < contents(out).items(), result.output
        for path, content in contents(out).items():
            if path.suffix in (".csv", ".html", ".png", ".tif", ".yaml", ".md", ".json") and "runs" not in path.parts:
                path.write_bytes(content + b"\n")
        edited = contents(out)
        again = run(command, *words, "--out", out)
        assert again.exit_code == (2 if command in ("train", "tune", "export", "calibrate") else 0), again.output
        assert again.exit_code or (".new." in again.output and len(contents(out)) > len(edited))
        assert edited.items() <= contents(out).items()
    # One folder with the files of all of them, of which the review page is unedited.
    crowded = tmp_path / "crowded"
    run("predict", MODEL, SCAN, "--out", crowded)
    for command in COMMANDS:
        for path in (path for path in (tmp_path / command).glob("[!.]*.*") if not (crowded / path.name).exists()):
            shutil.copy(path, crowded)
    for name in ("settings.yaml", "fusion.csv"):
        (crowded / name).write_text("mine")
    before = contents(crowded)
    for command, words in (COMMANDS | {"demo": ()}).items():
        assert run(command, *words, "--out", crowded).exit_code == (0 if command == "predict" else 2)
    trustseg.load(MODEL).predict(SCAN, flips=True).save(crowded / "c08")
    assert before.items() < contents(crowded).items()


@pytest.mark.parametrize("command", COMMANDS)
def test_a_folder_in_use_is_refused(run, tmp_path, command):
    with output_folder(tmp_path, command):
        result = run(command, *COMMANDS[command], "--out", tmp_path)
    assert result.exit_code == 2 and "Another run" in result.output and not contents(tmp_path)


def test_a_study_that_cant_be_read_leaves_no_earlier_verdict(run, tmp_path):
    assert run("check", STUDY, "--out", tmp_path / "out").exit_code == 0
    (tmp_path / "out/problems.csv").write_text("my notes")
    (tmp_path / "study.csv").write_text("no,known,columns\n1,2,3\n")
    assert run("check", tmp_path / "study.csv", "--out", tmp_path / "out").exit_code == 2
    assert contents(tmp_path / "out") == {tmp_path / "out/problems.csv": b"my notes"}


@pytest.mark.parametrize(("command", "name"), [("check", "report.html"), ("fuse", "c08/mask.png")])
def test_folders_from_before_the_ledger_go_on(run, tmp_path, command, name):
    run(command, *COMMANDS[command], "--out", tmp_path)
    made = (tmp_path / name).read_bytes()
    (tmp_path / ".trustseg-files").unlink()
    (tmp_path / name).write_text("edited")
    assert run(command, *COMMANDS[command], "--out", tmp_path).exit_code == 0
    assert (tmp_path / name).read_bytes() == made
    assert (tmp_path / name.replace(".", ".earlier.")).read_text() == "edited"


def test_fusing_again_lists_the_new_mask_and_removes_only_its_own_maps(run, tmp_path):
    run("fuse", STUDY, "--method", "mean", "--out", tmp_path)
    (tmp_path / "c08/mask.png").write_text("edited")
    (tmp_path / "c08/probability.nrrd").write_text("mine")
    run("fuse", STUDY, "--method", "union", "--out", tmp_path)
    assert {path.name for path in (tmp_path / "c08").iterdir()} == {"mask.png", "mask.new.png", "probability.nrrd"}
    assert {row["case"]: row["mask"] for row in read_rows(tmp_path / "fusion.csv")}["c08"] == "c08/mask.new.png"


@pytest.mark.parametrize(("folder", "name"), [("export-1", "export.json"), ("format-1/model", "model.json")])
@pytest.mark.parametrize(
    ("place", "value"),
    [
        (("tasks", 0, "structure", "name"), "lesion"),
        (("tasks", 0, "structure", "values"), [0]),
        (("tasks", 0, "raters"), ["one"]),
        (("trust", "results", "dice"), [0.9]),
        (("trust", "structures", "ball", "calibration", "scale"), float("nan")),
        (("plan", "input", "position"), True),
    ],
)
def test_an_edited_description_is_explained(tmp_path, folder, name, place, value):
    path = shutil.copytree(STORED / folder, tmp_path / "model") / name
    part = content = json.loads(path.read_text())
    for key in place[:-1]:
        part = part[key]
    part[place[-1]] = value
    path.write_text(json.dumps(content))
    with pytest.raises(trustseg.InputError, match="Undo any edits"):
        trustseg.load(path.parent)


def test_a_file_name_that_is_not_utf8_stops_no_command(run, tmp_path):
    for folder in ("images", "masks/a", "masks/b"):
        source = SCAN if folder == "images" else next((STORED / "study-1/masks").rglob("c08.png"))
        (tmp_path / "study" / folder).mkdir(parents=True)
        shutil.copy(source, tmp_path / "study" / folder / os.fsdecode(b"\xe91.png"))
    run("check", tmp_path / "study", "--out", tmp_path / "check")
    assert json.loads((tmp_path / "check/audit.json").read_bytes())
    for _ in range(2):
        assert run("predict", MODEL, tmp_path / "study/images", "--out", tmp_path / "review").exit_code == 0
    assert len(read_rows(tmp_path / "review/review.csv")) == 1
