"""A program written against a release keeps working."""

import json
from pathlib import Path

import pytest
from public_surface import commands, names

RELEASES = [json.loads(path.read_bytes()) for path in sorted((Path(__file__).parent / "stored").glob("public-*.json"))]


def required(command):
    return {flag for flag, (_, is_required) in command["flags"].items() if is_required}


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
        for flag, (takes_value, _) in before["flags"].items():
            assert now[name]["flags"][flag][0] == takes_value, (name, flag)
        assert required(now[name]) <= required(before), name
