"""The page, its pictures, and the requests by which it reads and saves."""

import json
from collections.abc import Callable
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel, Field, NonNegativeInt, ValidationError
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import FileResponse, HTMLResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp

from trustseg.errors import InputError
from trustseg.report.review.page import PICTURES, list_digest
from trustseg.review.guard import Guard
from trustseg.review.measures import class_dice, describe_effect, present_lesions
from trustseg.review.tools import EDIT, Axis, Undo
from trustseg.review.watching import Watch
from trustseg.worklist.case_review import CaseReview, odd_words
from trustseg.worklist.changes import Change
from trustseg.worklist.decisions import Decision
from trustseg.worklist.edits import Editor
from trustseg.worklist.maps import READER, SAMPLES
from trustseg.worklist.records import CaseRecord
from trustseg.worklist.reviews import Reviews, explained

_LONGEST_NOTE = 32_000  # what a spreadsheet's cell holds


Asked = dict[str, Any]  # a request's parameters, or its JSON


class DecisionRequest(BaseModel):
    case: str
    digest: str | None = None
    decision: Literal["accepted", "correct", "excluded"] | None = None
    note: str | None = Field(None, max_length=_LONGEST_NOTE)


class StructureQuery(BaseModel):
    case: str
    structure: NonNegativeInt = 0


class PlaneQuery(StructureQuery):
    layer: Literal["image", "mask", "model", "probability", "sample", "aleatoric", "epistemic", "novelty", "outer"]
    reviewer: str = ""  # a colleague, whose mask is wanted
    axis: Axis = 0
    index: NonNegativeInt = 0
    channel: NonNegativeInt = 0
    chosen: NonNegativeInt = Field(1, alias="class")
    sample: int = Field(0, ge=0, lt=SAMPLES)


class ImportRequest(BaseModel):
    csv: str
    unnamed: str = ""  # the reviewer of the rows that name none


def make_app(
    reviews: Reviews, reviewer: str, token: str, changed: Callable[[str], None], watch: Watch | None = None
) -> ASGIApp:
    """Make one reviewer's server. `changed` is told each case whose files are due to be written."""
    api = _Api(reviews, reviewer, changed, watch or Watch(reviews))
    routes = [
        _route("/", api.page),
        _route("/report.html", api.page),
        _route(f"/{PICTURES}/{{name}}", api.pictures),
        _route("/api/state", api.state),
        _route("/api/case", api.case),
        _route("/api/plane", api.plane),
        _route("/api/lesions", api.lesions),
        _route("/api/dice", api.dice),
        _route("/api/decision", api.decide, "POST"),
        _route("/api/import", api.import_table, "POST"),
        _route("/api/edit", api.edit, "POST"),
    ]
    explainable = (HTTPException, ValidationError, InputError, OSError, MemoryError)
    return Guard(Starlette(routes=routes, exception_handlers=dict.fromkeys(explainable, _refusal)), token)


