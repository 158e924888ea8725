"""The support bank: taught examples in one SQLite file.

Examples are stored losslessly. Their features, in the table `lessons`, are a cache that can be recomputed.
"""

import time
import uuid
from collections.abc import Hashable, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from types import EllipsisType
from typing import TYPE_CHECKING

import numpy as np

from fewshot3d_core.bank import serialization
from fewshot3d_core.bank.classes import ClassTable, check_new_name, find_stored_name
from fewshot3d_core.bank.database import DECODE_ERRORS, LOCK_TIMEOUT_S, BankFile
from fewshot3d_core.bank.replacement import replace_bank_file
from fewshot3d_core.boxes import Box
from fewshot3d_core.frame import Frame
from fewshot3d_core.methods.class_settings import ClassSettings, MatchMode
from fewshot3d_core.result import NONE

if TYPE_CHECKING:
    from fewshot3d_core.methods.support import NamedTensors

MAX_EXAMPLES = 2500
MAX_CACHE_ENTRIES = 4
"""For each example: both color modes of the two encoders that wrote last, so that two models can share a bank."""


@dataclass(frozen=True)
class Support:
    """One taught example. A negative example of no class has an empty name and the label NONE."""

    id: str
    class_name: str
    label: int
    negative: bool
    added: float
    """Unix time in seconds."""
    box: Box
    """The selected object's box, in the output frame of the example's `Frame`."""


