import io
import os

import pytest
from studies import TINY, write_study

import trustseg
from trustseg.cli import process


@pytest.fixture
def piped(monkeypatch):
    """Set up a process whose output is redirected as on Windows. Returns what printing a name writes."""
    monkeypatch.setattr(process, "reuse_freed_memory", lambda: None)

    def set_up(**environment):
        stream = io.TextIOWrapper(io.BytesIO(), "cp1252", write_through=True)
        monkeypatch.setattr(os, "environ", environment)
        with monkeypatch.context() as patch:
            for name in ("stdout", "stderr"):
                patch.setattr(f"sys.{name}", stream)
            process.set_up_process()
        stream.write("Łukasz")
        return stream.buffer.getvalue()

    return set_up


def test_any_name_can_be_printed(piped):
    assert piped() == "Łukasz".encode()
    assert piped(PYTHONIOENCODING="cp1252") == rb"\u0141ukasz"


@pytest.mark.parametrize(("given", "threads"), [({}, "2"), ({"OMP_NUM_THREADS": "5"}, "5")])
def test_threads_keep_to_a_quota_unless_the_user_chose(piped, monkeypatch, given, threads):
    monkeypatch.setattr(process, "cpu_limit", lambda: 2)
    monkeypatch.setattr("psutil.cpu_count", lambda logical: 64)
    piped(**given)
    assert os.environ["OMP_NUM_THREADS"] == threads


def test_training_from_python_leaves_the_allocator_alone(tmp_path, monkeypatch):
    opened = []
    monkeypatch.setattr("trustseg.runtime.memory.ctypes", type("Spy", (), {"CDLL": opened.append}))
    trustseg.train(write_study(tmp_path, splits=(4, 2, 0)), out=tmp_path / "model", epochs=1, config=TINY)
    assert opened == []
