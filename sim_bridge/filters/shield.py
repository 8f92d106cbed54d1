"""The safety shield: an action filter under which commanded vehicles do not collide.

`docs/shield.md` states its invariant and assumptions. `planning/backups.py` maintains the
invariant from one decision to the next, and `limit_entry_speeds` extends it to new vehicles.
"""

import numpy as np
from numba import njit

from sim_bridge.arrays import Bools, Floats, Records
from sim_bridge.component import Clock
from sim_bridge.conflicts.leaders import compute_world_spans
from sim_bridge.conflicts.precedence import sort_by_entry_order
from sim_bridge.errors import InputError
from sim_bridge.filters.base import ActionFilter
from sim_bridge.filters.shield_settings import (
    DEFAULT_PATH_ERROR_M,
    DEFAULT_SPEED_ERROR_MPS,
    ShieldSettings,
)
from sim_bridge.planning.backups import update_backups
from sim_bridge.planning.compilation import register_leaf
from sim_bridge.planning.memory import VehicleMemory
from sim_bridge.planning.model import PlanningModel, build_planning_model
from sim_bridge.planning.plans import (
    SPEED_TOLERANCE_MPS,
    STOP,
    UNCONSTRAINED,
    PlanBuffer,
    Plans,
    fill_plan,
    get_remaining_braking,
    load_vehicles,
)
from sim_bridge.planning.violations import NO_CONFLICT, can_interact, find_violation
from sim_bridge.roads.roadmap import RoadMap
from sim_bridge.settings import ScenarioSettings
from sim_bridge.vehicles import Status, select_vehicles

_BRAKING_INCREMENT = 1 / 8
_ENTRY_SPEED_DECREMENT_MPS = 0.5
_MAX_CHORD_DEVIATION_M = 0.1  # Less than the padding of the bodies in the conflict zones.
_SETTINGS_KEY = "agents.action_filter_settings.shield"


class Shield(ActionFilter):
    def __init__(self, roads: RoadMap, clock: Clock, settings: ShieldSettings) -> None:
        super().__init__(roads, clock, settings)
        _check_step_length(roads.scenario)
        speed_error_mps, path_error_m = resolve_error_bounds(roads, settings)
        padded_roads = roads.copy_with_path_error(path_error_m) if path_error_m else roads
        self._model = build_planning_model(padded_roads, 0.0, _BRAKING_INCREMENT, speed_error_mps)
        self._buffer = PlanBuffer(roads, speed_error_mps)
        self._braking_decisions = VehicleMemory(STOP)  # A vehicle enters with a stop plan.

    def filter_speeds(self, vehicles: Records, target_speeds_mps: Floats) -> Floats:
        plans = self._buffer.reserve_slots(vehicles)
        braking_decisions = self._braking_decisions.align_rows(vehicles).ravel()
        return _filter_speeds(self._model, plans, vehicles, target_speeds_mps, braking_decisions)

    def limit_entry_speeds(self, vehicles: Records, entry_speeds_mps: Floats) -> Floats:
        is_entering = entry_speeds_mps >= 0
        if not is_entering.any():
            return entry_speeds_mps
        rows = np.flatnonzero(is_entering | (vehicles["status"] == Status.DRIVING.value))
        vehicles = select_vehicles(vehicles, rows)
        plans = self._buffer.reserve_slots(vehicles)
        speeds_mps = entry_speeds_mps.copy()
        speeds_mps[rows] = _limit_entry_speeds(self._model, plans, vehicles, speeds_mps[rows])
        return speeds_mps


def _check_step_length(scenario: ScenarioSettings) -> None:
    """The collision test moves a body along the chord of each step, and not along its path."""
    lateral_accel_mps2, step_s = scenario.vehicle.lateral_accel_mps2, scenario.time.step_s
    max_accel_mps2 = 8 * _MAX_CHORD_DEVIATION_M / step_s**2
    if lateral_accel_mps2 > max_accel_mps2 + 1e-9:
        raise InputError(
            f"scenario.vehicle.lateral_accel_mps2 is {lateral_accel_mps2:g}, and the shield needs "
            f"at most {max_accel_mps2:g} with a step of {step_s:g} s, or a body cuts a bend by "
            f"over {_MAX_CHORD_DEVIATION_M} m in one step; lower it or scenario.time.step_s"
        )


