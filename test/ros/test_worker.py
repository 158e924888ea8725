import queue
import threading

from fewshot3d_ros.worker import LatestItemWorker


def test_a_submitted_item_replaces_the_pending_one():
    started, release = queue.Queue(), threading.Event()
    worker = LatestItemWorker(lambda item: (started.put(item), release.wait()), started.put, "test")
    worker.submit(1)
    assert started.get(timeout=30) == 1
    assert [worker.submit(item) for item in (2, 3, 4)] == [False, True, True]
    release.set()
    assert started.get(timeout=30) == 4
    worker.close()


def test_the_worker_continues_after_an_error():
    outcomes = queue.Queue()
    worker = LatestItemWorker(lambda item: outcomes.put(1 / item), outcomes.put, "test")
    worker.submit(0)
    assert isinstance(outcomes.get(timeout=30), ZeroDivisionError)
    worker.submit(2)
    assert outcomes.get(timeout=30) == 0.5
    worker.close()
