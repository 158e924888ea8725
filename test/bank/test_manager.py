"""Snapshots and the feature cache, with the real model."""

import sqlite3
import threading
import time
from contextlib import closing

import pytest
import torch
from scipy.spatial.transform import Rotation

from fewshot3d_core import Box, FewShot3D
from fewshot3d_core.backbones import dinov2
from fewshot3d_core.bank.bank import MAX_CACHE_ENTRIES, Bank


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a.bank"


@pytest.fixture
def model(path, taught_view):
    with closing(FewShot3D.load(bank=path)) as model:
        model.add_support("ball", taught_view.frame, mask=taught_view.mask("ball"))
        yield model


def detect_names(model, frame):
    return sorted(detection.name for detection in model(frame).detections)


def wait_until(predicate, timeout_s=60):
    deadline_s = time.monotonic() + timeout_s
    while not predicate():
        assert time.monotonic() < deadline_s
        time.sleep(0.02)


def add_without_features(path, view, name):
    with closing(Bank(path)) as bank:
        return bank.add(name, view.frame, view.mask(name), view.box(name), False, {})


def test_frames_run_while_another_connection_holds_an_exclusive_lock(model, path, later_view):
    with closing(sqlite3.connect(path, isolation_level=None)) as connection:
        connection.execute("BEGIN EXCLUSIVE")
        assert detect_names(model, later_view.frame) == ["ball"]
        assert model(later_view.frame.without_color()).class_names == model.class_names == {1: "ball"}


def test_frames_use_the_old_snapshot_while_a_worker_encodes_an_import(model, path, taught_view, monkeypatch):
    encode, resume, encoding_threads = model.network.method.encode_support, threading.Event(), set()

    def encode_after_resume(example):
        encoding_threads.add(threading.current_thread())
        assert resume.wait(60)
        return encode(example)

    monkeypatch.setattr(model.network.method, "encode_support", encode_after_resume)
    add_without_features(path, taught_view, "mug")
    names_during_import = detect_names(model, taught_view.frame)
    resume.set()
    wait_until(lambda: len(model.class_names) == 2)
    assert names_during_import == ["ball"] and detect_names(model, taught_view.frame) == ["ball", "mug"]
    assert encoding_threads and threading.current_thread() not in encoding_threads


def test_a_damaged_example_from_another_process_is_reported_until_it_is_removed(model, path, taught_view):
    support = add_without_features(path, taught_view, "mug")
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.execute("UPDATE examples SET arrays = x'00' WHERE id = ?", (support.id,))
    wait_until(lambda: model.class_names and model.bank_error)
    assert support.id in model.bank_error and detect_names(model, taught_view.frame) == ["ball"]
    model.remove_support(support.id)
    wait_until(lambda: model.class_names and not model.bank_error)


def test_the_fingerprint_covers_the_backbones_revision_and_precision(model, monkeypatch):
    method = model.network.method
    fingerprints = {method.compute_fingerprint()}
    monkeypatch.setattr(dinov2, "REVISION", "0" * 40)
    fingerprints.add(method.compute_fingerprint())
    monkeypatch.setattr(method.category.encoder, "backend", "PyTorch float64")
    assert len({*fingerprints, method.compute_fingerprint()}) == 3


def test_features_of_earlier_encoders_are_evicted(path, taught_view):
    support = add_without_features(path, taught_view, "mug")
    with closing(Bank(path)) as bank:
        for version in range(10):
            bank.write_features(support.id, {str(version): {"vector": torch.ones(2)}})
        cached = [version for version in range(10) if bank.read_features(support.id, str(version))]
    assert cached == list(range(10 - MAX_CACHE_ENTRIES, 10))


def test_the_support_set_keeps_a_box_tilted(model, taught_view):
    box = taught_view.box("mug")
    tilted = Box(box.center, box.size, rotation=Rotation.from_euler("x", 0.3).as_matrix())
    model.add_support("mug", taught_view.frame, box=tilted)
    [support] = model.get_support_set().positives[1]
    assert support.box.size == pytest.approx(box.size)
    assert support.box.rotation[2] == pytest.approx(tilted.rotation[2], abs=1e-6)


def test_a_locked_bank_is_reported_until_it_is_released(model, path):
    with closing(sqlite3.connect(path, isolation_level=None)) as connection:
        connection.execute("BEGIN EXCLUSIVE")
        wait_until(lambda: model.class_names and "locked" in model.bank_error, timeout_s=20)
    wait_until(lambda: model.class_names and not model.bank_error)


@pytest.mark.parametrize("replacement", ["export", "copy in place"])
def test_a_replaced_bank_is_loaded_and_accepts_changes(model, path, tmp_path, taught_view, replacement):
    add_without_features(tmp_path / "b.bank", taught_view, "mug")
    if replacement == "export":
        with closing(Bank(tmp_path / "b.bank")) as source:
            source.export(path, source.list_supports())
    else:
        path.write_bytes((tmp_path / "b.bank").read_bytes())
    wait_until(lambda: model.class_names == {1: "mug"})
    model.add_support("can", taught_view.frame, mask=taught_view.mask("can"))
    assert list(Bank(path).list_class_settings()) == ["mug", "can"] and not model.bank_error


def test_a_replaced_banks_classes_are_dropped_before_the_new_ones_are_encoded(
    model, path, tmp_path, taught_view, monkeypatch
):
    encode, resume = model.network.method.encode_support, threading.Event()
    monkeypatch.setattr(model.network.method, "encode_support", lambda example: resume.wait(60) and encode(example))
    add_without_features(tmp_path / "b.bank", taught_view, "mug")
    (tmp_path / "b.bank").replace(path)
    wait_until(lambda: model.class_names == {}, timeout_s=20)
    resume.set()
    wait_until(lambda: model.class_names == {1: "mug"})


def test_a_class_min_score_applies_unless_the_call_gives_one(model, path, taught_view):
    model.add_support("mug", taught_view.frame, mask=taught_view.mask("mug"))
    model.configure_class("ball", min_score=1)
    assert detect_names(model, taught_view.frame) == ["mug"]
    assert len(model(taught_view.frame, min_score=model.min_score).detections) == 2
    with closing(Bank(path)) as bank:
        bank.configure_class("ball", min_score=model.min_score)
    model.min_score = 1
    wait_until(lambda: detect_names(model, taught_view.frame) == ["ball"])
