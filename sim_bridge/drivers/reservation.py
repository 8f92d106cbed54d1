"""A driver that reserves conflict zones on a first-come, first-served basis.

In priority order, each vehicle reserves the earliest plan that conflicts with no earlier
reservation. A new vehicle has the lowest priority. While all vehicles of a world follow their
plans, the plans are kept, and no vehicles collide. Otherwise they are computed again.

Vehicles with another controller are assumed to drive at full throttle, and have priority. The
exception is one that is nearly stationary before a zone: it is assumed to yield, to avoid deadlock.
"""

import numpy as np
from numba import njit

from sim_bridge.arrays import Bools, Floats, Ints, Records
from sim_bridge.conflicts.leaders import compute_world_spans
from sim_bridge.conflicts.precedence import is_unable_to_stop, sort_by_entry_order
from sim_bridge.drivers.vanilla import Vanilla
from sim_bridge.planning.compilation import register_helper
from sim_bridge.planning.memory import VehicleMemory
from sim_bridge.planning.model import PlanningModel, build_planning_model
from sim_bridge.planning.order_search import DRAWS_PER_STEP, improve_order
from sim_bridge.planning.plans import (
    UNCONSTRAINED,
    UPPER,
    PlanBuffer,
    Plans,
    fill_plan,
    get_remaining_braking,
    interpolate_distance,
    load_vehicles,
)
from sim_bridge.planning.priority import plan_in_order
from sim_bridge.roads.roadmap import RoadMap

_BRAKING_INCREMENT = 1 / 256
# The minimum gap in a lane, as a fraction of `entry_gap_m`. It is below 1 so that a vehicle that
# has just entered has a feasible plan.
_MIN_GAP_FRACTION = 0.6
_STATIONARY_SPEED_MPS = 2.0
_PREDICTION_TOLERANCE_M = 1e-9
# Columns of the memory: a vehicle's position in the priority order, which is infinite while it is
# new; the rest of its plan; and where that plan puts it at the next decision.
_PRIORITY, _BRAKING_DECISIONS, _PREDICTED_M = range(3)


class Reservation:
    def __init__(self, roads: RoadMap) -> None:
        min_gap_m = _MIN_GAP_FRACTION * roads.scenario.vehicle.entry_gap_m
        self._model = build_planning_model(roads, min_gap_m, _BRAKING_INCREMENT)
        self._buffer = PlanBuffer(roads)
        self._memory = VehicleMemory(np.inf, 0.0, np.nan)
        self._car_following = Vanilla(roads)

    def target_speeds(self, vehicles: Records, own: Bools) -> Floats:
        no_steps = np.zeros(len(vehicles), dtype=np.int64)
        return self.plan_speeds(vehicles, own, no_steps, np.zeros((0, DRAWS_PER_STEP)))

    def plan_speeds(
        self, vehicles: Records, own: Bools, step_counts: Ints, draws: Floats
    ) -> Floats:
        """Return `target_speeds` after `improve_order`, which reads one row of `draws` per step.

        Each vehicle adds its item of the (n,) `step_counts` to the search in its world.
        """
        in_mixed_traffic = np.isin(vehicles["world"], vehicles["world"][~own])
        # In mixed traffic a leader may deviate from its plan, so car following limits the speed.
        limits_mps = np.full(len(vehicles), np.inf)
        is_limited = own & in_mixed_traffic
        if is_limited.any():
            limits_mps[is_limited] = self._car_following.target_speeds(vehicles, is_limited)
        is_stationary = np.where(own, limits_mps, vehicles["speed_mps"]) < _STATIONARY_SPEED_MPS
        plans, memory = self._buffer.reserve_slots(vehicles), self._memory.align_rows(vehicles)
        targets_mps = _plan_worlds(
            self._model, plans, vehicles, own, is_stationary, memory, step_counts, draws
        )
        return np.minimum(targets_mps, limits_mps)[own]


@njit(cache=True)
def _plan_worlds(
    model: PlanningModel,
    plans: Plans,
    vehicles: Records,
    is_controlled: Bools,
    is_stationary: Bools,
    memory: Floats,
    step_counts: Ints,
    draws: Floats,
) -> Floats:
    """Return the (n,) target speeds of the plans' first decision, and update `memory` in place."""
    world_spans = compute_world_spans(vehicles)
    entry_order = sort_by_entry_order(vehicles, world_spans)
    targets_mps = np.zeros(len(vehicles))
    end = 0
    while end < len(vehicles):
        first, end = end, world_spans[end, 1]
        world_memory = memory[first:end]
        order = entry_order[first:end] - first
        order = order[is_controlled[first:end][order]]
        order = order[np.argsort(world_memory[order, _PRIORITY], kind="mergesort")]
        load_vehicles(plans, vehicles[first:end])
        if len(order) < end - first:
            is_reserved = _predict_mixed_traffic(
                model,
                plans,
                vehicles[first:end],
                is_controlled[first:end],
                is_stationary[first:end],
            )
            is_feasible = plan_in_order(model, plans, order, is_reserved)
        else:
            is_reserved = _restore_plans(model, plans, world_memory)
            is_feasible = plan_in_order(model, plans, order[~is_reserved[order]], is_reserved)
        step_count = step_counts[first:end].sum()
        if is_feasible and step_count > 0:
            improve_order(model, plans, order, ~is_controlled[first:end], draws[:step_count])
        draws = draws[step_count:]
        keeps_plans = is_feasible and len(order) == end - first
        for priority, slot in enumerate(order):
            plan = plans.records[slot]
            targets_mps[first + slot] = plan["target_mps"]
            predicted_m = interpolate_distance(
                plans.distances_m[slot, UPPER],
                plan["upper_length"],
                model.dynamics.steps_per_decision,
            )
            world_memory[slot, _PRIORITY] = priority
            world_memory[slot, _BRAKING_DECISIONS] = get_remaining_braking(plan)
            world_memory[slot, _PREDICTED_M] = predicted_m if keeps_plans else np.nan
    return targets_mps


@register_helper
def _restore_plans(model: PlanningModel, plans: Plans, memory: Floats) -> Bools:
    """Fill in the stored plans and return their mask, which is empty if any vehicle deviated."""
    is_stored = memory[:, _PRIORITY] < np.inf
    for slot in range(len(memory)):
        if not is_stored[slot]:
            continue
        error_m = abs(plans.records[slot]["distance_m"] - memory[slot, _PREDICTED_M])
        if not error_m <= _PREDICTION_TOLERANCE_M:
            return np.zeros_like(is_stored)
        fill_plan(model, plans, slot, UNCONSTRAINED, memory[slot, _BRAKING_DECISIONS])
    return is_stored


@register_helper
def _predict_mixed_traffic(
    model: PlanningModel,
    plans: Plans,
    vehicles: Records,
    is_controlled: Bools,
    is_stationary: Bools,
) -> Bools:
    """Fill in full-throttle plans for the vehicles that have priority, and return their mask."""
    has_priority = ~is_controlled
    for slot, vehicle in enumerate(vehicles):
        plan = plans.records[slot]
        plan["keeps_gap"], plan["yields"] = True, is_stationary[slot]
        # An earlier vehicle can be delayed here, and must then yield to later ones that cannot
        # stop before the junction.
        has_priority[slot] |= is_unable_to_stop(vehicle, model.stop_line_m[vehicle["path"]])
        if has_priority[slot]:
            fill_plan(model, plans, slot, UNCONSTRAINED, 0.0)
    return has_priority