class Bank:
    """Each change is one transaction, and is on disk when its method returns. It is not thread-safe."""

    def __init__(self, path: str | Path | None = None) -> None:
        self.path = None if path is None else Path(path).expanduser().absolute()
        self._file = BankFile(self.path)
        self._classes = ClassTable(self._file)
        self._decoded_rows: dict[Hashable, Support] = {}

    def list_supports(self) -> list[Support]:
        """Return every example, oldest first. Only rows that changed since the previous call are decoded."""
        rows = self._file.query_rows(
            "SELECT id, name, label, negative, added, box FROM supports LEFT JOIN classes USING (label) "
            "ORDER BY position"
        )
        with self._file.translate_errors("its list of examples"):
            self._decoded_rows = {row: self._decoded_rows.get(row) or _decode_support(*row) for row in rows}
        return list(self._decoded_rows.values())

    def list_class_settings(self) -> dict[str, ClassSettings]:
        """Return every class's settings by its stored name, in label order."""
        return self._classes.read_settings()

    def resolve_class_name(self, name: str) -> str:
        """Return the stored name of the class `name`. Raise ValueError if there is no such class."""
        return self._classes.resolve_name(name)

    def check_support(self, name: str, negative: bool) -> str:
        """Return the class name under which `add` would store an example, or raise its ValueError."""
        self._check_example_capacity()
        if name == "" and negative:
            return name
        stored_names = self._classes.read_labels()
        if (stored_name := find_stored_name(name, stored_names)) is not None:
            return stored_name
        name = check_new_name(name, stored_names)
        if negative:
            raise ValueError(f'there is no class named "{name}"; a negative needs a positive example first')
        self._classes.check_capacity()
        return name

    def add(
        self,
        name: str,
        frame: Frame,
        mask: np.ndarray,
        box: Box,
        negative: bool,
        features: Mapping[str, "NamedTensors"],
    ) -> Support:
        """Store an example, and its `features` by cache key."""
        packed_example = serialization.pack_example(frame, mask)
        with self._file.transaction():
            support = Support(uuid.uuid4().hex[:12], self.check_support(name, negative), 0, negative, time.time(), box)
            support = self._insert_support(support, packed_example)
            self._insert_features(support.id, features)
        return support

    def configure_class(
        self, name: str, *, match: MatchMode | None = None, min_score: float | EllipsisType | None = ...
    ) -> ClassSettings:
        """Store the given settings, keep the omitted ones, and return all. `min_score=None` clears that setting."""
        with self._file.transaction():
            name = self._classes.resolve_name(name)
            old = self._classes.read_settings()[name]
            new = ClassSettings(old.match if match is None else match, old.min_score if min_score is ... else min_score)
            self._classes.write_settings(name, new)
        return new

    def copy_from(self, source: "Bank", supports: Sequence[Support]) -> list[Support]:
        """Add those of `source`'s `supports` that this bank lacks, in one transaction, and return them.

        They keep their ids, and join the class of the same name. A class with default settings takes the source's.
        """
        source_settings = source.list_class_settings()
        with self._file.transaction():
            known_ids, settings = {support.id for support in self.list_supports()}, self.list_class_settings()
            copied = [
                support for support in supports if support.id not in known_ids and source.read_example(support.id)
            ]
            names = {"": ""}
            for name in dict.fromkeys(support.class_name for support in copied if support.class_name):
                if (stored_name := find_stored_name(name, settings)) is None:
                    check_new_name(name, settings)
                names[name] = stored_name or name  # the source's spelling keeps its similar names distinct
            for support in copied:
                packed_example = source._read_packed_example(support.id)
                self._insert_support(replace(support, class_name=names[support.class_name]), packed_example)
            default = ClassSettings()
            for name, stored_name in names.items():
                if settings.get(stored_name, default) == default != source_settings.get(name, default):
                    self._classes.write_settings(stored_name, source_settings[name])
        return copied

    def export(self, path: Path, supports: Sequence[Support]) -> list[Support]:
        """Atomically replace `path` with a private bank of `supports`, with their order, labels and settings."""
        ids = {support.id for support in supports}
        supports = [support for support in self.list_supports() if support.id in ids]
        labels = {support.class_name: support.label for support in supports if support.class_name}
        with replace_bank_file(path) as temporary_path, closing(Bank(temporary_path)) as target:
            target._file.query_rows("PRAGMA journal_mode = MEMORY")  # SQLite keeps no journal file for an unlinked file
            temporary_path.unlink()
            with target._file.transaction():
                target._classes.restore_labels(labels, self._classes.read_last_label())
            return target.copy_from(self, supports)

    def rename_class(self, name: str, new_name: str) -> str:
        """Return the new stored name. The class keeps its label, examples and settings."""
        with self._file.transaction():
            return self._classes.rename(name, new_name)

    def remove_support(self, support_id: str) -> int:
        """Remove one example, and its class if it was the last. Return the number of removed examples."""
        return self._delete_supports("id = ?", support_id)

    def remove_class(self, name: str) -> int:
        """Remove a class with its positive and negative examples. Return the number of removed examples."""
        labels = self._classes.read_labels()
        return self._delete_supports("label = ?", labels.get(find_stored_name(name, labels) or ""))

    def read_example(self, support_id: str) -> tuple[Frame, np.ndarray] | None:
        """Return the taught frame and mask, or None if the example has been removed."""
        packed = self._read_packed_example(support_id)
        with self._file.translate_errors(f"the example {support_id}, which `fewshot3d bank remove --id` drops,"):
            return None if packed is None else serialization.unpack_example(packed)

    def read_features(self, support_id: str, cache_key: str) -> "NamedTensors | None":
        """Return the example's cached features, or None if they are missing or damaged."""
        query = "SELECT tensors FROM lessons WHERE id = ? AND encoder = ?"
        packed = self._file.query_value(query, support_id, cache_key)
        with suppress(*DECODE_ERRORS):
            return None if packed is None else serialization.unpack_features(packed)
        return None

    def write_features(self, support_id: str, features: Mapping[str, "NamedTensors"]) -> None:
        """Cache an example's `features` by cache key, and evict its oldest entries beyond MAX_CACHE_ENTRIES."""
        with self._file.transaction():
            self._insert_features(support_id, features)

    def read_revision(self, timeout_s: float = LOCK_TIMEOUT_S) -> Hashable:
        """Return a value that changes when the file is modified or replaced. A replaced file is reopened."""
        self._file.synchronize()
        return self._file.signature, self._file.read_data_version(timeout_s)

    def close(self) -> None:
        self._file.close()

    def _check_example_capacity(self) -> None:
        if self._file.query_value("SELECT count(*) FROM supports") >= MAX_EXAMPLES:
            raise ValueError(f"a bank holds at most {MAX_EXAMPLES} examples; remove some, or use another bank")

    def _read_packed_example(self, support_id: str) -> bytes | None:
        packed: bytes | None = self._file.query_value("SELECT arrays FROM examples WHERE id = ?", support_id)
        return packed

    def _insert_support(self, support: Support, packed_example: bytes | None) -> Support:
        """Return `support` with its label in this bank."""
        self._check_example_capacity()
        label = self._classes.ensure_class(support.class_name) if support.class_name else None
        row = support.id, label, support.negative, support.added, serialization.pack_box(support.box)
        self._file.execute(
            "INSERT INTO supports SELECT ?, ?, ?, ?, ?, coalesce(max(position), 0) + 1 FROM supports", *row
        )
        self._file.execute("INSERT INTO examples VALUES (?, ?)", support.id, packed_example)
        return replace(support, label=label or NONE)

    def _insert_features(self, support_id: str, features: Mapping[str, "NamedTensors"]) -> None:
        for cache_key, tensors in features.items():
            row = support_id, cache_key, serialization.pack_features(tensors)
            self._file.execute("INSERT OR REPLACE INTO lessons VALUES (?, ?, ?)", *row)
        oldest = "SELECT rowid FROM lessons WHERE id = ? ORDER BY rowid DESC LIMIT -1 OFFSET ?"
        self._file.execute(f"DELETE FROM lessons WHERE rowid IN ({oldest})", support_id, MAX_CACHE_ENTRIES)

    def _delete_supports(self, condition: str, value: object) -> int:
        with self._file.transaction():
            removed_count = self._file.execute(f"DELETE FROM supports WHERE {condition}", value).rowcount
            self._classes.delete_empty_classes()
            return removed_count


def _decode_support(
    support_id: str, name: str | None, label: int | None, negative: int, added: float, packed_box: bytes
) -> Support:
    return Support(support_id, name or "", label or NONE, bool(negative), added, serialization.unpack_box(packed_box))
