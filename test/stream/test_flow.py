import numpy as np
import pytest
from scipy import ndimage

from fewshot3d_core.stream.flow import compute_source_coordinates, has_unexplained_change

TEXTURE = (128 + 400 * ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(100, 120, 1)), 2)).astype("f4")
PREVIOUS = TEXTURE[20:80, 20:100]


@pytest.mark.parametrize(("x", "y"), [(0, 0), (1, -2), (-9, 6)])
def test_a_shift_is_recovered_and_explains_the_change(x, y):
    current = TEXTURE[20 + y : 80 + y, 20 + x : 100 + x] + 10
    coordinates = compute_source_coordinates(PREVIOUS, current)
    assert coordinates[30, 40] == pytest.approx([40 + x, 30 + y], abs=0.2)
    assert not has_unexplained_change(PREVIOUS, current, coordinates)


def test_a_new_object_is_not_explained_by_motion():
    current = PREVIOUS.copy()
    current[24:32, 32:40] += 100
    assert has_unexplained_change(PREVIOUS, current, compute_source_coordinates(PREVIOUS, current))


def test_an_image_of_holes_gives_finite_coordinates():
    holes = np.full_like(PREVIOUS, np.nan)
    assert np.isfinite(compute_source_coordinates(holes, holes)).all()
