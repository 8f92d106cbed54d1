"""The twin Q-networks of SAC and TD3, which output the coefficients of a quadratic in the action.

    Q(s, a) = c0(s) + c1(s) a + c2(s) a^2

One decision changes a vehicle's speed only slightly, so Q is smooth in the action, and the action's
effect is small relative to the state value. The polynomial's action gradient is much less noisy
than that of a network with the action as an input, and one forward pass serves both the replayed
action and the actor's new action.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from opencda_marl.config.learners import OffPolicySettings
from opencda_marl.learners.networks.frame_encoder import FrameEncoder
from opencda_marl.learners.networks.free_flow import FreeFlowValue
from opencda_marl.learners.networks.layers import MlpEnsemble
from opencda_marl.learners.storage.frames import FrameLinks
from opencda_marl.learners.types import Problem, Views

# Factors on the network outputs for (c0, c1, c2). The true action terms are small, and a small
# factor reduces the noise that Adam's steps add to them.
_COEFFICIENT_SCALES = (1.0, 0.25, 0.125)


class TwinCritic(nn.Module):
    """A centralised critic also reads the features and the actions of the frame's other rows."""

    scales: Tensor

    def __init__(self, problem: Problem, feature_dim: int, settings: OffPolicySettings) -> None:
        super().__init__()
        self._has_preference_input = problem.critic_preference_dim > 0
        input_dim = feature_dim + problem.critic_preference_dim
        is_centralised = settings.has_centralised_critic
        output_dim = len(_COEFFICIENT_SCALES) * problem.value_dim
        twin_input_dim = input_dim + is_centralised * FrameEncoder.output_dim
        layer_dims = [twin_input_dim, settings.hidden_dim, settings.hidden_dim, output_dim]
        self.twins = MlpEnsemble(2, layer_dims, settings.critic_layer_norm)
        self.frame_encoder = (
            FrameEncoder(input_dim + 1, problem.context_dim) if is_centralised else None
        )
        self.free_flow_value = FreeFlowValue(problem, settings)
        self.register_buffer("scales", torch.tensor(_COEFFICIENT_SCALES)[:, None])

    def forward(
        self, features: Tensor, views: Views, actions: Tensor, links: FrameLinks | None
    ) -> Tensor:
        """Return the (2, n, 3, value_dim) coefficients of both twins, by increasing degree.

        A row's coefficients depend on the (n, 1) `actions` of other rows only. A local critic
        ignores `actions` and `links`.
        """
        inputs = features
        if self._has_preference_input:
            inputs = torch.cat([inputs, views.preferences], dim=1)
        if self.frame_encoder is not None:
            summaries = self.frame_encoder(torch.cat([inputs, actions], 1), views.context, links)
            inputs = torch.cat([inputs, summaries], dim=1)
        residuals = self.twins(inputs).unflatten(2, (len(self.scales), -1))
        baseline = functional.pad(self.free_flow_value(views)[:, None], (0, 0, 0, 2))
        return torch.addcmul(baseline, residuals, self.scales)


def evaluate_q(coefficients: Tensor, actions: Tensor) -> Tensor:
    """Return both twins' Q, (2, n, value_dim), at the (n, 1) `actions`."""
    constant, linear, quadratic = coefficients.unbind(dim=2)
    return torch.addcmul(constant, torch.addcmul(linear, quadratic, actions), actions)


def select_min_twin(twin_values: Tensor, objective_weights: Tensor | None = None) -> Tensor:
    """Reduce (2, ..., value_dim) `twin_values` to (..., value_dim) for clipped double Q-learning.

    For vector values, select the entire vector of the twin whose dot product with
    `objective_weights` is lower. Without weights, return the element-wise minimum.
    """
    first, second = twin_values.unbind()
    if objective_weights is None:
        return torch.minimum(first, second)
    difference = ((first - second).detach() * objective_weights.detach()).sum(dim=-1, keepdim=True)
    return torch.where(difference <= 0, first, second)
