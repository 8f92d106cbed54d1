"""Dense reward components that penalise collision risk at every decision."""

import numpy as np
from numba import njit

from sim_bridge.arrays import Floats, Ints, Records
from sim_bridge.conflicts.encounters import find_encounters
from sim_bridge.conflicts.leaders import compute_world_spans, find_leaders
from sim_bridge.rewards.components import Happenings
from sim_bridge.roads import zones as z
from sim_bridge.roads.zones import Conflicts
from sim_bridge.vehicles import Status, select_vehicles

SAFE_MARGIN_S = 1.75
SAFE_TIME_TO_COLLISION_S = 3.0


def compute_time_margin_penalty(events: Happenings) -> Floats:
    """Penalise both vehicles while one is in a conflict zone that the other is about to enter.

    The other's arrival time is at its current speed. A stationary vehicle therefore causes no
    penalty, which would discourage all others from passing it.
    """
    rows, vehicles = _select_driving(events)
    margins_s = _compute_occupied_zone_margins(vehicles, events.roads.conflicts)
    return _compute_shortfall_penalty(events, rows, margins_s / SAFE_MARGIN_S)


def compute_time_to_collision_penalty(events: Happenings) -> Floats:
    """Penalise a vehicle whose time to collision with its leader, at current speeds, is short."""
    rows, vehicles = _select_driving(events)
    gaps_m, leader_speeds_mps, _ = find_leaders(vehicles, events.roads.conflicts)
    closing_mps = vehicles["speed_mps"] - leader_speeds_mps
    times_s = np.divide(gaps_m, closing_mps, out=np.full(len(rows), np.inf), where=closing_mps > 0)
    return _compute_shortfall_penalty(events, rows, times_s / SAFE_TIME_TO_COLLISION_S)


def compute_collision_course_penalty(events: Happenings) -> Floats:
    """Return t / (1 + t) per second, where t is `time_to_gap_s`, so early braking costs least."""
    rows, vehicles = _select_driving(events)
    encounters = find_encounters(vehicles, events.roads.tables, events.roads.conflicts, 1)
    time_to_gap_s = np.zeros(len(events.vehicles))
    time_to_gap_s[rows] = encounters.time_to_gap_s
    return time_to_gap_s / (1 + time_to_gap_s) * events.elapsed_s


def _select_driving(events: Happenings) -> tuple[Ints, Records]:
    rows = np.flatnonzero(events.vehicles["status"] == Status.DRIVING.value)
    return rows, select_vehicles(events.vehicles, rows)


def _compute_shortfall_penalty(events: Happenings, rows: Ints, safety_ratios: Floats) -> Floats:
    """Return `clip(1 - safety_ratios, 0, 1) ** 2` per second for `rows`, and 0 for other rows."""
    shortfalls = np.zeros(len(events.vehicles))
    shortfalls[rows] = np.clip(1 - safety_ratios, 0, 1)
    return shortfalls**2 * events.elapsed_s


@njit(cache=True)
def _compute_occupied_zone_margins(vehicles: Records, conflicts: Conflicts) -> Floats:
    """Return each vehicle's minimum margin in seconds, over its pairs with an occupied zone.

    The margin is the time until the second vehicle of the pair enters the zone.
    """
    margins_s = np.full(len(vehicles), np.inf)
    world_spans = compute_world_spans(vehicles)
    zones, zone_span = conflicts.zones, conflicts.zone_span
    for i, ego in enumerate(vehicles):
        for j in range(world_spans[i, 0], world_spans[i, 1]):
            other = vehicles[j]
            path, other_path, other_m = ego["path"], other["path"], other["distance_m"]
            for k in range(zone_span[path, other_path, 0], zone_span[path, other_path, 1]):
                is_ego_inside = zones[k, z.START] <= ego["distance_m"] <= zones[k, z.END]
                if is_ego_inside and other_m <= zones[k, z.OTHER_END] and other["speed_mps"] > 0:
                    margin_s = (zones[k, z.OTHER_START] - other_m) / other["speed_mps"]
                    margins_s[i] = min(margins_s[i], margin_s)
                    margins_s[j] = min(margins_s[j], margin_s)
    return margins_s
