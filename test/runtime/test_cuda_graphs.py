"""The GPU's path, with PyTorch's tracer in place of a CUDA graph where there is no GPU."""

import gc
import weakref
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from fewshot3d_core import FewShot3D, Frame
from fewshot3d_core.backbones import backends
from fewshot3d_core.backbones.backends import TorchNetwork
from fewshot3d_core.geometry.frame_tensors import FrameTensors
from fewshot3d_core.geometry.overlap import compute_upright_iou
from fewshot3d_core.runtime.cuda_graphs import CudaGraphCache
from fewshot3d_core.runtime.fixed_shapes import cache_tensors, fixed_shapes
from fewshot3d_core.simulation.demo_scene import render_demo

CPU, META = torch.device("cpu"), torch.device("meta")
aten = torch.ops.aten


class NoWaiting(TorchDispatchMode):
    """Fails at whatever would make a host wait for its GPU: reading a value, or copying one of Python's there."""

    def __torch_dispatch__(self, operation, types, arguments=(), options=None):
        if operation in (aten.index.Tensor, aten.index_put.default, aten.index_put_.default):
            assert all(index is None or index.dtype != torch.bool for index in arguments[1]), "a mask as an index"
        else:
            assert not {torch.Tag.dynamic_output_shape, torch.Tag.data_dependent_output} & {*operation.tags}, operation
        assert operation not in (aten.lift_fresh.default, aten.lift_fresh_copy.default), "a tensor from Python's values"
        return operation(*arguments, **options or {})


def traced(work, given):
    """Like a CUDA graph, the trace holds operations on tensors and none of the Python that chose them."""
    with torch.inference_mode(False), torch.no_grad():
        work(given.clone())
        with NoWaiting():
            work(given.clone())
        graph = make_fx(work)(given.clone())
    return lambda: graph(given)


@pytest.fixture(scope="module")
def model(taught_view):
    network = TorchNetwork(CPU, torch.float32)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(backends, "create_image_network", lambda _: network)
        model = FewShot3D.load(device="cpu")
    for name in taught_view.names[:3]:
        model.add_support(name, taught_view.frame, mask=taught_view.mask(name))
        model.configure_class(name, match="category")
    model.add_support("", taught_view.frame, mask=taught_view.mask(taught_view.names[3]), negative=True)
    return model


def as_cloud(frame, count):
    some = np.random.default_rng(0).permutation(np.flatnonzero(frame.valid))[:count]
    return Frame.from_points(frame.xyz.reshape(-1, 3)[some], frame.color.reshape(-1, 3)[some], frame.pose)


def assert_alike(result, expected):
    assert (result.labels != expected.labels).mean() < 1e-3
    assert (result.instances != expected.instances).mean() < 1e-3
    assert [one.name for one in result.detections] == [one.name for one in expected.detections]
    for one, other in zip(result.detections, expected.detections, strict=True):
        assert compute_upright_iou(one.box, other.box) > 0.9 and one.score == pytest.approx(other.score, abs=0.03)


@pytest.mark.parametrize("form", ["rgbd", "depth", "cloud"])
def test_a_frame_is_one_graph_that_never_waits_and_gives_the_usual_result_on_other_frames(model, form):
    views = [render_demo(0.15), render_demo(0.25), render_demo(0.15, objects=[])]
    forms = {"rgbd": lambda frame, _: frame, "depth": lambda frame, _: frame.without_color(), "cloud": as_cloud}
    frames = [forms[form](view.frame, 200_000 + 999 * i) for i, view in enumerate(views)]
    expected = [model(frame, 0.1) for frame in frames]
    assert expected[0].detections and expected[1].detections and not expected[2].detections

    recordings = []
    replayed = CudaGraphCache(CPU, lambda *arguments: recordings.append(1) or traced(*arguments))
    fitted = model.get_fitted(form != "depth")
    fitted = replace(fitted, state=replace(fitted.state, category=replace(fitted.state.category, graphs=replayed)))
    for _ in range(3):
        model(frames[0], fitted=fitted)
    results = [model(frame, 0.1, fitted=fitted) for frame in frames]
    assert len(recordings) == len(replayed._graphs) == 1 and not replayed._counts
    for result, usual in zip(results, expected, strict=True):
        assert_alike(result, usual)


