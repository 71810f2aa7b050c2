import functools
import os
import threading

import psutil
import pytest

from policygrad.errors import UsageError
from policygrad.experiments.jobs import open_jobs


def test_a_job_that_raises_or_crashes_takes_no_other_with_it(capfd):
    before = set(psutil.Process().children())
    with open_jobs(2) as jobs:
        jobs.add("crash", lambda: os._exit(7))
        jobs.add("raise", lambda: 1 / 0)
        jobs.add("noise", lambda: print("chatter", flush=True))
        for number in range(4):
            jobs.add(number, lambda number=number: (number**2, os.environ["PJRT_NPROC"], os.getpid()))
        outcomes = {outcome.tag: outcome for outcome in jobs}
    assert "died" in outcomes["crash"].error
    assert "EXIT(7)" in outcomes["crash"].error
    assert outcomes["raise"].error.endswith("ZeroDivisionError: division by zero")
    assert [outcomes[number].value[:2] for number in range(4)] == [(0, "1"), (1, "1"), (4, "1"), (9, "1")]
    left = {process.pid for process in set(psutil.Process().children()) - before}
    assert not left & {outcomes[number].value[2] for number in range(4)}
    printed = capfd.readouterr()
    assert "chatter" in printed.err
    assert not printed.out


def test_a_process_keeps_to_its_group_and_jobs_can_be_added_along_the_way(in_process):
    order = []
    with open_jobs(1) as jobs:
        for tag in "a1", "b1", "a2", "b2":
            jobs.add(tag, functools.partial(str, tag), group=tag[0])
        for tag, value, error in jobs:
            order.append((value, error))
            if tag == "b2":
                jobs.add("c", lambda: "c")
    assert order == [(tag, None) for tag in ("a1", "a2", "b1", "b2", "c")]


def test_a_job_that_cannot_travel_is_refused_at_once():
    lock = threading.Lock()
    with open_jobs(1) as jobs, pytest.raises(UsageError, match="cannot be sent"):
        jobs.add("tag", lambda: lock)
