"""The problem description and the tensor batches that networks, storage and learners share."""

from dataclasses import dataclass, field
from typing import NamedTuple

import torch
from torch import Tensor

from sim_bridge.types import Observation, PathOptions

Tensors = dict[str, Tensor]


@dataclass(frozen=True)
class Problem:
    """The input dimensions and the reward structure that a learner is built for."""

    state_dim: int
    context_dim: int  # The number of features in one neighbour's context row.
    objectives: int  # K, the number of objectives.
    vector_rewards: bool = False  # If False, the preference scalarises rewards before learning.
    team_mean: bool = False  # True for the `team_mean` aggregation, False for `per_agent`.
    centre_team_share: bool = True
    learns_paths: bool = False
    learns_precedence: bool = field(default=False, kw_only=True)
    context_encoder: str = "lstm"
    device: str = "cpu"
    arrival_reward: tuple[float, ...] = ()  # By objective: the reward for reaching the goal.
    decision_reward: tuple[float, ...] = ()  # By objective: the time penalty of one decision.
    preference_in_state: bool = True
    action_dim: int = 1  # Only PPO supports more. Its actions then have shape (n, action_dim).
    # The bias of an untrained actor's output. Braking is stronger than accelerating, so a speed
    # action of zero would decelerate.
    initial_action: float = 0.8

    @property
    def critic_preference_dim(self) -> int:
        """The number of extra critic inputs: K if the state lacks the preference, else 0."""
        return 0 if self.preference_in_state else self.objectives

    @property
    def value_dim(self) -> int:
        """The length of a value: K for a vector critic, else 1."""
        return self.objectives if self.vector_rewards else 1


class Views(NamedTuple):
    """A batch of observations as tensors. `Observation` documents the fields."""

    state: Tensor
    context: Tensor
    lengths: Tensor
    preferences: Tensor
    groups: Tensor
    team_sizes: Tensor
    decisions_left: Tensor

    @classmethod
    def from_observation(cls, observation: Observation, device: str = "cpu") -> "Views":
        arrays = (getattr(observation, name) for name in cls._fields)
        return cls(*(torch.tensor(array, device=device) for array in arrays))

    def select_rows(self, indices: Tensor) -> "Views":
        return Views(*(column.index_select(0, indices) for column in self))


class PathCandidates(NamedTuple):
    """A batch of path options as tensors. `PathOptions` documents the fields."""

    features: Tensor
    mask: Tensor
    preferences: Tensor
    team_sizes: Tensor

    @classmethod
    def from_options(cls, options: PathOptions, device: str = "cpu") -> "PathCandidates":
        arrays = (getattr(options, name) for name in cls._fields)
        return cls(*(torch.tensor(array, device=device) for array in arrays))

    def select_rows(self, indices: Tensor) -> "PathCandidates":
        return PathCandidates(*(column[indices] for column in self))

    def build_inputs(self, *extra_inputs: Tensor) -> Tensor:
        """Return (n, candidate_count, input_dim) inputs for a candidate network.

        Each candidate's features are followed by the vehicle's preference and by its row of each
        (n, D) tensor in `extra_inputs`.
        """
        candidate_count = self.mask.shape[1]
        vehicle_inputs = torch.cat([self.preferences, *extra_inputs], dim=1)[:, None]
        return torch.cat([self.features, vehicle_inputs.expand(-1, candidate_count, -1)], dim=2)

    def compute_masked_mean(self, values: Tensor) -> Tensor:
        """Return the (n, D) mean of (n, candidate_count, D) `values` over the valid candidates."""
        mask = self.mask[:, :, None]
        return (values * mask).sum(dim=1) / mask.sum(dim=1)
