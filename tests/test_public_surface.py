"""A program written against a release keeps working."""

import json
from pathlib import Path

import pytest
from public_surface import commands, names

RELEASES = [json.loads(path.read_bytes()) for path in sorted((Path(__file__).parent / "stored").glob("public-*.json"))]


@pytest.mark.parametrize("release", RELEASES)
def test_every_public_name_takes_what_it_took(release):
    now = names()
    for name, before in release["names"].items():
        positional = [one for one in before if one[1] != "KEYWORD_ONLY"]
        assert now[name][: len(positional)] == positional, name
        assert all(one in now[name] for one in before), name
        assert all(default is not None for *_, default in (one for one in now[name] if one not in before)), name


@pytest.mark.parametrize("release", RELEASES)
def test_every_command_takes_what_it_took(release):
    now = commands()
    for name, before in release["commands"].items():
        assert now[name]["arguments"] == before["arguments"], name
        assert before["flags"].items() <= now[name]["flags"].items(), name
        assert not [flag for flag, (_, needed) in now[name]["flags"].items() if needed and flag not in before["flags"]]
