"""Killed writers, full disks, missing permissions, corruption and concurrent processes."""

import json
import os
import pickle
import resource
import shutil
import sqlite3
import subprocess
import sys
import tempfile
import zlib
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np
import pytest

from fewshot3d_core import BankError, Box, FewShot3D, Frame
from fewshot3d_core.bank.bank import Bank
from fewshot3d_core.files import write_atomically

BOX = Box([0, 0, 1], [1, 2, 3])
FRAME = Frame.from_points(np.random.default_rng(0).random((2000, 3)))
PAGE_SIZE = 4096


def add_example(bank, name):
    return bank.add(name, FRAME, FRAME.valid, BOX, False, {})


def list_class_names(bank):
    return [support.class_name for support in bank.list_supports()]


def test_200_kills_lose_no_acknowledged_change(tmp_path):
    program = [sys.executable, Path(__file__).with_name("kill_writers.py"), tmp_path / "a.bank", "200"]
    counts = json.loads(subprocess.run(program, stdout=subprocess.PIPE, check=True).stdout)
    assert counts["open"] == 200
    assert min(counts[f"killed {when}"] for when in ("while adding", "while removing", "inside a transaction")) >= 10


def test_processes_that_create_and_write_one_bank_concurrently_lose_nothing(tmp_path):
    program = """
import sys, numpy as np
from fewshot3d_core import Box, Frame
from fewshot3d_core.bank.bank import Bank
frame = Frame.from_points(np.ones((20, 3)))
print(flush=True), input()
bank = Bank(sys.argv[1])
for index in range(30):
    support = bank.add(f"class {index % 5}", frame, frame.valid, Box([0, 0, 0], [1, 1, 1]), False, {})
    print(support.id, support.label) if index % 3 else bank.remove_support(support.id)
assert "torch" not in sys.modules
"""
    command, pipe = [sys.executable, "-c", program, tmp_path / "a.bank"], subprocess.PIPE
    writers = [subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True) for _ in range(3)]
    for writer in writers:
        writer.stdout.readline()
    for writer in writers:
        print(file=writer.stdin, flush=True)
    acknowledged = [line for writer in writers for line in writer.communicate()[0].splitlines()]
    assert [writer.returncode for writer in writers] == [0, 0, 0]
    supports = Bank(tmp_path / "a.bank").list_supports()
    assert sorted(f"{support.id} {support.label}" for support in supports) == sorted(acknowledged)
    assert (len(supports), len({(support.class_name, support.label) for support in supports})) == (60, 5)


