"""Selects the target speeds of one world such that every vehicle keeps a backup plan.

The invariant is that the backups are pairwise free of conflict. `update_backups` either replaces
backups with others that satisfy it, or restores them. Following the present backup is therefore
always possible.

Before its stop line a vehicle prefers a stop plan, which reserves no conflict zone. All other
backups are *passages*, which reach the end of the path, so the vehicles in the junction cannot
block each other forever. A function that finds no backup leaves the plan in its slot undefined.
"""

from typing import NamedTuple

import numpy as np

from sim_bridge.arrays import Bools, Floats, Ints
from sim_bridge.planning.compilation import register_helper, register_leaf
from sim_bridge.planning.headway import limit_following_speed
from sim_bridge.planning.model import PlanningModel
from sim_bridge.planning.plans import (
    SPEED_TOLERANCE_MPS,
    STOP,
    UPPER,
    Plans,
    fill_plan,
    get_final_distance,
    interpolate_distance,
)
from sim_bridge.planning.search import find_earliest_plan, is_conflict_free
from sim_bridge.planning.violations import has_conflict

# The nearest safe target speed is found to this fraction of its distance from the requested one.
_TARGET_RESOLUTION = 1 / 16
_MAX_REPLANNING_ATTEMPTS = 4
_FIRST_TARGET, _BRAKING, _TARGET = range(3)  # Columns of `_Workspace.saved`.


class _Workspace(NamedTuple):
    """Arrays over the slots of one world."""

    requests_mps: Floats
    targets_mps: Floats  # The request, until the vehicle's target speed is selected.
    all_slots: Bools
    is_denied: Bools  # Whether no backup was found for the vehicle's request.
    # For `_replan_others`: the state to restore, and the roles of the slots.
    saved: Floats  # (slots, 3): the two arguments of `fill_plan`, and `targets_mps`.
    is_fixed: Bools  # Its backup must not change.
    is_obstacle: Bools  # It is fixed or already replanned.
    is_pending: Bools  # Its backup conflicts with a replanned one.


@register_helper
def update_backups(model: PlanningModel, plans: Plans, requests_mps: Floats, order: Ints) -> None:
    """In the slot `order`, start each backup with a target speed as near its request as is safe."""
    count = len(order)
    masks = np.zeros((4, count), dtype=np.bool_)
    workspace = _Workspace(
        requests_mps=requests_mps,
        targets_mps=requests_mps.copy(),
        all_slots=np.ones(count, dtype=np.bool_),
        is_denied=masks[0],
        saved=np.empty((count, 3)),
        is_fixed=masks[1],
        is_obstacle=masks[2],
        is_pending=masks[3],
    )
    for slot in order:
        _update_backup(model, plans, slot, workspace)
        workspace.targets_mps[slot] = plans.records[slot]["target_mps"]


@register_leaf
def _update_backup(model: PlanningModel, plans: Plans, slot: int, workspace: _Workspace) -> None:
    plan, all_slots = plans.records[slot], workspace.all_slots
    request_mps = limit_following_speed(
        model, plans, slot, workspace.requests_mps, workspace.targets_mps
    )
    safe_mps = plan["target_mps"]
    # A backup is tested again under a speed error, in case that error has exceeded its bound.
    if abs(request_mps - safe_mps) < SPEED_TOLERANCE_MPS and (
        model.speed_error_mps == 0 or is_conflict_free(model, plans, slot, all_slots)
    ):
        return
    first_target_mps, braking_decisions = plan["first_target_mps"], plan["braking_decisions"]
    # A vehicle that stands in the junction blocks other paths, which leads to gridlock in dense
    # traffic. It may stop there by braking more than its backup, but not by accelerating more.
    may_stop_in_junction = request_mps <= safe_mps
    if _find_backup(model, plans, slot, request_mps, all_slots, may_stop_in_junction):
        return
    if _replan_others(model, plans, slot, workspace, may_stop_in_junction):
        return

    workspace.is_denied[slot] = True
    # Bisection. The first probe is next to the safe end, which is the usual result.
    low, high, probe = 0.0, 1.0, _TARGET_RESOLUTION
    while high - low > _TARGET_RESOLUTION:
        target_mps = safe_mps + probe * (request_mps - safe_mps)
        # A vehicle that must wait reserves its passage, so later ones cannot keep it waiting.
        if _find_passage(
            model, plans, slot, target_mps, all_slots, may_stop_in_junction
        ) or _try_stop_plan(model, plans, slot, target_mps, all_slots):
            low, first_target_mps, braking_decisions = probe, target_mps, plan["braking_decisions"]
        else:
            high = probe
        probe = (low + high) / 2
    if low > 0 or not _find_passage(model, plans, slot, safe_mps, all_slots, may_stop_in_junction):
        fill_plan(model, plans, slot, first_target_mps, braking_decisions)


