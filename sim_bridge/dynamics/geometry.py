"""Poses of vehicle bodies on a path, and overlap tests for rectangles.

`knots` is a polyline of shape (knot_count, 3), with columns distance along the line, x and y.
"""

import math

import numpy as np
from numba import njit

from sim_bridge.arrays import Floats, Ints

# A heading is that of the chord from this distance before a point to this distance after it.
_TANGENT_SPAN_M = 0.5
_PROJECTION_ITERATIONS = 3
# The largest relative motion between two samples of a swept overlap test.
_SWEEP_RESOLUTION_M = 0.001

Rectangle = tuple[float, float, float, float, float]  # Centre x and y, heading, length, width.


@njit(cache=True)
def interpolate_point(knots: Floats, distance_m: float) -> tuple[float, float]:
    """Return (x, y) at `distance_m` along the polyline, extrapolating linearly beyond its ends."""
    low, high = 0, len(knots) - 1
    while high - low > 1:
        middle = (low + high) // 2
        if knots[middle, 0] <= distance_m:
            low = middle
        else:
            high = middle
    fraction = (distance_m - knots[low, 0]) / (knots[high, 0] - knots[low, 0])
    return (
        knots[low, 1] + fraction * (knots[high, 1] - knots[low, 1]),
        knots[low, 2] + fraction * (knots[high, 2] - knots[low, 2]),
    )


@njit(cache=True)
def compute_heading(knots: Floats, distance_m: float) -> float:
    """Return the polyline's heading in radians at `distance_m`, smoothed over its corners."""
    start_x, start_y = interpolate_point(knots, distance_m - _TANGENT_SPAN_M)
    end_x, end_y = interpolate_point(knots, distance_m + _TANGENT_SPAN_M)
    return math.atan2(end_y - start_y, end_x - start_x)


@njit(cache=True)
def project_point(knots: Floats, x: float, y: float, estimate_m: float) -> tuple[float, float]:
    """Return the distance of (x, y) along the polyline, and its lateral offset to the left.

    The search is local, and starts at the distance `estimate_m`.
    """
    distance_m, offset_m = estimate_m, 0.0
    for _ in range(_PROJECTION_ITERATIONS):
        line_x, line_y = interpolate_point(knots, distance_m)
        heading = compute_heading(knots, distance_m)
        distance_m += (x - line_x) * math.cos(heading) + (y - line_y) * math.sin(heading)
        offset_m = (y - line_y) * math.cos(heading) - (x - line_x) * math.sin(heading)
    return distance_m, offset_m


@njit(cache=True, inline="always")
def compute_pose(knots: Floats, front_m: float, length_m: float) -> tuple[float, float, float]:
    """Return the centre x and y and the heading of a body whose front bumper is at `front_m`.

    As in SUMO, the front bumper is on the polyline, and the heading is that of the chord from the
    point at `front_m - length_m`.
    """
    front_x, front_y = interpolate_point(knots, front_m)
    rear_x, rear_y = interpolate_point(knots, front_m - length_m)
    dx, dy = front_x - rear_x, front_y - rear_y
    chord_fraction = length_m / 2 / math.sqrt(dx * dx + dy * dy)
    return front_x - chord_fraction * dx, front_y - chord_fraction * dy, math.atan2(dy, dx)


@njit(cache=True)
def compute_poses(
    knots: Floats, first_knot: Ints, paths: Ints, distances_m: Floats, lengths_m: Floats
) -> Floats:
    """Return the (step_count, n, 3) results of `compute_pose` for (step_count, n) `distances_m`.

    `knots` and `first_knot` are as in `PathTables`. `paths` and `lengths_m` have shape (n,).
    """
    step_count, vehicle_count = distances_m.shape
    poses = np.empty((step_count, vehicle_count, 3))
    for i in range(vehicle_count):
        path_knots = knots[first_knot[paths[i]] : first_knot[paths[i] + 1]]
        for step in range(step_count):
            x, y, heading = compute_pose(path_knots, distances_m[step, i], lengths_m[i])
            poses[step, i, 0], poses[step, i, 1], poses[step, i, 2] = x, y, heading
    return poses