@contextmanager
def limit_file_size(size):
    """The kernel truncated a write short, and fails the next, as it does on a full disk."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@pytest.mark.parametrize("free_bytes", [0, 100, PAGE_SIZE, 4 * PAGE_SIZE + 1])
def test_a_partial_write_leaves_the_bank_intact_and_usable(tmp_path, free_bytes):
    bank = Bank(path := tmp_path / "a.bank")
    add_example(bank, "a")
    before = path.read_bytes()
    with limit_file_size(len(before) + free_bytes), pytest.raises(BankError, match=r"a\.bank.*disk"):
        add_example(bank, "b")
    assert (list_class_names(bank), path.read_bytes()) == (["a"], before)
    assert add_example(bank, "b").label == 2


def test_a_model_whose_disk_is_full_keeps_its_previous_classes(tmp_path, taught_view):
    model = FewShot3D.load(bank=tmp_path / "a.bank")
    model.add_support("ball", taught_view.frame, mask=taught_view.mask("ball"))
    with limit_file_size(PAGE_SIZE):
        with pytest.raises(BankError):
            model.add_support("mug", taught_view.frame, mask=taught_view.mask("mug"))
        with pytest.raises(BankError):
            model.remove_class("ball")
        assert model(taught_view.frame).class_names == {1: "ball"}
    assert list_class_names(Bank(tmp_path / "a.bank")) == ["ball"]


@pytest.fixture
def unprivileged_directory():
    """Root may write anywhere, so root becomes `nobody` meanwhile."""
    user = os.geteuid()
    os.seteuid(user or 65534)
    directory = Path(tempfile.mkdtemp())
    yield directory
    directory.chmod(0o700)
    shutil.rmtree(directory)
    os.seteuid(user)


def test_a_read_only_directory_fails_changes_and_still_reads(unprivileged_directory):
    bank = Bank(path := unprivileged_directory / "a.bank")
    support, before = add_example(bank, "a"), path.read_bytes()
    unprivileged_directory.chmod(0o500)
    for opened in (bank, Bank(path)):
        with pytest.raises(BankError, match=r"a\.bank.*readonly"):
            add_example(opened, "b")
        with pytest.raises(BankError, match=r"a\.bank.*readonly"):
            opened.remove_class("a")
        assert np.array_equal(opened.read_example(support.id)[0].points, FRAME.points)
    with pytest.raises(BankError, match=r"new\.bank.*Permission denied"):
        Bank(unprivileged_directory / "new.bank")
    with pytest.raises(PermissionError, match=r"/a\.bank'"):
        write_atomically(path, b"an export")
    assert path.read_bytes() == before


def test_a_bank_deleted_while_open_acknowledges_nothing(tmp_path):
    bank = Bank(tmp_path / "a.bank")
    (tmp_path / "a.bank").unlink()
    with pytest.raises(BankError):
        add_example(bank, "a")


@pytest.fixture
def intact_bytes(tmp_path):
    with closing(Bank(tmp_path / "intact.bank")) as bank:
        add_example(bank, "a"), add_example(bank, "b")
    return (tmp_path / "intact.bank").read_bytes()


def test_a_bank_that_is_truncated_or_has_a_zeroed_page_is_refused_and_unmodified(tmp_path, intact_bytes):
    truncated = [intact_bytes[:length] for length in (1, 15, 100, *range(PAGE_SIZE, len(intact_bytes), PAGE_SIZE))]
    # The last page of an example leads to no other, so only its checksum can tell.
    zeroed = [
        intact_bytes[:offset] + bytes(PAGE_SIZE) + intact_bytes[offset + PAGE_SIZE :]
        for offset in range(0, 12 * PAGE_SIZE, PAGE_SIZE)
    ]
    for damaged in truncated + zeroed:
        (tmp_path / "a.bank").write_bytes(damaged)
        with pytest.raises(BankError, match=r"a\.bank"):
            Bank(tmp_path / "a.bank")
        assert (tmp_path / "a.bank").read_bytes() == damaged


def test_a_flipped_bit_is_refused_or_leaves_names_and_frames_intact(tmp_path, intact_bytes):
    rng, refusals = np.random.default_rng(0), 0
    for offset in rng.choice(np.flatnonzero(np.frombuffer(intact_bytes, np.uint8)[: 12 * PAGE_SIZE]), 400):
        damaged = bytearray(intact_bytes)
        damaged[offset] ^= 1 << rng.integers(8)
        (tmp_path / "a.bank").write_bytes(damaged)
        try:
            with closing(Bank(tmp_path / "a.bank")) as bank:
                assert list_class_names(bank) == ["a", "b"]
                assert all(
                    np.array_equal(bank.read_example(s.id)[0].points, FRAME.points) for s in bank.list_supports()
                )
        except BankError as error:
            refusals += "a.bank" in str(error)
        assert (tmp_path / "a.bank").read_bytes() == damaged
    assert refusals > 300


class PicklePayload:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_nothing_is_unpickled(tmp_path):
    payload = pickle.dumps(PicklePayload(tmp_path / "executed"))
    (tmp_path / "pickle").write_bytes(payload)
    with pytest.raises(BankError):
        Bank(tmp_path / "pickle")
    with pytest.raises(ValueError, match="not a safetensors"):
        FewShot3D.load(tmp_path / "pickle")

    bank = Bank(tmp_path / "a.bank")
    support_id = add_example(bank, "a").id
    with closing(sqlite3.connect(tmp_path / "a.bank")) as connection, connection:
        connection.execute("UPDATE supports SET box = ?", (payload,))
        connection.execute("UPDATE examples SET arrays = ?", (zlib.compress(payload),))
        connection.execute("INSERT INTO lessons VALUES (?, 'encoder', ?)", (support_id, zlib.compress(payload)))
    assert bank.read_features(support_id, "encoder") is None
    with pytest.raises(BankError, match=f"example {support_id}.*damaged"):
        bank.read_example(support_id)
    with pytest.raises(BankError, match="damaged"):
        bank.list_supports()
    assert not (tmp_path / "executed").exists()


def run_until_killed(program, *arguments):
    prelude = "import os, sys, sqlite3\nfrom pathlib import Path\nfrom fewshot3d_core.bank.bank import Bank\n"
    assert subprocess.run([sys.executable, "-c", prelude + program, *arguments]).returncode == -9


@pytest.mark.parametrize("is_target_deleted", [False, True])
def test_an_export_is_not_corrupted_by_the_targets_leftover_journal(tmp_path, intact_bytes, is_target_deleted):
    (path := tmp_path / "a.bank").write_bytes(intact_bytes)
    program = """
connection = sqlite3.connect(sys.argv[1], isolation_level=None)
connection.executescript("PRAGMA cache_size = 1; BEGIN; UPDATE examples SET arrays = randomblob(1000000)")
os.kill(os.getpid(), 9)
"""
    run_until_killed(program, path)
    assert Path(f"{path}-journal").exists()
    if is_target_deleted:
        path.unlink()
    add_example(source := Bank(), "c")
    source.export(path, source.list_supports())
    assert list_class_names(Bank(path)) == ["c"] and not Path(f"{path}-journal").exists()


def test_a_killed_export_leaves_no_file(tmp_path, intact_bytes):
    program = """
copy_from = Bank.copy_from
Bank.copy_from = lambda *arguments: (copy_from(*arguments), os.kill(os.getpid(), 9))
bank = Bank(sys.argv[1])
bank.export(Path(sys.argv[2]), bank.list_supports())
"""
    run_until_killed(program, tmp_path / "intact.bank", tmp_path / "exports" / "a.bank")
    assert list((tmp_path / "exports").iterdir()) == []
