import numpy as np

from sim_bridge.dynamics.geometry import detect_overlap, detect_swept_overlap
from tests.support import make_rectangle


def test_swept_overlap_matches_densely_sampled_polygons():
    rng = np.random.default_rng(0)
    between_step_count = 0
    for _ in range(200):
        starts = rng.uniform([-5, -5, -np.pi, 4, 1.5], [5, 5, np.pi, 8, 2.5], (2, 5))
        ends = starts + rng.uniform(-1, 1, (2, 5)) * [6, 6, 0.3, 0, 0]
        samples = np.linspace(starts, ends, 40)
        gaps_m = [make_rectangle(*a).distance(make_rectangle(*b)) for a, b in samples]
        wrapped_ends = ends - [0, 0, 2 * np.pi, 0, 0]  # A heading may wrap within a step.
        rectangles = map(tuple, (starts[0], wrapped_ends[0], starts[1], ends[1]))
        if detect_swept_overlap(*rectangles):
            assert min(gaps_m) < 0.25
            between_step_count += gaps_m[0] > 0 and gaps_m[-1] > 0
        else:
            assert min(gaps_m) > 0
    assert between_step_count > 2


def test_swept_overlap_detects_contact_between_two_steps():
    eastbound = (0.0, 0.0, 0.0, 4.0, 2.0), (2.0, 0.0, 0.0, 4.0, 2.0)
    northbound = (-1.5, -3.5, np.pi / 2, 4.0, 2.0), (-1.5, -1.5, np.pi / 2, 4.0, 2.0)
    # The bodies overlap from 0.25 to 0.75 of the step.
    assert not any(detect_overlap(a, b) for a, b in zip(eastbound, northbound, strict=True))
    assert detect_swept_overlap(*eastbound, *northbound)
