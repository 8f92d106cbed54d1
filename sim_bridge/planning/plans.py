"""Plans: trajectories that brake for some duration, and then apply full throttle to the path's end.

Braking first means that a vehicle crosses the junction at speed, and occupies it briefly. The
duration is in decisions, and a fraction means partial braking in the last one. A *stop plan* brakes
forever. A plan may start with one decision at a given target speed, before it brakes.

Plans use the bridge's own motion model. After its first decision, the rest of a plan is therefore
the plan of the remaining braking duration, so one number stores it between decisions.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from sim_bridge.arrays import Floats, Records
from sim_bridge.dynamics.kinematics import compute_speed_range, get_vehicle_dynamics, integrate_step
from sim_bridge.planning.compilation import register_leaf
from sim_bridge.planning.model import PlanningModel
from sim_bridge.roads.roadmap import RoadMap

STOP = math.inf  # The braking duration of a stop plan.
UNCONSTRAINED = -1.0  # A first target speed that follows from the braking duration.
# Indices of the two bounds on a vehicle's distance. Without a speed error, they are one row.
UPPER, LOWER = 0, -1
SPEED_TOLERANCE_MPS = 1e-9  # Target speeds that differ by less are equal up to rounding.
_MAX_WAIT_S = 300.0  # Limits the memory. A vehicle that must wait longer keeps its stop plan.
_ARRIVED_M = 1e9  # The last distance of a plan that reaches the end of its path.

PLAN = np.dtype(
    [
        # The vehicle's present state, with the field names of `VEHICLE`.
        ("path", np.int64),
        ("distance_m", np.float64),
        ("speed_mps", np.float64),
        ("max_accel_mps2", np.float64),
        ("max_decel_mps2", np.float64),
        # The arguments of `fill_plan`.
        ("first_target_mps", np.float64),
        ("braking_decisions", np.float64),
        # Its results.
        ("target_mps", np.float64),  # The target speed of the first decision.
        ("upper_length", np.int64),  # The number of valid distances of each bound.
        ("lower_length", np.int64),
        # Assumptions of `reservation` in mixed traffic, about a vehicle whose plan is a prediction.
        ("keeps_gap", np.bool_),  # It does not hit a vehicle that it follows in a lane.
        ("yields", np.bool_),  # It does not enter a zone or a merge in front of another vehicle.
    ],
    align=True,
)


class Plans(NamedTuple):
    """The plans of one world. A vehicle's *slot* is its index among the vehicles of that world."""

    records: Records  # (slots,) of dtype PLAN.
    # (slots, bounds, steps): the front bumper's distance now, and after each simulator step. The
    # last valid distance holds forever.
    distances_m: Floats


class PlanBuffer:
    """Memory for `Plans`, which is reused across worlds and decisions."""

    def __init__(self, roads: RoadMap, speed_error_mps: float = 0.0) -> None:
        time = roads.scenario.time
        accels_mps2, decels_mps2 = roads.vehicle_parameters[:, 2:4].T
        max_speeds_mps = roads.tables.allowed_speed_mps.max(axis=1) + 2 * speed_error_mps
        max_waits_s = np.minimum(roads.timeout_s, _MAX_WAIT_S)
        # The longest plan stops, waits, accelerates, and drives the whole path.
        durations_s = max_speeds_mps / decels_mps2 + max_waits_s + max_speeds_mps / accels_mps2
        durations_s += roads.unimpeded_trip_s + 4 * time.decision_s
        self._shape = (2 if speed_error_mps else 1, math.ceil(durations_s.max() / time.step_s))
        self._plans = self._allocate_plans(0)

    def reserve_slots(self, vehicles: Records) -> Plans:
        """Return plans with enough slots for each world of `vehicles`."""
        slot_count = np.bincount(vehicles["world"], minlength=1).max()
        if slot_count > len(self._plans.records):
            self._plans = self._allocate_plans(2 * slot_count)
        return self._plans

    def _allocate_plans(self, slot_count: int) -> Plans:
        return Plans(np.zeros(slot_count, dtype=PLAN), np.empty((slot_count, *self._shape)))


@register_leaf
def load_vehicles(plans: Plans, vehicles: Records) -> None:
    """Copy the state of one world's `vehicles` into their slots."""
    for slot in range(len(vehicles)):
        plan, vehicle = plans.records[slot], vehicles[slot]
        plan["path"] = vehicle["path"]
        plan["distance_m"], plan["speed_mps"] = vehicle["distance_m"], vehicle["speed_mps"]
        plan["max_accel_mps2"] = vehicle["max_accel_mps2"]
        plan["max_decel_mps2"] = vehicle["max_decel_mps2"]
        plan["keeps_gap"] = plan["yields"] = False


