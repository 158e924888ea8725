"""`kill_writers.py BANK KILL_COUNT`: kill writers at random times, and check the bank after each kill.

It is a program of its own because it forks, which a process that has run torch must not.
"""

import json
import os
import random
import signal
import sys
import time
import traceback
from collections import Counter
from pathlib import Path

import numpy as np

from fewshot3d_core import Box, Frame
from fewshot3d_core.bank.bank import Bank

FRAME = Frame.from_points(np.random.default_rng(0).random((4000, 3)))


def write_forever(path, pipe, rng):
    """Report each change on `pipe` before it starts and after it commits."""

    def report(*fields):
        os.write(pipe, json.dumps(fields).encode() + b"\n")

    bank = Bank(path)
    supports = bank.list_supports()
    report("open", [])
    while True:
        if rng.random() > len(supports) / 12:
            report("adding", [])
            supports.append(bank.add(rng.choice("abcd"), FRAME, FRAME.valid, Box([0, 0, 0], [1, 1, 1]), False, {}))
            report("added", [supports[-1].id])
        else:
            chosen, whole_class = rng.choice(supports), rng.random() < 0.3
            removed_ids = [s.id for s in supports if s is chosen or (whole_class and s.label == chosen.label)]
            report("removing", removed_ids)
            bank.remove_class(chosen.class_name) if whole_class else bank.remove_support(chosen.id)
            report("removed", removed_ids)
            supports = [support for support in supports if support.id not in removed_ids]


def kill_writer(path, rng):
    source, sink = os.pipe()
    if not (child := os.fork()):
        try:
            write_forever(path, sink, rng)
        finally:
            traceback.print_exc()
            os._exit(1)
    os.close(sink)
    with os.fdopen(source) as lines:
        events = [lines.readline() for _ in range(rng.randint(1, 4))]
        time.sleep(rng.uniform(0, 0.01))
        os.kill(child, signal.SIGKILL)
        assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == -signal.SIGKILL
        return [json.loads(line) for line in [*events, *lines]]


def main(path, kill_count):
    expected, counts = set(), Counter()
    for seed in range(kill_count):
        for event, ids in (events := kill_writer(path, random.Random(seed))):
            counts[event] += 1
            expected = (
                expected | set(ids) if event == "added" else expected - set(ids) if event == "removed" else expected
            )
        event, ids = events[-1]
        counts[f"killed while {event}"] += 1
        counts["killed inside a transaction"] += Path(f"{path}-journal").exists()

        bank = Bank(path)
        stored_ids = {support.id for support in bank.list_supports()}
        # The one change that was not acknowledged has happened whole, or not at all.
        finished = (
            stored_ids > expected and len(stored_ids - expected) == 1
            if event == "adding"
            else stored_ids == expected - set(ids)
        )
        assert stored_ids == expected or (event in ("adding", "removing") and finished), (
            seed,
            events,
            expected,
            stored_ids,
        )
        assert all(np.array_equal(bank.read_example(support_id)[0].points, FRAME.points) for support_id in stored_ids)
        bank.close()
        expected = stored_ids
    print(json.dumps(counts))


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
