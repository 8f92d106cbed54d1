"""Builds `PathTables`: the geometry and speed profile of every path, as arrays for the kernels."""

import numpy as np

from sim_bridge.arrays import Floats, Ints
from sim_bridge.dynamics.path_tables import CELL_LENGTH_M, PathTables
from sim_bridge.roads.paths import LanePath

# SUMO removes a vehicle this far before the end of its last lane.
ARRIVAL_TOLERANCE_M = 0.1
# Curvature is estimated from three points this far apart, which smooths a polyline's corners.
_CURVATURE_SPAN_M = 2.5
# Outside junctions, shapes have long straight segments, whose corners overstate the curvature.
_ROAD_CURVATURE_SPAN_M = 10.0


def pack_centre_lines(paths: list[LanePath]) -> tuple[Floats, Ints]:
    """Return the fields `knots` and `first_knot` of `PathTables`."""
    knots = np.concatenate([path.knots for path in paths])
    first_knot = np.cumsum([0] + [len(path.knots) for path in paths])
    return knots, first_knot


def compute_speed_limits(
    paths: list[LanePath], vehicle_parameters: Floats, lateral_accel_mps2: float
) -> Floats:
    """Return (paths, cells): the maximum speed in m/s from which every later limit can be met.

    `vehicle_parameters` is (paths, 5), and holds the fields of each path's `VehicleType`.
    """
    max_length_m = max(path.length_m for path in paths)
    cells_m = np.arange(0, max_length_m + 2 * CELL_LENGTH_M, CELL_LENGTH_M)
    local_limits_mps = {
        path: _compute_local_limits(path, cells_m, lateral_accel_mps2) for path in set(paths)
    }
    allowed_mps = np.empty((len(paths), len(cells_m)))
    for row, (path, parameters) in enumerate(zip(paths, vehicle_parameters, strict=True)):
        *_, decel_mps2, max_speed_mps = parameters
        squared_limits = np.minimum(local_limits_mps[path], max_speed_mps) ** 2
        # Braking at b requires v(x)^2 + 2 b x <= v(y)^2 + 2 b y for every y > x, so the largest
        # feasible profile is a running minimum from the end of the path.
        braking_term = 2 * decel_mps2 * cells_m
        running_min = np.minimum.accumulate((squared_limits + braking_term)[::-1])[::-1]
        allowed_mps[row] = np.sqrt(running_min - braking_term)
    return allowed_mps


def pack_paths(paths: list[LanePath], allowed_mps: Floats, fastest_mps: Floats) -> PathTables:
    """Combine the geometry of `paths` with their two (paths, cells) speed profiles."""
    knots, first_knot = pack_centre_lines(paths)
    cell_times_s = CELL_LENGTH_M / fastest_mps
    return PathTables(
        knots=knots,
        first_knot=first_knot,
        entry_lane=np.unique([path.lanes[0].id for path in paths], return_inverse=True)[1],
        turn=np.array([int(path.turn) for path in paths]),
        junction_start_m=np.array([path.junction_m for path in paths]),
        goal_m=np.array([path.length_m - ARRIVAL_TOLERANCE_M for path in paths]),
        allowed_speed_mps=allowed_mps,
        fastest_speed_mps=fastest_mps,
        fastest_time_s=np.cumsum(cell_times_s, axis=1) - cell_times_s,
    )


def _compute_local_limits(path: LanePath, cells_m: Floats, lateral_accel_mps2: float) -> Floats:
    """Return, for each cell, the lower of the posted limit and the curvature limit, in m/s."""
    lane_starts_m = [lane.start_m for lane in path.lanes]
    lane_indices = np.searchsorted(lane_starts_m, cells_m, side="right") - 1
    posted_mps = np.array([lane.speed_limit_mps for lane in path.lanes])[lane_indices]
    is_internal = np.array([lane.is_internal for lane in path.lanes])[lane_indices]
    # A cell is outside the junction if there is no internal lane within the curvature span.
    window = np.ones(2 * round(_CURVATURE_SPAN_M / CELL_LENGTH_M) + 3)
    is_outside = np.convolve(is_internal, window)[len(window) // 2 :][: len(cells_m)] == 0
    radii_m = _compute_radii(path, cells_m, _CURVATURE_SPAN_M)
    road_radii_m = _compute_radii(path, cells_m, _ROAD_CURVATURE_SPAN_M)
    radii_m = np.where(is_outside, np.maximum(radii_m, road_radii_m), radii_m)
    return np.minimum(posted_mps, np.sqrt(lateral_accel_mps2 * radii_m))


def _compute_radii(path: LanePath, cells_m: Floats, span_m: float) -> Floats:
    """Return, for each cell, the radius of the circle through three points `span_m` apart."""
    middle_m = np.clip(cells_m, span_m, path.length_m - span_m)
    a, b, c = (path.interpolate_points(middle_m + offset_m) for offset_m in (-span_m, 0, span_m))
    ab, bc, ac = b - a, c - b, c - a
    # The circumradius of a triangle is the product of its sides over four times its area.
    twice_area = np.abs(ab[:, 0] * bc[:, 1] - ab[:, 1] * bc[:, 0])
    side_product = np.hypot(*ab.T) * np.hypot(*bc.T) * np.hypot(*ac.T)
    return side_product / np.maximum(2 * twice_area, 1e-9)
