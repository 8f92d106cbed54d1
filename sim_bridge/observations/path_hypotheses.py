"""Lists the paths that a vehicle may be on, for an observer that receives only broadcast routes."""

import math
from collections import defaultdict
from typing import NamedTuple

import numpy as np
from numba import njit

from sim_bridge.arrays import Floats, Ints, Records
from sim_bridge.dynamics.geometry import interpolate_point
from sim_bridge.dynamics.path_tables import PathTables
from sim_bridge.roads import zones as z
from sim_bridge.roads.roadmap import RoadMap
from sim_bridge.vehicles import SIMULATOR, select_vehicles

# SUMO's lanes branch at the start of the junction, but overlap for some metres after it. A path
# remains possible until its centre line is this far from the vehicle's front bumper.
_MAX_POSITION_ERROR_M = 0.5


class PathHypotheses(NamedTuple):
    """One record for each pair of a vehicle and a path that it may be on.

    A vehicle's records are consecutive and sorted by path index, so their order does not reveal
    its true path. A vehicle that broadcasts its route has one record.
    """

    records: Records  # (m,): copies of the vehicles, with `path` and `distance_m` replaced.
    first_indices: Ints  # (n + 1,): vehicle i has `records[first_indices[i]:first_indices[i + 1]]`.
    true_indices: Ints  # (n,): the index of the record with each vehicle's true path.


class PathHypothesisFinder:
    def __init__(self, roads: RoadMap) -> None:
        self._roads = roads
        self._same_entry_paths = _build_same_entry_paths(roads)

    def find_hypotheses(self, vehicles: Records) -> PathHypotheses:
        paths, distances_m, vehicle_rows = _list_possible_paths(
            vehicles, self._same_entry_paths, self._roads.tables, self._roads.conflicts
        )
        records = select_vehicles(vehicles, vehicle_rows)
        true_indices = np.flatnonzero(records["path"] == paths)
        records["path"], records["distance_m"] = paths, distances_m
        first_indices = np.searchsorted(vehicle_rows, np.arange(len(vehicles) + 1))
        return PathHypotheses(records, first_indices, true_indices)


def _build_same_entry_paths(roads: RoadMap) -> Ints:
    """Return (paths, max_count): the paths with the same block and entry arm, padded with -1."""
    paths_by_entry = defaultdict(list)
    for index, (path, block) in enumerate(zip(roads.paths, roads.block_by_path, strict=True)):
        paths_by_entry[block.paths.start, path.entry].append(index)
    table = np.full((len(roads.paths), max(map(len, paths_by_entry.values()))), -1)
    for paths in paths_by_entry.values():
        table[paths, : len(paths)] = paths
    return table


@njit(cache=True)
def _list_possible_paths(
    vehicles: Records, same_entry_paths: Ints, tables: PathTables, conflicts: z.Conflicts
) -> tuple[Ints, Floats, Ints]:
    """Return the path, the distance along it and the vehicle's row of each hypothesis."""
    capacity = len(vehicles) * same_entry_paths.shape[1]
    paths, vehicle_rows = np.empty(capacity, np.int64), np.empty(capacity, np.int64)
    distances_m = np.empty(capacity)
    count = 0
    for row in range(len(vehicles)):
        true_path, true_distance_m = vehicles[row]["path"], vehicles[row]["distance_m"]
        for path in same_entry_paths[true_path]:
            distance_m = true_distance_m if path == true_path else np.nan
            if vehicles[row]["controller"] == SIMULATOR and path >= 0 and path != true_path:
                distance_m = _locate_on_path(true_path, true_distance_m, path, tables, conflicts)
            if not math.isnan(distance_m):
                paths[count], distances_m[count], vehicle_rows[count] = path, distance_m, row
                count += 1
    return paths[:count], distances_m[:count], vehicle_rows[:count]


@njit(cache=True)
def _locate_on_path(
    true_path: int, true_distance_m: float, path: int, tables: PathTables, conflicts: z.Conflicts
) -> float:
    """Convert a position on `true_path` to a distance on `path`; NaN if it is not on `path`."""
    segments, span = conflicts.shared_segments, conflicts.segment_span[path, true_path]
    for k in range(span[0], span[1]):
        if segments[k, z.LEADER_START] <= true_distance_m <= segments[k, z.LEADER_END]:
            distance_m = true_distance_m + segments[k, z.EGO_OFFSET]
            true_x, true_y = _compute_position(tables, true_path, true_distance_m)
            x, y = _compute_position(tables, path, distance_m)
            if math.hypot(x - true_x, y - true_y) <= _MAX_POSITION_ERROR_M:
                return float(distance_m)
    return np.nan


@njit(cache=True, inline="always")
def _compute_position(tables: PathTables, path: int, distance_m: float) -> tuple[float, float]:
    knots = tables.knots[tables.first_knot[path] : tables.first_knot[path + 1]]
    return interpolate_point(knots, distance_m)
