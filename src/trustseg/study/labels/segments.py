"""Saying what became of named segments that were merged or left out."""

from collections.abc import Sequence

from trustseg.arrays import IGNORE
from trustseg.study.cases import Codebook
from trustseg.study.labels.census import Census
from trustseg.study.labels.contents import BACKGROUND
from trustseg.study.options import label_key
from trustseg.study.problems import some


def report_segments(read: Sequence[tuple[Census, Sequence[Codebook]]]) -> None:
    """`read` pairs the masks listed under each name with the codebooks of their structures."""
    kept = {
        key
        for census, codebooks in read
        for key in census.names
        if any(book.classes.get(key, book.others) not in (0, None) for book in codebooks)
    }
    for census, codebooks in read:
        for key, name in census.names.items():
            spellings = sorted(other for other in census.spellings if label_key(other) == key)
            if len(spellings) > 1:
                cause = f"The segments {some(map(repr, spellings))} are taken to be the same."
                census.report("note", "spelling", cause, "If they are not, give them different names.")
            if key in kept or key in BACKGROUND:
                continue
            kept.add(key)
            if census.files[key]:
                cause = f"The segment '{name}' is in no structure, so it counts as background."
                fix = "To keep it, list it as a structure or in --labels."
                census.report("note" if census.options.labels else "warning", "unused segment", cause, fix)
            else:
                census.report(
                    "note", "unused segment", f"The segment '{name}' is empty in every mask, so it is no class."
                )
        for book in codebooks:
            classes = {book.classes.get(key, book.others) for key in census.names if census.files[key]} - {0, IGNORE}
            if census.overlaps and len(classes) > 1:
                cause = f"Where segments of {census.listed} overlap, the class listed later wins."
                census.report("note", "labels", cause, "To keep both, make them structures: --labels 'a: a; b: b'.")
