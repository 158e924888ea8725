"""Class names and settings in a bank, and what export and import preserve of them."""

import sqlite3
import unicodedata
from contextlib import closing

import numpy as np
import pytest

from fewshot3d_core import Box, ClassSettings, Frame
from fewshot3d_core.bank.bank import Bank

FRAME, BOX = Frame.from_points(np.ones((3, 3))), Box([0, 0, 0], [1, 1, 1])
DECOMPOSED = unicodedata.normalize("NFD", "café")


def add_example(bank, name, negative=False):
    return bank.add(name, FRAME, FRAME.valid, BOX, negative, {})


def create_bank(*names, path=None):
    bank = Bank(path)
    for name in names:
        add_example(bank, name)
    return bank


def get_labels(bank):
    return {support.class_name: support.label for support in bank.list_supports()}


@pytest.mark.parametrize("spelling", [DECOMPOSED, " café\n", "café\u00a0"])
def test_spellings_with_one_normal_form_are_one_class(spelling):
    bank = create_bank(spelling, "café", spelling)
    assert get_labels(bank) == {"café": 1}
    assert bank.configure_class(spelling, match="instance") == bank.list_class_settings()["café"]
    assert bank.remove_class(spelling) == 3


@pytest.mark.parametrize(("stored", "other"), [("mug", " Mug"), ("café", DECOMPOSED.upper()), ("maß", "MASS")])
def test_a_name_that_differs_only_in_case_is_refused_naming_the_class(stored, other):
    bank, source = create_bank(stored, "ball"), create_bank(other)
    for change in (
        lambda: add_example(bank, other),
        lambda: bank.rename_class("ball", other),
        lambda: bank.copy_from(source, source.list_supports()),
    ):
        with pytest.raises(ValueError, match=f'only in case from the class "{stored}"'):
            change()
    assert bank.rename_class(stored, other) == unicodedata.normalize("NFC", other).strip()


def test_a_negative_of_an_unknown_class_is_refused():
    bank = create_bank("mug")
    with pytest.raises(ValueError, match='no class named "mgu"'):
        add_example(bank, "mgu", negative=True)
    assert [bank.check_support(name, True) for name in ("mug ", "")] == ["mug", ""]


def test_unnormalized_names_of_an_existing_bank_stay_distinct(tmp_path):
    bank, names = create_bank("1", "2", "3", "4", path=tmp_path / "a.bank"), ["mug", "Mug", "mug ", DECOMPOSED]
    with closing(sqlite3.connect(bank.path)) as connection, connection:
        connection.executemany("UPDATE classes SET name = ? WHERE label = ?", zip(names, range(1, 5), strict=True))
    assert [add_example(bank, name).label for name in [*names, "café"]] == [1, 2, 3, 4, 4]
    bank.export(tmp_path / "b.bank", bank.list_supports())
    (imported := Bank()).copy_from(bank, bank.list_supports())
    assert get_labels(Bank(tmp_path / "b.bank")) == get_labels(imported) == dict(zip(names, range(1, 5), strict=True))


def test_settings_persist_in_format_1_and_omitted_ones_are_unchanged(tmp_path):
    bank = create_bank("mug", "ball", path=tmp_path / "a.bank")
    bank.configure_class("mug", match="category")
    bank.configure_class("mug", min_score=0.6)
    bank.rename_class("mug", "cup")
    assert Bank(bank.path).list_class_settings() == {"cup": ClassSettings("category", 0.6), "ball": ClassSettings()}
    assert bank.configure_class("cup", min_score=None) == ClassSettings("category")
    assert bank._file.query_value("PRAGMA user_version") == 1
    bank.remove_class("cup")
    add_example(bank, "cup")
    assert Bank(bank.path).list_class_settings()["cup"] == ClassSettings()


@pytest.mark.parametrize(
    ("name", "settings", "cause"),
    [
        ("cup", {}, 'no class named "cup"'),
        ("mug", {"match": "object"}, "match must be"),
        ("mug", {"match": "instance", "min_score": 60}, "min_score must be from 0 to 1"),
        ("mug", {"min_score": np.nan}, "min_score must be finite"),
    ],
)
def test_invalid_settings_are_refused_and_change_nothing(name, settings, cause):
    bank = create_bank("mug")
    with pytest.raises(ValueError, match=cause):
        bank.configure_class(name, **settings)
    assert bank.list_class_settings() == {"mug": ClassSettings()}


def test_an_import_carries_settings_unless_the_class_has_its_own():
    source, target = create_bank("mug", "ball"), create_bank("ball")
    for name in ("mug", "ball"):
        source.configure_class(name, min_score=0.9)
    target.configure_class("ball", match="instance")
    target.copy_from(source, source.list_supports())
    assert target.list_class_settings() == {"ball": ClassSettings("instance"), "mug": ClassSettings(min_score=0.9)}


def test_an_export_keeps_labels_order_and_settings_and_reuses_no_label(tmp_path):
    bank = create_bank("can", "mug", "ball", "mug", "book")
    bank.remove_class("can"), bank.remove_class("book"), bank.configure_class("ball", match="category")
    exported = bank.export(tmp_path / "b.bank", bank.list_supports()[::-1])
    assert [(path.name, path.stat().st_mode & 0o777) for path in tmp_path.iterdir()] == [("b.bank", 0o600)]
    copy = Bank(tmp_path / "b.bank")
    assert exported == bank.list_supports() and [support.label for support in copy.list_supports()] == [2, 3, 2]
    assert copy.list_class_settings() == bank.list_class_settings()
    assert add_example(copy, "new").label == 5
