"""Where processor time goes, by sampling. Unlike cProfile, it doesn't slow small functions down."""

import signal
import time
from collections import Counter
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from unittest import mock


def _at_once(_, work, *arguments):
    (future := Future()).set_result(work(*arguments))
    return future


@contextmanager
def sampled(title, count, least=0.02):
    """Prints the milliseconds for each of `count` items in every function of trustseg that takes the `least` share.

    Only the main thread can be sampled, so it does the work of the others meanwhile.
    """
    within, itself, last = Counter(), Counter(), [time.process_time()]

    def note(_, frame):
        spent, places = time.process_time() - last[0], []
        while frame:
            if "trustseg/" in (code := frame.f_code).co_filename and not code.co_name.startswith("<"):
                places.append(f"{code.co_filename.rpartition('trustseg/')[2]}: {code.co_name}")
            frame = frame.f_back
        within.update(dict.fromkeys([title, *places], spent))
        itself.update(dict.fromkeys(places[:1], spent))
        last[0] = time.process_time()

    signal.signal(signal.SIGPROF, note)
    signal.setitimer(signal.ITIMER_PROF, 0.001, 0.001)
    try:
        with mock.patch.object(ThreadPoolExecutor, "submit", _at_once):
            yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
    print("\n     ms  itself")
    for place, spent in within.most_common():
        if spent >= least * within[title]:
            print(f"{1000 * spent / count:7.2f} {1000 * itself[place] / count:7.2f}  {place}", flush=True)
