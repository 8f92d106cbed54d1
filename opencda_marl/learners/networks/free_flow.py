"""The closed-form value of a trip without traffic, which critics add to their output."""

import torch
from torch import Tensor, nn

from opencda_marl.config.learners import LearnerSettings
from opencda_marl.learners.types import Problem, Views


class FreeFlowValue(nn.Module):
    """The return of a vehicle that drives at full throttle on an empty road.

        V_free = gamma^d r_arrival + (1 - gamma^d) r_decision / (1 - gamma),    d = decisions_left

    Along a trip it varies by about 100 times the effect of one action. A critic that adds it learns
    only the residual caused by traffic, and values standing still as a loss from the first update.
    """

    limit_values: Tensor

    def __init__(self, problem: Problem, settings: LearnerSettings) -> None:
        super().__init__()
        self._gamma = settings.gamma
        self._vector_rewards = problem.vector_rewards
        zeros = (0.0,) * problem.objectives
        arrival_value = torch.tensor(problem.arrival_reward or zeros)
        never_arriving_value = torch.tensor(problem.decision_reward or zeros) / (1 - settings.gamma)
        limit_values = settings.reward_scale * torch.stack([arrival_value, never_arriving_value])
        self.register_buffer("limit_values", limit_values, persistent=False)

    def forward(self, views: Views) -> Tensor:
        """Return (n, value_dim) values."""
        arrival_value, never_arriving_value = self.limit_values
        arrival_discounts = self._gamma ** views.decisions_left[:, None]
        values = never_arriving_value.lerp(arrival_value, arrival_discounts)
        if self._vector_rewards:
            return values
        return (values * views.preferences).sum(dim=1, keepdim=True)
