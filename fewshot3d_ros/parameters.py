"""The nodes' typed settings, and the ROS parameters that are derived from them."""

from array import array
from typing import Any, Generic, Literal, TypeVar

from pydantic import ConfigDict, Field, ValidationError, field_validator
from pydantic.fields import FieldInfo
from rcl_interfaces.msg import FloatingPointRange, IntegerRange, ParameterDescriptor, SetParametersResult
from rclpy.exceptions import InvalidParameterValueException
from rclpy.node import Node
from rclpy.parameter import Parameter

from fewshot3d_core import StreamSettings
from fewshot3d_core.bank.database import get_default_bank_path
from fewshot3d_core.settings import Settings
from fewshot3d_ros.inputs.workspace import BOX_FORMAT, parse_workspace_box

Config = TypeVar("Config", bound=Settings)


class NodeConfig(Settings):
    """The detector's read-only parameters."""

    model_config = ConfigDict(strict=True)

    preset: str = Field("default", min_length=1, description="A preset's name, or the path of a checkpoint")
    device: str = Field("auto", min_length=1, description="auto, cpu, cuda or cuda:N")
    threads: int = Field(0, ge=0, le=1024, description="How many CPU cores the model may use; 0 is all")
    quality: int = Field(1, ge=1, le=4, description="Multiplies the number of image patches")
    bank_path: str = Field(
        default_factory=lambda: str(get_default_bank_path()), min_length=1, description="The file of taught examples"
    )
    autostart: bool = Field(True, description="Configure and activate without a lifecycle manager")
    input: Literal["auto", "images", "cloud"] = Field("auto", description="auto takes images where both arrive")
    input_timeout_s: float = Field(
        5.0, ge=0.1, le=3600, description="The age at which input counts as missing and cannot be taught"
    )
    max_color_gap_s: float = Field(0.05, ge=0, le=1, description="The maximum stamp difference of depth and color")
    color_is_registered: bool = Field(False, description="Color is aligned with depth, regardless of its headers")
    units_per_m: float = Field(0.0, ge=0, le=100000, description="Depth or cloud units in a metre; 0 follows REP 118")
    fixed_frame: str = Field("", description="A tf2 frame whose z is up, for all outputs; empty keeps the sensor's")
    tf_timeout_s: float = Field(0.2, ge=0, le=10, description="How long a frame waits for its transform")
    publish_tf: bool = Field(False, description="Broadcast a TF frame for each track")


class LiveConfig(StreamSettings):
    """The parameters that can be set while the detector runs."""

    model_config = ConfigDict(strict=True)

    include_boxes: tuple[str, ...] = Field((), description=f"Only points in these boxes count; each is {BOX_FORMAT}")
    exclude_boxes: tuple[str, ...] = Field((), description=f"Points in these boxes are ignored; each is {BOX_FORMAT}")
    teach_class: str = Field("", description="The class that the next clicked_point teaches; the click clears it")
    views_timeout_s: float = Field(30.0, ge=0, le=600, description="How long add_support waits for its further views")

    @field_validator("include_boxes", "exclude_boxes")
    @classmethod
    def _validate_boxes(cls, texts: tuple[str, ...]) -> tuple[str, ...]:
        for text in texts:
            parse_workspace_box(text)
        return texts


class ConfigParameters(Generic[Config]):
    """Declares a ROS parameter for each field of `config_type`, and rejects changes that fail its validation."""

    def __init__(self, node: Node, config_type: type[Config], read_only: bool = True) -> None:
        self._node, self._config_type = node, config_type
        for name, field in config_type.model_fields.items():
            default = field.get_default(call_default_factory=True)
            try:
                node.declare_parameter(name, [""] if default == () else default, _build_descriptor(field, read_only))
            except InvalidParameterValueException as error:
                raise ValueError(str(error)) from None
        self.read_config()
        node.add_on_set_parameters_callback(self._validate_changes)

    def read_config(self, **changes: Any) -> Config:
        """Return the validated parameter values, with `changes` applied. Raises ValueError naming the parameter."""
        values = {
            name: changes.get(name, self._node.get_parameter(name).value) for name in self._config_type.model_fields
        }
        try:
            return self._config_type(
                **{name: _convert_list(value) for name, value in values.items() if value is not None}
            )
        except ValidationError as error:
            causes = (
                (f"{cause['loc'][0]} is {cause['input']!r}: " if cause["loc"] else "")
                + cause["msg"].removeprefix("Value error, ").replace("Input", "it").replace("a valid tuple", "a list")
                for cause in error.errors()
            )
            raise ValueError(f"The parameter {'; '.join(causes)}") from None

    def _validate_changes(self, parameters: list[Parameter]) -> SetParametersResult:
        changes = {p.name: p.value for p in parameters if p.name in self._config_type.model_fields}
        try:
            for name, value in changes.items():
                if value is None:
                    raise ValueError(f"The parameter {name} cannot be deleted")
            self.read_config(**changes)
        except ValueError as error:
            return SetParametersResult(successful=False, reason=str(error))
        return SetParametersResult(successful=True)


def _build_descriptor(field: FieldInfo, read_only: bool) -> ParameterDescriptor:
    # The config checks the types: unlike rclpy, it accepts an integer for a float.
    descriptor = ParameterDescriptor(description=field.description or "", read_only=read_only, dynamic_typing=True)
    limits = {name: getattr(rule, name) for rule in field.metadata for name in ("ge", "le") if hasattr(rule, name)}
    if len(limits) == 2 and field.annotation is int:
        descriptor.integer_range = [IntegerRange(from_value=limits["ge"], to_value=limits["le"])]
    elif len(limits) == 2:
        low, high = float(limits["ge"]), float(limits["le"])
        descriptor.floating_point_range = [FloatingPointRange(from_value=low, to_value=high)]
    return descriptor


def _convert_list(value: Any) -> Any:
    """Convert a list to a tuple without empty strings. ROS cannot type an empty list, so `['']` represents it."""
    return tuple(item for item in value if item != "") if isinstance(value, list | tuple | array) else value