class _Api:
    def __init__(self, reviews: Reviews, reviewer: str, changed: Callable[[str], None], watch: Watch) -> None:
        self._watch = watch
        self._reviews = reviews
        self._worklist = reviews.worklist
        self._reviewer = reviewer
        self._changed = changed

    def page(self, _: Asked) -> Response:
        return HTMLResponse(self._worklist.served_page())

    def pictures(self, asked: Asked) -> Response:
        if not (path := self._worklist.picture(asked["name"])):
            raise HTTPException(404, "There are no such pictures.")
        return FileResponse(path, media_type="text/javascript")

    def state(self, asked: Asked) -> Response:
        """Tell the page how the whole review stands. Other reviewers' verdicts are left out unless it asks.

        A page that has the present `version` is told only that.
        """
        self._watch.in_view = asked.get("case", "")
        if (version := self._watch.version) == asked.get("version"):
            return _json({"reviewer": self._reviewer, "version": version})
        cases = self._worklist.cases()
        reviews = sorted(self._reviews.all_reviews(cases), key=lambda review: (review.reviewer, review.case.name))
        own = {review.case.name: review for review in reviews if review.reviewer == self._reviewer}
        states = {
            name: self._state_of(own.get(name) or CaseReview(case, Decision(reviewer=self._reviewer, case=name), [], 0))
            for name, case in cases.items()
        }
        problems = self._reviews.problems
        if text := odd_words(self._worklist.decisions.name, own.values()):
            problems.append(text)
        digest = list_digest([case.row for case in cases.values()])
        state = {"reviewer": self._reviewer, "version": version, "list": digest, "cases": states, "problems": problems}
        state["failedPromise"] = failed.warning if (failed := self._worklist.list_record().failed) else ""
        if asked.get("others", "0") not in ("", "0"):
            others: dict[str, list[dict[str, Any]]] = {}
            for review in reviews:
                has_begun = review.decision.decision or review.decision.note or review.corrected
                if has_begun and review.reviewer != self._reviewer:
                    others.setdefault(review.case.name, []).append(review.verdict())
            state["others"] = others
        return _json(state)

    def case(self, asked: Asked) -> Response:
        case = self._case(asked.get("case", ""))
        editor = self._editor(case)
        editor.scan.model(0)  # so that the first stroke need not wait for it
        structures = []
        edited_structure: dict[str, int] = {}
        for index, history in enumerate(self._reviews.review(self._reviewer, case).histories):
            if has_reader := editor.scan.has(index, READER):
                editor.scan.layer(index, READER)
            samples = SAMPLES if editor.scan.has(index, "sample") else 0
            structures.append({"samples": samples, "reader": has_reader})
            if history.start:
                edited_structure |= {step.id: index for step in history.edits if step.id}
        edits = {step.id: step for step in editor.journal.entries() if step.id in edited_structure}
        steps = [
            {"id": id, "op": step.op, "structure": edited_structure[id], "target": step.target, "plane": step.plane}
            for id, step in edits.items()
        ]
        return _json({"shape": editor.scan.shape, "structures": structures, "history": steps})

    def plane(self, asked: Asked) -> Response:
        """Answer with one plane of one layer."""
        query = PlaneQuery.model_validate(asked)
        editor = self._editor(self._case(query.case), query.structure, query.reviewer)
        scan = editor.scan
        if query.index >= scan.shape[query.axis] or query.channel >= len(scan.channels):
            raise InputError(f"{query.case} has no such plane.", "Reload the page.")
        if query.chosen >= len(scan.case.structures[query.structure].classes):
            raise InputError(f"{query.case} has no class number {query.chosen}.", "Reload the page.")
        part: tuple[slice | int, ...] = (*[slice(None)] * query.axis, query.index)
        if query.layer == "mask":
            with editor.locked():
                return _raw(editor.labels(query.structure)[part])
        if query.layer == "image":
            return _raw(scan.colours(part) if scan.is_colour else scan.channels[query.channel][part])
        if not scan.has(query.structure, query.layer):
            raise HTTPException(404, f"{query.case} has no layer {query.layer}.")
        number = query.chosen if query.layer == "probability" else query.sample
        return _raw(scan.layer(query.structure, query.layer, number)[part])

    def lesions(self, asked: Asked) -> Response:
        query = StructureQuery.model_validate(asked)
        editor = self._editor(self._case(query.case), query.structure)
        return _json(present_lesions(editor, query.structure))

    def dice(self, asked: Asked) -> Response:
        case = self._case(asked.get("case", ""))
        return _json(class_dice(self._editor(case), self._editor(case, reviewer=asked.get("reviewer", ""))))

    def decide(self, asked: Asked) -> Response:
        request = DecisionRequest.model_validate(asked)
        case = self._case(request.case, request.digest if request.decision else None)
        decision = (request.decision or "") if "decision" in request.model_fields_set else None
        self._reviews.decide(self._reviewer, case, decision, request.note)
        self._changed(case.name)
        return _json(self._state_of(self._reviews.review(self._reviewer, case)))

    def import_table(self, asked: Asked) -> Response:
        request = ImportRequest.model_validate(asked)
        imported, skipped, unknown = self._reviews.import_table(request.csv, self._reviewer, request.unnamed)
        for _, name in self._reviews.worked_on():
            self._changed(name)
        return _json({"imported": imported, "skipped": skipped, "unknown": unknown})

    def edit(self, asked: Asked) -> Response:
        edit = EDIT.validate_python(asked)
        case = self._case(edit.case)
        editor = self._editor(case, edit.structure)
        edit.check_planes(editor.scan.shape)
        with editor.locked():
            if not editor.steps_of(edit.id):  # a page sends an edit again if the answer got lost
                if not editor.history(edit.structure).corrected:  # a correction stays when the model's mask changes
                    self._case(edit.case, edit.digest)
                changes = edit.changes(editor)
                if any(change.size for change in changes.values()):
                    self._reviews.reopen(self._reviewer, case)
                editor.edit(edit.op, changes, edit.id, edit.target if isinstance(edit, Undo) else "", edit.plane)
            review = self._reviews.review(self._reviewer, case)
        self._changed(case.name)
        made = [Change.decode(step.change) for step in editor.steps_of(edit.id) if step.change]
        effect = describe_effect(made, editor.scan, *edit.plane)
        return _json(self._state_of(review) | {"id": edit.id, "effect": effect})

    def _state_of(self, review: CaseReview) -> dict[str, Any]:
        return review.verdict() | {"saved": self._reviews.is_saved(review)}

    def _case(self, name: str, digest: str | None = None) -> CaseRecord:
        if (case := self._worklist.cases().get(name)) is None:
            raise HTTPException(404, f"{name} is not on the list. If predict is working on it, try again in a moment.")
        if digest not in (None, case.row.mask_digest):
            raise HTTPException(409, f"{name} has been predicted anew. Reload the page to see its mask.")
        return case

    def _editor(self, case: CaseRecord, structure: int = 0, reviewer: str = "") -> Editor:
        """Open the case with this server's reviewer's masks, or with those of the colleague `reviewer`."""
        if reviewer and (reviewer, case.name) not in self._reviews.worked_on():
            raise HTTPException(404, f"{reviewer} has not worked on {case.name}.")
        editor = self._reviews.editor(reviewer or self._reviewer, case)
        if structure >= len(case.structures):
            raise HTTPException(404, f"{case.name} has no structure number {structure}.")
        return editor


