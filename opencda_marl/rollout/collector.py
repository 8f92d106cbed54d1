"""The object in a worker process: it runs a copy of the policy in that worker's worlds."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from opencda_marl.config.loader import load_profile_dict
from opencda_marl.learners.contract import Policy
from opencda_marl.learners.factory import build_policy, seed_torch
from opencda_marl.learners.process_setup import configure_torch_process
from opencda_marl.learners.storage.rollout import Extra, Rollout
from opencda_marl.rollout.assembly import build_shaping_model, open_simulation
from opencda_marl.rollout.builder import RolloutBuilder
from opencda_marl.rollout.deadlock_exploration import DeadlockExploration
from opencda_marl.rollout.decisions import compute_decisions
from opencda_marl.rollout.preference_shifts import EffectivePreferenceTracker
from sim_bridge.arrays import Floats, Ints
from sim_bridge.simulation.bridge import Bridge
from sim_bridge.simulation.records import EpisodeRecord
from sim_bridge.traffic.manager import Episode
from sim_bridge.traffic.preferences import PreferenceRule
from sim_bridge.traffic.schedule import Stream
from sim_bridge.types import PathOptions
from sim_bridge.vehicles import Status

Weights = dict[str, Floats]

_EXPLORATION_SEED_KEY = 1


def export_weights(policy: Policy) -> Weights:
    """Return the policy's `state_dict` as arrays, which pickle without shared memory."""
    return {key: value.cpu().numpy() for key, value in policy.state_dict().items()}


@dataclass(frozen=True)
class CollectionResult:
    rollout: Rollout | None  # None if no learning vehicle acted.
    episodes: list[EpisodeRecord]  # Those that finished during the collection.
    vehicle_seconds: float
    is_idle: bool  # Whether no episode is running any more.


