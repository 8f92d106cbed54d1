"""Runs validation or evaluation episodes on the workers."""

import math
from collections import deque
from collections.abc import Iterator

import numpy as np

from opencda_marl.config.schema import Profile
from opencda_marl.evaluation.replay import get_trajectory_duration_s
from opencda_marl.learners.contract import Policy
from opencda_marl.parallel.pool import PendingCall, WorkerPool
from opencda_marl.rollout.collector import Collector, export_weights
from sim_bridge.simulation.records import EpisodeRecord
from sim_bridge.traffic.preferences import PreferenceRule
from sim_bridge.traffic.schedule import Stream

# Episodes that share a simulation and a policy batch. The batches do not depend on the number of
# workers, so neither do the results.
_EPISODES_PER_BATCH = 12


def split_into_batches(profile: Profile, episode_count: int) -> list[list[int]]:
    """Return the episode numbers of each batch. The batch sizes differ by at most one."""
    max_size = 1 if profile.has_one_world_per_worker else _EPISODES_PER_BATCH
    batches = np.array_split(np.arange(episode_count), math.ceil(episode_count / max_size))
    return [batch.tolist() for batch in batches]


class EpisodeRunner:
    """Distributes batches of episodes over the workers of `pool`, in round-robin order."""

    def __init__(self, profile: Profile, pool: WorkerPool[Collector]) -> None:
        self._profile = profile
        self._pool = pool

    def count_episodes(self, stream: Stream) -> int:
        """Return the number of episodes in one validation or one evaluation."""
        evaluation = self._profile.evaluation
        if stream == Stream.EVALUATION:
            requested_count = evaluation.episodes
        else:
            requested_count = self._profile.training.validation_episodes
        return self._pool.run_call(
            0, Collector.count_episodes, stream, requested_count, evaluation.vehicles
        )

    def run_episodes(
        self,
        policy: Policy,
        stream: Stream,
        episode_count: int,
        save_trajectories: bool = False,
        preferences: PreferenceRule | None = None,
    ) -> Iterator[EpisodeRecord]:
        """Yield the records of the first `episode_count` episodes of `stream`, in order.

        `preferences` replaces the profile's preference rule, and disables trajectory recording.
        """
        pool = self._pool
        weights = export_weights(policy)
        pending_calls: deque[PendingCall[list[EpisodeRecord]]] = deque()
        for index, episode_numbers in enumerate(split_into_batches(self._profile, episode_count)):
            records = pool.wait_for_result(pending_calls.popleft()) if index >= pool.size else []
            durations_s = {
                number: 0.0
                if preferences
                else get_trajectory_duration_s(stream, number, save_trajectories)
                for number in episode_numbers
            }
            worker_index = index % pool.size
            pending_calls.append(
                pool.submit_call(
                    worker_index, Collector.run_episodes, weights, stream, durations_s, preferences
                )
            )
            yield from records  # After the submission, so that the worker is not idle meanwhile.
        for call in pending_calls:
            yield from pool.wait_for_result(call)
