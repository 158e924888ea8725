"""A labelled scene: the one value that every data set yields."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from fewshot3d_core.boxes import Box
from fewshot3d_core.frame import Frame

UNLABELED = -1
MIN_BOX_SIZE_M = 1e-3  # annotations of flat objects may have no thickness


@dataclass(frozen=True)
class LabeledBox:
    """The box of a whole object. `instance` is its points' value in `Scene.instances`, where that is known."""

    label: int
    box: Box
    instance: int = UNLABELED


@dataclass(frozen=True, eq=False)
class Scene:
    """Points in an upright frame, with their annotations."""

    name: str
    xyz: np.ndarray
    """[N, 3] float32 metres, z up; measured points only."""
    color: np.ndarray | None
    """[N, 3] uint8."""
    labels: np.ndarray
    """[N] int64 indices into the data set's classes. UNLABELED means "ignore", not "background"."""
    instances: np.ndarray | None = None
    """[N] int64, UNLABELED for points of no object; None where instances are not annotated."""
    boxes: tuple[LabeledBox, ...] | None = None
    """None where boxes were not annotated; empty where there is no object."""
    frame: Frame | None = None
    """The sensor data, where the scene is one view: the points are `frame.posed_xyz()[frame.valid]`."""

    def __post_init__(self) -> None:
        for field in ("color", "labels", "instances"):
            values = getattr(self, field)
            if values is not None and len(values) != len(self.xyz):
                raise ValueError(f"Scene {self.name} has {len(self.xyz)} points but {field} for {len(values)}")

    @classmethod
    def from_frame(
        cls,
        name: str,
        frame: Frame,
        labels: np.ndarray | None = None,
        instances: np.ndarray | None = None,
        boxes: tuple[LabeledBox, ...] | None = None,
    ) -> "Scene":
        """Build a scene from a frame with a pose, and labels and instances of the frame's shape."""
        if frame.pose is None:
            raise ValueError(f"Frame {name} has no pose, so it is not known which way is up")
        kept = np.flatnonzero(frame.valid)

        def select_valid(values: np.ndarray, field: str) -> np.ndarray:
            if values.shape != frame.shape:
                raise ValueError(f"Frame {name} has shape {frame.shape}, but its {field} have {values.shape}")
            return values.ravel()[kept].astype(np.int64, copy=False)

        return cls(
            name,
            frame.posed_xyz().reshape(-1, 3).take(kept, axis=0),
            None if frame.color is None else frame.color.reshape(-1, 3).take(kept, axis=0),
            np.full(len(kept), UNLABELED) if labels is None else select_valid(labels, "labels"),
            None if instances is None else select_valid(instances, "instances"),
            boxes,
            frame,
        )

    @classmethod
    def from_table(
        cls,
        name: str,
        table: np.ndarray,
        labels: np.ndarray,
        instances: np.ndarray | None = None,
        boxes: tuple[LabeledBox, ...] | None = None,
    ) -> "Scene":
        """Build a scene from rows that begin with x y z and with r g b from 0 to 255."""
        if not np.isfinite(table).all():
            raise ValueError(f"Scene {name} has points that are not finite")
        color = np.rint(table[:, 3:6]).clip(0, 255).astype(np.uint8)
        return cls(name, table[:, :3].astype(np.float32), color, labels.astype(np.int64), instances, boxes)

    def select(self, points: np.ndarray) -> "Scene":
        """Return the subset `points` (indices or a mask), with all boxes and without the frame."""
        return replace(
            self,
            xyz=self.xyz[points],
            color=None if self.color is None else self.color[points],
            labels=self.labels[points],
            instances=None if self.instances is None else self.instances[points],
            frame=None,
        )

    def without_labels(self, labels: Sequence[int]) -> "Scene":
        """Return the same points with no label, instance or box of these classes."""
        hidden = np.isin(self.labels, labels)
        return replace(
            self,
            labels=np.where(hidden, UNLABELED, self.labels),
            instances=None if self.instances is None else np.where(hidden, UNLABELED, self.instances),
            boxes=None if self.boxes is None else tuple(box for box in self.boxes if box.label not in labels),
        )


@dataclass(frozen=True)
class SceneSource:
    """The scenes and splits of a directory. `read` can be pickled, for worker processes."""

    classes: tuple[str, ...]
    splits: dict[str, list[str]]
    """The names of the scenes in each split."""
    trainable_splits: tuple[str, ...]
    read: Callable[[str], Scene]
    without_boxes: frozenset[str] = frozenset()
    split_advice: str = ""
    """Appended to the error for a missing split."""
