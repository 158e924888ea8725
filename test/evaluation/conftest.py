import json

import numpy as np
import pytest
from PIL import Image

from fewshot3d_core.images import write_depth_image


@pytest.fixture
def write_frame_directory(tmp_path):
    """Return a function that writes one 640x480 frame, 'f', of a plane at 1 m with three square instances."""

    def write_directory(**frame_fields):
        instances = np.zeros((480, 640), np.uint8)
        instances[:100, :100], instances[:100, 200:300], instances[200:300, :100] = 1, 2, 3
        labels = np.array([0, 1, 1, 2], np.uint8)[instances]
        labels[400:] = 255
        (tmp_path / "frames").mkdir(exist_ok=True)
        write_depth_image(tmp_path / "frames/f.depth.png", np.ones((480, 640)), 1000)
        Image.fromarray(labels).save(tmp_path / "frames/f.label.png")
        Image.fromarray(instances).save(tmp_path / "frames/f.instance.png")
        Image.fromarray(np.where(labels == 255, 0, 128).astype(np.uint8)).save(tmp_path / "frames/f.color.jpg")
        frame = {"split": "dev", "intrinsics": [500, 500, 320, 240], "pose": np.eye(4).tolist()}
        frame |= {"instances": ["mug", "mug", "can"], **frame_fields}
        index = {"classes": ["wall", "mug", "can"], "frames": {"f": frame}}
        (tmp_path / "index.json").write_text(json.dumps(index))
        return tmp_path

    return write_directory
