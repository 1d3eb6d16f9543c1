import os

import pytest

from trustseg.errors import InputError
from trustseg.io.atomic import discard, write_text
from trustseg.outputs.folder import output_folder
from trustseg.outputs.write_log import FileStatus, WriteLog


def write(folder, text, name="mask.nii.gz", command="fuse", inputs=()):
    with output_folder(folder, command, inputs=inputs) as output:
        write_text(folder / name, text)
        return output.latest(folder / name).name


def visible(folder):
    return {path.name: path.read_text() for path in folder.glob("[!.]*")}


def test_an_edit_of_the_same_size_stays_and_the_new_result_goes_beside_it(tmp_path, caplog):
    assert write(tmp_path, "one") == write(tmp_path, "two") == "mask.nii.gz"
    assert WriteLog(tmp_path).status(tmp_path / "mask.nii.gz") is FileStatus.WRITTEN and not caplog.text
    (tmp_path / "mask.nii.gz").write_text("own")
    assert write(tmp_path, "three") == write(tmp_path, "four") == "mask.new.nii.gz"
    assert WriteLog(tmp_path).status(tmp_path / "mask.nii.gz") is FileStatus.EDITED and "was edited" in caplog.text
    (tmp_path / "mask.new.nii.gz").write_text("also")
    write(tmp_path, "five")
    assert visible(tmp_path) == {"mask.nii.gz": "own", "mask.new.nii.gz": "also", "mask.new-2.nii.gz": "five"}


def test_the_result_returns_to_its_name_once_that_is_free(tmp_path):
    (tmp_path / "mask.nii.gz").write_text("own")
    write(tmp_path, "one")
    (tmp_path / "mask.nii.gz").unlink()
    write(tmp_path, "two")
    assert visible(tmp_path) == {"mask.nii.gz": "two"}


def test_an_input_is_kept_under_any_name(tmp_path):
    write(tmp_path / "out", "one")
    (tmp_path / "link").hardlink_to(tmp_path / "out/mask.nii.gz")
    write(tmp_path / "out", "two", inputs=[tmp_path / "link"])
    assert visible(tmp_path / "out") == {"mask.nii.gz": "one", "mask.new.nii.gz": "two"}


def test_only_the_commands_own_unedited_files_are_removed(tmp_path):
    for name, command in (("own", "fuse"), ("edited", "fuse"), ("other", "check")):
        write(tmp_path, name, name, command)
    for name in ("edited", "foreign"):
        (tmp_path / name).write_text("mine")
    with output_folder(tmp_path, "fuse"):
        for name in visible(tmp_path):
            discard(tmp_path / name)
    assert visible(tmp_path) == {"edited": "mine", "foreign": "mine", "other": "other"}


@pytest.mark.parametrize("left", ["old", "new"])
def test_a_kill_on_either_side_of_the_rename_is_not_taken_for_an_edit(tmp_path, monkeypatch, left):
    write(tmp_path, "old")
    with monkeypatch.context() as killed:
        killed.setattr(WriteLog, "compact", lambda self: None)
        write(tmp_path, "new")
    (tmp_path / "mask.nii.gz").write_text(left)
    with (tmp_path / ".trustseg-files").open("a") as journal:
        journal.write('\n["half a li')
    write(tmp_path, "next")
    assert visible(tmp_path) == {"mask.nii.gz": "next"}


def test_a_file_without_a_digest_stays_in_place_if_it_was_saved_over_later(tmp_path):
    (tmp_path / "case").mkdir()
    (mask := tmp_path / "case/mask.npy").write_text("own")
    os.utime(mask.parent, (0, mask.stat().st_mtime - 3600))
    with output_folder(tmp_path, "predict") as output:
        output.inherit([mask])
        write_text(mask, "new")
    assert visible(mask.parent) == {"mask.npy": "own", "mask.new.npy": "new"}


def test_a_file_without_a_digest_is_copied_before_it_is_replaced(tmp_path):
    (tmp_path / ".trustseg").write_text("evaluate")
    (tmp_path / "cases.csv").write_text("perhaps edited")
    for text in ("one", "two"):
        with output_folder(tmp_path, "evaluate", ["cases.csv"]):
            write_text(tmp_path / "cases.csv", text)
    assert visible(tmp_path) == {"cases.csv": "two", "cases.earlier.csv": "perhaps edited"}
    with pytest.raises(InputError, match="check didn't write it"), output_folder(tmp_path, "check", ["cases.csv"]):
        pytest.fail("another command took the folder")
