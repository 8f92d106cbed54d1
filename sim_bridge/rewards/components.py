"""The basic reward components.

A component returns an unweighted value for each vehicle. `RewardModel` multiplies it by the
component's weight, which is negative for a penalty.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from sim_bridge.arrays import Bools, Floats, Records
from sim_bridge.dynamics.kinematics import compute_times_to_goal
from sim_bridge.roads.roadmap import RoadMap
from sim_bridge.vehicles import Status

_SUCCESS, _COLLISION = Status.SUCCESS.value, Status.COLLISION.value
_EARLY_DURATION_S = 4.0


class Happenings(NamedTuple):
    """The input of a reward component: a decision's result for each waiting or driving vehicle."""

    vehicles: Records  # The state at the end of the decision, or at the outcome if that is earlier.
    elapsed_s: Floats  # The duration of the decision, up to the vehicle's outcome.
    advanced_m: Floats  # The distance driven along the path in that time.
    roads: RoadMap


RewardComponent = Callable[[Happenings], Floats | Bools]


def compute_success_reward(events: Happenings) -> Bools:
    return events.vehicles["status"] == _SUCCESS


def compute_collision_penalty(events: Happenings) -> Bools:
    return events.vehicles["status"] == _COLLISION


def compute_step_penalty(events: Happenings) -> Floats:
    return events.elapsed_s


def compute_time_loss_penalty(events: Happenings) -> Floats:
    """Return the seconds by which the decision postponed the earliest possible arrival.

    Over a trip this sums to the delay. Unlike the step penalty, it charges braking immediately.
    """
    before = events.vehicles.copy()
    before["distance_m"] -= events.advanced_m
    before["speed_mps"] -= before["accel_mps2"] * events.elapsed_s
    tables = events.roads.tables
    gained_s = compute_times_to_goal(before, tables) - compute_times_to_goal(
        events.vehicles, tables
    )
    return np.where(events.vehicles["status"] == _SUCCESS, 0.0, events.elapsed_s - gained_s)


def compute_early_time_loss_penalty(events: Happenings) -> Floats:
    """Return the time loss, times a factor that falls linearly from 1 at entry to 0.

    Braking just after the entry also delays the vehicles that have not entered the lane yet.
    """
    vehicles, step_s = events.vehicles, events.roads.dynamics.step_s
    driven_s = (vehicles["finished_step"] - vehicles["entered_step"]) * step_s - events.elapsed_s
    factors = np.maximum(1 - driven_s / _EARLY_DURATION_S, 0.0) * (vehicles["entered_step"] >= 0)
    return factors * compute_time_loss_penalty(events)


def compute_progress_reward(events: Happenings) -> Floats:
    return events.advanced_m


def compute_discomfort_penalty(events: Happenings) -> Floats:
    """Return the squared mean longitudinal acceleration, multiplied by the elapsed time."""
    return events.vehicles["accel_mps2"] ** 2 * events.elapsed_s
