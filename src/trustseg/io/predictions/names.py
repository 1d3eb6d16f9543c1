"""Which case or structure the name of a file or folder stands for."""

import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from trustseg.errors import InputError
from trustseg.image import ImageRef
from trustseg.io.masks.segments import quoted
from trustseg.io.names import folded, safe_name, stem

SIDES = ("left", "right")


def organ_key(name: str) -> str:
    """Return what the spellings of an organ's name share, as for "Left kidney", "kidney_left" and "kidney-left"."""
    words = re.findall(r"[^\W_]+", folded(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)))
    return "".join(sorted(words, key=lambda word: word in SIDES))


class Names:
    """Looks a spelling up exactly, and failing that, by a key that by default ignores letter case."""

    def __init__(self, spellings: Iterable[tuple[str, str]], key: Callable[[str], str] = folded) -> None:
        self._key = key
        self._exact: dict[str, set[str]] = {}
        self._loose: dict[str, set[str]] = {}
        for spelling, name in spellings:
            for each in (spelling, safe_name(spelling)):
                self._exact.setdefault(each, set()).add(name)
                self._loose.setdefault(key(each), set()).add(name)

    def __getitem__(self, spelling: str) -> set[str]:
        return self._exact.get(spelling) or self._loose.get(self._key(spelling), set())

    @classmethod
    def of_organs(cls, names: Iterable[str]) -> "Names":
        return cls(((name, name) for name in names), organ_key)

    @classmethod
    def of_cases(cls, cases: Sequence[tuple[str, ImageRef]]) -> "Names":
        """A case goes by its own name, and by its image's, with or without the ending or nnU-Net's channel number."""
        images = [(path, case) for case, image in cases for path in image.paths[:1]]
        plain = [(name, case) for path, case in images for name in (stem(path), stem(path).removesuffix("_0000"))]
        whole = [(name, case) for path, case in images for name in (path.name, path.name.removesuffix(".gz"))]
        return cls([*((case, case) for case, _ in cases), *plain, *whole])


def only(names: set[str], path: Path, kind: str) -> str:
    if len(names) > 1:
        raise InputError(
            f"{path} could belong to any of the {kind}s {quoted(sorted(names))}.",
            f"Name each file after its {kind} alone, or give a pattern that says where that name is: {{{kind}}}.",
        )
    return next(iter(names))