class Collector:
    def __init__(self, profile_data: dict[str, Any], worker: int) -> None:
        configure_torch_process()
        self._profile = load_profile_dict(profile_data)
        self._policy = build_policy(self._profile)
        self._task, self._traffic, self._backend = open_simulation(self._profile, worker)

    def describe_simulator(self) -> dict[str, Any]:
        return self._backend.get_metadata()

    def count_episodes(self, stream: Stream, requested_count: int | None, min_vehicles: int) -> int:
        return self._traffic.resolve_episode_count(stream, requested_count, min_vehicles)

    def run_episodes(
        self,
        weights: Weights,
        stream: Stream,
        trajectory_durations_s: dict[int, float],
        preferences: PreferenceRule | None,
    ) -> list[EpisodeRecord]:
        """Run one episode for each key of `trajectory_durations_s`, without exploration.

        `preferences` replaces the profile's preference rule.
        """
        self._load_weights(weights)
        traffic = (
            self._traffic.copy_with_preference_rule(preferences) if preferences else self._traffic
        )
        episodes = [
            replace(traffic.generate_episode(stream, number), trajectory_duration_s=duration_s)
            for number, duration_s in trajectory_durations_s.items()
        ]
        bridge = Bridge(self._task, self._backend, episodes, self._select_greedy_paths)
        tracker = EffectivePreferenceTracker(self._policy, len(bridge.table.vehicles))
        records: dict[int, EpisodeRecord] = {}
        while bridge.episodes:
            actions, _, extras, scores, requests = compute_decisions(
                self._policy, bridge, explore=False
            )
            tracker.add_observation(bridge.observation, extras.get(Extra.PLANNED_PREFERENCES))
            records |= bridge.step(actions, scores, requests).finished_episodes
        return tracker.attach_mean_preferences([records[world] for world in sorted(records)])

    def start_training_episodes(
        self, weights: Weights, numbers: list[int], world_count: int, decision_count: int
    ) -> None:
        """Start a world for each episode in `numbers`, at decision `decision_count` of the run.

        `world_count` counts the worlds of all workers. Episode n runs in world `n % world_count`.
        """
        self._load_weights(weights)
        seed_torch(self._profile.seed, _EXPLORATION_SEED_KEY, decision_count, numbers[0])
        marl = self._profile.MARL
        self._world_count = world_count
        self._global_worlds = np.array(numbers) % world_count
        self._builder = RolloutBuilder(
            marl.effective_reward_aggregation == "team_mean", marl.learner_settings.gamma
        )
        self._deadlock_exploration = (
            DeadlockExploration(marl.deadlock_exploration_rate)
            if marl.deadlock_exploration_rate
            else None
        )
        demand_share = self._profile.training.compute_demand_share(decision_count)
        episodes = [
            self._traffic.generate_episode(Stream.TRAINING, number, demand_share)
            for number in numbers
        ]
        task = replace(self._task, shaping=build_shaping_model(self._profile))
        self._bridge = Bridge(
            task, self._backend, episodes, self._sample_paths, self._get_next_episode
        )

    def collect_rollout(
        self, weights: Weights, min_decisions: int, demand_share: float | None
    ) -> CollectionResult:
        """Explore for at least `min_decisions` decisions, or until the last episode has finished.

        New episodes get the fraction `demand_share` of the demand. If it is None, none is started.
        """
        self._load_weights(weights)
        self._demand_share = demand_share
        bridge, builder = self._bridge, self._builder
        start_vehicle_seconds = bridge.vehicle_seconds
        episodes: list[EpisodeRecord] = []
        while bridge.episodes and (
            builder.decision_count < min_decisions or not builder.transition_count
        ):
            observation = bridge.observation
            actions, log_probs, extras, scores, requests = compute_decisions(
                self._policy, bridge, explore=True
            )
            if self._deadlock_exploration:
                actions = self._deadlock_exploration.override_actions(observation, actions)
            result = bridge.step(actions, scores, requests)
            builder.add_step(observation, actions, log_probs, result, extras)
            episodes += result.finished_episodes.values()
        return CollectionResult(
            rollout=self._pop_rollout() if builder.transition_count else None,
            episodes=episodes,
            vehicle_seconds=bridge.vehicle_seconds - start_vehicle_seconds,
            is_idle=not bridge.episodes,
        )

    def capture_snapshot(self) -> Floats:
        """Return the vehicles on the road in the first training world of the first junction.

        A row holds x, y, the heading in degrees, the length, the width and then the preference.
        """
        episodes, all_vehicles = self._bridge.episodes, self._bridge.table.vehicles
        worlds = [world for world, episode in episodes.items() if episode.layout_index == 0]
        if not worlds:
            return np.zeros((0, 0))
        world = min(worlds)
        vehicles = all_vehicles[all_vehicles["world"] == world]
        pose = vehicles["x"], vehicles["y"], np.degrees(vehicles["heading_rad"])
        size = vehicles["length_m"], vehicles["width_m"]
        rows = np.column_stack([*pose, *size, episodes[world].preferences])
        return rows[vehicles["status"] == Status.DRIVING.value]

    def close(self) -> None:
        self._backend.close()

    def _pop_rollout(self) -> Rollout:
        """Renumber the worlds, so that they stay distinct when workers' rollouts are merged."""
        rollout = self._builder.pop_rollout(self._bridge.observation)
        worlds = self._global_worlds[rollout.observations.worlds]
        return replace(rollout, observations=rollout.observations._replace(worlds=worlds))

    def _get_next_episode(self, finished: EpisodeRecord) -> Episode | None:
        if self._demand_share is None:
            return None
        number = finished.number + self._world_count
        return self._traffic.generate_episode(Stream.TRAINING, number, self._demand_share)

    def _sample_paths(self, options: PathOptions) -> Ints:
        choices, log_probs = self._policy.choose_paths(options, explore=True)
        self._builder.add_path_choices(options, choices, log_probs)
        return choices

    def _select_greedy_paths(self, options: PathOptions) -> Ints:
        choices, _ = self._policy.choose_paths(options, explore=False)
        return choices

    def _load_weights(self, weights: Weights) -> None:
        tensors = {key: torch.from_numpy(array) for key, array in weights.items()}
        self._policy.load_state_dict(tensors)
