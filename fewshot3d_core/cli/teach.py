"""`fewshot3d teach`."""

from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from fewshot3d_core.bank.bank import Bank
from fewshot3d_core.cli import reports
from fewshot3d_core.cli.banks import resolve_bank_path, resolve_class_names
from fewshot3d_core.cli.options import (
    BankPath,
    Device,
    Force,
    Json,
    Preset,
    Quality,
    Source,
    Threads,
    add_input_options,
)
from fewshot3d_core.formats.input_options import InputOptions


@add_input_options
def teach_example(
    options: InputOptions,
    name: Annotated[str, typer.Argument(metavar="NAME", help="The class.")],
    source: Source,
    pixel: Annotated[
        list[str] | None, typer.Option(metavar="X,Y", help="A click in the image; may be repeated.")
    ] = None,
    point: Annotated[list[str] | None, typer.Option(metavar="X,Y,Z", help="A click in 3D; may be repeated.")] = None,
    rect: Annotated[str | None, typer.Option(metavar="X,Y,W,H", help="A rectangle in the image.")] = None,
    box: Annotated[
        str | None, typer.Option(metavar="X,Y,Z,SX,SY,SZ", help="Center and size, optionally with a yaw or quaternion.")
    ] = None,
    mask: Annotated[Path | None, typer.Option(help="An image, or a .npy with a bool for each point.")] = None,
    cut_out: Annotated[bool, typer.Option("--cut-out", help="Select every point of the input.")] = False,
    negative: Annotated[
        bool, typer.Option("--negative", help="A negative for NAME; with '', for every class.")
    ] = False,
    frame: Annotated[
        int | None, typer.Option(min=0, help="The frame's index; by default the first with color and a pose.")
    ] = None,
    preview: Annotated[Path | None, typer.Option(help="Draw the selection into this .png or .jpg.")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Report the selection; store nothing.")] = False,
    bank: BankPath = None,
    preset: Preset = "default",
    device: Device = "auto",
    threads: Threads = 0,
    quality: Quality = 1,
    force: Force = False,
    as_json: Json = False,
) -> None:
    """Teach one example. Select it with one option, or with none for the object at the center of the view."""
    from fewshot3d_core.cli.prompts import parse_prompt
    from fewshot3d_core.formats.inputs import open_input

    prompts = {"--pixel": pixel, "--point": point, "--rect": rect, "--box": box, "--mask": mask, "--cut-out": cut_out}
    if len(provided := [(option, value) for option, value in prompts.items() if value or value == ""]) > 1:
        raise ValueError(f"{' and '.join(option for option, _ in provided)} are mutually exclusive")
    bank = resolve_bank_path(bank)
    name = _check_support(bank, name, negative)
    inputs = source, options.color, mask, bank
    reports.check_outputs([preview] if preview else [], reports.IMAGE_FORMATS, force, inputs)
    recording = open_input(source, options)
    if frame is not None and frame >= len(recording):
        raise ValueError(f"--frame {frame} is out of range: the input has {len(recording)}, indexed from 0")
    index, view = recording.read_first_complete_frame() if frame is None else (frame, recording.read(frame))
    prompt = parse_prompt(view, recording.image_shape or view.shape, *provided[0]) if provided else {}

    from fewshot3d_core.drawing import draw_example
    from fewshot3d_core.model import FewShot3D
    from fewshot3d_core.selection.prompts import select_object

    # A click's selection depends on the model. It has no bank yet, so that an invalid prompt creates none.
    load_model = partial(FewShot3D.load, preset, device=device, threads=threads, quality=quality)
    selector = load_model() if "point" in prompt else None
    if selector is None:
        selection = select_object(view, prompt.get("box"), prompt.get("mask"), None, prompt.get("roi"))
    else:
        with closing(selector):
            selection = selector.select(view, **prompt)
    if preview:
        reports.write_image(preview, draw_example(view, selection.mask, selection.box), recording.image_shape)
    content = {
        "class_name": name,
        "frame": index,
        "points": int(selection.mask.sum()),
        "box": reports.serialize_box(selection.box),
    }
    description = f"{content['points']} points, {reports.format_meters(selection.box.size, ' x ')} m"
    description += f", in frame {index}" * (len(recording) > 1) + ", without color" * (view.color is None)
    if dry_run:
        return reports.print_report(as_json, content, f"Would select {description}")

    with closing(load_model(bank=bank) if selector is None else FewShot3D(selector.network, bank, device)) as model:
        support = model.add_support(name, view, negative=negative, **prompt)
        shot_count = sum(other.label == support.label and not other.negative for other in model.list_supports())
    kind = "not " * negative + (f'"{name}"' if name else "any class")
    text = f"Taught {kind} as {support.id}: {description}."
    text += f" The class has {reports.format_count(shot_count, 'example')} in {bank}" if name else ""
    return reports.print_report(as_json, content | reports.serialize_support(support) | {"shots": shot_count}, text)


def _check_support(bank_path: Path, name: str, negative: bool) -> str:
    """Return the class name that would be stored, or raise the ValueError of `add_support`. No bank is created."""
    with closing(Bank(bank_path if bank_path.is_file() else None)) as bank:
        if negative and name:
            resolve_class_names(bank.list_supports(), [name])  # Its error lists the existing classes.
        return bank.check_support(name, negative)