def resolve_error_bounds(roads: RoadMap, settings: ShieldSettings) -> tuple[float, float]:
    """Return the speed error in m/s and the path error in m, or raise `InputError`."""
    bounds = []
    for key, default in (
        ("speed_error_mps", DEFAULT_SPEED_ERROR_MPS),
        ("path_error_m", DEFAULT_PATH_ERROR_M),
    ):
        value = getattr(settings, key)
        if value == 0 and not roads.has_exact_motion:
            raise InputError(
                f"{_SETTINGS_KEY}.{key} is 0, but this backend's vehicles follow their commands "
                f"with an error; set a positive bound, or omit the key for {default}"
            )
        bounds.append((0.0 if roads.has_exact_motion else default) if value is None else value)
    speed_error_mps, path_error_m = bounds
    return speed_error_mps, path_error_m


@njit(cache=True)
def _filter_speeds(
    model: PlanningModel,
    plans: Plans,
    vehicles: Records,
    requests_mps: Floats,
    braking_decisions: Floats,
) -> Floats:
    """Return the safe target speeds, and update each backup's `braking_decisions` in place."""
    world_spans = compute_world_spans(vehicles)
    entry_order = sort_by_entry_order(vehicles, world_spans)
    targets_mps = requests_mps.copy()
    end = 0
    while end < len(vehicles):
        first, end = end, world_spans[end, 1]
        order = entry_order[first:end] - first
        load_vehicles(plans, vehicles[first:end])
        for slot in order:
            fill_plan(model, plans, slot, UNCONSTRAINED, braking_decisions[first + slot])
        update_backups(model, plans, requests_mps[first:end], order)
        for row in range(first, end):
            plan = plans.records[row - first]
            braking_decisions[row] = get_remaining_braking(plan)
            is_changed = abs(plan["target_mps"] - requests_mps[row]) >= SPEED_TOLERANCE_MPS
            targets_mps[row] = plan["target_mps"] if is_changed else requests_mps[row]
    return targets_mps


@njit(cache=True)
def _limit_entry_speeds(
    model: PlanningModel, plans: Plans, vehicles: Records, entry_speeds_mps: Floats
) -> Floats:
    """Return `entry_speeds_mps` after `_find_entry_speed`. The other `vehicles` are driving."""
    world_spans = compute_world_spans(vehicles)
    speeds_mps = entry_speeds_mps.copy()
    is_on_road = entry_speeds_mps < 0
    end = 0
    while end < len(vehicles):
        first, end = end, world_spans[end, 1]
        load_vehicles(plans, vehicles[first:end])
        for row in range(first, end):
            if not is_on_road[row]:
                speeds_mps[row] = _find_entry_speed(
                    model, plans, row - first, speeds_mps[row], is_on_road[first:end]
                )
                is_on_road[row] = speeds_mps[row] >= 0
    return speeds_mps


@register_leaf
def _find_entry_speed(
    model: PlanningModel, plans: Plans, slot: int, max_speed_mps: float, is_on_road: Bools
) -> float:
    """Return a speed at which the stop plan of `slot` is compatible with any other motion, or -1.

    A vehicle that passes after another's stop plan also passes after each of its other plans.
    """
    plan = plans.records[slot]
    plan["speed_mps"] = max_speed_mps
    fill_plan(model, plans, slot, UNCONSTRAINED, STOP)
    for other in range(len(is_on_road)):
        if is_on_road[other] and can_interact(model, plan["path"], plans.records[other]["path"]):
            fill_plan(model, plans, other, UNCONSTRAINED, STOP)
            while find_violation(model, plans, slot, other, False).step != NO_CONFLICT:
                if plan["speed_mps"] == 0:
                    return -1.0
                plan["speed_mps"] = max(plan["speed_mps"] - _ENTRY_SPEED_DECREMENT_MPS, 0.0)
                fill_plan(model, plans, slot, UNCONSTRAINED, STOP)
    return float(plan["speed_mps"])
