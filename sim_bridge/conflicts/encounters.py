"""Finds encounters: pairs of vehicles with a common conflict zone that neither has left.

A time margin is the time from one vehicle leaving the zone to the other entering it, if both drive
at full throttle from now on. It is negative if that order of passing is not achieved.
"""

from typing import NamedTuple

import numpy as np
from numba import njit

from sim_bridge.arrays import Floats, Ints, Records
from sim_bridge.conflicts.leaders import compute_world_spans
from sim_bridge.conflicts.precedence import has_precedence, sort_by_precedence
from sim_bridge.dynamics.kinematics import (
    FastestTrajectory,
    compute_earliest_arrival,
    compute_fastest_trajectory,
)
from sim_bridge.dynamics.path_tables import PathTables
from sim_bridge.roads import zones as z
from sim_bridge.roads.zones import Conflicts
from sim_bridge.vehicles import Status

# Encounters are sorted by `margin_s + ARRIVAL_WEIGHT * arrival_s`, so nearer ones rank higher.
ARRIVAL_WEIGHT = 0.15
# A vehicle that is late for a gap by this much keeps it, which the padding of the zones allows.
# Without a tolerance, small timing errors would move it to the next gap.
_GAP_TOLERANCE_S = 0.075
# A follower needs `_MIN_FOLLOWING_GAP_M` when its leader is `_FOLLOWING_CHECK_DEPTH_M` into the
# junction, where a bend has slowed the leader.
_MIN_FOLLOWING_GAP_M = 2.0
_FOLLOWING_CHECK_DEPTH_M = 12.0


class Encounters(NamedTuple):
    # Shape (n,), over all encounters of each ego vehicle.
    counts: Ints
    leading_margin_s: Floats  # The minimum margin to the vehicles over which ego has precedence.
    trailing_margin_s: Floats  # The minimum margin to the vehicles that have precedence over ego.
    # The delay that ego needs to avoid all vehicles with precedence and to stay behind its leader,
    # assuming that each vehicle earlier in the order is delayed by its own `time_to_gap_s`.
    time_to_gap_s: Floats

    # Shape (n, max_encounters), most critical first. Columns from `counts[i]` on are padding.
    other_rows: Ints
    zone_indices: Ints  # Rows of `Conflicts.zones`.
    arrival_s: Floats  # The time until ego reaches the zone.
    first_margin_s: Floats  # The margin if ego passes first.
    second_margin_s: Floats  # The margin if ego passes second.


@njit(cache=True)
def find_encounters(
    vehicles: Records, tables: PathTables, conflicts: Conflicts, max_encounters: int
) -> Encounters:
    """Return the encounters of `vehicles`, which are sorted by world.

    A pair with several common zones is one encounter, at its most critical zone. A vehicle that
    waits to enter has encounters, but appears in those of no other vehicle.
    """
    vehicle_count = len(vehicles)
    counts = np.zeros(vehicle_count, dtype=np.int64)
    leading_margin_s = np.full(vehicle_count, np.inf)
    trailing_margin_s = np.full(vehicle_count, np.inf)
    time_to_gap_s = np.zeros(vehicle_count)
    # The extra column receives the encounter that an insertion pushes out of a full row.
    indices = np.zeros((2, vehicle_count, max_encounters + 1), dtype=np.int64)
    times_s = np.zeros((4, vehicle_count, max_encounters + 1))
    blocked_delays_s = [(0.0, 0.0)]  # The item lets numba infer the list's type.

    zones, zone_span = conflicts.zones, conflicts.zone_span
    segments, segment_span = conflicts.shared_segments, conflicts.segment_span
    fastest_time_s, junction_start_m = tables.fastest_time_s, tables.junction_start_m
    world_spans = compute_world_spans(vehicles)
    trajectories = [compute_fastest_trajectory(tables, vehicle) for vehicle in vehicles]
    # In order of precedence, because `time_to_gap_s[i]` depends on that of earlier vehicles.
    for i in sort_by_precedence(vehicles, world_spans):
        ego, ego_trajectory = vehicles[i], trajectories[i]
        following_delay_s = 0.0
        blocked_delays_s.clear()
        for j in range(world_spans[i, 0], world_spans[i, 1]):
            other, other_trajectory = vehicles[j], trajectories[j]
            if other["status"] == Status.WAITING:
                continue
            path, other_path = ego["path"], other["path"]
            other_delay_s = time_to_gap_s[j]
            for k in range(segment_span[path, other_path, 0], segment_span[path, other_path, 1]):
                junction_m = junction_start_m[other_path]
                slack_s = compute_following_slack(
                    fastest_time_s, segments, k, junction_m, ego_trajectory, other_trajectory
                )
                following_delay_s = max(following_delay_s, other_delay_s - slack_s)

            critical_zone = -1
            critical_times_s = (np.inf, 0.0, 0.0, 0.0)
            for k in range(zone_span[path, other_path, 0], zone_span[path, other_path, 1]):
                end_m, other_end_m = zones[k, z.END], zones[k, z.OTHER_END]
                if ego["distance_m"] > end_m or other["distance_m"] > other_end_m:
                    continue
                arrival_s, first_s, second_s = compute_zone_margins(
                    fastest_time_s, zones, k, ego_trajectory, other_trajectory
                )
                margin_s = max(first_s, second_s)
                if has_precedence(ego, other, zones, k, junction_start_m, first_s > second_s):
                    leading_margin_s[i] = min(leading_margin_s[i], margin_s)
                else:
                    trailing_margin_s[i] = min(trailing_margin_s[i], margin_s)
                    blocked_from_s = other_delay_s + first_s + _GAP_TOLERANCE_S
                    blocked_delays_s.append((blocked_from_s, other_delay_s - second_s))
                sort_key_s = margin_s + ARRIVAL_WEIGHT * arrival_s
                if sort_key_s < critical_times_s[0]:
                    critical_zone = k
                    critical_times_s = (sort_key_s, arrival_s, first_s, second_s)
            if critical_zone >= 0:
                length = min(counts[i], max_encounters)
                insert_sorted(times_s, indices, i, length, critical_times_s, (j, critical_zone))
                counts[i] += 1
        time_to_gap_s[i] = find_first_free_time(blocked_delays_s, following_delay_s)
    return Encounters(
        counts=counts,
        leading_margin_s=leading_margin_s,
        trailing_margin_s=trailing_margin_s,
        time_to_gap_s=time_to_gap_s,
        other_rows=indices[0, :, :max_encounters],
        zone_indices=indices[1, :, :max_encounters],
        arrival_s=times_s[1, :, :max_encounters],
        first_margin_s=times_s[2, :, :max_encounters],
        second_margin_s=times_s[3, :, :max_encounters],
    )


