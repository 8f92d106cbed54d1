"""The observation encoder that the actor and the critic share."""

import torch
from torch import Tensor, nn

from opencda_marl.api.observations import CONTEXT_ENCODERS
from opencda_marl.api.registry import load_implementation
from opencda_marl.learners.types import Problem, Views


class Encoder(nn.Module):
    """Concatenates a vehicle's state with a fixed-size encoding of its context rows."""

    def __init__(self, problem: Problem, hidden_dim: int) -> None:
        super().__init__()
        context_encoder_class = load_implementation(CONTEXT_ENCODERS[problem.context_encoder])
        self.context = context_encoder_class(problem.context_dim, hidden_dim)
        self.output_dim = problem.state_dim + hidden_dim

    def forward(self, views: Views) -> Tensor:
        """Return (n, output_dim) features."""
        return torch.cat([views.state, self.context(views.context, views.lengths)], dim=1)
