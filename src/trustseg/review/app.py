"""The page, its pictures, and the requests by which it reads and saves."""

import json
import re
from collections.abc import Awaitable, Callable
from typing import Any, Literal

from pydantic import BaseModel, Field, ValidationError
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import FileResponse, HTMLResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp

from trustseg.errors import InputError
from trustseg.report.review.page import PICTURES, ReviewPages
from trustseg.review.cases import PredictedCase
from trustseg.review.decision_table import DecisionTable
from trustseg.review.decisions import Said
from trustseg.review.editor import Editor
from trustseg.review.folder import ReviewFolder, explained
from trustseg.review.guard import Guard
from trustseg.review.planes import Wanted, plane_of
from trustseg.review.scan import SAMPLES
from trustseg.review.state import case_state, review_state
from trustseg.review.suggestions import suggested_cases
from trustseg.review.tools import EDIT, Undo

_PICTURE = re.compile(r"[0-9a-f]{16}(-\w+)+\.js")
_LONGEST_NOTE = 32_000  # what a spreadsheet's cell holds


class Deciding(BaseModel):
    case: str
    digest: str | None = None
    decision: Literal["accepted", "correct"] | None = None
    note: str | None = Field(None, max_length=_LONGEST_NOTE)
    time: str | None = None  # only of an import


class Importing(BaseModel):
    csv: str | None = None
    entries: list[Deciding] = []


def make_app(folder: ReviewFolder, token: str, changed: Callable[[str], None]) -> ASGIApp:
    """`changed` is told each case whose files are due to be written."""
    api = _Api(folder, changed)
    reads = {
        **{"/": api.page, "/report.html": api.page, f"/{PICTURES}/{{name}}": api.pictures},
        **{"/api/state": api.state, "/api/case": api.case, "/api/plane": api.plane},
        "/api/decisions.csv": api.export,
    }
    writes = {"/api/decision": api.decide, "/api/import": api.take_in, "/api/edit": api.edit}
    routes = [Route(path, _endpoint(answer), methods=["GET"]) for path, answer in reads.items()]
    routes += [Route(path, _endpoint(answer), methods=["POST"]) for path, answer in writes.items()]
    return Guard(Starlette(routes=routes, exception_handlers={HTTPException: _refused}), token)


