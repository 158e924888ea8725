"""`fewshot3d download` and `fewshot3d doctor`: installation of the backbone, and diagnostics."""

import os
import platform
import statistics
import timeit
from collections.abc import Callable
from contextlib import closing
from importlib.metadata import version
from pathlib import Path
from typing import Annotated

import typer

from fewshot3d_core.bank.bank import Bank
from fewshot3d_core.cli import reports
from fewshot3d_core.cli.banks import resolve_bank_path
from fewshot3d_core.cli.options import BankPath, Device, Json, Preset, Quality, Threads
from fewshot3d_core.errors import ModelUnavailableError
from fewshot3d_core.files import write_atomically


def download_backbone(
    directory: Annotated[Path | None, typer.Option("--to", help="Also copy it here, for an offline robot.")] = None,
    device: Device = "auto",
    threads: Threads = 0,
    quality: Quality = 1,
    as_json: Json = False,
) -> None:
    """Download the image backbone (88 MB) and compile it for this machine. No query_frame command needs a network."""
    from fewshot3d_core.backbones.dinov2 import fetch_weights
    from fewshot3d_core.model import FewShot3D

    backend, weights = FewShot3D.load(device=device, threads=threads, quality=quality).backend, fetch_weights()
    lines = [f"Ready for {backend}: {weights}"]
    if directory is not None:
        # The hub's cache keeps a file at models--OWNER--NAME/snapshots/REVISION/FILE.
        write_atomically(directory.expanduser().joinpath(*weights.parts[-4:]), weights.read_bytes())
        lines.append(f"On the robot, set HF_HUB_CACHE to {directory}, or copy its content to ~/.cache/huggingface/hub")
    reports.print_report(
        as_json, {"backend": backend, "weights": str(weights), "copy": directory and str(directory)}, *lines
    )


def run_diagnostics(
    bank: BankPath = None,
    preset: Preset = "default",
    device: Device = "auto",
    threads: Threads = 0,
    quality: Quality = 1,
    as_json: Json = False,
) -> None:
    """Report and test the device, the backend, the model and the bank, without downloading anything."""
    diagnostics = {
        "system": f"{platform.system()} {platform.machine()}, Python {platform.python_version()}",
        "packages": ", ".join(f"{name} {version(name)}" for name in ("torch", "numpy", "onnxruntime")),
        "ros": os.environ.get("ROS_DISTRO", "not sourced"),
    }
    checks: dict[str, Callable[[], dict[str, str]]] = {
        "device": lambda: _check_device(device, threads),
        "model": lambda: _check_model(preset, device, quality),
        "bank": lambda: _check_bank(resolve_bank_path(bank)),
    }
    problems = []
    for name, run_check in checks.items():
        try:
            diagnostics |= run_check()
        except (ValueError, OSError, RuntimeError, ImportError) as error:
            diagnostics[name] = f"FAILED: {error}"
            problems.append(name)
    first, *rest = diagnostics.items()
    reports.print_report(as_json, diagnostics | {"problems": problems}, *reports.format_table(first, rest))
    raise typer.Exit(bool(problems))


def _check_device(name: str, threads: int) -> dict[str, str]:
    import torch

    from fewshot3d_core.runtime.devices import limit_threads, resolve_device

    if threads:
        limit_threads(threads)
    if (device := resolve_device(name)).type == "cuda":
        return {"device": f"{device}, {torch.cuda.get_device_name(device)}"}
    cuda = "no CUDA in this torch" if not torch.version.cuda else f"{torch.cuda.device_count()} CUDA devices"
    return {"device": f"cpu, {reports.format_count(torch.get_num_threads(), 'thread')}; {cuda}"}


def _check_model(preset: str, device: str, quality: int) -> dict[str, str]:
    from huggingface_hub import try_to_load_from_cache

    from fewshot3d_core.backbones import dinov2
    from fewshot3d_core.model import FewShot3D
    from fewshot3d_core.network import Network
    from fewshot3d_core.simulation.demo_scene import render_demo

    network = Network.load(preset, quality)
    cached = try_to_load_from_cache(dinov2.REPOSITORY, "model.safetensors", revision=dinov2.REVISION)
    if network.config.encoder.kind == "lifted" and not isinstance(cached, str):
        raise ModelUnavailableError(f"{dinov2.REPOSITORY} is not on this machine; run `fewshot3d download`")
    model, support_view, query_frame = FewShot3D(network, device=device), render_demo(0.0), render_demo(0.15).frame
    model.add_support("mug", support_view.frame, mask=support_view.mask("mug"))
    detection_count = len(model(query_frame).detections)
    frame_s = statistics.median(timeit.repeat(lambda: model(query_frame), number=1, repeat=3))
    detections = reports.format_count(detection_count, "detection")
    trial = f"{detections} of 1 generated mug, {1000 * frame_s:.0f} ms a frame at 640x480"
    return {"model": preset, "backend": model.backend, "trial": trial}


def _check_bank(path: Path) -> dict[str, str]:
    if not path.exists():
        return {"bank": f"none yet at {path}"}
    with closing(Bank(path)) as bank:
        example_count = sum(bank.read_example(support.id) is not None for support in bank.list_supports())
    access = "" if os.access(path, os.W_OK) and os.access(path.parent, os.W_OK) else ", read-only"
    return {
        "bank": f"{path}: {reports.format_count(example_count, 'example')}, {path.stat().st_size / 1e6:.1f} MB{access}"
    }
