"""Discrete SAC for the path action: one Q-value for each candidate, and a separate temperature."""

import math

import torch
from torch import Tensor, nn

from opencda_marl.config.learners import SacSettings
from opencda_marl.learners.networks.critics import select_min_twin
from opencda_marl.learners.networks.layers import MlpEnsemble
from opencda_marl.learners.networks.paths import (
    PathHead,
    compute_entropy,
    get_candidate_input_dim,
)
from opencda_marl.learners.storage.replay import PathBatch
from opencda_marl.learners.types import Problem, Tensors


class PathCritic(nn.Module):
    """Twin Q-networks and the temperature for the path action.

    There is no target network, because a path transition always bootstraps from the speed critic.
    """

    def __init__(self, problem: Problem, settings: SacSettings) -> None:
        super().__init__()
        self._vector_rewards = problem.vector_rewards
        self._settings = settings
        input_dim = get_candidate_input_dim(problem.objectives)
        hidden_dim = settings.hidden_dim
        layer_dims = [input_dim, hidden_dim, hidden_dim, problem.value_dim]
        self.twins = MlpEnsemble(2, layer_dims, settings.critic_layer_norm)
        log_alpha = torch.tensor(math.log(settings.path_alpha))
        self.log_alpha = nn.Parameter(log_alpha, requires_grad=settings.auto_entropy_tuning)

    def compute_loss(
        self,
        path_head: PathHead,
        batch: PathBatch,
        targets: Tensor,
        metrics: Tensors | None,
    ) -> Tensor:
        """Return the sum of the critic, actor (`path_head`) and temperature losses."""
        candidates = batch.candidates
        critic_loss, q_values = self._evaluate_critic(batch, targets)

        # Actor: maximise J = sum_c pi(c) Q(s, c) + alpha H(pi), over the candidates c.
        log_probs = path_head(candidates)
        entropy = compute_entropy(log_probs)
        expected_q = (log_probs.exp() * q_values).sum(dim=1)
        objective = expected_q + self.log_alpha.detach().exp() * entropy
        actor_loss = -objective.mean()

        # Temperature: the target is a fraction of the entropy of a uniform choice.
        target_entropy = self._settings.path_entropy_share * candidates.mask.sum(dim=1).log()
        alpha_loss = self.log_alpha * (entropy.detach() - target_entropy).mean()

        if metrics is not None:
            metrics["Loss/path_critic"] = critic_loss
            metrics["Loss/path_actor"] = actor_loss
            metrics["SAC/path_alpha"] = self.log_alpha.exp()
            metrics["SAC/path_entropy"] = entropy.mean()
        return critic_loss + actor_loss + alpha_loss

    def _evaluate_critic(self, batch: PathBatch, targets: Tensor) -> tuple[Tensor, Tensor]:
        """Return the critic loss, and detached scalar (B, candidate_count) Q-values."""
        candidates, choices = batch.candidates, batch.choices
        rows = torch.arange(len(choices), device=choices.device)
        inputs = candidates.build_inputs().flatten(0, 1)
        twin_values = self.twins(inputs).unflatten(1, candidates.mask.shape)
        loss = (twin_values[:, rows, choices] - targets).square().sum() / len(choices)

        objective_weights = candidates.preferences[:, None] if self._vector_rewards else None
        q_values = select_min_twin(twin_values.detach(), objective_weights)
        if objective_weights is not None:
            q_values = objective_weights * q_values
        return loss, q_values.sum(dim=2)
