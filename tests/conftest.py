import os
import tarfile
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, max_examples=30, deadline=None, database=None)
settings.load_profile("seeded")

os.environ["HF_HUB_OFFLINE"] = "1"  # no test downloads anything

SHARED = Path(__file__).resolve().parents[2] / "shared" / "data"


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    """No test touches the user's cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TRUSTSEG_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.delenv("TRUSTSEG_CACHE_GB", raising=False)
        yield


@pytest.fixture(scope="session", autouse=True)
def no_reader_is_trained():
    """A checker gets no second reader, which would take seconds to train, unless its test gives or asks for one."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("trustseg.workflows.calibrate.trained_reader", lambda *arguments: None)
        yield


@pytest.fixture(scope="module")
def reader_is_trained():
    from trustseg.workflows.second_reader import trained_reader

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("trustseg.workflows.calibrate.trained_reader", trained_reader)
        yield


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


@pytest.fixture(scope="session")
def study(tmp_path_factory):
    """The manifest of a study with three simulated raters, and enough val cases for the guarantees."""
    from studies import write_study

    return write_study(tmp_path_factory.mktemp("study"), splits=(32, 30, 12))


@pytest.fixture(scope="session")
def model_folder(study, tmp_path_factory):
    from studies import TINY

    import trustseg

    folder = tmp_path_factory.mktemp("trained") / "model"
    trustseg.train(study, out=folder, epochs=40, config=TINY)
    return folder


@pytest.fixture(scope="session")
def model(model_folder):
    import trustseg

    return trustseg.load(model_folder)


@pytest.fixture
def run():
    """Run a command line in this process. Anything but a clean exit would be a traceback for the user."""
    from typer.testing import CliRunner

    from trustseg.cli.commands import app

    return lambda *words: CliRunner().invoke(app, [str(word) for word in words], catch_exceptions=False)


@pytest.fixture(scope="module")
def few_repeats():
    """For tests that evaluate often and read no bootstrap interval, which takes most of the time."""
    from trustseg.metrics.summary import summarise

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("trustseg.workflows.evaluate.results.summarise", lambda records: summarise(records, repeats=2))
        yield
