import unicodedata

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from fewshot3d_core import NONE, Box, Detection, Frame, Result
from fewshot3d_core.captions import escape_caption
from fewshot3d_core.drawing import build_contact_sheet, draw_result, get_label_color

INTRINSICS = np.array([[300, 0, 160], [0, 300, 120], [0, 0, 1]])
FRAME = Frame.from_depth(np.full((240, 320), 3.0), INTRINSICS)
TILTED_BOX = Box([0, 0, 2], [0.8, 0.2, 0.4], rotation=Rotation.from_rotvec([0.5, 0.7, 0.2]).as_matrix())


def draw_detection(name):
    labels = np.full(FRAME.shape, NONE, np.uint16)
    return draw_result(FRAME, Result(labels, labels, labels, {1: name}, [Detection(name, 1, 0.5, TILTED_BOX)]))


def draw_tile(name):
    return build_contact_sheet([(np.zeros((8, 8, 3), np.uint8), [name])])


@pytest.mark.parametrize("draw", [draw_detection, draw_tile])
@pytest.mark.parametrize("names", [("pêche", "pèche"), ("стол", "стул"), ("杯子", "椅子"), ("a\x01", "a\x02")])
def test_different_names_are_drawn_differently(draw, names):
    assert not np.array_equal(*map(draw, names))


def test_canonically_equivalent_names_are_drawn_identically():
    assert np.array_equal(draw_detection("café"), draw_detection(unicodedata.normalize("NFD", "café")))


def test_control_characters_and_missing_glyphs_are_escaped():
    assert escape_caption("my mug\n杯\u202e") == r"my mug\n\u676f\u202e"


def test_a_tilted_box_is_drawn_through_its_projected_corners():
    is_edge = (draw_detection("") == get_label_color(1)).all(-1)
    projected = TILTED_BOX.corners() @ INTRINSICS.T
    for x, y in (projected[:, :2] / projected[:, 2:]).astype(int):
        assert is_edge[y - 1 : y + 2, x - 1 : x + 2].any()
