"""Threads and forks."""

import multiprocessing
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from conftest import LAYER, PRODUCT, X, binary

import kiln


def test_threads_share_a_session():
    session = kiln.InferenceSession(binary(LAYER), threads=2)

    def check(scale):
        (product,) = session.run(["product"], {"x": np.tile(X, (500 * scale, 1)) * scale})
        return np.array_equal(product, np.tile(PRODUCT, (500 * scale, 1)) * scale)

    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(check, range(1, 100)))


def test_other_threads_go_on_during_a_run(request):
    session = kiln.InferenceSession(binary(LAYER), threads=1)
    feeds, go, seen = {"x": np.tile(X, (100_000, 1))}, threading.Event(), []
    # From here on, only a thread that gives up the GIL by itself lets another run.
    interval = sys.getswitchinterval()
    request.addfinalizer(lambda: sys.setswitchinterval(interval))
    sys.setswitchinterval(1000)
    other = threading.Thread(target=lambda: seen.append(go.wait()))
    other.start()
    go.set()
    ran_meanwhile = any(session.run(None, feeds) and seen for _ in range(10_000))
    other.join()
    assert ran_meanwhile


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_the_child_of_a_fork_can_run_and_drop_a_session():
    sessions = [kiln.InferenceSession(binary(LAYER), threads=2) for _ in range(2)]

    def child():
        np.testing.assert_array_equal(sessions[0].run(["product"], {"x": X}), [PRODUCT])
        sessions.clear()

    process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
    process.start()
    process.join(60)
    assert process.exitcode == 0
