"""The review page: a worklist and a viewer."""

import hashlib
import itertools
import json
import re
import secrets
from base64 import b64encode
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from trustseg.io.atomic import discard, write_text
from trustseg.report.charts import Axis, Chart, Line
from trustseg.report.palette import CLASS_COLOURS, LAYERS, RATER_COLOURS
from trustseg.report.rendering import known, render_page, write_page
from trustseg.report.review.packing import STEPS, pack_case, rounded
from trustseg.report.views import CaseView, ReviewRow

PICTURES = "report"
IDENTITY = ".trustseg-page.json"
VERDICTS = ".trustseg-verdicts.js"  # which a review fills with its decisions
_DOUBTFUL_DICE = 0.8
_MOST_IN_DOUBT = 8  # classes at the head of a long legend
PICTURE_FILE = re.compile(r"([0-9a-f]{16})-\d+\.js")


class ReviewPages:
    """Writes out/report.html, and under out/report/ the pictures that it loads as they are needed."""

    def __init__(self, out: Path) -> None:
        self._out = out
        self._pictures = out / PICTURES

    def add(self, view: CaseView) -> list[Path]:
        """Write one case's pictures, and return their files. Nothing of the case is kept in memory."""
        files = []
        for index, content in enumerate(pack_case(view)):
            name = f"{picture_name(view.name)}-{index}"
            text = json.dumps(content, separators=(",", ":"), allow_nan=False)
            files.append(self._pictures / f"{name}.js")
            write_text(files[-1], f'receivePictures("{name}",{text});\n')
        return files

    def finish(
        self,
        rows: Sequence[ReviewRow],
        promises: Sequence[str],
        failures: Sequence[tuple[str, str]],
        model: str,
        cautions: Sequence[str] = (),
        measure: str = "soft Dice",
        added: Sequence[str] = (),
    ) -> Path:
        """Write the page. `rows` are most in need of review first; `failures` are (input, why it was not read).

        `cautions` stand at the top, and `measure` names what the expected Dice is. `added` names the new cases.
        """
        listed = {picture_name(row.case) for row in rows}
        for path, name in self._picture_files():
            if name not in listed:  # an earlier run's case, which must not be sent along with the page
                discard(path)
        content = self._content(rows, self._identity() | {"served": False, "measure": measure, "added": added})
        if not (self._out / VERDICTS).exists():
            (self._out / VERDICTS).touch()
        texts = {"promises": promises, "failures": failures, "model": model, "cautions": cautions}
        return write_page(self._out, "review.html", **content, **texts)

    def served(self, rows: Sequence[ReviewRow], measure: str, added: Sequence[str], **texts: object) -> str:
        """The page that `trustseg review` serves, which keeps its decisions on the server. See `finish`."""
        content = self._content(rows, {"served": True, "measure": measure, "added": added, "list": list_digest(rows)})
        return render_page("review.html", **content, **texts)

    def _identity(self) -> dict[str, Any]:
        """Read or make the name under which a browser keeps this folder's decisions.

        It is random, as two folders may hold different patients under the same names.
        """
        with suppress(OSError, ValueError):
            return json.loads((self._out / IDENTITY).read_bytes())
        identity = {"folder": secrets.token_hex(8)}
        write_text(self._out / IDENTITY, json.dumps(identity))
        return identity

    def _picture_files(self) -> list[tuple[Path, str]]:
        """Each file of pictures, with its case's `picture_name`."""
        paths = self._pictures.glob("*.js")
        return [(path, match[1]) for path in paths if (match := PICTURE_FILE.fullmatch(path.name))]

    def _content(self, rows: Sequence[ReviewRow], data: dict[str, Any]) -> dict[str, Any]:
        pictured = {name for _, name in self._picture_files()}
        told = [row for row in rows if not row.spot_check]  # counts and curves must not give the others away
        flagged = sum(row.decision == "review" for row in told)
        ordered = enumerate(_page_order(rows))
        data = data | {
            "cases": [_describe(row, rank, pictured) | {"place": place} for place, (rank, row) in ordered],
            "layers": [asdict(layer) | {"colours": layer.colours(STEPS).tolist()} for layer in LAYERS],
            "classColours": CLASS_COLOURS,
            "raterColours": RATER_COLOURS,
        }
        return {
            "data": data,
            "verdicts": VERDICTS,
            "flagged": flagged,
            "drawn": len(rows) - len(told),
            "unfamiliar": sum(row.unfamiliar for row in told),
            "curve": _curve(told, flagged),
        }


