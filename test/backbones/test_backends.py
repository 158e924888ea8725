import os
import subprocess
import sys

import pytest
import torch
from huggingface_hub.constants import HF_HUB_CACHE

from fewshot3d_core.backbones.backends import TorchNetwork, create_image_network
from fewshot3d_core.backbones.dinov2 import extract_patches, get_position_embeddings

CPU = torch.device("cpu")
OFFLINE = """
import sys, time
time.sleep = lambda seconds: None  # between the hub's retries
attempts = []
def cut_the_network(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo", "socket.sendto"):
        attempts.append(arguments)
        raise OSError("no network")
sys.addaudithook(cut_the_network)
from fewshot3d_core import FewShot3D
FewShot3D.load()
assert not attempts, attempts
"""


@pytest.fixture(scope="module")
def image_and_exact_features(taught_view):
    image = torch.tensor(taught_view.frame.color)
    return image, TorchNetwork(CPU, torch.float32)(image, 8, 11)


@pytest.mark.parametrize(
    "network",
    [
        pytest.param(lambda: (create_image_network(CPU), CPU), id="ONNX Runtime"),
        pytest.param(lambda: (TorchNetwork(CPU, torch.float16), CPU), id="half precision"),
        pytest.param(
            lambda: (create_image_network(torch.device("cuda", 0)), "cuda"),
            id="CUDA",
            marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device"),
        ),
    ],
)
def test_fast_paths_agree_with_float32(image_and_exact_features, network):
    (image, exact), (run, device) = image_and_exact_features, network()
    assert torch.cosine_similarity(run(image.to(device), 8, 11).cpu(), exact).mean() > (
        0.96 if "int8" in run.backend else 0.995
    )


@pytest.mark.parametrize("patch_count", [1, 2, 88])
def test_the_exported_graph_accepts_any_patch_count(image_and_exact_features, patch_count):
    patches = extract_patches(image_and_exact_features[0], 8, 11)[:, :patch_count]
    positions = get_position_embeddings(8, 11, CPU)[:, :patch_count]
    features = create_image_network(CPU).embed_patches(patches, positions)
    expected = TorchNetwork(CPU, torch.float32).embed_patches(patches, positions)
    assert features.shape == expected.shape and torch.cosine_similarity(features, expected).mean() > 0.9


def run_offline(**settings):
    environment = {name: value for name, value in os.environ.items() if name != "CI"} | settings
    return subprocess.run([sys.executable, "-c", OFFLINE], env=environment, capture_output=True, text=True)


def test_with_the_model_cached_even_the_first_export_touches_no_network(tmp_path):
    create_image_network(CPU)
    finished = run_offline(XDG_CACHE_HOME=str(tmp_path), HF_HUB_CACHE=HF_HUB_CACHE)
    assert finished.returncode == 0, finished.stderr


def test_with_no_model_and_no_network_one_message_says_how_to_bring_it(tmp_path):
    error = run_offline(HF_HUB_CACHE=str(tmp_path)).stderr
    assert error.count("Traceback") == 1
    assert error.startswith("Traceback")
    assert "hf download facebook/dinov2-small" in error
    assert str(tmp_path) in error
