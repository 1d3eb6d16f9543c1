"""Filling a template and writing it as one file, with its styles and scripts inside."""

import base64
import math
import re
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

from trustseg.io.atomic import write_text
from trustseg.study.problems import count

# A folder's name may hold spaces, but a word that ends like a file name or a clause ends the path.
_WORD = r"[^\s/\\]+"
_FOLDER = rf"(?:(?!{_WORD}\.\w+ |{_WORD}[,:;.'\")] ){_WORD} (?:- )?){{0,4}}{_WORD}"
_ABSOLUTE = re.compile(rf"(?<![^\s'\"(\[=])(?:/|[A-Za-z]:[\\/]|\\\\)(?:{_FOLDER}[\\/])+{_WORD}")


def write_page(out: Path, template: str, **content: Any) -> Path:
    target = out / "report.html"
    write_text(target, render_page(template, **content))
    return target


def render_page(template: str, **content: Any) -> str:
    page = _environment().get_template(template).render(**content)
    return page.encode(errors="replace").decode()  # file names need not be valid Unicode


def hide_paths(text: object) -> str:
    """Shorten absolute paths, which say who and where the author is, to their last two parts."""
    shortened = str(text)
    for folder, stand_in in ((Path.cwd(), ""), (Path.home(), "~/")):
        if folder.name:
            shortened = re.sub(rf"(?<![^\s'\"(\[=]){re.escape(str(folder))}[\\/]", stand_in, shortened)
    return _ABSOLUTE.sub(lambda path: "…/" + "/".join(re.split(r"[\\/]", path.group())[-2:]), shortened)


def flags_as_code(text: str) -> Markup:
    """Escape a text, and set each command-line flag in it as code, where two dashes don't look like one."""
    return Markup(re.sub(r"(?<![\w-])--[a-z][a-z-]*", r"<code>\g<0></code>", str(escape(text))))


def known(value: float | None) -> bool:
    return value is not None and math.isfinite(value)


def number(value: float | None, digits: int = 2) -> str:
    return f"{value:z,.{digits}f}" if known(value) else "–"


def percent(value: float | None, digits: int = 0) -> str:
    return f"{value:z.{digits}%}" if known(value) else "–"


def _asset(name: str) -> Markup:
    return Markup((files(__package__) / "static" / name).read_text(encoding="utf-8"))


def _import_map() -> dict[str, dict[str, str]]:
    """Map each script's name to a data: URL of its text, since a page on disk may not import modules from files."""
    imports = {}
    for name in sorted(path.name for path in (files(__package__) / "static").iterdir() if path.name.endswith(".js")):
        source = f"{_asset(name)}//# sourceURL={name}"  # what a browser's stack traces call it
        imports[f"trustseg/{name}"] = "data:text/javascript;base64," + base64.b64encode(source.encode()).decode()
    return {"imports": imports}


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals |= {"asset": _asset, "import_map": _import_map}
    environment.filters |= {"number": number, "percent": percent, "counted": count, "hide_paths": hide_paths}
    environment.filters["flags"] = flags_as_code
    environment.tests["known"] = known
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    return environment
