"""The settings of a stream. The ROS node's live parameters are derived from them."""

from pydantic import Field, model_validator

from fewshot3d_core.settings import Settings


class StreamSettings(Settings):
    min_score: float | None = Field(
        default=None, ge=0, le=1, description="The minimum score of a detection of any class"
    )
    classes: tuple[str, ...] = Field(default=(), description="The classes to report; empty is all")
    min_range_m: float = Field(default=0.0, ge=0, le=1000, description="Points nearer to the sensor are ignored")
    max_range_m: float = Field(
        default=0.0, ge=0, le=1000, description="Points farther from the sensor are ignored; 0 is no limit"
    )
    tracking: bool = Field(default=True, description="Track objects and filter the up vector across frames")
    key_frame_s: float = Field(
        default=0.25, ge=0, le=1, description="The maximum age of a propagated key frame on a CPU; 0 disables"
    )
    smoothing: float = Field(
        default=0.7, ge=0, le=0.95, description="The weight of a track's previous box; 0 disables smoothing"
    )
    max_unseen_s: float = Field(default=2.0, ge=0, le=3600, description="How long a hidden object keeps its id")
    report_unseen: bool = Field(default=False, description="Also report hidden objects, where they were last seen")

    @model_validator(mode="after")
    def _check_range(self) -> "StreamSettings":
        if 0 < self.max_range_m <= self.min_range_m:
            raise ValueError(f"max_range_m ({self.max_range_m}) must be above min_range_m ({self.min_range_m}), or 0")
        return self
