import pytest

from trustseg.data.config import combine, read_config
from trustseg.errors import InputError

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


def test_minutes_replace_a_presets_epochs():
    combined = combine({"training": {"epochs": 100, "batch": 16}}, {"training": {"minutes": 5}})
    assert combined == {"training": {"epochs": None, "minutes": 5, "batch": 16}}