@njit(cache=True, inline="always")
def _compute_separation(a: Rectangle, b: Rectangle) -> float:
    """Return the largest gap along the four separating axes, in metres.

    It is a lower bound of the distance, and negative if and only if the rectangles overlap.
    """
    dx, dy = b[0] - a[0], b[1] - a[1]
    half_length_a, half_width_a = a[3] / 2, a[4] / 2
    half_length_b, half_width_b = b[3] / 2, b[4] / 2
    cos_a, sin_a = math.cos(a[2]), math.sin(a[2])
    cos_b, sin_b = math.cos(b[2]), math.sin(b[2])
    # The absolute cosine and sine of the angle between the two headings.
    cosine = abs(cos_a * cos_b + sin_a * sin_b)
    sine = abs(cos_a * sin_b - sin_a * cos_b)
    # Along each axis: the distance between the centres at which the rectangles touch.
    longitudinal_a = half_length_a + half_length_b * cosine + half_width_b * sine
    lateral_a = half_width_a + half_length_b * sine + half_width_b * cosine
    longitudinal_b = half_length_b + half_length_a * cosine + half_width_a * sine
    lateral_b = half_width_b + half_length_a * sine + half_width_a * cosine
    return max(
        abs(dx * cos_a + dy * sin_a) - longitudinal_a,
        abs(dy * cos_a - dx * sin_a) - lateral_a,
        abs(dx * cos_b + dy * sin_b) - longitudinal_b,
        abs(dy * cos_b - dx * sin_b) - lateral_b,
    )


@njit(cache=True, inline="always")
def detect_overlap(a: Rectangle, b: Rectangle) -> bool:
    """Test two rectangles for overlap. Rectangles that only touch do not overlap."""
    dx, dy = b[0] - a[0], b[1] - a[1]
    if dx * dx + dy * dy > ((a[3] + a[4] + b[3] + b[4]) / 2) ** 2:
        return False
    return _compute_separation(a, b) < 0


@njit(cache=True, inline="always")
def _compute_rotation(start: Rectangle, end: Rectangle) -> float:
    """Return the change of heading, from -pi to pi."""
    return (end[2] - start[2] + math.pi) % math.tau - math.pi


@njit(cache=True, inline="always")
def _interpolate_rectangle(start: Rectangle, end: Rectangle, fraction: float) -> Rectangle:
    x = start[0] + fraction * (end[0] - start[0])
    y = start[1] + fraction * (end[1] - start[1])
    return x, y, start[2] + fraction * _compute_rotation(start, end), end[3], end[4]


@njit(cache=True)
def detect_swept_overlap(
    a_start: Rectangle, a_end: Rectangle, b_start: Rectangle, b_end: Rectangle
) -> bool:
    """Test whether two rectangles overlap at any time while moving linearly from start to end.

    This is conservative advancement: no point of one approaches the other by more than
    `max_approach_m` over the whole motion, so a separation rules out contact for a known fraction.
    """
    max_approach_m = (
        math.hypot(
            a_end[0] - a_start[0] - b_end[0] + b_start[0],
            a_end[1] - a_start[1] - b_end[1] + b_start[1],
        )
        + abs(_compute_rotation(a_start, a_end)) * (a_end[3] + a_end[4]) / 2
        + abs(_compute_rotation(b_start, b_end)) * (b_end[3] + b_end[4]) / 2
    )
    fraction = 1.0  # The search runs backwards from the end of the motion.
    separation_m = _compute_separation(a_end, b_end)
    while 0 <= separation_m < fraction * max_approach_m:
        fraction = max(fraction - max(separation_m, _SWEEP_RESOLUTION_M) / max_approach_m, 0.0)
        separation_m = _compute_separation(
            _interpolate_rectangle(a_start, a_end, fraction),
            _interpolate_rectangle(b_start, b_end, fraction),
        )
    return separation_m < 0
