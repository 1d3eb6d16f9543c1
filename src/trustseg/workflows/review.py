"""`trustseg review`: serve a predict folder to one reviewer, who decides on its cases and corrects their masks."""

from pathlib import Path
from typing import TYPE_CHECKING

from trustseg.errors import InputError, require
from trustseg.io.names import PathLike, folded, safe_name
from trustseg.review.folder import ReviewFolder
from trustseg.review.manifest import MANIFEST
from trustseg.review.places import RECORDS, Places
from trustseg.workflows.predict.worklist import WorklistReader, login_name

if TYPE_CHECKING:
    from trustseg.review.server import ReviewServer


def serve_review(folder: PathLike, *, port: int | None = None, reviewer: str | None = None) -> "ReviewServer":
    """Start serving at the result's `address`. Close it, or use it in a `with` block, to write the last masks."""
    for module in ("starlette", "uvicorn"):
        require(module, "review", "Serving a review")
    from trustseg.review.server import ReviewServer

    return ReviewServer(open_review(Path(folder).expanduser(), reviewer), port)


def open_review(out: Path, reviewer: str | None = None) -> ReviewFolder:
    """`reviewer` is the login name by default. One who is known keeps their spelling."""
    if not (out / RECORDS).is_dir():
        what = "is not a folder that predict wrote" if out.exists() else "does not exist"
        raise InputError(f"{out} {what}.", f"Give the folder that was predict's --out, with its hidden {RECORDS}.")
    name = login_name() if reviewer is None else " ".join(reviewer.split())
    if name != safe_name(name) or folded(name) == MANIFEST:
        raise InputError(
            f"The reviewer can't be called '{name}', since that is no name for a folder.",
            "Give --reviewer a name of letters, digits and spaces.",
        )
    places = Places(out)
    name = next((known for known in places.reviewers() if folded(known) == folded(name)), name)
    try:
        places.state("reviewers", name).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        fix = "Copy it to a place where you may write, or open its report.html, which needs no server."
        raise InputError(f"{out} can't be written to: {error.strerror}.", fix) from error
    places.remove_leftovers()
    return ReviewFolder(places, WorklistReader(places), name)
