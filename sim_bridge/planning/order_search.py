"""Simulated annealing over the order of `plan_in_order`, to minimise the sum of arrival times.

A move takes a vehicle that must brake, and reverses its order with one vehicle that it yields to.
Only the plans that the move can affect are computed again.
"""

import math

import numpy as np

from sim_bridge.arrays import Bools, Floats, Ints
from sim_bridge.planning.compilation import register_helper, register_leaf
from sim_bridge.planning.model import PlanningModel
from sim_bridge.planning.plans import UNCONSTRAINED, UPPER, Plans, fill_plan, find_passing_step
from sim_bridge.planning.search import find_earliest_plan, is_conflict_free
from sim_bridge.planning.violations import can_interact, has_conflict

# The uniform random numbers of one search step.
DRAWS_PER_STEP = 5
_VEHICLE_DRAW, _BRAKING_DRAW, _RIVAL_DRAW, _DIRECTION_DRAW, _ACCEPTANCE_DRAW = range(DRAWS_PER_STEP)
_INITIAL_TEMPERATURE_S = 0.8  # It decreases linearly to zero within each search.


@register_helper
def improve_order(
    model: PlanningModel, plans: Plans, order: Ints, is_reserved: Bools, draws: Floats
) -> None:
    """Replace the slot `order` and its conflict-free plans with the best ones found, in place.

    `draws` has one row for each search step. The slots that `is_reserved` selects are obstacles
    outside the order.
    """
    slot_count = len(is_reserved)
    best_order, best_braking = order.copy(), _copy_braking(plans, slot_count)
    cost_s = best_cost_s = _sum_arrival_times(model, plans, order)
    for step in range(len(draws)):
        later = _select_delayed(plans, order, draws[step, _VEHICLE_DRAW])
        if later < 0:
            break
        earlier = _select_rival(model, plans, order, later, draws[step])
        if earlier < 0:
            continue
        is_moved = np.zeros(slot_count, dtype=np.bool_)
        advances = draws[step, _DIRECTION_DRAW] < 0.5
        new_order = _reverse_pair(model, plans, order, earlier, later, advances, is_moved)
        previous_braking = _copy_braking(plans, slot_count)
        is_obstacle = np.copy(is_reserved)
        for slot in new_order[:earlier]:
            is_obstacle[slot] = True
        new_cost_s = math.inf
        if _update_plans(model, plans, new_order[earlier:], is_obstacle, is_moved):
            new_cost_s = _sum_arrival_times(model, plans, order)
        temperature_s = _INITIAL_TEMPERATURE_S * (1 - step / len(draws))
        if new_cost_s > cost_s - temperature_s * math.log(1 - draws[step, _ACCEPTANCE_DRAW]):
            _restore_plans(model, plans, previous_braking, is_moved)
            continue
        _copy_order(new_order, order)
        cost_s = new_cost_s
        if cost_s <= best_cost_s:
            best_order, best_braking = new_order, _copy_braking(plans, slot_count)
            best_cost_s = cost_s
    if cost_s > best_cost_s:
        _copy_order(best_order, order)
        for slot in order:
            fill_plan(model, plans, slot, UNCONSTRAINED, best_braking[slot])


@register_helper
def _copy_braking(plans: Plans, slot_count: int) -> Floats:
    return plans.records["braking_decisions"][:slot_count].copy()


@register_leaf
def _copy_order(source: Ints, target: Ints) -> None:
    """A slice assignment would add seconds of compilation, for its error messages."""
    for position in range(len(source)):
        target[position] = source[position]


@register_leaf
def _restore_plans(model: PlanningModel, plans: Plans, braking: Floats, is_changed: Bools) -> None:
    for slot in range(len(braking)):
        if is_changed[slot]:
            fill_plan(model, plans, slot, UNCONSTRAINED, braking[slot])


@register_leaf
def _sum_arrival_times(model: PlanningModel, plans: Plans, slots: Ints) -> float:
    step_sum = 0.0
    for slot in slots:
        plan = plans.records[slot]
        distances_m = plans.distances_m[slot, UPPER]
        step_sum += find_passing_step(distances_m, plan["upper_length"], model.goal_m[plan["path"]])
    return step_sum * model.dynamics.step_s


@register_helper
def _select_delayed(plans: Plans, order: Ints, draw: float) -> int:
    """Return a random position in `order` whose plan brakes, or -1."""
    positions = [p for p in range(len(order)) if plans.records[order[p]]["braking_decisions"] > 0]
    return positions[int(draw * len(positions))] if positions else -1


@register_leaf
def _select_rival(
    model: PlanningModel, plans: Plans, order: Ints, position: int, draws: Floats
) -> int:
    """Return an earlier position whose plan rules out a random shorter braking duration, or -1."""
    slot = order[position]
    braking_decisions = plans.records[slot]["braking_decisions"]
    fill_plan(model, plans, slot, UNCONSTRAINED, braking_decisions * draws[_BRAKING_DRAW])
    rival = -1
    for offset in range(position):
        candidate = (int(draws[_RIVAL_DRAW] * position) + offset) % position
        other = order[candidate]
        is_leader = _get_entry_lane(model, plans, other) == _get_entry_lane(model, plans, slot)
        if not is_leader and has_conflict(model, plans, slot, other):
            rival = candidate
            break
    fill_plan(model, plans, slot, UNCONSTRAINED, braking_decisions)
    return rival


@register_leaf
def _get_entry_lane(model: PlanningModel, plans: Plans, slot: int) -> int:
    return int(model.entry_lane[plans.records[slot]["path"]])


@register_helper
def _reverse_pair(
    model: PlanningModel,
    plans: Plans,
    order: Ints,
    earlier: int,
    later: int,
    advances: bool,
    is_moved: Bools,
) -> Ints:
    """Return an order in which the two positions' vehicles are reversed, and mark those moved.

    If `advances`, the later vehicle moves forward; otherwise the earlier one moves back. The
    vehicles in between that share its entry lane move with it, because none can overtake.
    """
    lane = _get_entry_lane(model, plans, order[later if advances else earlier])
    for slot in order[earlier : later + 1]:
        is_moved[slot] = _get_entry_lane(model, plans, slot) == lane
    new_order = order.copy()
    position = earlier
    for takes_moved in (advances, not advances):
        for slot in order[earlier : later + 1]:
            if is_moved[slot] == takes_moved:
                new_order[position] = slot
                position += 1
    return new_order


@register_leaf
def _update_plans(
    model: PlanningModel, plans: Plans, order: Ints, is_obstacle: Bools, is_changed: Bools
) -> bool:
    """Replan the slots of `order` that interact with a changed one; return whether all have plans.

    This adds each slot whose plan changes to `is_changed`, and all slots to `is_obstacle`.
    """
    for slot in order:
        plan = plans.records[slot]
        is_affected = False
        for other in order:
            other_path = plans.records[other]["path"]
            is_affected |= is_changed[other] and can_interact(model, plan["path"], other_path)
        # A plan that brakes may be able to start earlier; another changes only on a conflict.
        braking_decisions = plan["braking_decisions"]
        if is_affected and (
            braking_decisions > 0 or not is_conflict_free(model, plans, slot, is_obstacle)
        ):
            is_found = find_earliest_plan(model, plans, slot, UNCONSTRAINED, is_obstacle)
            is_changed[slot] |= not is_found or plan["braking_decisions"] != braking_decisions
            if not is_found:
                return False
        is_obstacle[slot] = True
    return True