@register_leaf
def _find_backup(
    model: PlanningModel,
    plans: Plans,
    slot: int,
    target_mps: float,
    is_obstacle: Bools,
    may_stop_in_junction: bool,
) -> bool:
    """Fill `slot` with a backup that starts with `target_mps`, and return whether there is one."""
    return _try_stop_plan(model, plans, slot, target_mps, is_obstacle) or _find_passage(
        model, plans, slot, target_mps, is_obstacle, may_stop_in_junction
    )


@register_leaf
def _try_stop_plan(
    model: PlanningModel, plans: Plans, slot: int, target_mps: float, is_obstacle: Bools
) -> bool:
    """Fill `slot` with a stop plan; return whether it is conflict-free and before the stop line."""
    plan = plans.records[slot]
    stop_line_m = model.stop_line_m[plan["path"]]
    return bool(
        plan["distance_m"] < stop_line_m
        and fill_plan(model, plans, slot, target_mps, STOP)
        and get_final_distance(plans, slot) < stop_line_m
        and is_conflict_free(model, plans, slot, is_obstacle)
    )


@register_leaf
def _find_passage(
    model: PlanningModel,
    plans: Plans,
    slot: int,
    target_mps: float,
    is_obstacle: Bools,
    may_stop_in_junction: bool,
) -> bool:
    """Call `find_earliest_plan`. Reject a standstill beyond the stop line, unless it is allowed."""
    if not find_earliest_plan(model, plans, slot, target_mps, is_obstacle):
        return False
    plan, steps_per_decision = plans.records[slot], model.dynamics.steps_per_decision
    braking_steps = plan["braking_decisions"] * steps_per_decision
    if (
        may_stop_in_junction
        or braking_steps * model.dynamics.step_s * plan["max_decel_mps2"] <= target_mps
    ):
        return True
    standstill_step = (1 + int(plan["braking_decisions"])) * steps_per_decision
    standstill_m = interpolate_distance(
        plans.distances_m[slot, UPPER], plan["upper_length"], float(standstill_step)
    )
    return bool(standstill_m <= model.stop_line_m[plan["path"]])


@register_leaf
def _replan_others(
    model: PlanningModel, plans: Plans, slot: int, workspace: _Workspace, may_stop_in_junction: bool
) -> bool:
    """Grant the request of `slot` by giving other vehicles new backups that grant theirs.

    On failure, return False. The other backups are then unchanged, and that of `slot` is undefined.
    """
    saved, is_fixed, targets_mps = workspace.saved, workspace.is_fixed, workspace.targets_mps
    for other in range(len(saved)):
        plan = plans.records[other]
        saved[other, _FIRST_TARGET] = plan["first_target_mps"]
        saved[other, _BRAKING] = plan["braking_decisions"]
        saved[other, _TARGET] = targets_mps[other]
        is_fixed[other] = workspace.is_denied[other]
    for _ in range(_MAX_REPLANNING_ATTEMPTS):
        failed_slot = _replan_chain(model, plans, slot, workspace, may_stop_in_junction)
        if failed_slot < 0:
            return True
        for other in range(len(saved)):
            if workspace.is_obstacle[other] and not is_fixed[other] and other != slot:
                fill_plan(model, plans, other, saved[other, _FIRST_TARGET], saved[other, _BRAKING])
                targets_mps[other] = saved[other, _TARGET]
        if failed_slot == slot:
            break
        is_fixed[failed_slot] = True
    return False


@register_leaf
def _replan_chain(
    model: PlanningModel, plans: Plans, slot: int, workspace: _Workspace, may_stop_in_junction: bool
) -> int:
    """Replan `slot`, and then each vehicle whose backup conflicts with a replanned one.

    Each avoids only the fixed and the already replanned backups, which `workspace.is_obstacle`
    marks. Return the first slot for which there is no backup, or -1.
    """
    is_obstacle, is_pending = workspace.is_obstacle, workspace.is_pending
    for other in range(len(is_obstacle)):
        is_obstacle[other], is_pending[other] = workspace.is_fixed[other], False
    while slot >= 0:
        is_obstacle[slot] = True
        target_mps = limit_following_speed(
            model, plans, slot, workspace.requests_mps, workspace.targets_mps
        )
        if not _find_backup(model, plans, slot, target_mps, is_obstacle, may_stop_in_junction):
            return slot
        workspace.targets_mps[slot] = target_mps
        next_slot = -1
        for other in range(len(is_obstacle) - 1, -1, -1):
            if not is_obstacle[other]:
                is_pending[other] = is_pending[other] or has_conflict(model, plans, slot, other)
                next_slot = other if is_pending[other] else next_slot
        slot = next_slot
    return -1
