"""The geometry and speed profile of every path, as arrays that numba kernels can read."""

from typing import NamedTuple

from sim_bridge.arrays import Floats, Ints

# The spacing of the samples of a speed profile along its path.
CELL_LENGTH_M = 0.25


class PathTables(NamedTuple):
    # The centre line of path p is the polyline `knots[first_knot[p] : first_knot[p + 1]]`.
    knots: Floats  # (knot_count, 3): the distance along the path, x and y.
    first_knot: Ints  # (path_count + 1,)

    # Shape (path_count,).
    entry_lane: Ints  # Equal for paths that start on the same lane.
    turn: Ints  # A `Turn` value: -1 for right, 0 for straight and 1 for left.
    junction_start_m: Floats
    goal_m: Floats  # A vehicle arrives when its front bumper reaches this distance.

    # Shape (path_count, cell_count).
    allowed_speed_mps: Floats  # Within the speed limit, and low enough to brake for later bends.
    fastest_speed_mps: Floats  # At full throttle, starting at the allowed speed.
    fastest_time_s: Floats  # The time from the start of the path at `fastest_speed_mps`.
