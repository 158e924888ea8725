"""The manager's use of the `Method` interface, with a minimal method that records its calls."""

import numpy as np
import pytest
import torch

from fewshot3d_core import Box, ClassSettings, Frame
from fewshot3d_core.bank.bank import Bank
from fewshot3d_core.bank.manager import SupportManager
from fewshot3d_core.methods.base import Method

RNG = np.random.default_rng(0)
FRAME = Frame.from_points(RNG.random((50, 3)), RNG.integers(256, size=(50, 3), dtype=np.uint8), np.eye(4))


class RecordingMethod(Method):
    """Classes with match="category" need the deferred tensor. A fit's state lists each example's tensor names."""

    def __init__(self):
        self.deferred_count, self.on_encode = 0, lambda example: None

    def get_modules(self):
        return {}

    def compute_fingerprint(self):
        return "recording"

    def encode_support(self, example):
        self.on_encode(example)
        return {"eager": torch.ones(1)}

    def find_incomplete_supports(self, support_set):
        indices = [index for index, mode in support_set.match_modes.items() if mode == "category"]
        return [support for index in indices for support in support_set.positives[index]]

    def encode_deferred(self, example):
        self.on_encode(example)
        self.deferred_count += 1
        return {"deferred": torch.ones(1)}

    def fit(self, support_set):
        return [[sorted(support.tensors) for support in supports] for supports in support_set.positives]

    def predict(self, frame, fitted):
        return []


def open_manager(path=None):
    method = RecordingMethod()
    return method, SupportManager(method, Bank(path), torch.device("cpu"))


def add_example(manager, name, frame=FRAME):
    return manager.add_support(name, frame, frame.valid, Box([0, 0, 1], [1, 1, 1]), False)


@pytest.mark.parametrize(("frame", "expected_count"), [(FRAME, 2), (FRAME.without_color(), 1)])
def test_deferred_tensors_are_encoded_once_and_only_on_demand(tmp_path, frame, expected_count):
    method, manager = open_manager(tmp_path / "a.bank")
    add_example(manager, "chair", frame)
    mug = add_example(manager, "mug", frame)
    assert method.deferred_count == 0
    manager.configure_class("chair", "category", ...)
    expected = [[["deferred", "eager"]], [["eager"]]]
    assert manager.get_fitted(True).state == manager.get_fitted(False).state == expected
    assert manager.fit_without(mug.id)[0].state == expected[:1]
    assert method.fit(manager.get_support_set(True)) == expected and method.deferred_count == expected_count
    reopened_method, reopened = open_manager(tmp_path / "a.bank")
    assert reopened.get_fitted(True).state == expected and reopened_method.deferred_count == 0


def test_a_failure_in_the_second_color_mode_rolls_back_the_change():
    def fail_without_color(example):
        if example.frame.color is None:
            raise MemoryError

    method, manager = open_manager()
    add_example(manager, "chair")
    method.on_encode, snapshot = fail_without_color, manager.get_fitted(True)
    with pytest.raises(MemoryError):
        manager.configure_class("chair", "category", 0.5)
    with pytest.raises(MemoryError):
        add_example(manager, "mug")
    with manager.lock_bank() as bank:
        assert bank.list_class_settings() == {"chair": ClassSettings()}
    assert manager.get_fitted(True) is snapshot


def test_a_class_is_live_for_its_frames_color_mode_before_the_other_is_encoded():
    method, manager = open_manager()
    observed = []
    method.on_encode = lambda _: observed.append(manager.get_fitted(True).class_names)
    add_example(manager, "mug")
    assert observed == [{}, {1: "mug"}] and manager.get_fitted(False).class_names == {1: "mug"}


def test_the_statement_count_of_an_addition_is_independent_of_the_banks_size():
    _, manager = open_manager()
    statement_counts = []
    with manager.lock_bank() as bank:
        bank._file._connection.set_trace_callback((statements := []).append)
    for index in range(30):
        statements.clear()
        add_example(manager, f"class {index}")
        statement_counts.append(len(statements))
    assert len(set(statement_counts)) == 1
