"""Discrete states and actions for tabular agents that each control one approach (entry arm).

An agent commands only the approach's leader: its first vehicle that has not left all conflict
zones. The other vehicles drive as `Vanilla`. A close follower cannot stop any more once it becomes
the leader, so conflicts are evaluated for the platoon: the leader and such followers.
"""

from typing import NamedTuple

import numpy as np
from numba import njit

from sim_bridge.arrays import Bools, Floats, Ints, Records
from sim_bridge.conflicts.encounters import Encounters, find_encounters
from sim_bridge.drivers.vanilla import Vanilla
from sim_bridge.dynamics.kinematics import Dynamics, compute_speed_ranges
from sim_bridge.roads.roadmap import RoadMap

# idle: there is no leader, or it can still stop before its first zone after one more decision.
# clear: this is the last decision at which the leader can stop, and its platoon has no conflict.
# threatened: the same, but its platoon has a conflict with one that has precedence.
# committed: the leader cannot stop before its first zone.
SITUATIONS = ("idle", "clear", "threatened", "committed")
_IDLE, _CLEAR, _THREATENED, _COMMITTED = range(len(SITUATIONS))
ACTIONS = ("go", "yield")

# The last simulator step of a stop can exceed the continuous braking distance by up to this much.
_BRAKING_TOLERANCE_M = 0.1
# Two platoons conflict if the time margin between two of their vehicles is at most this.
_CONFLICT_MARGIN_S = 0.8
# A follower is in the platoon if, once it leads, it has fewer decisions than this left to stop.
_PLATOON_DECISIONS = 2


class ApproachLeaders(NamedTuple):
    """Each array has shape (arm_count,)."""

    rows: Ints  # The leader's index in the vehicles, or -1 if there is none.
    situations: Ints  # Indices into SITUATIONS.
    # Whether it committed while threatened, and now conflicts with another committed platoon.
    on_collision_course: Bools


class ApproachController:
    """Holds the state of one episode in one world. `vehicles` must be in schedule order."""

    def __init__(self, roads: RoadMap) -> None:
        self.entry_arm_by_path: Ints = np.array([path.entry for path in roads.paths])
        self._roads = roads
        self._car_following = Vanilla(roads)
        self._zones_start_m, self._zones_end_m = roads.zone_extent_m.T
        # By arm: whether the latest situation other than `committed` was `threatened`.
        self._was_threatened = np.zeros(len(roads.arms), dtype=bool)

    def classify_leaders(self, vehicles: Records) -> ApproachLeaders:
        """Return each approach's leader. This updates state, so call it once per decision."""
        roads, paths = self._roads, vehicles["path"]
        arms = self.entry_arm_by_path[paths]
        _, max_speeds_mps = compute_speed_ranges(vehicles, roads.tables, roads.dynamics)
        rows, situations, in_platoon = _find_platoons(
            vehicles,
            arms,
            len(roads.arms),
            self._zones_start_m[paths] - vehicles["distance_m"],
            self._zones_end_m[paths] - vehicles["distance_m"],
            max_speeds_mps,
            roads.dynamics,
        )
        encounters = find_encounters(vehicles, roads.tables, roads.conflicts, len(vehicles))
        has_conflict = _mark_platoon_conflicts(rows, situations, in_platoon, arms, encounters)
        self._was_threatened = np.where(
            situations == _COMMITTED, self._was_threatened, situations == _THREATENED
        )
        return ApproachLeaders(rows, situations, has_conflict & self._was_threatened)

    def compute_target_speeds(
        self, vehicles: Records, leaders: ApproachLeaders, is_yielding: Bools
    ) -> Floats:
        """Return the speeds of `Vanilla`, with 0 for each clear or threatened leader that yields.

        `is_yielding` has shape (arm_count,). A committed leader ignores it, because it would stop
        inside the junction.
        """
        is_controlled = np.ones(len(vehicles), dtype=bool)
        targets_mps = self._car_following.target_speeds(vehicles, is_controlled)
        can_yield = (leaders.situations == _CLEAR) | (leaders.situations == _THREATENED)
        targets_mps[leaders.rows[is_yielding & can_yield]] = 0.0
        return targets_mps


@njit(cache=True)
def _find_platoons(
    vehicles: Records,
    arms: Ints,
    arm_count: int,
    to_zones_start_m: Floats,
    to_zones_end_m: Floats,
    max_speeds_mps: Floats,
    dynamics: Dynamics,
) -> tuple[Ints, Ints, Bools]:
    """Return each arm's leader row and situation, and an (n,) mask of the vehicles in platoons.

    A threatened leader is returned as clear; `_mark_platoon_conflicts` distinguishes the two.
    """
    leader_rows = np.full(arm_count, -1)
    tail_rows = np.full(arm_count, -1)  # The last vehicle of each platoon, until one is too far.
    situations = np.full(arm_count, _IDLE)
    in_platoon = np.zeros(len(vehicles), dtype=np.bool_)
    decision_s = dynamics.step_s * dynamics.steps_per_decision
    for i in np.argsort(-vehicles["distance_m"], kind="mergesort"):
        if to_zones_end_m[i] < 0:
            continue
        arm, speed_mps, decel_mps2 = (
            arms[i],
            vehicles[i]["speed_mps"],
            vehicles[i]["max_decel_mps2"],
        )
        stopping_margin_m = to_zones_start_m[i] - speed_mps**2 / (2 * decel_mps2)
        if leader_rows[arm] < 0:
            leader_rows[arm] = i
            next_to_start_m = to_zones_start_m[i] - max_speeds_mps[i] * decision_s
            next_margin_m = next_to_start_m - max_speeds_mps[i] ** 2 / (2 * decel_mps2)
            in_platoon[i] = next_margin_m < _BRAKING_TOLERANCE_M
            if in_platoon[i]:
                situations[arm] = _CLEAR if stopping_margin_m > 0 else _COMMITTED
        elif tail_rows[arm] >= 0:
            # A follower travels about as far as its predecessor until that one leaves the zones.
            travel_m = to_zones_end_m[tail_rows[arm]] + _PLATOON_DECISIONS * decision_s * speed_mps
            in_platoon[i] = stopping_margin_m < travel_m
        tail_rows[arm] = i if in_platoon[i] else -1
    return leader_rows, situations, in_platoon


@njit(cache=True)
def _mark_platoon_conflicts(
    leader_rows: Ints, situations: Ints, in_platoon: Bools, arms: Ints, encounters: Encounters
) -> Bools:
    """Update `situations` in place, and return the arms in a conflict of two committed platoons.

    A clear leader becomes threatened if its platoon conflicts with one whose leader is committed
    or departed earlier.
    """
    is_committed = situations == _COMMITTED
    has_committed_conflict = np.zeros(len(leader_rows), dtype=np.bool_)
    for i in np.flatnonzero(in_platoon):
        for k in range(encounters.counts[i]):
            other_row = encounters.other_rows[i, k]
            ego_arm, other_arm = arms[i], arms[other_row]
            margin_s = max(encounters.first_margin_s[i, k], encounters.second_margin_s[i, k])
            if not in_platoon[other_row] or other_arm == ego_arm or margin_s > _CONFLICT_MARGIN_S:
                continue
            if is_committed[ego_arm]:
                has_committed_conflict[ego_arm] |= is_committed[other_arm]
            elif is_committed[other_arm] or leader_rows[other_arm] < leader_rows[ego_arm]:
                situations[ego_arm] = _THREATENED
    return has_committed_conflict
