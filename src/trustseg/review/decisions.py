"""Reviewers' decisions and notes. The journal holds every one, so a table that was saved late can't take any back."""

from collections.abc import Iterable
from datetime import UTC, datetime
from typing import NamedTuple

from pydantic import BaseModel

from trustseg.review.cases import PredictedCase
from trustseg.review.journal import Journal, now
from trustseg.review.places import Places

ACCEPT, CORRECT = "accepted", "correct"
OTHER_MASK = "earlier"  # in place of a digest, for a decision that is known to be about another mask

Key = tuple[str, str]  # the reviewer and the case


class Said(NamedTuple):
    """A decision as a table or a browser gives it."""

    decision: str  # ACCEPT, CORRECT, nothing, or a person's own word
    note: str
    time: str
    digest: str


class Decision(BaseModel):
    reviewer: str
    case: str
    decision: str = ""
    note: str = ""
    time: str = ""
    digest: str = ""  # of the masks that were seen
    source: Said | None = None  # the row that it came from

    @property
    def said(self) -> Said:
        return Said(self.decision, self.note, self.time, self.digest)

    def holds(self, case: PredictedCase, all_corrected: bool) -> bool:
        """It lapses when the model's masks change, unless the reviewer's own have taken the place of them all."""
        return all_corrected or self.digest == case.row.mask_digest


class Decisions:
    """Change them only while the folder's lock on the tables is held."""

    def __init__(self, places: Places) -> None:
        self._journal = Journal(places.state("decisions.jsonl"), Decision)
        self._grouped: tuple[int, dict[Key, list[Decision]]] = (0, {})

    @property
    def count(self) -> int:
        return len(self._journal.entries())

    def latest(self) -> dict[Key, Decision]:
        return {key: history[-1] for key, history in self._histories().items()}

    def decide(self, reviewer: str, case: PredictedCase, decision: str | None, note: str | None) -> None:
        """None leaves that part as it is."""
        before = self.latest().get((reviewer, case.name), Decision(reviewer=reviewer, case=case.name))
        after = before.model_copy(update={} if note is None else {"note": note})
        if decision is not None or not before.decision:
            after = after.model_copy(update={"decision": decision or "", "digest": case.row.mask_digest})
        if after.said != before.said and (before.time or after.decision or after.note):
            self._journal.append(after.model_copy(update={"time": now(), "source": None}))

    def take_in(self, rows: Iterable[tuple[str, PredictedCase, Said]]) -> int:
        """Take over what is new in rows of (reviewer, case, what it says), and return how many changed something."""
        histories = self._histories()
        last = {(reviewer, case.name): (case, said) for reviewer, case, said in rows}
        merged = [_merged(key, histories.get(key, []), *row) for key, row in last.items()]
        self._journal.append(*(taken := list(filter(None, merged))))
        return len(taken)

    def _histories(self) -> dict[Key, list[Decision]]:
        entries = self._journal.entries()
        if len(entries) != self._grouped[0]:
            grouped: dict[Key, list[Decision]] = {}
            for entry in entries:
                grouped.setdefault((entry.reviewer, entry.case), []).append(entry)
            self._grouped = (len(entries), grouped)
        return self._grouped[1]


def _merged(key: Key, history: list[Decision], case: PredictedCase, row: Said) -> Decision | None:
    """A row's time tells which state it was written from. Only what a person changed in it since then is taken."""
    fresh = Decision(reviewer=key[0], case=key[1], source=row)
    current = history[-1] if history else fresh
    sources = [entry.source for entry in history if entry.source and entry.source.time == row.time]
    base = next(iter([*sources[::-1], *(entry.said for entry in history if entry.time == row.time)]), None)
    if base is None or not row.time:
        is_older = bool(history) and (_moment(row.time) or datetime.now(UTC)) < (_moment(current.time) or _EVER)
        if is_older or not (row.decision or row.note) or any(_same(row, source) for source in sources):
            return None
        said = row._replace(
            time=row.time if _moment(row.time) else now(),
            digest=row.digest or case.row.mask_digest,
            note=row.note or current.note,
        )
        said = said if row.decision else said._replace(decision=current.decision, digest=current.digest or said.digest)
    else:
        said = current.said._replace(time=now())
        if row.decision != base.decision:
            said = said._replace(decision=row.decision, digest=case.row.mask_digest)
        if _letters(row.note) != _letters(base.note):
            said = said._replace(note=row.note)
    if history and _same(said, current.said) and said.digest == current.digest:
        return None
    return fresh.model_copy(update=said._asdict())


_EVER = datetime.min.replace(tzinfo=UTC)


def _moment(text: str) -> datetime | None:
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        return None
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


def _same(one: Said, other: Said) -> bool:
    return one.decision == other.decision and _letters(one.note) == _letters(other.note)


def _letters(note: str) -> str:
    """What is left of a note after any spreadsheet's round trip."""
    return "".join(sign for sign in note if sign.isprintable() and not sign.isspace()).lstrip("'")