@register_leaf
def get_remaining_braking(plan: Any) -> float:
    """Return the braking duration that continues `plan` at the next decision."""
    if plan["first_target_mps"] != UNCONSTRAINED:
        return float(plan["braking_decisions"])
    return float(max(plan["braking_decisions"] - 1.0, 0.0))


@register_leaf
def get_final_distance(plans: Plans, slot: int) -> float:
    """Return the upper bound of the distance at which the plan ends."""
    return float(plans.distances_m[slot, UPPER, plans.records[slot]["upper_length"] - 1])


@register_leaf
def fill_plan(
    model: PlanningModel, plans: Plans, slot: int, first_target_mps: float, braking_decisions: float
) -> bool:
    """Compute the plan in `slot`, and return whether it ends within the buffer's horizon."""
    plan, distances_m = plans.records[slot], plans.distances_m
    plan["first_target_mps"], plan["braking_decisions"] = first_target_mps, braking_decisions
    max_length = distances_m.shape[2] - model.dynamics.steps_per_decision
    error_mps = model.speed_error_mps
    upper_length = simulate_bound(model, plan, distances_m[slot, UPPER], error_mps, max_length)
    lower_length = upper_length
    if error_mps > 0:
        lower_length = simulate_bound(model, plan, distances_m[slot, LOWER], -error_mps, max_length)
    plan["upper_length"], plan["lower_length"] = upper_length, lower_length
    return max(upper_length, lower_length) < max_length


@register_leaf
def simulate_bound(
    model: PlanningModel, plan: Any, distances_m: Floats, error_mps: float, max_length: int
) -> int:
    """Write the distances of `plan` with a speed offset of `error_mps`, and return their number.

    The offset models a lagging response. It applies at the start, and a negative one applies again
    when braking ends. A negative speed then means that the vehicle has not yet started to move.
    The simulation stops after the decision in which the number of distances reaches `max_length`.
    """
    dynamics = get_vehicle_dynamics(plan, model.dynamics)
    decision_s = dynamics.step_s * dynamics.steps_per_decision
    path, distance_m, speed_mps = plan["path"], plan["distance_m"], plan["speed_mps"]
    braking_decisions, goal_m = plan["braking_decisions"], model.goal_m[path]
    pending_error_mps = min(error_mps, 0.0) if braking_decisions > 0 else 0.0
    distances_m[0] = distance_m
    length = 1
    while length < max_length:
        if length == 1 and plan["first_target_mps"] != UNCONSTRAINED:
            target_mps = plan["first_target_mps"]
        elif braking_decisions >= 1:
            target_mps = max(speed_mps - dynamics.decel_mps2 * decision_s, 0.0)
            braking_decisions -= 1
        else:
            if length > 1:
                speed_mps, pending_error_mps = speed_mps + pending_error_mps, 0.0
            min_mps, max_mps = compute_speed_range(
                model.allowed_speed_mps, path, distance_m, speed_mps, dynamics
            )
            target_mps = max(max_mps - braking_decisions * (max_mps - min_mps), min_mps)
            braking_decisions = 0.0
        is_standing = speed_mps == 0 and target_mps == 0
        if length == 1:
            plan["target_mps"] = target_mps
            if not is_standing:
                speed_mps, target_mps = speed_mps + error_mps, target_mps + error_mps
        if is_standing and braking_decisions == STOP:
            break
        for _ in range(dynamics.steps_per_decision):
            next_m, speed_mps = integrate_step(distance_m, speed_mps, target_mps, dynamics)
            distance_m = max(next_m, distance_m)
            distances_m[length] = distance_m
            length += 1
            if distance_m >= goal_m:
                distances_m[length] = _ARRIVED_M
                return length + 1
    return length


@register_leaf
def find_passing_step(distances_m: Floats, length: int, distance_m: float) -> float:
    """Return the fractional step at which a bound reaches `distance_m`: 0 if past, inf if never."""
    if distance_m <= distances_m[0]:
        return 0.0
    low, high = 0, length - 1
    if distance_m > distances_m[high]:
        return math.inf
    while high - low > 1:
        middle = (low + high) // 2
        if distances_m[middle] < distance_m:
            low = middle
        else:
            high = middle
    return float(low + (distance_m - distances_m[low]) / (distances_m[high] - distances_m[low]))


@register_leaf
def interpolate_distance(distances_m: Floats, length: int, fractional_step: float) -> float:
    """Return a bound's distance at `fractional_step`, which may be infinite."""
    if fractional_step >= length - 1:
        return float(distances_m[length - 1])
    step = int(fractional_step)
    before_m = distances_m[step]
    return float(before_m + (fractional_step - step) * (distances_m[step + 1] - before_m))
