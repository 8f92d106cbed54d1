"""PPO's state-value network."""

import torch
from torch import Tensor, nn

from opencda_marl.config.learners import PpoSettings
from opencda_marl.learners.networks.conditioning import Trunk
from opencda_marl.learners.networks.frame_encoder import FrameEncoder
from opencda_marl.learners.networks.layers import create_mlp
from opencda_marl.learners.networks.normalisation import ValueNormaliser
from opencda_marl.learners.networks.paths import get_candidate_input_dim
from opencda_marl.learners.storage.frames import FrameLinks
from opencda_marl.learners.types import PathCandidates, Problem, Views


class ValueNetwork(nn.Module):
    """Predicts normalised returns. A centralised critic also reads the frame's other rows.

    Output 0 is the return scalarised by the raw preference. A vector critic appends the return of
    each objective.
    """

    def __init__(self, problem: Problem, feature_dim: int, settings: PpoSettings) -> None:
        super().__init__()
        self._has_preference_input = problem.critic_preference_dim > 0
        input_dim = feature_dim + problem.critic_preference_dim
        is_centralised = settings.has_centralised_critic
        output_dim = 1 + problem.objectives if problem.vector_rewards else 1
        trunk_input_dim = input_dim + is_centralised * FrameEncoder.output_dim
        self.trunk = Trunk(trunk_input_dim, problem.objectives, settings, is_actor=False)
        self.own = nn.Linear(settings.hidden_dim, output_dim)
        self.frame_encoder = (
            FrameEncoder(input_dim, problem.context_dim) if is_centralised else None
        )
        self.normaliser = ValueNormaliser(output_dim, settings.value_normalisation)
        if problem.learns_paths:
            path_input_dim = get_candidate_input_dim(problem.objectives)
            self.of_paths = create_mlp(path_input_dim, settings.hidden_dim, 1)

    def forward(self, features: Tensor, views: Views, links: FrameLinks | None) -> Tensor:
        """Return (n, output_dim) normalised predictions. A local critic ignores `links`."""
        inputs = features
        if self._has_preference_input:
            inputs = torch.cat([inputs, views.preferences], dim=1)
        if self.frame_encoder is not None:
            inputs = torch.cat([inputs, self.frame_encoder(inputs, views.context, links)], dim=1)
        hidden, _ = self.trunk(inputs, views.preferences)
        return self.own(hidden)

    def predict_path_values(self, candidates: PathCandidates) -> Tensor:
        """Return the (n, 1) scalarised values before the path is chosen, without normalisation."""
        return candidates.compute_masked_mean(self.of_paths(candidates.build_inputs()))
