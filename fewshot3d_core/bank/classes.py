"""The classes of a bank: their names, labels and settings."""

import unicodedata
from collections.abc import Collection

from fewshot3d_core.bank.database import BankFile
from fewshot3d_core.checks import check_class_name, normalize_class_name
from fewshot3d_core.methods.class_settings import ClassSettings
from fewshot3d_core.result import NONE

MAX_CLASSES, MAX_NAME_LENGTH = 250, 200
_SETTINGS_SCHEMA = """CREATE TABLE IF NOT EXISTS class_settings
    (label INTEGER PRIMARY KEY REFERENCES classes ON DELETE CASCADE, match_mode TEXT NOT NULL, min_score REAL)"""
"""The table is optional in format 1: the first write of settings creates it."""


def find_stored_name(name: str, stored_names: Collection[str]) -> str | None:
    """Return `name` if it is stored, else the stored name with the same normal form, else None."""
    normalized = check_class_name(name)
    if name in stored_names:
        return name
    return next((stored for stored in stored_names if normalize_class_name(stored) == normalized), None)


def check_new_name(name: str, stored_names: Collection[str]) -> str:
    """Return the normalized `name`. Raise ValueError if it is too long, or equals a stored name except for case."""
    name = check_class_name(name)
    if len(name) > MAX_NAME_LENGTH:
        raise ValueError(f"a class name has at most {MAX_NAME_LENGTH} characters, and this one has {len(name)}")
    folded = _fold_case(name)
    for stored in stored_names:
        if _fold_case(stored) == folded:
            raise ValueError(f'"{name}" differs only in case from the class "{stored}"; use that name or another')
    return name


def _fold_case(name: str) -> str:
    return normalize_class_name(unicodedata.normalize("NFD", name).casefold())


class ClassTable:
    """Queries on the tables `classes` and `class_settings`. The caller opens the transaction of a write."""

    def __init__(self, file: BankFile) -> None:
        self._file = file

    def read_labels(self) -> dict[str, int]:
        """Return each class's label by its stored name."""
        return dict(self._file.query_rows("SELECT name, label FROM classes ORDER BY label"))

    def resolve_name(self, name: str) -> str:
        """Return the stored name of the class `name`. Raise ValueError if there is no such class."""
        if (stored := find_stored_name(name, self.read_labels())) is None:
            raise ValueError(f'there is no class named "{name}"')
        return stored

    def read_last_label(self) -> int:
        """Return the highest label ever assigned, or 0."""
        return int(self._file.query_value("SELECT seq FROM sqlite_sequence WHERE name = 'classes'") or 0)

    def check_capacity(self) -> None:
        """Raise ValueError if one more class would exceed a limit."""
        if self._file.query_value("SELECT count(*) FROM classes") >= MAX_CLASSES:
            raise ValueError(f"a bank holds at most {MAX_CLASSES} classes; remove one, or use another bank")
        if self.read_last_label() >= NONE - 1:
            raise ValueError(f"this bank has assigned all {NONE - 1} labels; import its classes into a new bank")

    def ensure_class(self, stored_name: str) -> int:
        """Return the label of the class, which is inserted if it is missing."""
        if (label := self._file.query_value("SELECT label FROM classes WHERE name = ?", stored_name)) is None:
            self.check_capacity()
            label = self._file.execute("INSERT INTO classes (name) VALUES (?)", stored_name).lastrowid
        return int(label or 0)

    def restore_labels(self, labels: dict[str, int], last_label: int) -> None:
        """Fill an empty table with `labels`, and reserve all labels up to `last_label`."""
        self._file.execute("INSERT INTO sqlite_sequence VALUES ('classes', ?)", last_label)
        for name, label in labels.items():
            self._file.execute("INSERT INTO classes VALUES (?, ?)", label, name)

    def rename(self, name: str, new_name: str) -> str:
        """Return the new stored name."""
        name = self.resolve_name(name)
        other_names = self.read_labels().keys() - {name}
        if find_stored_name(new_name, other_names) is not None:
            raise ValueError(f'there is a class named "{new_name}" already')
        new_name = check_new_name(new_name, other_names)
        self._file.execute("UPDATE classes SET name = ? WHERE name = ?", new_name, name)
        return new_name

    def read_settings(self) -> dict[str, ClassSettings]:
        """Return every class's settings by its stored name."""
        settings = dict.fromkeys(self.read_labels(), ClassSettings())
        if self._file.query_value("SELECT 1 FROM sqlite_master WHERE name = 'class_settings'"):
            query = "SELECT name, match_mode, min_score FROM class_settings JOIN classes USING (label)"
            with self._file.translate_errors("its table of class settings"):
                settings |= {name: ClassSettings(*values) for name, *values in self._file.query_rows(query)}
        return settings

    def write_settings(self, stored_name: str, settings: ClassSettings) -> None:
        self._file.execute(_SETTINGS_SCHEMA)
        statement = "INSERT OR REPLACE INTO class_settings SELECT label, ?, ? FROM classes WHERE name = ?"
        self._file.execute(statement, settings.match, settings.min_score, stored_name)

    def delete_empty_classes(self) -> None:
        self._file.execute("DELETE FROM classes WHERE label NOT IN (SELECT label FROM supports WHERE label NOT NULL)")