def list_digest(rows: Sequence[ReviewRow]) -> str:
    """Digest the cases, their masks and the advice on them. By this a served page knows that it is out of date."""
    listed = [(row.case, row.mask_digest, row.decision) for row in rows]
    return hashlib.sha256(json.dumps(listed).encode()).hexdigest()[:16]


def _page_order(rows: Sequence[ReviewRow]) -> list[tuple[int, ReviewRow]]:
    """Return the rows with their ranks. Spot checks take turns with the cases to review, in the order of their draw.

    So their place says nothing of their score, and those that a reviewer gets to are a random sample too.
    """
    ranked = list(enumerate(rows, 1))
    drawn = sorted((one for one in ranked if one[1].spot_check), key=lambda one: (one[1].spot_check, one[1].case))
    others = [one for one in ranked if not one[1].spot_check]
    listed = sum(row.decision == "review" for _, row in others)
    turns = itertools.chain.from_iterable(itertools.zip_longest(others[:listed], drawn))
    return [*filter(None, turns), *others[listed:]]


def remaining_dice(expected: Sequence[float]) -> tuple[np.ndarray, np.ndarray]:
    """For 0, 1, ... n - 1 cases reviewed from the top: the share reviewed, and the mean of the known values left."""
    values = np.asarray(expected, dtype=float)[::-1]
    counts = np.cumsum(np.isfinite(values))
    means = np.nancumsum(values) / np.where(counts, counts, np.nan)
    return np.arange(len(values)) / max(len(values), 1), means[::-1]


def _curve(rows: Sequence[ReviewRow], flagged: int) -> Chart | None:
    expected = [row.expected_dice for row in rows]
    if sum(map(known, expected)) < 3:
        return None
    return Chart(
        [Line("Expected Dice of the cases left", *remaining_dice(expected))],
        Axis("", (0, 1), percent=True),
        Axis(""),
        size=(310, 84),
        mark=(flagged / len(rows), "advised") if 0 < flagged < len(rows) else None,
    )


def _describe(row: ReviewRow, rank: int, pictured: set[str]) -> dict[str, Any]:
    """Describe a case to the scripts. What could sway the reviewer of a spot check is set apart, under `withheld`."""
    digest = picture_name(row.case)
    described: dict[str, Any] = {
        "rank": rank,
        "name": row.case,
        "pictures": digest if digest in pictured else None,
        "digest": row.mask_digest,
        "structure": row.structure,
        "advice": row.decision,
        "reason": row.reason,
        "fault": row.fault and asdict(row.fault),
        "inDoubt": _classes_in_doubt(row),
        "dice": rounded(row.expected_dice),
        "range": [rounded(bound) for bound in row.expected_dice_range],
        "novelty": rounded(row.novelty),
        "unfamiliar": bool(row.unfamiliar),
        "sizes": [[size.label, *map(rounded, (size.value, size.low, size.high)), size.unit] for size in row.sizes],
        "sizeError": rounded(row.size_error),
        "spotCheck": bool(row.spot_check),
        "withheld": None,
    }
    if not row.spot_check:
        return described
    blank = dict.fromkeys(("rank", "fault", "dice", "novelty", "sizeError")) | {
        "structure": "",
        "advice": "",
        "reason": "Drawn at random as a spot check.",
        "range": [None, None],
        "inDoubt": [],
        "unfamiliar": False,
        "sizes": [[label, value, None, None, unit] for label, value, _, _, unit in described["sizes"]],
    }
    withheld = json.dumps({key: described[key] for key in blank})
    return described | blank | {"withheld": b64encode(withheld.encode()).decode()}  # not to be read in the source


def _classes_in_doubt(row: ReviewRow) -> list[int]:
    """The places among the row's sizes of the classes with a low expected Dice, the lowest first."""
    places = {size.label: place for place, size in enumerate(row.sizes)}
    low = sorted((dice, places[label]) for label, dice in row.expected_mask_dice if dice < _DOUBTFUL_DICE)
    return [place for _, place in low[:_MOST_IN_DOUBT]]


def picture_name(case: str) -> str:
    """Return how the names of a case's picture files begin: a digest, which is safe in any address."""
    return hashlib.sha256(case.encode(errors="backslashreplace")).hexdigest()[:16]
