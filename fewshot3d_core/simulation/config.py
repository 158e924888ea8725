"""The settings of a simulation: object classes, their placement, and the sensor."""

from pathlib import Path
from typing import Annotated, Literal

import yaml
from pydantic import (
    AfterValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from fewshot3d_core.files import translate_read_errors
from fewshot3d_core.settings import Settings


def _check_range_order(bounds: tuple[float, float]) -> tuple[float, float]:
    if bounds[0] > bounds[1]:
        raise ValueError(f"a range must be [minimum, maximum], not {list(bounds)}")
    return bounds


Range = Annotated[tuple[PositiveFloat, PositiveFloat], AfterValidator(_check_range_order)]
CountRange = Annotated[tuple[NonNegativeInt, NonNegativeInt], AfterValidator(_check_range_order)]
Shape = Literal["cuboid", "cylinder", "ellipsoid", "prism", "vase", "bin", "rack", "steps"]
Placement = Literal["wall", "floor", "hung", "top"]
ROOM_CLASSES = ("wall", "floor", "ceiling")


class ObjectClass(Settings):
    """Either `meshes`, or a `shape` with the ranges of its size."""

    meshes: tuple[str, ...] = ()
    """The allow-list: whole names in the libraries, in any case. No other mesh is ever read."""
    shape: Shape | None = None
    size_m: tuple[Range, Range, Range] | None = None
    """Depth, width and height."""
    printed: bool = False
    """Whether the shape gets a texture of printed packaging."""
    place: Placement = "top"
    """On the floor against a wall, anywhere on the floor, mounted on a wall, or on any horizontal surface."""
    weight: PositiveFloat = 1.0
    """The sampling probability, relative to the other classes."""

    @model_validator(mode="after")
    def _check_mesh_source(self) -> "ObjectClass":
        if bool(self.meshes) == bool(self.shape) or bool(self.shape) != bool(self.size_m):
            raise ValueError("give either meshes, or shape and size_m")
        return self


class DepthCameraConfig(Settings):
    kind: Literal["depth_camera"] = "depth_camera"
    width: PositiveInt = 320
    height: PositiveInt = 240
    horizontal_fov_deg: Range = (55.0, 75.0)
    range_m: Range = (0.2, 8.0)
    noise_at_1m_m: NonNegativeFloat = 0.002
    """The maximum noise level of a view. The error grows with the square of the depth."""
    holes: float = Field(default=0.08, ge=0, le=1)
    """The maximum fraction of pixels dropped in patches. Above 0, edges and grazing surfaces drop out too."""


class LidarConfig(Settings):
    kind: Literal["lidar"]
    rings: PositiveInt = 64
    columns: PositiveInt = 1024
    vertical_fov_deg: float = Field(default=45.0, gt=0, lt=180)
    range_m: Range = (0.3, 50.0)
    noise_m: NonNegativeFloat = 0.01
    holes: float = Field(default=0.02, ge=0, le=1)


class SimulationConfig(Settings):
    scene: Literal["room", "tabletop"]
    classes: dict[str, ObjectClass] = Field(min_length=1)
    libraries: tuple[Path, ...] = ()
    """Sweet Home 3D libraries, or directories that hold such libraries or meshes as NAME/*.obj in metres."""
    mesh_up: Literal["y", "z"] = "y"
    """The up axis of the meshes in directories."""
    exclude: tuple[str, ...] = ()
    """Catalogue ids, or NAME/FILE in a directory, that are excluded although their name is allowed."""
    furniture: CountRange = (5, 14)
    """The range of the number of furniture objects, or rows of identical ones, in a room."""
    clutter: CountRange = (4, 14)
    """The range of the number of objects whose `place` is "top", in a layout."""
    rows: float = Field(0.0, ge=0, le=1)
    """The probability that such an object is extended to a row of copies."""
    stretch: float = Field(0.2, ge=0, lt=1)
    """Each axis of a mesh is scaled by up to this fraction."""
    views: PositiveInt = 1
    """The number of consecutive scenes that show one layout, each from a different viewpoint."""
    min_box_points: PositiveInt = 40
    """An object with fewer measured points gets no box."""
    sensor: DepthCameraConfig | LidarConfig = DepthCameraConfig()

    @model_validator(mode="after")
    def _check_classes(self) -> "SimulationConfig":
        for name, entry in self.classes.items():
            if self.scene == "tabletop" and entry.place != "top":
                raise ValueError(f"on a tabletop every class has place 'top', but {name} has {entry.place!r}")
            if self.scene == "room" and name in ROOM_CLASSES:
                raise ValueError(f"{name} is a reserved class name when scene is 'room'")
        return self

    @property
    def class_names(self) -> tuple[str, ...]:
        """The class names, indexed by label."""
        return (*self.classes, *(ROOM_CLASSES if self.scene == "room" else ()))


def read_simulation_config(path: Path) -> SimulationConfig:
    with translate_read_errors(path, "the YAML config of a simulation", yaml.YAMLError):
        # The base loader leaves scalars as text for the settings to convert, so `no` or `0123` remains a name.
        return SimulationConfig.model_validate(yaml.load(path.read_bytes(), yaml.BaseLoader))
