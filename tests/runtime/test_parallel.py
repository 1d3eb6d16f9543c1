import os
import subprocess
import sys
import threading

import pytest

from trustseg.errors import InputError
from trustseg.runtime import parallel

SCRIPT = """
import os
from trustseg.runtime import parallel

print("ran")
parallel._TRIAL, parallel._WORTH_WORKERS, parallel.processors = 1e-9, 0, lambda: 2
results = list(parallel.in_parallel(lambda item: (item, os.getpid()), range(50)))
print([item for item, _ in results] == list(range(50)), results[-1][1] != os.getpid())
"""


@pytest.fixture
def eager(monkeypatch):
    for name, value in {"_TRIAL": 1e-9, "_WORTH_WORKERS": 0, "processors": lambda: 2}.items():
        monkeypatch.setattr(parallel, name, value)


def test_workers_keep_the_order_and_do_not_run_an_unguarded_script_again(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    ended = subprocess.run([sys.executable, tmp_path / "script.py"], capture_output=True, text=True, check=True)
    assert (ended.stdout.split(), ended.stderr) == (["ran", "True", "True"], "")


def test_a_workers_error_keeps_its_cause_and_fix(eager):
    here = os.getpid()

    def work(item):
        if os.getpid() != here:
            raise InputError("The cause.", "The fix.")

    with pytest.raises(InputError) as raised:
        list(parallel.in_parallel(work, range(9)))
    assert (raised.value.cause, raised.value.fix) == ("The cause.", "The fix.")


def test_the_work_of_a_worker_that_dies_is_done_here(eager, caplog):
    here = os.getpid()
    assert list(parallel.in_parallel(lambda item: item if os.getpid() == here else os._exit(1), range(9))) == [
        *range(9)
    ]
    assert "Going on with one" in caplog.text


def test_items_that_would_not_fit_in_memory_together_are_done_here(eager):
    assert set(parallel.in_parallel(lambda item: os.getpid(), range(9), lambda result: 1e15)) == {os.getpid()}


@pytest.mark.parametrize("failing", ["items", "work"])
def test_threads_keep_the_order_and_raise_an_error_in_its_turn(failing):
    def items():
        yield from range(5)
        if failing == "items":
            raise ZeroDivisionError
        yield from range(5, 9)

    found = []
    with pytest.raises(ZeroDivisionError):
        found.extend(parallel.map_in_threads(lambda item: 60 // (5 - item), items(), lambda item: 1, 3))
    assert found == [12, 15, 20, 30, 60]


def test_threads_read_only_a_few_items_ahead_and_none_beside_a_large_one():
    small = iter(range(100))
    next(parallel.map_in_threads(str, small, lambda item: 1, 2))
    assert next(small) == 5
    large = iter(range(100))
    done_by = next(parallel.map_in_threads(lambda item: threading.get_ident(), large, lambda item: 10**8, 2))
    assert (done_by, next(large)) == (threading.get_ident(), 1)