def _route(path: str, answer: Callable[[Asked], Response], method: str = "GET") -> Route:
    async def endpoint(request: Request) -> Response:
        asked = _parsed(await request.body()) if method == "POST" else {**request.query_params, **request.path_params}
        return await run_in_threadpool(answer, asked)

    return Route(path, endpoint, methods=[method])


def _parsed(body: bytes) -> Asked:
    try:
        return dict(json.loads(body))
    except (ValueError, TypeError, RecursionError) as error:
        raise HTTPException(400, "The request is not a JSON object.") from error


def _refusal(_: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return _json({"error": error.detail}, error.status_code)
    if isinstance(error, ValidationError):
        first = error.errors()[0]
        return _json({"error": f"The request is malformed: {'.'.join(map(str, first['loc']))}: {first['msg']}."}, 400)
    if isinstance(error, InputError | OSError):
        return _json({"error": explained(error)}, 422 if isinstance(error, InputError) else 507)
    return _json({"error": "The case is too large for this machine's memory."}, 507)


def _raw(plane: np.ndarray) -> Response:
    """Send (rows, columns) of values, or (rows, columns, 3) of colours. The headers give the shape and the type."""
    kind = plane.dtype.name if plane.dtype.name in ("uint8", "int16") else "float32"
    headers = {"X-Shape": ",".join(map(str, plane.shape[:2])), "X-Type": "rgb" if plane.ndim == 3 else kind}
    content = plane.astype(np.dtype(kind).newbyteorder("<"), copy=False).tobytes()
    return Response(content, headers=headers, media_type="application/octet-stream")


def _json(content: object, status: int = 200) -> Response:
    return Response(json.dumps(content), status, media_type="application/json")  # as ASCII, which any name survives
