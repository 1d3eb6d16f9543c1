"""The manual's commands and code run as written, and its reference matches the code."""

import json
import re
import shlex
from pathlib import Path

import numpy as np
import pytest
import yaml
from public_surface import commands
from studies import TINY, blob, read_rows, save, write_study

import trustseg
from trustseg.plan.schema import Plan

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), *ROOT.glob("benchmarks/*.md")])


def text(page):
    return (ROOT / "docs" / page).read_text(encoding="utf-8")


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", text(page), re.DOTALL)


def test_the_tutorial_leads_to_a_review_list(run, tmp_path, monkeypatch):
    write_study(tmp_path / "made", splits=(20, 0, 0))
    (tmp_path / "study").mkdir()
    (tmp_path / "made/images").rename(tmp_path / "study/images")
    (tmp_path / "made/masks/ball").rename(tmp_path / "study/masks")
    for number in (101, 102):
        save(tmp_path / f"new-scans/{number}.png", blob(np.random.default_rng(number))[0])
    (tmp_path / "tiny.yaml").write_text(yaml.safe_dump(TINY))
    monkeypatch.chdir(tmp_path)
    for command in blocks("tutorial.md", "sh"):
        words = shlex.split(command.replace("--minutes 10", "--epochs 20 --config tiny.yaml"))
        assert run(*words[1:]).exit_code == 0, command
    assert {row["case"] for row in read_rows(tmp_path / "review/review.csv")} == {"101", "102"}
    names = {}
    exec(*blocks("tutorial.md", "python"), names)
    assert names["outlines"].shape == (16, 32, 32) and (tmp_path / "101-maps.png").exists()


def test_the_examples_in_python_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    images = [blob(np.random.default_rng(seed))[0] for seed in range(8)]
    masks = [image > 125 for image in images]
    names = {"images": images, "masks": masks, "patients": range(8), "new_images": images[:2], "TINY": TINY}
    exec("\n".join(blocks("how-to/python.md", "python")).replace("minutes=10", "epochs=2, config=TINY"), names)
    assert len(names["decisions"]) == 2 and "dice" in names["scores"] and names["decision"] == "review"
    assert names["logits"].grad.abs().sum() > 0 and names["probability"].shape == (2, 2, 64, 64)


def test_the_reference_lists_every_public_name():
    released = json.loads((ROOT / "tests/stored/public-1.json").read_text(encoding="utf-8"))["names"]
    members = [name.rpartition(".")[2] for name in released if not name.endswith("__")]
    names = [*trustseg.__all__, *trustseg.evidence.__all__, *trustseg.metrics.__all__, *members]
    reference = text("reference/python.md")
    assert [name for name in names if not re.search(rf"`(trustseg\.)?{name}\b", reference)] == []


def table_rows(page):
    return [line.strip("| ").split(" | ") for line in page.splitlines() if line.startswith("| `")]


def test_the_reference_gives_each_command_its_own_options():
    reference, known = text("reference/commands.md"), commands()
    assert set(re.findall(r"^\| `trustseg (\w+)", reference, re.MULTILINE)) == set(known)
    sets = {
        "all but review": set(known) - {"review"},
        "those that take DATA": {name for name, command in known.items() if "data" in command["arguments"]},
    }
    listed = {
        (name, flag)
        for flags, owners, _ in table_rows(reference.partition("## Options")[2])
        for flag in re.findall(r"--[\w-]+", flags)
        for owner in owners.split(", ")
        for name in sets.get(owner, [owner])
    }
    assert listed == {(name, flag) for name, command in known.items() for flag in command["flags"]}


def test_the_commands_that_are_shown_have_their_options():
    known, unknown = commands(), []
    for page in PAGES:
        shown = page.read_text(encoding="utf-8").replace("\\\n", " ")
        for name, rest in re.findall(r"(?:^|`|-m )trustseg +(\w+)([^`#\n]*)", shown, re.MULTILINE):
            flags = re.findall(r"--[\w-]+", rest)
            unknown += [(page.name, name, flag) for flag in flags if flag not in known.get(name, {}).get("flags", ())]
    assert unknown == []


def test_the_reference_has_each_setting_in_its_section():
    sections = {
        name: set(field.annotation.model_fields) for name, field in Plan.model_fields.items() if name != "format"
    }
    tables = filter(None, map(table_rows, text("reference/settings.md").split("\n\n")))
    listed = {head[0].strip("`"): set(re.findall(r"\w+", " ".join(row[0] for row in rows))) for head, *rows in tables}
    assert listed == sections


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)


def anchors(page):
    """Of its headings, as GitHub spells them."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", prose(page)):
        path, _, anchor = link.partition("#")
        yield (page.parent / path if path else page).resolve(), anchor


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())
def test_links_lead_somewhere(page):
    assert [target for target, _ in links(page) if not target.exists()] == []
    assert [(target, anchor) for target, anchor in links(page) if anchor and anchor not in anchors(target)] == []


def test_pages_that_the_code_names_exist():
    code = "\n".join(path.read_text(encoding="utf-8") for path in ROOT.glob("src/**/*.py"))
    assert [page for page in re.findall(r"\b(?:docs|benchmarks)/[\w/-]+\.md", code) if not (ROOT / page).exists()] == []
