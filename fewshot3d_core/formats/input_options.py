"""Options that supply or override an input's metadata."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class InputOptions:
    """Each field has the name of its command-line option."""

    color: Path | None = None
    """The color image of a depth image."""
    intrinsics: Sequence[float] | Path | None = None
    """fx, fy, cx, cy of depth images, or a file with them, a camera matrix or a ROS calibration."""
    units_per_m: float | None = None
    pose: Sequence[float] | None = None
    """x, y, z, qx, qy, qz, qw of a stationary sensor, in a frame whose z is up."""
    no_color: bool = False
    depth_topic: str | None = None
    color_topic: str | None = None
    points_topic: str | None = None
    color_is_registered: bool = False
    fixed_frame: str | None = None

    def check_applicable(self, input_type: str, *names: str) -> None:
        """Raise ValueError if an option is set that is neither in `names` nor applicable to every input."""
        for name, value in vars(self).items():
            if value is not None and value is not False and name not in ("pose", "no_color", "units_per_m", *names):
                raise ValueError(f"--{name.replace('_', '-')} does not apply to {input_type}")
