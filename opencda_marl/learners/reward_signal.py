"""Converts a rollout's rewards into the rewards that a critic is trained on.

The objective under `team_mean` is the mean reward R / N of a world's N learning vehicles. Its
differential is (dR - (R / N) dN) / N, so a vehicle's training reward has three terms:

    its own reward + the team credit for its effect on R - the running mean of R / N

The last term is its effect on N: it counts towards N for each decision that it stays on the road.
The common factor 1 / N is omitted, because it changes no optimal action.
"""

import numpy as np
import torch
from torch import nn

from opencda_marl.config.learners import LearnerSettings
from opencda_marl.learners.networks.normalisation import RunningMean
from opencda_marl.learners.optimiser import Adam
from opencda_marl.learners.returns import get_next_values
from opencda_marl.learners.storage.rollout import PathTransitions, Rollout
from opencda_marl.learners.team_credit import TeamCredit
from opencda_marl.learners.types import Problem
from sim_bridge.arrays import Floats


class RewardSignal(nn.Module):
    """Adds the team term, scalarises rewards for a scalar critic, and applies `reward_scale`."""

    def __init__(self, problem: Problem, settings: LearnerSettings, denoise: bool = False) -> None:
        super().__init__()
        self._problem = problem
        self._settings = settings
        self.team_credit = TeamCredit(problem, settings, denoise) if problem.team_mean else None
        self.mean_reward = RunningMean(problem.objectives) if problem.team_mean else None

    def process_rollout(self, rollout: Rollout, optimiser: Adam) -> Floats:
        """Return (T, 2, value_dim) rewards: the vehicle's own, and the team term. Use their sum.

        Under `team_mean`, this trains the team credit's network with the learner's `optimiser`.
        """
        observations, scale = rollout.observations, self._settings.reward_scale
        own_rewards, team_terms = scale * rollout.own_rewards, scale * rollout.team_rewards
        if self.team_credit is not None and self.mean_reward is not None:
            self.mean_reward.update_mean(torch.tensor(own_rewards + team_terms))
            own_rewards *= observations.team_sizes[rollout.source, None]
            size_terms = self._compute_size_terms(self._compute_added_decisions(rollout))
            credits = self.team_credit.process_rollout(rollout, own_rewards + size_terms, optimiser)
            team_terms = credits + size_terms
        parts = np.stack([own_rewards, team_terms], axis=1)
        return self._scalarise_rewards(parts, observations.preferences[rollout.source])

    def process_path_rewards(self, paths: PathTransitions) -> Floats:
        """Return the (m, value_dim) discounted reward sums over each vehicle's wait to enter."""
        gamma, options = self._settings.gamma, paths.options
        rewards = self._settings.reward_scale * paths.reward_shares[:, 0]
        if self._problem.team_mean:
            wait_sums = (1 - gamma**paths.wait_decisions) / (1 - gamma)
            rewards = rewards * options.team_sizes[:, None] + self._compute_size_terms(wait_sums)
        return self._scalarise_rewards(rewards[:, None], options.preferences)[:, 0]

    def _compute_added_decisions(self, rollout: Rollout) -> Floats:
        """Return (T,): by how much a transition lengthens the trip's discounted duration.

        This is 1 for each decision, shaped with the free-flow duration as the potential. It has the
        same optimal policy, and leaves the free-flow value exact, because it is 0 at free flow.
        """
        gamma = self._settings.gamma
        durations = (1 - gamma**rollout.observations.decisions_left) / (1 - gamma)
        return 1 + gamma * get_next_values(durations, rollout.successor) - durations[rollout.source]

    def _compute_size_terms(self, decision_counts: Floats) -> Floats:
        """Return (n, K): the effect on the team mean of adding to N for `decision_counts`."""
        if self.mean_reward is None or not self._problem.centre_team_share:
            return np.zeros((len(decision_counts), self._problem.objectives))
        return -decision_counts[:, None] * self.mean_reward.mean.cpu().numpy()

    def _scalarise_rewards(self, parts: Floats, preferences: Floats) -> Floats:
        """Convert (n, part_count, K) `parts` to (n, part_count, value_dim)."""
        if not self._problem.vector_rewards:
            parts = parts @ preferences[:, :, None]
        return parts.astype(np.float32)
