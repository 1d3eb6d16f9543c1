"""What is wrong with a study, and how to tell the user without flooding them."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

from trustseg.errors import InputError

Severity = Literal["error", "warning", "note"]  # only an error stops training
SEVERITIES: tuple[Severity, ...] = ("error", "warning", "note")
_EXAMPLES = 3  # of each kind of problem
_WHOLE_LISTS = "trustseg check with --out DIR lists every one in problems.csv."
_UNDECODED = re.compile(r"[\udc80-\udcff]")  # how Python keeps such bytes


@dataclass(frozen=True, slots=True)
class Problem:
    severity: Severity
    kind: str  # shared by like problems, such as "blank image"
    cause: str
    fix: str = ""
    case: str = ""
    rater: str = ""
    structure: str = ""
    items: str = ""  # the whole list, from `every`, where the cause names only a few

    def __post_init__(self) -> None:
        for name in ("cause", "fix", "items"):
            object.__setattr__(self, name, printable(getattr(self, name)))

    def __str__(self) -> str:
        where = ", ".join(f"{label} {name}" for label, name in (("case", self.case), ("rater", self.rater)) if name)
        return f"{where}: {self.cause}" if where else self.cause


def summarise(problems: Iterable[Problem]) -> list[tuple[Severity, str]]:
    """One paragraph for each kind of problem, gravest first: a few examples with their fixes, and a count."""
    paragraphs = [(severity, _paragraph(alike)) for (severity, _), alike in by_kind(problems).items()]
    last = max((index for index, (_, text) in enumerate(paragraphs) if text.endswith(_WHOLE_LISTS)), default=0)
    shortened = [(severity, text.removesuffix(f"\n{_WHOLE_LISTS}")) for severity, text in paragraphs[:last]]
    return shortened + paragraphs[last:]


def by_kind(problems: Iterable[Problem]) -> dict[tuple[Severity, str], list[Problem]]:
    """Group problems by their severity and kind, the gravest first."""
    kinds: dict[tuple[Severity, str], list[Problem]] = {}
    for problem in sorted(problems, key=lambda problem: SEVERITIES.index(problem.severity)):
        kinds.setdefault((problem.severity, problem.kind), []).append(problem)
    return kinds


def raise_errors(problems: Iterable[Problem], source: str) -> None:
    """Raise one InputError for all the errors, if there are any."""
    errors = [problem for problem in problems if problem.severity == "error"]
    if len(errors) == 1:
        raise InputError(str(errors[0]), errors[0].fix)
    if errors:
        paragraphs = "\n\n".join(text for _, text in summarise(errors))
        cause = f"{source} has {len(errors):,} errors.\n\n{paragraphs}\n"
        raise InputError(cause, "" if _WHOLE_LISTS in cause else _WHOLE_LISTS)


def _paragraph(alike: Sequence[Problem]) -> str:
    shown, rest = alike[:_EXAMPLES], alike[_EXAMPLES:]
    lines = [f"{alike[0].kind}, {len(alike):,} times:"] if rest else []
    for problem, following in zip(shown, [*shown[1:], None], strict=True):
        lines.append(str(problem))
        if following is None and rest:
            cases = list(dict.fromkeys(other.case for other in rest if other.case))
            lines.append(f"... and {len(rest):,} more" + (f", in {some(cases)}." if cases else "."))
        if problem.fix and (following is None or following.fix != problem.fix):
            lines.append(problem.fix)
    if rest or any(problem.items and problem.items not in problem.cause for problem in shown):
        lines.append(_WHOLE_LISTS)
    return "\n".join(lines)


def printable(text: str) -> str:
    """Spell out, as in M\\xfcller, the bytes of a file name that are not in the system's encoding."""
    return _UNDECODED.sub(lambda byte: f"\\x{ord(byte[0]) - 0xDC00:02x}", text)


def some(names: Iterable[object], limit: int = 5) -> str:
    """The first few names, for a message."""
    listed = [str(name) for name in names]
    return ", ".join(listed[:limit]) + (f" and {len(listed) - limit:,} more" if len(listed) > limit else "")


def every(names: Iterable[object]) -> str:
    return ", ".join(map(str, names))


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
