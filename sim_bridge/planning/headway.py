"""Limits a follower's speed so that it can stop behind a leader that is not at full throttle.

Backup plans alone would let a follower rely on a slow leader to accelerate, and the shield would
then have to make the leader do so. This limit makes the follower responsible for the gap.
"""

import math
from typing import Any

from sim_bridge.arrays import Floats
from sim_bridge.dynamics.kinematics import compute_speed_range, get_vehicle_dynamics
from sim_bridge.planning.compilation import register_leaf
from sim_bridge.planning.model import PlanningModel
from sim_bridge.planning.plans import SPEED_TOLERANCE_MPS, Plans
from sim_bridge.planning.violations import get_following_limit
from sim_bridge.roads import zones as z
from sim_bridge.roads.following import EGO_FOLLOWS

_BISECTION_STEPS = 8
# A stop in discrete steps is up to decel * step_s^2 / 8 longer than `_compute_stop_distance`.
_STOP_MARGIN_M = 0.1


@register_leaf
def limit_following_speed(
    model: PlanningModel, plans: Plans, slot: int, requests_mps: Floats, targets_mps: Floats
) -> float:
    """Return the limited request of `slot`. A leader counts with its request or a lower target."""
    segments, segment_span = model.conflicts.shared_segments, model.conflicts.segment_span
    ego, error_mps = plans.records[slot], model.speed_error_mps
    request_mps = requests_mps[slot]
    stop_m = _compute_stop_distance(model, ego, request_mps, error_mps)
    min_limit_m = math.inf
    for other_slot in range(len(targets_mps)):
        other = plans.records[other_slot]
        other_mps = min(requests_mps[other_slot], targets_mps[other_slot])
        path, other_path, other_m = ego["path"], other["path"], other["distance_m"]
        for k in range(segment_span[path, other_path, 0], segment_span[path, other_path, 1]):
            is_ahead = other_m + segments[k, z.EGO_OFFSET] > ego["distance_m"]
            if not is_ahead or other_m < segments[k, z.LEADER_START]:
                continue
            other_stop_m = _compute_stop_distance(model, other, other_mps, -error_mps)
            limit_m = get_following_limit(model, k, EGO_FOLLOWS, other_stop_m) - _STOP_MARGIN_M
            if limit_m < stop_m and not _is_full_throttle(model, other, other_mps):
                min_limit_m = min(min_limit_m, limit_m)
    if min_limit_m == math.inf:
        return request_mps
    decision_s = model.dynamics.step_s * model.dynamics.steps_per_decision
    low_mps, high_mps = max(ego["speed_mps"] - ego["max_decel_mps2"] * decision_s, 0.0), request_mps
    for _ in range(_BISECTION_STEPS):
        middle_mps = (low_mps + high_mps) / 2
        if _compute_stop_distance(model, ego, middle_mps, error_mps) <= min_limit_m:
            low_mps = middle_mps
        else:
            high_mps = middle_mps
    return float(low_mps)


@register_leaf
def _is_full_throttle(model: PlanningModel, plan: Any, target_mps: float) -> bool:
    _, max_mps = compute_speed_range(
        model.allowed_speed_mps,
        plan["path"],
        plan["distance_m"],
        plan["speed_mps"],
        get_vehicle_dynamics(plan, model.dynamics),
    )
    return target_mps > max_mps - SPEED_TOLERANCE_MPS


@register_leaf
def _compute_stop_distance(
    model: PlanningModel, plan: Any, target_mps: float, error_mps: float
) -> float:
    """Return where a vehicle stops if it brakes after one decision at `target_mps`."""
    decision_s = model.dynamics.step_s * model.dynamics.steps_per_decision
    change_mps = target_mps - plan["speed_mps"]
    rate_mps2 = plan["max_accel_mps2"] if change_mps > 0 else -plan["max_decel_mps2"]
    final_mps = max(target_mps + error_mps, 0.0)
    decision_m = max(final_mps * decision_s - change_mps**2 / (2 * rate_mps2), 0.0)
    return float(plan["distance_m"] + decision_m + final_mps**2 / (2 * plan["max_decel_mps2"]))
