"""Computes reward vectors from weighted components, and splits a team's mean reward.

Shapes use n for the number of vehicles, C for components and K for objectives.
"""

import math
from collections.abc import Mapping, Sequence

import numpy as np
from numba import njit

from sim_bridge.arrays import Floats, Ints
from sim_bridge.errors import RunError
from sim_bridge.rewards.components import Happenings, RewardComponent


class RewardModel:
    """The reward of an objective is the weighted sum of the components that it lists.

    Only the components named in `weights` are evaluated.
    """

    def __init__(
        self,
        components: Mapping[str, RewardComponent],
        weights: Mapping[str, float],
        objectives: Mapping[str, Sequence[str]],
    ) -> None:
        self.component_names = list(weights)
        self.objective_names = list(objectives)
        self._components = [components[name] for name in weights]
        self._weights = np.array(list(weights.values()), dtype=np.float64)
        # (C, K): 1 where the component belongs to the objective.
        self._membership = np.array(
            [[name in members for members in objectives.values()] for name in weights], dtype=float
        )

    def compute_rewards(self, events: Happenings, returns: Floats, rows: Ints) -> Floats:
        """Return the (n, K) rewards, and add the (n, C) weighted components to `returns[rows]`."""
        values = np.empty((len(self._components), len(rows)))
        for index, component in enumerate(self._components):
            values[index] = component(events)
        rewards, invalid_index = _apply_weights(
            values, self._weights, self._membership, returns, rows
        )
        if invalid_index >= 0:
            raise RunError(
                f"the reward component '{self.component_names[invalid_index]}' returned NaN or "
                "infinity; expected a finite value for each vehicle"
            )
        return rewards

    def predict_rewards(self, events: Happenings) -> Floats:
        """Return the (n, K) rewards of hypothetical `events`, without updating any return."""
        vehicle_count = len(events.vehicles)
        unused_returns = np.zeros((vehicle_count, len(self._weights)))
        return self.compute_rewards(events, unused_returns, np.arange(vehicle_count))

    def sum_into_objectives(self, weighted_components: Floats) -> Floats:
        """Return the (n, K) objective values of (n, C) `weighted_components`."""
        return weighted_components @ self._membership


@njit(cache=True)
def _apply_weights(
    values: Floats, weights: Floats, membership: Floats, returns: Floats, rows: Ints
) -> tuple[Floats, int]:
    """Return the (n, K) rewards of (C, n) `values`, and add to `returns[rows]`.

    The second result is the index of the first component with a non-finite value, or -1.
    """
    rewards = np.zeros((len(rows), membership.shape[1]))
    for component, weight in enumerate(weights):
        for i, row in enumerate(rows):
            if not math.isfinite(values[component, i]):
                return rewards, component
            reward = weight * values[component, i]
            returns[row, component] += reward
            for objective in range(membership.shape[1]):
                rewards[i, objective] += membership[component, objective] * reward
    return rewards, -1


@njit(cache=True)
def split_team_rewards(rewards: Floats, worlds: Ints) -> tuple[Floats, Floats]:
    """Return each vehicle's own and its teammates' contribution to its world's mean reward.

    `rewards` and both results have shape (n, K), and the two results sum to the mean.
    """
    team_sizes = np.bincount(worlds)
    team_means = np.zeros((len(team_sizes), rewards.shape[1]))
    ego_shares, teammate_shares = np.empty_like(rewards), np.empty_like(rewards)
    for i, objective in np.ndindex(rewards.shape):
        ego_shares[i, objective] = rewards[i, objective] / team_sizes[worlds[i]]
        team_means[worlds[i], objective] += ego_shares[i, objective]
    for i, objective in np.ndindex(rewards.shape):
        teammate_shares[i, objective] = team_means[worlds[i], objective] - ego_shares[i, objective]
    return ego_shares, teammate_shares
