"""Converts policy actions and rule-based drivers' requests into the target speeds to execute."""

import math
from typing import NamedTuple

import numpy as np
from numba import njit

from sim_bridge.arrays import Floats, Ints, Records
from sim_bridge.component import Clock
from sim_bridge.drivers.base import StatefulDriver
from sim_bridge.dynamics.kinematics import (
    Dynamics,
    compute_speed_range,
    compute_speed_ranges,
    get_vehicle_dynamics,
)
from sim_bridge.errors import RunError
from sim_bridge.roads.roadmap import RoadMap
from sim_bridge.task import Task
from sim_bridge.traffic.manager import Episode
from sim_bridge.traffic.schedule import ACTION_FILTER_RNG, DRIVERS_RNG
from sim_bridge.vehicles import FIRST_RULE_BASED, LEARNING, SIMULATOR

_MIN_RANGE_MPS = 1e-9  # Replaces the width of an empty speed range in a division.
_NO_RANGES = np.zeros((0, 2))


class Commands(NamedTuple):
    target_speeds_mps: Floats  # One for each vehicle.
    # One for each learning vehicle. It is the given action, unless the filter changed the target.
    executed_actions: Floats
    # (n, 2) zeros and ones: whether a vehicle is commanded, and whether the filter changed its
    # target. None without an action filter.
    filter_counts: Ints | None


class SpeedCommands:
    """An action of -1 is the lowest speed reachable in one decision, and +1 is the highest."""

    def __init__(self, task: Task, clock: Clock) -> None:
        self.action_filter = task.action_filter(task.roads, clock) if task.action_filter else None
        self._roads = task.roads
        self._drivers = [create_driver(task.roads, clock) for create_driver in task.drivers]

    def start_episode(self, world: int, episode: Episode) -> None:
        """Reset the action filter and the stateful drivers, each with a separate generator."""
        if self.action_filter:
            self.action_filter.reset(world, episode.create_rng(ACTION_FILTER_RNG))
        for index, driver in enumerate(self._drivers):
            if isinstance(driver, StatefulDriver):
                driver.reset(world, episode.create_rng(DRIVERS_RNG).spawn(index + 1)[index])

    def compute_commands(self, vehicles: Records, actions: Floats) -> Commands:
        """Return the commands of `vehicles`. `actions` has one item for each learning vehicle.

        An action outside [-1, 1] acts as the nearest bound.
        """
        actions = np.asarray(actions)
        if self.action_filter is None:
            return Commands(self._compute_requests(vehicles, actions, _NO_RANGES), actions, None)
        vehicle_count = len(vehicles)
        ranges_mps = np.empty((vehicle_count, 2))
        targets_mps = self._compute_requests(vehicles, actions, ranges_mps)
        filtered_mps = self.action_filter.filter_speeds(vehicles, targets_mps.copy())
        filtered_mps = np.asarray(filtered_mps, dtype=np.float64)
        if filtered_mps.shape != (vehicle_count,):
            raise RunError(
                f"the action filter returned shape {filtered_mps.shape}; "
                f"expected ({vehicle_count},)"
            )
        executed_actions = actions.astype(np.promote_types(actions.dtype, np.float32))
        counts = np.zeros((vehicle_count, 2), dtype=np.int64)
        if not _apply_filtered_speeds(
            vehicles, filtered_mps, ranges_mps, targets_mps, executed_actions, counts
        ):
            raise RunError("the action filter returned a speed that is NaN or infinite")
        return Commands(targets_mps, executed_actions, counts)

    def _compute_requests(self, vehicles: Records, actions: Floats, ranges_mps: Floats) -> Floats:
        """Return the unfiltered target speeds, and fill `ranges_mps` unless it is empty."""
        targets_mps = np.zeros(len(vehicles))
        for controller, driver in enumerate(self._drivers, start=FIRST_RULE_BASED):
            if (is_controlled := vehicles["controller"] == controller).any():
                targets_mps[is_controlled] = driver.target_speeds(vehicles, is_controlled)
        learner_count, is_finite = _apply_actions(
            vehicles,
            actions.astype(np.float64).ravel(),
            targets_mps,
            ranges_mps,
            self._roads.tables.allowed_speed_mps,
            self._roads.dynamics,
        )
        if actions.shape != (learner_count,):
            raise ValueError(f"actions has shape {actions.shape}; expected ({learner_count},)")
        if not is_finite:
            # SUMO would interpret NaN as a request to hand the vehicle to its own driver model.
            raise RunError("a policy or a driver requested a speed that is NaN or infinite")
        return targets_mps


def convert_speeds_to_actions(
    vehicles: Records, target_speeds_mps: Floats, roads: RoadMap
) -> Floats:
    """Return the actions in [-1, 1] whose speeds are nearest to `target_speeds_mps`."""
    min_mps, max_mps = compute_speed_ranges(vehicles, roads.tables, roads.dynamics)
    range_mps = np.maximum(max_mps - min_mps, _MIN_RANGE_MPS)
    return np.clip(2 * (target_speeds_mps - min_mps) / range_mps - 1, -1, 1)


@njit(cache=True)
def _apply_actions(
    vehicles: Records,
    actions: Floats,
    targets_mps: Floats,
    ranges_mps: Floats,
    allowed_speed_mps: Floats,
    default_dynamics: Dynamics,
) -> tuple[int, bool]:
    """Write the learning vehicles' `targets_mps`, and clip all targets to the reachable speeds.

    Unless `ranges_mps` is empty, write each vehicle's minimum and maximum speed to its row.
    Return the number of learning vehicles, and whether every target was finite.
    """
    learner_count, is_finite = 0, True
    for i, ego in enumerate(vehicles):
        dynamics = get_vehicle_dynamics(ego, default_dynamics)
        min_mps, max_mps = compute_speed_range(
            allowed_speed_mps, ego["path"], ego["distance_m"], ego["speed_mps"], dynamics
        )
        if ego["controller"] == LEARNING:
            if learner_count < len(actions):
                targets_mps[i] = min_mps + (actions[learner_count] + 1) / 2 * (max_mps - min_mps)
            learner_count += 1
        is_finite &= math.isfinite(targets_mps[i])
        targets_mps[i] = min(max(targets_mps[i], min_mps), max_mps)
        if len(ranges_mps):
            ranges_mps[i, 0], ranges_mps[i, 1] = min_mps, max_mps
    return learner_count, is_finite


@njit(cache=True)
def _apply_filtered_speeds(
    vehicles: Records,
    filtered_mps: Floats,
    ranges_mps: Floats,
    targets_mps: Floats,
    executed_actions: Floats,
    counts: Ints,
) -> bool:
    """Update the last three arguments, which are as in `Commands`, from `filtered_mps`.

    Return whether every item of `filtered_mps` was finite.
    """
    learner_index, is_finite = 0, True
    for i, ego in enumerate(vehicles):
        is_finite &= math.isfinite(filtered_mps[i])
        if ego["controller"] == SIMULATOR:
            continue
        min_mps, max_mps = ranges_mps[i, 0], ranges_mps[i, 1]
        speed_mps = min(max(filtered_mps[i], min_mps), max_mps)
        is_changed = speed_mps != targets_mps[i]
        targets_mps[i] = speed_mps
        counts[i, 0], counts[i, 1] = 1, is_changed
        if ego["controller"] == LEARNING:
            if is_changed:
                range_mps = max(max_mps - min_mps, _MIN_RANGE_MPS)
                executed_actions[learner_index] = 2 * (speed_mps - min_mps) / range_mps - 1
            learner_index += 1
    return is_finite
