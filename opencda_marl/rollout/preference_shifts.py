"""Averages each vehicle's effective preference over an evaluation episode.

The effective preference is the raw preference after the policy's shift head has adjusted it, or
the one that its planner has chosen.
"""

from dataclasses import replace

import numpy as np
import torch

from opencda_marl.learners.contract import Policy, Views
from sim_bridge.arrays import Floats
from sim_bridge.simulation.records import EpisodeRecord
from sim_bridge.types import Observation


class EffectivePreferenceTracker:
    """Requires a new bridge, whose vehicle ids are 0 to `vehicle_count - 1` in world order."""

    def __init__(self, policy: Policy, vehicle_count: int) -> None:
        self._policy = policy
        self._decision_counts = np.zeros((vehicle_count, 1))
        self._preference_sums: Floats | None = None  # (vehicle_count, K), once K is known.
        self._has_shift_head = True

    def add_observation(self, observation: Observation, planned: Floats | None = None) -> None:
        """`planned` holds the (n, K) preferences that the policy's planner chose, if it has one."""
        if len(observation.ids) == 0:
            return
        preferences = self._compute_shifted_preferences(observation) if planned is None else planned
        if preferences is None:
            return
        if self._preference_sums is None:
            self._preference_sums = np.zeros((len(self._decision_counts), preferences.shape[1]))
        self._preference_sums[observation.ids] += preferences
        self._decision_counts[observation.ids] += 1

    @torch.inference_mode()
    def _compute_shifted_preferences(self, observation: Observation) -> Floats | None:
        if not self._has_shift_head:
            return None
        views = Views.from_observation(observation)
        preferences = self._policy.compute_effective_preferences(views)
        self._has_shift_head = preferences is not None
        return None if preferences is None else preferences.numpy()

    def attach_mean_preferences(self, records: list[EpisodeRecord]) -> list[EpisodeRecord]:
        """Return `records`, which are in world order, with `effective_preferences` set.

        The mean is NaN for a vehicle that the policy never controlled.
        """
        if self._preference_sums is None:
            return records
        counts = self._decision_counts
        means = self._preference_sums / np.where(counts > 0, counts, np.nan)
        split_indices = np.cumsum([len(record.outcome) for record in records[:-1]], dtype=int)
        return [
            replace(record, effective_preferences=world_means)
            for record, world_means in zip(records, np.split(means, split_indices), strict=True)
        ]