@njit(cache=True, inline="always")
def compute_zone_margins(
    fastest_time_s: Floats,
    zones: Floats,
    zone: int,
    ego: FastestTrajectory,
    other: FastestTrajectory,
) -> tuple[float, float, float]:
    """Return ego's arrival time at `zones[zone]`, and its margins for passing first and second."""
    arrival_s = compute_earliest_arrival(fastest_time_s, ego, zones[zone, z.START])
    first_s = compute_earliest_arrival(fastest_time_s, other, zones[zone, z.OTHER_START])
    first_s -= compute_earliest_arrival(fastest_time_s, ego, zones[zone, z.END])
    second_s = arrival_s - compute_earliest_arrival(fastest_time_s, other, zones[zone, z.OTHER_END])
    if zones[zone, z.MERGE_END] >= 0:
        # After a merge, a faster follower can still hit its leader before the shared lanes end.
        ego_end_m, other_end_m = zones[zone, z.MERGE_END], zones[zone, z.OTHER_MERGE_END]
        ego_end_s = compute_earliest_arrival(fastest_time_s, ego, ego_end_m)
        other_end_s = compute_earliest_arrival(fastest_time_s, other, other_end_m)
        ego_behind_s = compute_earliest_arrival(fastest_time_s, ego, ego_end_m - other.length_m)
        other_behind_s = compute_earliest_arrival(fastest_time_s, other, other_end_m - ego.length_m)
        first_s = min(first_s, other_behind_s - ego_end_s)
        second_s = min(second_s, ego_behind_s - other_end_s)
    return arrival_s, first_s, second_s


@njit(cache=True, inline="always")
def compute_following_slack(
    fastest_time_s: Floats,
    segments: Floats,
    segment: int,
    junction_m: float,
    ego: FastestTrajectory,
    other: FastestTrajectory,
) -> float:
    """Return the seconds by which `other` can be delayed before it delays `ego`.

    The gap is evaluated inside the junction, which starts at `junction_m` on the path of `other`.
    The result is infinite unless `other` is ahead of `ego` in `segments[segment]`.
    """
    check_m = min(segments[segment, z.LEADER_END], junction_m + _FOLLOWING_CHECK_DEPTH_M)
    offset_m = segments[segment, z.EGO_OFFSET]
    is_in_lane = segments[segment, z.LEADER_START] <= other.distance_m < check_m
    if not is_in_lane or ego.distance_m >= other.distance_m + offset_m:
        return np.inf
    ego_check_m = check_m + offset_m - segments[segment, z.OVERLAP_RANGE] - _MIN_FOLLOWING_GAP_M
    ego_s = compute_earliest_arrival(fastest_time_s, ego, ego_check_m)
    return ego_s - compute_earliest_arrival(fastest_time_s, other, check_m)


@njit(cache=True, inline="always")
def find_first_free_time(intervals_s: list[tuple[float, float]], time_s: float) -> float:
    """Return the earliest time from `time_s` on that is in none of the open `intervals_s`."""
    has_changed = True
    while has_changed:
        has_changed = False
        for start_s, end_s in intervals_s:
            if start_s < time_s < end_s:
                time_s = end_s
                has_changed = True
    return time_s


@njit(cache=True, inline="always")
def insert_sorted(
    times_s: Floats,
    indices: Ints,
    row: int,
    length: int,
    new_times_s: tuple[float, float, float, float],
    new_indices: tuple[int, int],
) -> None:
    """Insert an encounter into `row`, whose first `length` columns are sorted by `times_s[0]`."""
    column = length
    while column > 0 and times_s[0, row, column - 1] > new_times_s[0]:
        for field in range(4):
            times_s[field, row, column] = times_s[field, row, column - 1]
        for field in range(2):
            indices[field, row, column] = indices[field, row, column - 1]
        column -= 1
    for field in range(4):
        times_s[field, row, column] = new_times_s[field]
    indices[0, row, column], indices[1, row, column] = new_indices
