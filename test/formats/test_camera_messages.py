from types import SimpleNamespace

import numpy as np
import pytest

from fewshot3d_core.formats.camera_messages import CameraImage, add_color_message, read_depth_frame
from fewshot3d_core.formats.image_messages import read_color

K = np.array([[60.0, 0, 39.5], [0, 60, 29.5], [0, 0, 1]])
DEPTH_M = np.full((60, 80), 2, np.float32)
ORANGE_RGB, ORANGE_YUV = (200, 90, 20), (115, 82, 181)


def build_image(pixels, encoding, **fields):
    pixels = np.ascontiguousarray(pixels)
    layout = {"height": len(pixels), "width": pixels.shape[1], "step": pixels[0].nbytes, "is_bigendian": 0} | fields
    return SimpleNamespace(
        header=SimpleNamespace(frame_id="camera"), encoding=encoding, data=pixels.tobytes(), **layout
    )


def build_info(d=(), model="plumb_bob", k=K):
    roi = SimpleNamespace(x_offset=0, y_offset=0, width=0, height=0)
    layout = {"width": 80, "height": 60, "binning_x": 0, "binning_y": 0, "roi": roi}
    return SimpleNamespace(k=k.ravel(), p=np.c_[k, np.zeros(3)].ravel(), d=d, distortion_model=model, **layout)


@pytest.mark.parametrize(
    ("model", "d", "distort_radius"),
    [
        ("plumb_bob", [-0.3, 0.1, 0, 0, 0], lambda r: r - 0.3 * r**3 + 0.1 * r**5),
        ("rational_polynomial", [0.2, 0, 0, 0, 0, 0.5, 0, 0], lambda r: (r + 0.2 * r**3) / (1 + 0.5 * r**2)),
        ("equidistant", [0.05, 0, 0, 0], lambda r: np.arctan(r) + 0.05 * np.arctan(r) ** 3),
    ],
)
def test_raw_depth_is_undistorted_in_its_own_pixels(model, d, distort_radius):
    frame = read_depth_frame(CameraImage(build_image(DEPTH_M, "32FC1"), build_info(d, model), "/depth/image_raw"))
    rows, columns = np.indices(DEPTH_M.shape)
    radii = np.linalg.norm(frame.xyz[..., :2], axis=-1) / 2
    np.testing.assert_allclose(distort_radius(radii) * 60, np.hypot(columns - 39.5, rows - 29.5), atol=0.01)


@pytest.mark.parametrize(
    ("d", "topic"), [([-0.3, 0.1, 0, 0, 0], "/depth/image_rect_raw"), ([0.01, 0, 0, 0, 0], "/raw")]
)
def test_rectified_or_barely_distorted_depth_stays_an_image(d, topic):
    frame = read_depth_frame(CameraImage(build_image(DEPTH_M, "32FC1"), build_info(d), topic))
    np.testing.assert_array_equal(frame.intrinsics, K)


def test_distorted_color_lands_on_the_right_points():
    rows, columns = np.indices(DEPTH_M.shape)
    depth = CameraImage(build_image(DEPTH_M, "32FC1"), build_info())
    color = CameraImage(build_image(np.dstack([columns, rows, rows]).astype("u1"), "rgb8"), build_info([0.3, 0, 0, 0]))
    frame, _ = add_color_message(read_depth_frame(depth), depth, color, lookup_transform=None)
    tangents = frame.xyz[frame.valid][:, :2] / 2
    expected = tangents * (1 + 0.3 * np.square(tangents).sum(1, keepdims=True)) * 60 + K[:2, 2]
    assert frame.valid.mean() > 0.7
    np.testing.assert_allclose(frame.color[frame.valid][:, :2], expected, atol=0.51)


def test_a_nan_color_calibration_is_named():
    depth = CameraImage(build_image(DEPTH_M, "32FC1"), build_info())
    color = CameraImage(build_image(np.zeros((60, 80), "u1"), "mono8"), build_info(k=K * np.nan))
    with pytest.raises(ValueError, match="color CameraInfo must be finite"):
        add_color_message(read_depth_frame(depth), depth, color, lookup_transform=None)


def build_orange_image(encoding):
    (r, g, b), (y, u, v) = ORANGE_RGB, ORANGE_YUV
    if encoding.startswith("nv"):
        chroma = [u, v] if encoding == "nv12" else [v, u]
        return build_image(np.array([[y] * 6] * 4 + [chroma * 3] * 2, "u1"), encoding, height=4)
    tiles = {
        "8UC3": [[[b, g, r]] * 2] * 2,
        "bgr16": [[[b, g, r]] * 2] * 2,
        "yuv422": [[[u, y], [v, y]]] * 2,
        "yuv422_yuy2": [[[y, u], [y, v]]] * 2,
        "bayer_rggb8": [[[r], [g]], [[g], [b]]],
        "bayer_gbrg16": [[[g], [b]], [[r], [g]]],
    }
    pixels = np.tile(tiles[encoding], (2, 3, 1))
    return build_image((pixels * 257).astype("<u2") if encoding.endswith("16") else pixels.astype("u1"), encoding)


@pytest.mark.parametrize(
    "encoding", ["8UC3", "bgr16", "yuv422", "yuv422_yuy2", "nv12", "nv21", "bayer_rggb8", "bayer_gbrg16"]
)
def test_every_encoding_gives_the_same_rgb(encoding):
    np.testing.assert_allclose(read_color(build_orange_image(encoding)), np.full((4, 6, 3), ORANGE_RGB), atol=3)
