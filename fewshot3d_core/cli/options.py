"""Arguments and options that several commands share."""

import inspect
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

import typer

from fewshot3d_core.formats.input_options import InputOptions

Source = Annotated[
    Path,
    typer.Argument(
        metavar="INPUT",
        help="A cloud (.pcd, .ply, .npy), a depth image (.png, .tif, .npy), a recording, or a ROS 1 or 2 bag.",
    ),
]
BankPath = Annotated[
    Path | None,
    typer.Option("--bank", envvar="FEWSHOT3D_BANK", help="The bank; by default the node's, under the ROS home."),
]
Preset = Annotated[str, typer.Option(help="default, attmpti, attmpti-dino, metadet3d, or a checkpoint's path.")]
Device = Annotated[str, typer.Option(help="auto, cpu, cuda or cuda:N.")]
Threads = Annotated[int, typer.Option(min=0, help="The maximum number of CPU threads; 0 is no limit.")]
Quality = Annotated[int, typer.Option(min=1, max=4, help="A multiplier of the number of image patches.")]
Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
Force = Annotated[bool, typer.Option("--force", help="Replace files that exist.")]
Classes = Annotated[list[str] | None, typer.Argument(help="Only these classes.", show_default=False)]


def parse_numbers(text: str, option: str, *counts: int) -> list[float]:
    """Parse `text`, such as "0.1,-2,3". Raise ValueError naming `option` unless its length is one of `counts`."""
    try:
        values = [float(token) for token in text.strip("[]() ").replace(",", " ").split()]
    except ValueError:
        values = []
    if len(values) not in counts:
        raise ValueError(f"{option} takes {' or '.join(map(str, counts))} comma-separated numbers, not {text!r}")
    return values


def add_input_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add the options of `_build_input_options` to `command`, which receives them as its `options` argument."""
    command_parameters = [
        parameter for name, parameter in inspect.signature(command).parameters.items() if name != "options"
    ]
    input_parameters = inspect.signature(_build_input_options).parameters

    @wraps(command)
    def run_command(**arguments: Any) -> None:
        command(options=_build_input_options(**{name: arguments.pop(name) for name in input_parameters}), **arguments)

    parameters = [*command_parameters, *input_parameters.values()]
    run_command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run_command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run_command


def _build_input_options(
    color: Annotated[Path | None, typer.Option(help="The color image of a depth image.")] = None,
    intrinsics: Annotated[
        str | None, typer.Option(metavar="FX,FY,CX,CY", help="The depth camera's intrinsics, or a file with them.")
    ] = None,
    units_per_m: Annotated[
        float | None, typer.Option(help="1000 for millimeters. Default: 1000 for integer depth, and otherwise 1.")
    ] = None,
    pose: Annotated[
        str | None, typer.Option(metavar="X,Y,Z,QX,QY,QZ,QW", help="The sensor's pose in a frame whose z is up.")
    ] = None,
    no_color: Annotated[bool, typer.Option("--no-color", help="Ignore the input's color.")] = False,
    depth_topic: Annotated[str | None, typer.Option(help="The depth topic of a bag that has several.")] = None,
    color_topic: Annotated[str | None, typer.Option(help="The color topic of a bag that has several.")] = None,
    points_topic: Annotated[str | None, typer.Option(help="Read a bag's point clouds from this topic.")] = None,
    color_is_registered: Annotated[
        bool, typer.Option("--color-is-registered", help="Treat a bag's color as aligned with its depth.")
    ] = False,
    fixed_frame: Annotated[str | None, typer.Option(help="A TF frame of a bag whose z is up.")] = None,
) -> InputOptions:
    if units_per_m is not None and not 0 < units_per_m < float("inf"):
        raise ValueError(f"--units-per-m must be a positive number, not {units_per_m}")
    return InputOptions(
        color=color,
        intrinsics=_parse_intrinsics(intrinsics),
        units_per_m=units_per_m,
        pose=None if pose is None else parse_numbers(pose, "--pose", 7),
        no_color=no_color,
        depth_topic=depth_topic,
        color_topic=color_topic,
        points_topic=points_topic,
        color_is_registered=color_is_registered,
        fixed_frame=fixed_frame,
    )


def _parse_intrinsics(text: str | None) -> Path | list[float] | None:
    if text is None:
        return None
    file = Path(text).expanduser()
    return file if file.is_file() else parse_numbers(text, "--intrinsics, unless it is a file,", 4)
