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
        ("cp1251", "Иванов"),
        ("cp1250", "Łukasz"),
        ("cp1253", "Γιώργος"),
        ("cp932", "腫瘍の輪郭"),
    ],
)
def test_a_code_page_is_read_and_said_to_be_a_guess(encoding, name):
    text, note = decode(ROWS.format(name).encode(encoding), "a.csv")
    assert text == ROWS.format(name)
    assert note.startswith("a.csv is not UTF-8") and f"'{name}'" in note


def test_an_accent_far_into_a_file_counts():
    text = "x" * 300_000 + " é"
    assert decode(text.encode(), "a.json").text == text


@pytest.mark.parametrize(("content", "cause"), [(b"some\0binary", "not text"), ("été à".encode()[:-1], "cut off")])
def test_what_is_no_whole_text_is_refused(content, cause):
    with pytest.raises(InputError, match=f"a.csv is .*{cause}"):
        decode(content, "a.csv")