class OnAnotherDevice(TorchDispatchMode):
    """Takes the tensors that existed beforehand to be on the meta device, and fails if the CPU has any part."""

    def __init__(self, strict):
        super().__init__()
        self.strict = strict

    def __torch_dispatch__(self, operation, types, arguments=(), options=None):
        uploads = operation == aten._to_copy.default and arguments[0].is_cpu and "device" in options
        if self.strict or any(getattr(leaf, "is_meta", False) for leaf in tree_leaves(arguments)):
            arguments = tree_map_only(torch.Tensor, lambda x: x.to(META) if x.dim() else x, arguments)
        result = operation(*arguments, **options or {})
        on_cpu = any(leaf.is_cpu and leaf.dim() for leaf in tree_leaves(result) if isinstance(leaf, torch.Tensor))
        assert not (self.strict and (uploads or on_cpu)), operation
        return result


@pytest.mark.parametrize("form", ["rgbd", "depth", "cloud"])
def test_a_frame_leaves_nothing_to_the_cpu(model, later_view, form):
    frame = {
        "rgbd": later_view.frame,
        "depth": later_view.frame.without_color(),
        "cloud": as_cloud(later_view.frame, 999),
    }
    branch, tensors = model.network.method.category, FrameTensors.from_frame(frame[form]).to(META)
    fitted = model.get_fitted(form != "depth").state.category
    fitted = replace(
        fitted, size_priors=tree_map_only(torch.Tensor, lambda values: values.to(META), fitted.size_priors)
    )
    with torch.no_grad(), fixed_shapes():
        with OnAnotherDevice(strict=False):
            branch.run_networks(fitted, tensors)  # which uploads the constants
        with OnAnotherDevice(strict=True):
            assert branch.run_networks(fitted, tensors).inverse_indices.shape == (frame[form].valid.size,)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
@pytest.mark.filterwarnings("error:frames run more slowly")
def test_a_cuda_graph_gives_what_the_gpu_gives_without_one(taught_view, later_view):
    model = FewShot3D.load(device="cuda")
    model.add_support("mug", taught_view.frame, mask=taught_view.mask("mug"))
    model.configure_class("mug", match="category")
    expected = model(later_view.frame)
    for _ in range(3):
        model(taught_view.frame)
    assert_alike(model(later_view.frame), expected)


def test_only_layouts_that_keep_coming_are_recorded_and_few_are_kept():
    replayed = CudaGraphCache(CPU, traced)
    for size in range(1, 30):
        assert replayed(torch.sum, torch.ones(size)) == size
    assert not replayed._graphs
    for size in np.repeat(range(1, 10), 4):
        assert replayed(torch.sum, torch.ones(size)) == size
    assert len(replayed._graphs) == 4


def test_a_result_outlives_the_next_call_and_keeps_its_types():
    def split(given):
        return given[0] > 1, (given[1].short(), given[2])

    replayed = CudaGraphCache(CPU, traced)
    results = [replayed(split, (torch.full((3,), i), torch.tensor([[i + 0.5]]), "text")) for i in range(6)]
    assert [(mask.tolist(), short.tolist(), text) for mask, (short, text) in results] == [
        ([i > 1] * 3, [[i]], "text") for i in range(6)
    ]


def test_a_graph_keeps_alive_the_constants_that_their_cache_has_dropped():
    ones, made = cache_tensors(torch.ones), []

    def work(given):
        made.append(weakref.ref(ones(1)))
        return given + ones(1)

    replayed = CudaGraphCache(CPU, lambda work, given: (lambda result: lambda: result)(work(given)))
    for _ in range(3):
        replayed(work, torch.ones(1))
    for size in range(2, 200):
        ones(size)
    gc.collect()
    assert made[-1]() is not None


def test_where_recording_fails_the_work_is_still_done_and_it_is_tried_once():
    def refuse(work, given):
        raise RuntimeError("out of memory")

    replayed = CudaGraphCache(CPU, refuse)
    with pytest.warns(UserWarning, match="out of memory") as warned:
        assert [replayed(torch.sum, torch.ones(2)) for _ in range(9)] == [2] * 9
    assert len(warned) == 1
