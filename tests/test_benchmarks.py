"""The benchmarks take too long to run here. So their scripts are only imported, and held against their pages."""

import re
import runpy
from pathlib import Path

import pytest

FOLDER = Path(__file__).parents[1] / "benchmarks"
SCRIPTS = sorted(path.name for path in FOLDER.glob("*.py"))


@pytest.mark.parametrize("script", SCRIPTS)
def test_a_script_imports_only_names_that_exist(script, monkeypatch):
    monkeypatch.syspath_prepend(FOLDER)
    assert runpy.run_path(str(FOLDER / script))["__doc__"]


def test_the_pages_name_every_script_that_measures_and_no_other():
    pages = "\n".join(path.read_text(encoding="utf-8") for path in FOLDER.glob("*.md"))
    shared = {"breakages.py", "browser.py", "nnunet_speed.py", "sets.py"}
    assert set(re.findall(r"benchmarks/(\w+\.py)", pages)) == set(SCRIPTS) - shared
