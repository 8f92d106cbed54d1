"""Finds the earliest plan of one vehicle that is compatible with a set of other plans."""

import math

from sim_bridge.arrays import Bools
from sim_bridge.planning.compilation import register_leaf
from sim_bridge.planning.model import PlanningModel
from sim_bridge.planning.plans import (
    STOP,
    UPPER,
    Plans,
    fill_plan,
    interpolate_distance,
    simulate_bound,
)
from sim_bridge.planning.violations import NO_CONFLICT, Violation, can_interact, find_violation


@register_leaf
def _find_first_violation(
    model: PlanningModel, plans: Plans, slot: int, is_obstacle: Bools
) -> Violation:
    """Test the plan in `slot` against the other slots that `is_obstacle` selects."""
    path = plans.records[slot]["path"]
    for other in range(len(is_obstacle)):
        is_tested = is_obstacle[other] and other != slot
        if is_tested and can_interact(model, path, plans.records[other]["path"]):
            violation = find_violation(model, plans, slot, other, True)
            if violation.step != NO_CONFLICT:
                return violation
    return Violation(NO_CONFLICT, 0.0)


@register_leaf
def is_conflict_free(model: PlanningModel, plans: Plans, slot: int, is_obstacle: Bools) -> bool:
    return _find_first_violation(model, plans, slot, is_obstacle).step == NO_CONFLICT


@register_leaf
def find_earliest_plan(
    model: PlanningModel, plans: Plans, slot: int, first_target_mps: float, is_obstacle: Bools
) -> bool:
    """Fill `slot` with the conflict-free plan that brakes least and reaches the end of the path.

    Return whether there is one. If not, the plan in `slot` is undefined.
    """
    braking_decisions = 0.0
    while fill_plan(model, plans, slot, first_target_mps, braking_decisions):
        violation = _find_first_violation(model, plans, slot, is_obstacle)
        if violation.step == NO_CONFLICT:
            return True
        # More braking cannot make the vehicle pass first, so it must pass second.
        braking_decisions = _find_min_braking(model, plans, slot, violation)
        if braking_decisions == STOP:
            break
    return False


@register_leaf
def _find_min_braking(model: PlanningModel, plans: Plans, slot: int, violation: Violation) -> float:
    """Return the least longer braking duration that avoids `violation`, or STOP if none does."""
    plan, increment = plans.records[slot], model.braking_increment
    if violation.step == math.inf or plan["distance_m"] > violation.limit_m:
        return STOP
    distances_m = plans.distances_m[slot, UPPER]
    max_length = int(violation.step) + 2
    if max_length + model.dynamics.steps_per_decision >= len(distances_m):
        return STOP
    # Bisection, in units of `increment`. Braking beyond `violation.step` has no effect on it.
    low = round(plan["braking_decisions"] / increment)
    high = probe = max(
        math.ceil(violation.step / model.dynamics.steps_per_decision / increment) + 1, low + 1
    )
    while True:
        plan["braking_decisions"] = probe * increment
        length = simulate_bound(model, plan, distances_m, model.speed_error_mps, max_length)
        if interpolate_distance(distances_m, length, violation.step) <= violation.limit_m:
            high = probe
        elif probe == high:
            return STOP
        else:
            low = probe
        if high - low == 1:
            return high * increment
        probe = (low + high) // 2
