"""The traffic manager, which generates each episode's vehicles, paths and preferences."""

import copy
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import compress

import numpy as np

from sim_bridge.arrays import Floats, Ints, Records
from sim_bridge.dynamics.vehicle_types import VehicleType
from sim_bridge.errors import InputError
from sim_bridge.roads.roadmap import RoadMap
from sim_bridge.traffic.preferences import PreferenceRule
from sim_bridge.traffic.schedule import (
    CONTROLLERS_RNG,
    PREFERENCES_RNG,
    THINNING_RNG,
    UNIFORM_SAMPLE_RNG,
    Demand,
    Schedule,
    Stream,
    create_rng,
)

MAX_VEHICLES = 200_000
# Absorbs floating-point error when a time is converted to a simulator step.
_STEP_TOLERANCE = 1e-6


@dataclass(frozen=True)
class Episode:
    """The initial state of an episode. The arrays are in schedule order."""

    number: int
    layout_index: int
    schedule: Schedule
    vehicles: Records  # (vehicle_count,) records of dtype `VEHICLE`.
    preferences: Floats  # (vehicle_count, objective_count)
    create_rng: Callable[[int], np.random.Generator]  # Maps a purpose to this episode's generator.
    trajectory_duration_s: float = 0.0  # Trajectories are recorded up to this simulation time.


class TrafficManager:
    """Generates episodes deterministically from a seed, a stream and an episode number.

    `demands` has one entry per layout of `roads`; episode `n` uses layout `n % len(demands)`.
    `controller_shares[i]` is the relative share of vehicles that get controller `i`.
    """

    def __init__(
        self,
        roads: RoadMap,
        demands: Sequence[Demand],
        preference_rule: PreferenceRule,
        controller_shares: Sequence[float],
        seed: int,
    ) -> None:
        if (roads.timeout_s < roads.free_flow_s).any():
            raise InputError(
                f"scenario.time.timeout_s is {roads.scenario.time.timeout_s:g} s, but must cover "
                f"the longest free-flow travel time, {roads.free_flow_s.max():.1f} s"
            )
        self.preference_rule = preference_rule
        self.seed = seed
        self.demands = list(demands)
        max_vehicle_count = self.compute_max_vehicle_count()
        if max_vehicle_count > MAX_VEHICLES:
            raise InputError(
                f"an episode could have {max_vehicle_count:,} vehicles, and the limit is "
                f"{MAX_VEHICLES:,}; reduce the demand or scenario.time.arrivals_s"
            )
        self._roads = roads
        self._controller_probabilities = np.array(controller_shares) / sum(controller_shares)

    def copy_with_preference_rule(self, preference_rule: PreferenceRule) -> "TrafficManager":
        """Return a manager that generates the same vehicles with different preferences."""
        manager = copy.copy(self)
        manager.preference_rule = preference_rule
        return manager

    def compute_max_vehicle_count(self) -> int:
        """Return an upper bound on the number of vehicles in one episode."""
        return max(demand.compute_max_vehicle_count() for demand in self.demands)

    def generate_episode(self, stream: Stream, number: int, demand_share: float = 1.0) -> Episode:
        """Return episode `number` of `stream`; `demand_share` < 1 drops vehicles at random."""
        cycle, layout_index = divmod(number, len(self.demands))
        demand = self.demands[layout_index]
        # A random demand is seeded by `number`: with `cycle`, all layouts would share their draws.
        schedule_number = cycle if demand.get_fixed_schedules(stream) else number
        schedule = demand.generate_schedule(self.seed, stream, schedule_number)
        if demand_share < 1:
            rng = create_rng(self.seed, stream, number, THINNING_RNG)
            keep_mask = rng.random(len(schedule)) < demand_share
            schedule = Schedule.from_trips(
                compress(schedule.to_trips(), keep_mask),
                schedule.arrivals_s,
                compress(schedule.driver_types, keep_mask),
            )
        return self.build_episode(schedule, stream, number)

    def resolve_episode_count(
        self, stream: Stream, requested_count: int | None, min_vehicle_count: int
    ) -> int:
        """Return the number of episodes to run, capped so that no fixed schedule repeats.

        If `requested_count` is None, the count covers the whole recording of a replay, and
        otherwise at least `min_vehicle_count` vehicles.
        """
        fixed_counts = [
            len(schedules)
            for demand in self.demands
            if (schedules := demand.get_fixed_schedules(stream))
        ]
        max_count = min(fixed_counts) * len(self.demands) if fixed_counts else math.inf
        if self._roads.scenario.replay:
            requested_count = requested_count or int(max_count)
        if requested_count is not None:
            return int(min(requested_count, max_count))
        episode_count = vehicle_count = 0
        while vehicle_count < min_vehicle_count and episode_count < max_count:
            vehicle_count += len(self.generate_episode(stream, episode_count).vehicles)
            episode_count += 1
        return episode_count

    def build_episode(self, schedule: Schedule, stream: Stream, number: int) -> Episode:
        """Assign a path, deadline, controller and preference to each vehicle of `schedule`."""
        roads = self._roads
        step_s = roads.dynamics.step_s
        layout_index = number % len(self.demands)
        paths = self._find_paths(schedule, layout_index)
        deadlines_s = schedule.depart_s + roads.timeout_s[paths]

        vehicles = roads.create_vehicles(paths)
        vehicles["due_step"] = np.ceil(schedule.depart_s / step_s - _STEP_TOLERANCE)
        vehicles["deadline_step"] = deadlines_s / step_s + _STEP_TOLERANCE
        vehicles["entered_step"] = -1
        vehicles["driver_type"] = schedule.driver_types

        create_episode_rng = partial(create_rng, self.seed, stream, number)
        probabilities = self._controller_probabilities
        vehicles["controller"] = create_episode_rng(CONTROLLERS_RNG).choice(
            len(probabilities), len(paths), p=probabilities
        )
        vehicles["lot"] = create_episode_rng(UNIFORM_SAMPLE_RNG).random(len(paths))

        direction_by_arm = {arm.name: arm.direction for arm in roads.layouts[layout_index].arms}
        directions = [direction_by_arm[entry] for entry in schedule.entry]
        preferences, vehicles["group"] = self.preference_rule.assign_preferences(
            directions, create_episode_rng(PREFERENCES_RNG)
        )
        return Episode(number, layout_index, schedule, vehicles, preferences, create_episode_rng)

    def _find_paths(self, schedule: Schedule, layout_index: int) -> Ints:
        """Return each trip's index into `roads.paths`, in the path block of its vehicle type."""
        roads = self._roads
        layout = roads.layouts[layout_index]
        default_type = VehicleType.from_settings(roads.scenario.vehicle)
        arm_indices = {arm.name: index for index, arm in enumerate(layout.arms)}
        paths = []
        for trip in schedule.to_trips():
            key = arm_indices[trip.entry], arm_indices[trip.exit], trip.entry_lane, trip.exit_lane
            block = roads.blocks[layout_index, trip.vehicle_type or default_type]
            paths.append(block.paths[layout.path_index[key]])
        return np.array(paths, dtype=np.int64)
