"""Tests two plans for a conflict.

Two plans are free of conflict if one vehicle leaves each common conflict zone before the other
enters it, and one stays behind its `FollowingLimits` in each shared segment. Times are fractional
simulator steps, so the test also covers the motion between steps.
"""

import math
from typing import NamedTuple

import numpy as np

from sim_bridge.planning.compilation import register_leaf
from sim_bridge.planning.model import PlanningModel
from sim_bridge.planning.plans import LOWER, UPPER, Plans, find_passing_step, interpolate_distance
from sim_bridge.roads import zones as z
from sim_bridge.roads.following import (
    EGO_FOLLOWS,
    FIRST_LIMIT,
    FIRST_SAMPLE,
    LIMIT_COUNT,
    OTHER_FOLLOWS,
)
from sim_bridge.roads.footprints import SAMPLE_SPACING_M

NO_CONFLICT = -1.0


class Violation(NamedTuple):
    """To pass after the other vehicle, ego must not be beyond `limit_m` at `step`."""

    step: float  # NO_CONFLICT if the plans are compatible; inf if the other never makes room.
    limit_m: float


@register_leaf
def can_interact(model: PlanningModel, path: int, other_path: int) -> bool:
    """Return whether two paths have a conflict zone or a shared segment."""
    zone_span, segment_span = model.conflicts.zone_span, model.conflicts.segment_span
    return bool(
        zone_span[path, other_path, 1] > zone_span[path, other_path, 0]
        or segment_span[path, other_path, 1] > segment_span[path, other_path, 0]
    )


@register_leaf
def has_conflict(model: PlanningModel, plans: Plans, ego: int, other: int) -> bool:
    return (
        can_interact(model, plans.records[ego]["path"], plans.records[other]["path"])
        and find_violation(model, plans, ego, other, True).step != NO_CONFLICT
    )


@register_leaf
def find_violation(
    model: PlanningModel, plans: Plans, ego: int, other: int, may_pass_first: bool
) -> Violation:
    """Return a violation of the plan in slot `ego` against that in slot `other`.

    Unless `may_pass_first`, it is also a violation if ego passes safely in front of the other.
    """
    ego_plan, other_plan = plans.records[ego], plans.records[other]
    path, other_path = ego_plan["path"], other_plan["path"]
    ego_m, other_m = ego_plan["distance_m"], other_plan["distance_m"]
    distances_m, conflicts = plans.distances_m, model.conflicts
    zones, zone_span = conflicts.zones, conflicts.zone_span
    for k in range(zone_span[path, other_path, 0], zone_span[path, other_path, 1]):
        if ego_m >= zones[k, z.END] or other_m >= zones[k, z.OTHER_END]:
            continue
        if other_plan["yields"] and other_m < zones[k, z.OTHER_START]:
            continue
        other_exit = find_passing_step(
            distances_m[other, LOWER], other_plan["lower_length"], zones[k, z.OTHER_END]
        )
        reached_m = interpolate_distance(
            distances_m[ego, UPPER], ego_plan["upper_length"], other_exit
        )
        if reached_m <= zones[k, z.START]:
            continue
        if may_pass_first:
            ego_exit = find_passing_step(
                distances_m[ego, LOWER], ego_plan["lower_length"], zones[k, z.END]
            )
            reached_m = interpolate_distance(
                distances_m[other, UPPER], other_plan["upper_length"], ego_exit
            )
            if reached_m <= zones[k, z.OTHER_START]:
                continue
        return Violation(other_exit, zones[k, z.START])

    segments, segment_span = conflicts.shared_segments, conflicts.segment_span
    for k in range(segment_span[path, other_path, 0], segment_span[path, other_path, 1]):
        if ego_m >= segments[k, z.BOX_END] or other_m >= segments[k, z.LEADER_END]:
            continue
        if other_plan["yields"] and other_m < segments[k, z.OTHER_BOX_START]:
            continue
        is_ego_ahead = segments[k, z.LEADER_START] <= other_m < ego_m - segments[k, z.EGO_OFFSET]
        if is_ego_ahead and other_plan["keeps_gap"]:
            continue
        violation = _find_following_violation(model, plans, ego, other, k, EGO_FOLLOWS)
        if violation.step == NO_CONFLICT:
            continue
        if may_pass_first:
            reverse = _find_following_violation(model, plans, other, ego, k, OTHER_FOLLOWS)
            if reverse.step == NO_CONFLICT:
                continue
        return violation
    return Violation(NO_CONFLICT, 0.0)


@register_leaf
def get_following_limit(model: PlanningModel, segment: int, order: int, leader_m: float) -> float:
    """Return the distance that the follower may reach while its leader is at `leader_m`."""
    spans = model.following.spans
    index = max(int(leader_m / SAMPLE_SPACING_M) - spans[segment, order, FIRST_SAMPLE], 0)
    if index >= spans[segment, order, LIMIT_COUNT]:
        return math.inf
    return np.float64(model.following.limits_m[spans[segment, order, FIRST_LIMIT] + index])


@register_leaf
def _find_following_violation(
    model: PlanningModel, plans: Plans, follower: int, leader: int, segment: int, order: int
) -> Violation:
    """Return the limit that the follower exceeds by the largest distance."""
    follower_m, leader_m = plans.distances_m[follower, UPPER], plans.distances_m[leader, LOWER]
    follower_length = plans.records[follower]["upper_length"]
    step = plans.records[leader]["lower_length"] - 1
    present_limit_m = get_following_limit(model, segment, order, leader_m[0])
    if follower_m[0] > present_limit_m:
        return Violation(0.0, present_limit_m)
    final_limit_m = get_following_limit(model, segment, order, leader_m[step])
    if follower_m[follower_length - 1] > final_limit_m:
        return Violation(math.inf, final_limit_m)

    spans, limits_m = model.following.spans, model.following.limits_m
    first_sample = spans[segment, order, FIRST_SAMPLE]
    first_limit = spans[segment, order, FIRST_LIMIT]
    # Go backwards through the samples that the leader passes, from its last to its present one.
    index = int(leader_m[step] / SAMPLE_SPACING_M) - first_sample
    index = min(index, spans[segment, order, LIMIT_COUNT]) - 1
    violation, max_excess_m = Violation(NO_CONFLICT, 0.0), 0.0
    while index >= 0:
        sample_end_m = min((first_sample + index + 1) * SAMPLE_SPACING_M, leader_m[step])
        if sample_end_m <= leader_m[0]:
            break
        while leader_m[step - 1] >= sample_end_m:
            step -= 1
        before_m = leader_m[step - 1]
        passing_step = step - 1 + (sample_end_m - before_m) / (leader_m[step] - before_m)
        reached_m = interpolate_distance(follower_m, follower_length, passing_step)
        limit_m = np.float64(limits_m[first_limit + index])
        if reached_m - limit_m > max_excess_m:
            violation, max_excess_m = Violation(passing_step, limit_m), reached_m - limit_m
        # The follower was no further at any earlier time, so the higher limits need no test.
        index -= 1
        while index >= 0 and limits_m[first_limit + index] >= reached_m - max_excess_m:
            index -= 1
    return violation
