"""A learner that groups a rollout's rows by neighbourhood, and by world and step.

It is PPO with a reward that includes the mean reward of a vehicle's neighbours and of its world.

python scripts/run.py --profile examples/shared_reward.yaml
"""

from dataclasses import replace

import numpy as np
from pydantic import Field

from opencda_marl.api.learners import LEARNERS
from opencda_marl.config.learners import PpoSettings
from opencda_marl.learners.ppo import Ppo
from opencda_marl.learners.storage.rollout import Rollout
from sim_bridge.arrays import Floats
from sim_bridge.types import NO_ROW


class SharedRewardSettings(PpoSettings):
    neighbour_weight: float = Field(0.2, ge=0, description="Weight of the neighbours' mean reward")
    world_weight: float = Field(0.1, ge=0, description="Weight of the world's mean reward")


def compute_neighbour_means(rollout: Rollout) -> Floats:
    """Return (T, K): the mean reward of each transition's neighbours, or 0 if it has none."""
    observations = rollout.observations
    rewards_by_row = np.zeros(observations.preferences.shape)
    rewards_by_row[rollout.source] = rollout.own_rewards
    neighbour_rows = observations.neighbour_rows[rollout.source]
    is_valid = (neighbour_rows != NO_ROW)[:, :, None]
    sums = (rewards_by_row[neighbour_rows] * is_valid).sum(axis=1)
    return sums / np.maximum(is_valid.sum(axis=1), 1)


def compute_world_means(rollout: Rollout) -> Floats:
    """Return (T, K): the mean reward of all transitions with the same world and step."""
    observations = rollout.observations
    keys = np.column_stack([observations.worlds, observations.steps])[rollout.source]
    _, groups, sizes = np.unique(keys, axis=0, return_inverse=True, return_counts=True)
    sums = np.zeros((len(sizes), rollout.own_rewards.shape[1]))
    np.add.at(sums, groups, rollout.own_rewards)
    return (sums / sizes[:, None])[groups]


class SharedRewardPpo(Ppo):
    def learn(self, rollout: Rollout, progress: float) -> dict[str, float]:
        rewards = (
            rollout.own_rewards
            + self.settings.neighbour_weight * compute_neighbour_means(rollout)
            + self.settings.world_weight * compute_world_means(rollout)
        )
        return super().learn(replace(rollout, own_rewards=rewards), progress)


LEARNERS.register(
    "shared_reward_ppo",
    replace(LEARNERS["mappo"], implementation=SharedRewardPpo, settings=SharedRewardSettings),
)
