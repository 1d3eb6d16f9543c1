import os
import tarfile
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, max_examples=30, deadline=None, database=None)
settings.load_profile("seeded")

SHARED = Path(__file__).resolve().parents[2] / "shared" / "data"


@pytest.fixture(scope="session")
def shared_data(tmp_path_factory):
    """Unpack a real data set kept beside the checkout. Without it the test skips, or fails under TRUSTSEG_NO_SKIPS."""
    root = tmp_path_factory.mktemp("shared")

    def unpack(name):
        archives = sorted(SHARED.glob(f"{name}*.tar.gz"))
        if not archives:
            (pytest.fail if os.environ.get("TRUSTSEG_NO_SKIPS") else pytest.skip)(
                f"the real data set '{name}' is not in {SHARED}"
            )
        if not (root / name).exists():
            for archive in archives:
                with tarfile.open(archive) as opened:
                    opened.extractall(root, filter="data")
        return root / name

    return unpack
