"""Resolution of a command's bank path and class names."""

from collections.abc import Sequence
from pathlib import Path

from fewshot3d_core.bank.bank import Bank, Support
from fewshot3d_core.bank.classes import find_stored_name
from fewshot3d_core.bank.database import get_default_bank_path


def resolve_bank_path(path: Path | None) -> Path:
    return (path or get_default_bank_path()).expanduser()


def require_bank_path(path: Path | None) -> Path:
    """Resolve `path`, and raise ValueError if it holds no bank, so that a mistyped path does not create one."""
    if not (path := resolve_bank_path(path)).is_file() or not path.stat().st_size:
        raise ValueError(f"there is no bank at {path}; create one with `fewshot3d teach`, or select one with --bank")
    return path


def open_bank(path: Path | None) -> Bank:
    return Bank(require_bank_path(path))


def resolve_class_names(supports: Sequence[Support], names: Sequence[str]) -> list[str]:
    """Return the stored spelling of each of `names`: an exact match, or else one with the same normal form."""
    stored_names = dict.fromkeys(support.class_name for support in supports)
    resolved = [name if name in stored_names else find_stored_name(name, stored_names) or name for name in names]
    if unknown := [name for name in resolved if name not in stored_names]:
        listing = ", ".join(f'"{name}"' for name in stored_names if name) or "none"
        raise ValueError(f'there is no class named "{unknown[0]}"; the bank has {listing}')
    return resolved


def filter_supports(supports: Sequence[Support], names: Sequence[str] | None) -> list[Support]:
    """Return the supports of the classes `names` (default: all), sorted by label."""
    selected = resolve_class_names(supports, names or ())
    return sorted((s for s in supports if not selected or s.class_name in selected), key=lambda s: s.label)
