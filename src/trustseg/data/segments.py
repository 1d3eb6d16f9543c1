"""Saying what became of named segments that were merged or left out."""

from collections.abc import Sequence

from trustseg.data.contents import BACKGROUND
from trustseg.data.options import label_key
from trustseg.data.problems import some
from trustseg.data.study import IGNORE, Codebook
from trustseg.data.tally import Tally


def report_segments(read: Sequence[tuple[Tally, Sequence[Codebook]]]) -> None:
    """`read` pairs the masks listed under each name with the codebooks of their structures."""
    kept = {
        key
        for tally, codebooks in read
        for key in tally.names
        if any(book.classes.get(key, book.others) not in (0, None) for book in codebooks)
    }
    for tally, codebooks in read:
        for key, name in tally.names.items():
            spellings = sorted(other for other in tally.spellings if label_key(other) == key)
            if len(spellings) > 1:
                cause = f"The segments {some(map(repr, spellings))} are taken to be the same."
                tally.report("note", "spelling", cause, "If they are not, give them different names.")
            if key in kept or key in BACKGROUND:
                continue
            kept.add(key)
            if tally.files[key]:
                cause = f"The segment '{name}' is in no structure, so it counts as background."
                fix = "To keep it, list it as a structure or in --labels."
                tally.report("note" if tally.options.labels else "warning", "unused segment", cause, fix)
            else:
                tally.report(
                    "note", "unused segment", f"The segment '{name}' is empty in every mask, so it is no class."
                )
        for book in codebooks:
            classes = {book.classes.get(key, book.others) for key in tally.names if tally.files[key]} - {0, IGNORE}
            if tally.overlaps and len(classes) > 1:
                cause = f"Where segments of {tally.listed} overlap, the class listed later wins."
                tally.report("note", "labels", cause, "To keep both, make them structures: --labels 'a: a; b: b'.")
