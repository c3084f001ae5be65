import numpy as np
import pytest

from streamkit_neighbors.tree.curve import along_curve
from tests.plugins.neighbors.scans import assert_answers, built


@pytest.mark.parametrize("width", [1, 2, 3])
@pytest.mark.parametrize("scale", [5e-324, 1, 1e140])
def test_the_corners_of_a_cube_come_in_z_order(rng, width, scale):
    corners = rng.permutation(2**width)
    points = ((corners[:, None] >> np.arange(width) & 1) * 2.0 - 1) * scale
    assert corners[along_curve(points, np.arange(len(points)))].tolist() == list(range(2**width))


def test_only_the_chosen_points_count_and_an_axis_may_be_flat():
    points, which = np.array([[7.0, 3], [-1e9, 1e9], [7, 1], [7, 2], [7, 1]]), np.array([4, 0, 3, 2])
    assert along_curve(points, which).tolist() == [2, 4, 3, 0]
    assert which.tolist() == [4, 0, 3, 2]


@pytest.mark.parametrize("width", [1, 2, 3])
def test_a_batch_that_is_sorted_along_the_curve_is_answered_in_its_own_order(rng, width):
    points = rng.integers(0, 500, (600, width)).astype(float)
    assert_answers(built(points), points, np.arange(600), rng.integers(-50, 1050, (3200, width)) / 2)
