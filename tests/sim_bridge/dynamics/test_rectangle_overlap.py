import numpy as np

from sim_bridge.dynamics.geometry import detect_overlap
from tests.support import make_rectangle


def test_detect_overlap_agrees_with_shapely():
    rng = np.random.default_rng(0)
    # Each rectangle is (x, y, heading, length, width).
    pairs = rng.uniform([-5, -5, -4, 2, 1], [5, 5, 4, 12, 3], (2000, 2, 5))
    actual = [detect_overlap(tuple(a), tuple(b)) for a, b in pairs]
    expected = [make_rectangle(*a).intersects(make_rectangle(*b)) for a, b in pairs]
    assert actual == expected
    assert 0.2 < np.mean(actual) < 0.8
