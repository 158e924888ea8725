from pathlib import Path

import numpy as np
import torch

from fewshot3d_core.backbones.backends import TorchNetwork
from fewshot3d_core.backbones.dinov2 import extract_patches, get_position_embeddings


def test_patches_are_row_major_and_normalized_per_channel():
    image = torch.zeros(28, 42, 3, dtype=torch.uint8)
    image[14:, :14, 0] = 255
    patches = extract_patches(image, 2, 3).view(6, 3, -1)
    expected = torch.tensor([-0.485 / 0.229, -0.456 / 0.224, -0.406 / 0.225]).repeat(6, 1)
    expected[3, 0] = 0.515 / 0.229
    torch.testing.assert_close(patches, expected[..., None].expand_as(patches))


def test_positions_outlive_many_other_grids_as_a_cuda_graph_requires():
    first, *_ = (get_position_embeddings(2, columns, torch.device("cpu")) for columns in range(2, 40))
    assert get_position_embeddings(2, 2, torch.device("cpu")) is first


def test_the_port_matches_the_upstream_implementation():
    """The reference is `last_hidden_state[0, 1:]` of transformers' `Dinov2Model` at `dinov2.REVISION`, in float32."""
    rows, columns, channels = np.indices((42, 56, 3))
    image = torch.from_numpy(((3 * rows + 5 * columns + rows * columns // 7 + 80 * channels) % 256).astype(np.uint8))
    expected = torch.from_numpy(np.load(Path(__file__).with_name("dinov2_reference.npy")))
    features = TorchNetwork(torch.device("cpu"), torch.float32)(image, 3, 4)
    torch.testing.assert_close(features, expected, atol=2e-3, rtol=1e-3)
