import pytest

from trustseg.errors import InputError
from trustseg.plan.config import combine, data_options, read_config

EXPECTED = {"training": {"learning_rate": 1e-4, "epochs": 10}}
YAML = "# é\ntraining:\n  learning_rate: 1e-4\n  epochs: 10\n"


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.yaml", YAML.encode()),
        ("a.yaml", YAML.replace("\n", "\r\n").encode("utf-8-sig")),
        ("a.yaml", YAML.encode("utf-16")),
        ("a.yaml", YAML.encode("cp1252")),
        ("a.yaml", YAML.replace("  ", "\t").replace("10", "010").encode()),
        ("a.json", b'{"training": {"learning_rate": 1e-4,\n\t"epochs": 10}}'),
        ("a.toml", b"[training]\nlearning_rate = 1e-4\nepochs = 10\n"),
    ],
)
def test_settings_read_the_same_however_they_are_saved(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    assert read_config(tmp_path / name) == EXPECTED


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("training: {learnig_rate: 1}", r"Did you mean training\.learning_rate"),
        ("epochs: 3", r"training\.epochs"),
        ("training: {epochs: 3, epochs: 4}", "given twice"),
        ("training: {batch: 1}", "greater than or equal to 2"),
        ("training: {minutes: '1,5'}", "can't be '1,5'"),
        ("training: {minutes: 1:30}", "can't be '1:30'"),
        ("training: {epochs: yes}", "can't be True"),
        ("training: {minutes: .nan}", "can't be nan"),
        ("training: 3", "is a section"),
        ("[1, 2]", "doesn't hold settings"),
        ("training: [", "not valid"),
        ("format: 2", "Upgrade"),
    ],
)
def test_slips_are_named(tmp_path, text, message):
    (tmp_path / "a.yaml").write_text(text)
    with pytest.raises(InputError, match=f"(?s)a.yaml.*{message}"):
        read_config(tmp_path / "a.yaml")


def test_a_code_page_is_read_and_named(tmp_path, caplog):
    (tmp_path / "a.yaml").write_bytes("data:\n  labels:\n    background: 0\n    опухоль: 255\n".encode("cp1251"))
    assert read_config(tmp_path / "a.yaml") == {"data": {"labels": {"background": 0, "опухоль": 255}}}
    assert "cp1251, which gives 'опухоль'" in caplog.text


@pytest.mark.parametrize("space", ["\u00a0", "\u202f", "\u3000"])
@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.yaml", "data:_\n__images: my_scans\n__labels_:\n____background_: 0_\n____disc\u200b:_255\n"),
        ("a.toml", '[data]\nimages_=_"my_scans"\nlabels = {background_= 0,_disc = 255}\n'),
    ],
)
def test_pasted_spaces_are_spaces_except_inside_a_name(tmp_path, space, name, text):
    (tmp_path / name).write_bytes(text.replace("_", space).encode())
    options = data_options(tmp_path / name, {})
    assert (options.images, options.labels) == (f"my{space}scans", {"": {"background": ("0",), "disc": ("255",)}})


def test_minutes_replace_a_presets_epochs():
    combined = combine({"training": {"epochs": 100, "batch": 16}}, {"training": {"minutes": 5}})
    assert combined == {"training": {"epochs": None, "minutes": 5, "batch": 16}}