class _Api:
    def __init__(self, folder: ReviewFolder, changed: Callable[[str], None]) -> None:
        self._folder, self._changed = folder, changed

    def page(self, _: dict[str, Any]) -> Response:
        listed = self._folder.worklist()
        rows, pages = [case.row for case in listed.cases.values()], ReviewPages(self._folder.places.folder)
        texts = listed.promises, listed.failures, listed.model, listed.cautions, listed.measure
        page = pages.served(rows, *texts, suggested=suggested_cases(self._folder.places))
        return HTMLResponse(page.encode(errors="replace"))

    def pictures(self, asked: dict[str, Any]) -> Response:
        path = self._folder.places.folder / PICTURES / asked["name"]
        if not (_PICTURE.fullmatch(asked["name"]) and self._folder.places.holds(path) and path.is_file()):
            raise HTTPException(404, "There are no such pictures.")
        return FileResponse(path, media_type="text/javascript")

    def state(self, asked: dict[str, Any]) -> Response:
        return _json(review_state(self._folder, asked.get("others", "0") not in ("", "0")))

    def case(self, asked: dict[str, Any]) -> Response:
        editor = self._editor(self._case(asked.get("case", "")))
        case = editor.scan.case
        editor.scan.model(0)  # so that the first stroke need not wait for it
        histories = self._folder.histories(self._folder.reviewer, case)
        structures = [
            {"name": each.name, "classes": each.classes, "samples": SAMPLES, "corrected": history.corrected}
            for each, history in zip(case.structures, histories, strict=True)
        ]
        of = {step.id: index for index, history in enumerate(histories) for step in history.edits}
        steps = [
            {"id": step.id, "op": step.op, "structure": of[step.id], "target": step.target or None}
            for step in editor.journal.entries()
            if step.id in of
        ]
        facts = {"structures": structures, "history": steps, "revision": editor.revision}
        return _json(editor.scan.description() | facts | {"digest": case.row.mask_digest})

    def plane(self, asked: dict[str, Any]) -> Response:
        wanted = Wanted.model_validate(asked)
        if not (found := plane_of(self._editor(self._case(wanted.case), wanted.structure), wanted)):
            raise HTTPException(404, f"{wanted.case} has no layer {wanted.layer}.")
        headers = {"X-Shape": ",".join(map(str, found.shape)), "X-Type": found.kind, "X-Revision": str(found.revision)}
        return Response(found.content, headers=headers, media_type="application/octet-stream")

    def export(self, _: dict[str, Any]) -> Response:
        folder, table = self._folder, DecisionTable()
        cases = folder.worklist().cases
        own = {key: entry for key, entry in folder.standing(cases).items() if key[0] == folder.reviewer}
        table.update(own, cases, folder.reviewer)
        headers = {"Content-Disposition": 'attachment; filename="decisions.csv"'}
        return Response(table.encode(), headers=headers, media_type="text/csv")

    def decide(self, asked: dict[str, Any]) -> Response:
        said, folder = Deciding.model_validate(asked), self._folder
        case = self._case(said.case, said.digest if said.decision else None)
        folder.decide(case, (said.decision or "") if "decision" in said.model_fields_set else None, said.note)
        self._changed(case.name)
        return _json(
            case_state(folder, folder.reviewer, case, folder.decisions.latest().get((folder.reviewer, case.name)))
        )

    def take_in(self, asked: dict[str, Any]) -> Response:
        given, folder = Importing.model_validate(asked), self._folder
        cases = folder.worklist().cases
        rows = [
            (
                folder.reviewer,
                cases[each.case],
                Said(each.decision or "", each.note or "", each.time or "", each.digest or ""),
            )
            for each in given.entries
            if each.case in cases
        ]
        unknown = [each.case for each in given.entries if each.case not in cases]
        if given.csv is not None:
            with folder.places.scratch() as scratch:
                (path := scratch / "decisions.csv").write_bytes(given.csv.encode(errors="replace"))
                table = DecisionTable.read(path)
            rows += [row for row in table.said(cases, folder.reviewer) if row[2].decision or row[2].note]
            unknown += table.unknown(cases)
        imported = folder.take_in(rows)
        for _, case, _ in rows:
            self._changed(case.name)
        return _json({"imported": imported, "skipped": len(rows) - imported, "unknown": unknown})

    def edit(self, asked: dict[str, Any]) -> Response:
        edit = EDIT.validate_python(asked)
        editor = self._editor(case := self._case(edit.case), edit.structure)
        is_repeat = any(step.id == edit.id for step in editor.journal.entries())
        if (
            not is_repeat and not editor.history(edit.structure).corrected
        ):  # a correction stays when the model's changes
            self._case(edit.case, edit.digest)
        target = edit.target if isinstance(edit, Undo) else ""
        done = editor.edit(edit.structure, edit.op, lambda labels: edit.change(editor, labels), edit.id, target)
        self._changed(case.name)
        box, histories = done.change.box(editor.scan.shape), self._folder.histories(editor.reviewer, case)
        return _json(
            {
                "id": edit.id,
                "revision": done.revision,
                "changed": done.change.size,
                "box": box and {"start": box[0], "shape": box[1]},
                "stale": edit.revision not in (None, done.before) or done.revision != done.before + 1,
                "corrected": [index for index, history in enumerate(histories) if history.corrected],
            }
        )

    def _case(self, name: str, digest: str | None = None) -> PredictedCase:
        if (case := self._folder.worklist().cases.get(name)) is None:
            raise HTTPException(404, f"{name} is not on the list. If predict is working on it, try again in a moment.")
        if digest not in (None, case.row.mask_digest):
            raise HTTPException(409, f"{name} has been predicted anew. Reload the page to see its mask.")
        return case

    def _editor(self, case: PredictedCase, structure: int = 0) -> Editor:
        editor = self._folder.editor(self._folder.reviewer, case)
        if structure >= len(case.structures):
            raise HTTPException(404, f"{case.name} has no structure number {structure}.")
        return editor


def _endpoint(answer: Callable[[dict[str, Any]], Response]) -> Callable[[Request], Awaitable[Response]]:
    def answered(asked: dict[str, Any] | bytes) -> Response:
        try:
            return answer(_parsed(asked) if isinstance(asked, bytes) else asked)
        except ValidationError as error:
            first = error.errors()[0]
            return _json(
                {"error": f"The request is malformed: {'.'.join(map(str, first['loc']))}: {first['msg']}."}, 400
            )
        except InputError as error:
            return _json({"error": explained(error)}, 422)
        except OSError as error:
            return _json({"error": explained(error)}, 507)
        except MemoryError:
            return _json({"error": "The case is too large for this machine's memory."}, 507)

    async def endpoint(request: Request) -> Response:
        asked = await request.body() if request.method == "POST" else {**request.query_params, **request.path_params}
        return await run_in_threadpool(answered, asked)

    return endpoint


def _parsed(body: bytes) -> dict[str, Any]:
    try:
        return dict(json.loads(body))
    except (ValueError, TypeError, RecursionError) as error:
        raise HTTPException(400, "The request is not a JSON object.") from error


def _refused(_: Request, error: Exception) -> Response:
    assert isinstance(error, HTTPException)
    return _json({"error": error.detail}, error.status_code)


def _json(content: object, status: int = 200) -> Response:
    return Response(json.dumps(content), status, media_type="application/json")  # as ASCII, which any name survives
