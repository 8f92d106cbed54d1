"""Precedence: which of two vehicles is expected to pass their conflict zone first.

It is an input to observation features. The simulation does not enforce it.
"""

from typing import Any

import numpy as np
from numba import njit

from sim_bridge.arrays import Floats, Ints, Records
from sim_bridge.roads import zones as z
from sim_bridge.vehicles import Status

# A vehicle counts as inside the junction once its front bumper is this far past the start.
_JUNCTION_ENTRY_DEPTH_M = 4.0
_NOT_ENTERED_STEP = 2**62


@njit(cache=True, inline="always")
def get_entry_order_key(vehicle: Any) -> tuple[int, int]:
    """Return a key that sorts vehicles by entry step and then by id, with waiting vehicles last."""
    is_waiting = vehicle["status"] == Status.WAITING
    return (_NOT_ENTERED_STEP if is_waiting else vehicle["entered_step"]), vehicle["id"]


@njit(cache=True, inline="always")
def get_precedence_key(vehicle: Any) -> tuple[int, int]:
    """Return `get_entry_order_key`, with the entry step reduced by the vehicle's head start."""
    entered_step, vehicle_id = get_entry_order_key(vehicle)
    return entered_step - vehicle["head_start_steps"], vehicle_id


@njit(cache=True, inline="always")
def is_behind_in_entry_lane(ego: Any, other: Any, entry_lanes: Ints) -> bool:
    """Return whether `ego` entered the lane of `other` after it. See `EntryTables.lane`."""
    is_same_lane = entry_lanes[ego["path"]] == entry_lanes[other["path"]]
    return is_same_lane and ego["world"] == other["world"] and ego["id"] > other["id"]


@njit(cache=True)
def set_head_start(vehicles: Records, row: int, max_steps: int, entry_lanes: Ints) -> None:
    """Give `vehicles[row]` the largest head start up to `max_steps` that keeps its lane's order.

    The earlier vehicles of the lane have lower ids, so they still precede it at an equal step.
    """
    ego = vehicles[row]
    for other in vehicles:
        if is_behind_in_entry_lane(ego, other, entry_lanes):
            max_steps = min(max_steps, ego["entered_step"] - get_precedence_key(other)[0])
    ego["head_start_steps"] = max_steps


@njit(cache=True)
def move_behind(vehicles: Records, row: int, entering_row: int, entry_lanes: Ints) -> None:
    """Move `vehicles[row]`, and those behind it in its lane, to just after an entering vehicle.

    They get negative head starts, and still precede all vehicles that enter later.
    """
    step = vehicles[entering_row]["entered_step"] + 1
    for index, vehicle in enumerate(vehicles):
        if index == row or is_behind_in_entry_lane(vehicle, vehicles[row], entry_lanes):
            vehicle["head_start_steps"] = vehicle["entered_step"] - step


@njit(cache=True)
def sort_by_entry_order(vehicles: Records, world_spans: Ints) -> Ints:
    """Return the row indices, sorted by `get_entry_order_key` within each world."""
    return _sort_rows([get_entry_order_key(vehicle) for vehicle in vehicles], world_spans)


@njit(cache=True)
def sort_by_precedence(vehicles: Records, world_spans: Ints) -> Ints:
    """Return the row indices, sorted by `get_precedence_key` within each world."""
    return _sort_rows([get_precedence_key(vehicle) for vehicle in vehicles], world_spans)


@njit(cache=True, inline="always")
def _sort_rows(keys: list[Any], world_spans: Ints) -> Ints:
    """This is an insertion sort, because the rows are in schedule order and so nearly sorted."""
    order = np.arange(len(keys))
    for row, key in enumerate(keys):
        index = row
        while index > world_spans[row, 0] and keys[order[index - 1]] > key:
            order[index] = order[index - 1]
            index -= 1
        order[index] = row
    return order


@njit(cache=True, inline="always")
def is_unable_to_stop(vehicle: Any, distance_m: float) -> bool:
    """Return whether `vehicle` passes `distance_m` on its path even at maximum deceleration."""
    remaining_m = distance_m - vehicle["distance_m"]
    return vehicle["speed_mps"] ** 2 > 2 * vehicle["max_decel_mps2"] * remaining_m


@njit(cache=True, inline="always")
def has_precedence(
    ego: Any, other: Any, zones: Floats, zone: int, junction_start_m: Floats, is_ego_earlier: bool
) -> bool:
    """Return whether `ego` has precedence over `other` in `zones[zone]`. It goes, in order, to:

    1. The vehicle that cannot stop before the zone. If neither can, `is_ego_earlier` decides.
    2. The only one that cannot stop before the junction. Without this rule, trained policies enter
       a junction in which other vehicles stand, and deadlock.
    3. The one with the lower `get_precedence_key`: without head starts, the one that entered the
       road first. An order by distance to the zone could form a cycle of three vehicles, which also
       ends in deadlock.
    """
    is_ego_committed = is_unable_to_stop(ego, zones[zone, z.START])
    is_other_committed = is_unable_to_stop(other, zones[zone, z.OTHER_START])
    if is_ego_committed or is_other_committed:
        return is_ego_earlier if is_ego_committed and is_other_committed else is_ego_committed
    ego_junction_m = junction_start_m[ego["path"]] + _JUNCTION_ENTRY_DEPTH_M
    other_junction_m = junction_start_m[other["path"]] + _JUNCTION_ENTRY_DEPTH_M
    is_ego_committed = is_unable_to_stop(ego, ego_junction_m)
    if is_ego_committed != is_unable_to_stop(other, other_junction_m):
        return is_ego_committed
    return get_precedence_key(ego) < get_precedence_key(other)
