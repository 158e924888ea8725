"""Runs fixed networks on the CPU in ONNX Runtime. Each is exported once, into the user's cache directory."""

import logging
import os
import tempfile
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import platformdirs
import torch
from torch import Tensor, nn


class OnnxSession:
    """An exported network, on as many threads as PyTorch has when it is created. Any thread may call it."""

    def __init__(self, cache_key: str, export: Callable[[Path], None]) -> None:
        """`cache_key` names all that the graph depends on. If it is not cached, `export` writes it to a path."""
        import onnxruntime

        onnxruntime.disable_telemetry_events()
        path = platformdirs.user_cache_path("fewshot3d") / f"{cache_key}.onnx"
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=path.parent) as directory:
                export(exported := Path(directory) / path.name)
                with exported.open("rb") as file:
                    os.fsync(file.fileno())
                exported.replace(path)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = torch.get_num_threads()
        # Between runs the threads sleep: the rest of the frame, and the robot, need their cores.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        options.enable_mem_pattern = False  # it would keep a buffer for each input shape
        self._session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
        self._input_names = [argument.name for argument in self._session.get_inputs()]

    def __call__(self, *inputs: Tensor) -> list[Tensor]:
        arrays = {name: tensor.contiguous().numpy() for name, tensor in zip(self._input_names, inputs, strict=True)}
        return [torch.from_numpy(output) for output in self._session.run(None, arrays)]


def export_module(module: nn.Module, inputs: Sequence[Tensor], dynamic_axes: Sequence[int], path: Path) -> None:
    """Write `module`, traced on `inputs`, as one ONNX file in which the `dynamic_axes` of each input may vary."""
    shapes: list[Any] = [dict.fromkeys(dynamic_axes, torch.export.Dim.DYNAMIC) for _ in inputs]
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)  # it lists the operators of packages that are not installed
    try:
        with warnings.catch_warnings(), torch.inference_mode(False), torch.no_grad():
            warnings.simplefilter("ignore", FutureWarning)
            inputs = tuple(tensor.clone() for tensor in inputs)
            torch.onnx.export(
                module, inputs, path, dynamic_shapes=shapes, dynamo=True, external_data=False, verbose=False
            )
    finally:
        logger.setLevel(level)


def quantize_matmuls(path: Path, float_layer_count: int) -> None:
    """Rewrite the graph at `path` with dynamic int8 linear layers, except for the first `float_layer_count`."""
    import onnx
    from onnxruntime.quantization import quantize_dynamic

    model = onnx.load(path)
    weight_names = {tensor.name for tensor in model.graph.initializer}
    layers = [node.name for node in model.graph.node if node.op_type == "MatMul" and node.input[1] in weight_names]
    # The quantizer calls `logging.warning`, which configures the root logger unless that has a handler.
    logging.root.addHandler(handler := logging.NullHandler())
    try:
        # Without `reduce_range`, sums of 8-bit products saturate on processors that lack VNNI.
        quantize_dynamic(
            model, path, ["MatMul"], per_channel=True, reduce_range=True, nodes_to_exclude=layers[:float_layer_count]
        )
    finally:
        logging.root.removeHandler(handler)
