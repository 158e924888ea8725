"""Any sequence of changes leaves a bank that agrees with a plain list."""

import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

from fewshot3d_core import NONE, Box, Frame
from fewshot3d_core.bank.bank import Bank
from fewshot3d_core.checks import normalize_class_name

SEEDED = settings(derandomize=True, database=None, deadline=None, max_examples=15, stateful_step_count=20)
FRAME, BOX = Frame.from_points(np.ones((3, 3))), Box([0, 0, 0], [1, 1, 1])
TEXT = (
    st.text(st.characters(codec="utf-8", exclude_characters="\0"), min_size=1, max_size=8)
    .map(str.casefold)
    .map(normalize_class_name)
    .filter(bool)
)
NAMES = st.sampled_from(["mug", "1", "1.0", "%", "é"]) | TEXT


class BankAndList(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.directory = tempfile.TemporaryDirectory()
        self.bank, self.observer = (Bank(Path(self.directory.name, "a.bank")) for _ in range(2))
        self.rows, self.used_labels = [], {NONE}

    def get_labels(self):
        return {name: label for _, name, label, _ in self.rows} | {"": NONE}

    @rule(name=NAMES | st.just(""), negative=st.booleans())
    def add(self, name, negative):
        negative = negative and name in self.get_labels()
        revision = self.observer.read_revision()
        support = self.bank.add(name, FRAME, FRAME.valid, BOX, negative or not name, {})
        assert (
            support.label == self.get_labels()[name]
            if name in self.get_labels()
            else support.label not in self.used_labels
        )
        assert self.observer.read_revision() != revision
        self.used_labels.add(support.label)
        self.rows.append((support.id, name, support.label, negative or not name))

    @precondition(lambda self: self.rows)
    @rule(index=st.integers(0, 100))
    def remove_support(self, index):
        support_id = self.rows.pop(index % len(self.rows))[0]
        assert [
            self.bank.remove_support(support_id),
            self.bank.remove_support(support_id),
            self.bank.read_example(support_id),
        ] == [
            1,
            0,
            None,
        ]

    @rule(name=NAMES)
    def remove_class(self, name):
        kept = [row for row in self.rows if row[1] != name]
        assert self.bank.remove_class(name) == len(self.rows) - len(kept)
        self.rows = kept

    @precondition(lambda self: len(self.get_labels()) > 1)
    @rule(new_name=NAMES)
    def rename(self, new_name):
        name = max(self.get_labels())
        if new_name in self.get_labels().keys() - {name}:
            with pytest.raises(ValueError, match="already"):
                self.bank.rename_class(name, new_name)
        else:
            self.bank.rename_class(name, new_name)
            self.rows = [(support_id, new_name if old == name else old, *rest) for support_id, old, *rest in self.rows]

    @rule()
    def reopen(self):
        self.bank.close()
        self.bank = Bank(self.bank.path)

    @rule()
    def export(self):
        copy = Bank()
        assert [len(copy.copy_from(self.bank, self.bank.list_supports())) for _ in range(2)] == [len(self.rows), 0]
        assert [(s.id, s.class_name, s.negative) for s in copy.list_supports()] == [(*r[:2], r[3]) for r in self.rows]

    @invariant()
    def both_connections_agree_with_the_list(self):
        for bank in (self.bank, self.observer):
            assert [(s.id, s.class_name, s.label, s.negative) for s in bank.list_supports()] == self.rows

    def teardown(self):
        self.bank.close()
        self.observer.close()
        self.directory.cleanup()


TestBankAndList = BankAndList.TestCase
TestBankAndList.settings = SEEDED


@SEEDED
@given(st.data(), array_shapes(min_dims=1, max_dims=2), st.booleans())
def test_any_cloud_round_trips_bit_for_bit(data, shape, colored):
    color = data.draw(arrays(np.uint8, (*shape, 3))) if colored else None
    frame = Frame.from_points(data.draw(arrays(np.float32, (*shape, 3))), color)
    mask = data.draw(arrays(bool, shape[::-1])).T  # not contiguous
    bank = Bank()
    stored, stored_mask = bank.read_example(bank.add("a", frame, mask, BOX, False, {}).id)
    assert (stored.points.tobytes(), stored.shape) == (frame.points.tobytes(), shape)
    assert np.array_equal(stored.color, color) and np.array_equal(stored_mask, mask)
