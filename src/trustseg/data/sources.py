from pathlib import Path

from trustseg.data.listing import Listing
from trustseg.data.manifests import read_manifest
from trustseg.data.options import DataOptions


def list_data(data: str | Path | None, options: DataOptions) -> Listing:
    return read_manifest(Path(str(data)))
