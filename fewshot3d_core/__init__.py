"""Few-shot 3D detection and segmentation, with no ROS dependency."""

from importlib import import_module
from typing import TYPE_CHECKING

from fewshot3d_core.boxes import Box
from fewshot3d_core.errors import BankError, ModelUnavailableError
from fewshot3d_core.frame import Frame
from fewshot3d_core.methods.class_settings import ClassSettings
from fewshot3d_core.result import NONE, Detection, Result
from fewshot3d_core.runtime.process import configure_process

if TYPE_CHECKING:
    from fewshot3d_core.bank.bank import Support
    from fewshot3d_core.model import FewShot3D
    from fewshot3d_core.selection.prompts import Selection
    from fewshot3d_core.stream.settings import StreamSettings
    from fewshot3d_core.stream.stream import Stream, StreamResult
    from fewshot3d_core.stream.tracker import Track
    from fewshot3d_core.stream.workspace import Workspace

__all__ = [
    "NONE",
    "BankError",
    "Box",
    "ClassSettings",
    "Detection",
    "FewShot3D",
    "Frame",
    "ModelUnavailableError",
    "Result",
    "Selection",
    "Stream",
    "StreamResult",
    "StreamSettings",
    "Support",
    "Track",
    "Workspace",
    "configure_process",
]

_LAZY_MODULES = {
    "FewShot3D": "model",
    "Selection": "selection.prompts",
    "Stream": "stream.stream",
    "StreamResult": "stream.stream",
    "StreamSettings": "stream.settings",
    "Support": "bank.bank",
    "Track": "stream.tracker",
    "Workspace": "stream.workspace",
}


def __getattr__(name: str) -> object:
    """Import a name of _LAZY_MODULES on first use, so that a program that only reads frames does not load torch."""
    if name not in _LAZY_MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_LAZY_MODULES[name]}"), name)
