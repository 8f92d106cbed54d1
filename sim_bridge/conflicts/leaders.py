"""Finds each vehicle's leader: the nearest vehicle ahead of it in its lane."""

import numpy as np
from numba import njit

from sim_bridge.arrays import Floats, Ints, Records
from sim_bridge.roads import zones as z
from sim_bridge.roads.zones import Conflicts
from sim_bridge.types import NO_ROW
from sim_bridge.vehicles import Status


@njit(cache=True)
def compute_world_spans(vehicles: Records) -> Ints:
    """Return (n, 2): the first and end row of each vehicle's world, for rows sorted by world."""
    spans = np.empty((len(vehicles), 2), dtype=np.int64)
    first = 0
    for end in range(1, len(vehicles) + 1):
        if end == len(vehicles) or vehicles[end]["world"] != vehicles[first]["world"]:
            for i in range(first, end):
                spans[i, 0], spans[i, 1] = first, end
            first = end
    return spans


@njit(cache=True)
def find_leaders(
    vehicles: Records, conflicts: Conflicts, allow_for_bends: bool = False
) -> tuple[Floats, Floats, Ints]:
    """Return the (n,) bumper-to-bumper gaps, leader speeds and leader rows.

    Without a leader, they are inf, 0 and NO_ROW.

    In a tight bend, two bodies touch at their corners before the bumper gap is zero.
    `allow_for_bends` reduces the gap by that difference, for the tightest bend of the shared lanes.
    A vehicle that waits to enter can have a leader, but cannot be one.
    """
    gaps_m = np.full(len(vehicles), np.inf)
    leader_speeds_mps = np.zeros(len(vehicles))
    leader_rows = np.full(len(vehicles), NO_ROW)
    world_spans = compute_world_spans(vehicles)
    segments, segment_span = conflicts.shared_segments, conflicts.segment_span
    for i in range(len(vehicles)):
        ego = vehicles[i]
        for j in range(world_spans[i, 0], world_spans[i, 1]):
            other = vehicles[j]
            if other["status"] == Status.WAITING:
                continue
            path, other_path, other_m = ego["path"], other["path"], other["distance_m"]
            for k in range(segment_span[path, other_path, 0], segment_span[path, other_path, 1]):
                spacing_m = other_m + segments[k, z.EGO_OFFSET] - ego["distance_m"]
                is_in_lane = segments[k, z.LEADER_START] <= other_m <= segments[k, z.LEADER_END]
                occupied_m = segments[k, z.OVERLAP_RANGE] if allow_for_bends else other["length_m"]
                if is_in_lane and 0 < spacing_m < gaps_m[i] + occupied_m:
                    gaps_m[i] = spacing_m - occupied_m
                    leader_speeds_mps[i] = other["speed_mps"]
                    leader_rows[i] = j
    return gaps_m, leader_speeds_mps, leader_rows
