import json

import pytest

from trustseg.errors import InputError
from trustseg.io.text import decode

ROWS = "image,rater,mask\nimages/1.png,{},masks/a/1.png\nimages/2.png,b,masks/b/2.png\n"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("name", ["a+AGE-b", "Łukasz Żółć", "田中"])
def test_unicode_is_read_without_a_note(encoding, name):
    assert decode(ROWS.format(name).encode(encoding), "a.csv") == (ROWS.format(name), "")


@pytest.mark.parametrize(
    ("encoding", "name"),
    [
        *(("cp1252", name) for name in ("é", "Müller", "François", "Søren", "µm", "O’Neil")),
        ("mac-roman", "Hélène"),
        ("cp1251", "Иванов"),
        ("cp1253", "Γιώργος"),
        ("cp932", "腫瘍の輪郭"),
        ("gbk", "医生甲"),
        ("big5", "王小明"),
    ],
)
def test_a_code_page_is_read_and_said_to_be_a_guess(encoding, name):
    text, note = decode(ROWS.format(name).encode(encoding), "a.csv")
    assert text == ROWS.format(name)
    assert note.startswith("a.csv is not UTF-8") and f"'{name}'" in note


@pytest.mark.parametrize("cases", [1, 3, 20])
@pytest.mark.parametrize("name", ["Núñez", "Hélène", "Muñoz", "Agnès", "Gonçalves", "João", "Niccolò", "Bjørn"])
def test_western_names_in_the_paths_of_a_manifest(name, cases):
    rows = (f"images/{case}.png,{who},masks/{who}/{case}.png\n" for case in range(cases) for who in (name, "bob"))
    text = "image,rater,mask\n" + "".join(rows)
    assert decode(text.encode("cp1252"), "a.csv").text == text


@pytest.mark.parametrize("note", ["größer µm", "à revoir", "déjà vu", "90°–95°", "«ok»", "ok ’", "è", "Größe 3 µm²"])
@pytest.mark.parametrize("rows", [1, 3])
def test_a_western_note_is_never_taken_for_another_script(note, rows):
    text = "case;reviewer;reviewer_decision;note\r\n" + f"a;ann;accepted;{note}\r\n" * rows
    assert decode(text.encode("cp1252"), "decisions.csv").text == text


def test_a_code_page_that_is_not_offered_shows_its_misspelling_and_the_fix():
    note = decode(ROWS.format("Łukasz").encode("cp1250"), "a.csv").note
    assert "ukasz'" in note and note.endswith("save it as UTF-8.")


@pytest.mark.parametrize("word", ["Núñez", "Hélène", "O’Neil", "Søren", "Gößling", "Größe", "Läsion", "André"])
@pytest.mark.parametrize(
    "form", ["data:\n  labels: '@=1'\n", "# @\ntraining:\n  epochs: 3\n", '{"data": {"labels": {"@": 1}}}']
)
def test_short_western_settings(form, word):
    text = form.replace("@", word)
    assert decode(text.encode("cp1252"), "a.yaml").text == text


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize("word", ["Núñez", "Hélène", "Søren", "Gößling", "Größe", "Läsion", "André"])
def test_an_export_with_one_accented_word(word, indent):
    shape = {"label": word, "points": [[1.5, 2], [3, 4], [8, 9]], "group_id": None, "shape_type": "polygon"}
    text = json.dumps({"version": "5.2.1", "shapes": [shape], "imagePath": "a.png"}, ensure_ascii=False, indent=indent)
    assert decode(text.encode("cp1252"), "a.json").text == text


def test_an_accent_far_into_a_file_counts():
    text = "x" * 300_000 + " é"
    assert decode(text.encode(), "a.json").text == text


@pytest.mark.parametrize(("content", "cause"), [(b"some\0binary", "not text"), ("été à".encode()[:-1], "cut off")])
def test_what_is_no_whole_text_is_refused(content, cause):
    with pytest.raises(InputError, match=f"a.csv is .*{cause}"):
        decode(content, "a.csv")
