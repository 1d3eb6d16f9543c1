"""`trustseg review`: serve a predict folder to one reviewer, who decides on its cases and corrects their masks."""

from pathlib import Path
from typing import TYPE_CHECKING

from trustseg.errors import require
from trustseg.io.names import PathLike
from trustseg.worklist.folder import Worklist
from trustseg.worklist.reviews import Reviews

if TYPE_CHECKING:
    from trustseg.review.server import ReviewServer


def serve_review(folder: PathLike, *, port: int | None = None, reviewer: str | None = None) -> "ReviewServer":
    """Start serving at the result's `address`. Close it, or use it in a `with` block, to write the last masks."""
    for module in ("starlette", "uvicorn"):
        require(module, "review", "Serving a review")
    from trustseg.review.server import ReviewServer

    reviews = Reviews(Worklist(Path(folder).expanduser()))
    return ReviewServer(reviews, reviews.register(reviewer), port)
