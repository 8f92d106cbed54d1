"""Double, duelling DQN over `speed_actions` evenly spaced speed actions.

Q(s, a) = V_free(s) + V(s) + A(s, a)
"""

import torch
from torch import Tensor

from opencda_marl.config.learners import DqnSettings
from opencda_marl.learners.networks.free_flow import FreeFlowValue
from opencda_marl.learners.networks.layers import MlpEnsemble, create_output_layer
from opencda_marl.learners.off_policy import (
    EpsilonGreedyPolicy,
    OffPolicyLearner,
    compute_critic_loss,
    compute_td_targets,
)
from opencda_marl.learners.storage.replay import Batch
from opencda_marl.learners.types import Problem, Tensors, Views

# The true advantages are small, and a small factor on the network's output reduces the noise that
# Adam's steps add to them.
_ADVANTAGE_SCALE = 0.1
# The initial output for action a is about this times a, so an untrained policy accelerates.
_INITIAL_OUTPUT_SLOPE = 0.1


class DqnPolicy(EpsilonGreedyPolicy):
    """An epsilon-greedy policy over the discrete speed actions."""

    levels: Tensor  # (action_count,): the speed action of each action index.

    def __init__(self, problem: Problem, settings: DqnSettings) -> None:
        super().__init__(problem, settings)
        self.register_buffer("levels", torch.linspace(-1, 1, settings.speed_actions))
        initial_outputs = (_INITIAL_OUTPUT_SLOPE * self.levels).tolist()
        self.head = create_output_layer(settings.hidden_dim, initial_outputs)

    def compute_advantages(self, features: Tensor, views: Views) -> Tensor:
        """Return (n, action_count) A(s, a), with zero mean over the actions."""
        hidden, _ = self.trunk(features, views.preferences)
        advantages = _ADVANTAGE_SCALE * self.head(hidden)
        return advantages - advantages.mean(dim=1, keepdim=True)

    def select_greedy_indices(self, views: Views) -> Tensor:
        return self.compute_advantages(self.encoder(views), views).argmax(dim=1)

    def decide(self, views: Views, explore: bool) -> tuple[Tensor, None]:
        indices = self.select_greedy_indices(views)
        if explore:
            random_indices = torch.randint_like(indices, len(self.levels))
            indices = self.apply_random_actions(indices, random_indices)
        return self.levels[indices], None


class Dqn(OffPolicyLearner):
    """Adds the state-value stream V(s) to the policy's advantages, and minimises the TD error."""

    policy_class = DqnPolicy
    policy: DqnPolicy

    def __init__(self, problem: Problem, settings: DqnSettings) -> None:
        super().__init__(problem, settings)
        input_dim = self.policy.encoder.output_dim
        layer_dims = [input_dim, settings.hidden_dim, settings.hidden_dim, 1]
        self.state_value = MlpEnsemble(1, layer_dims, settings.critic_layer_norm)
        self.free_flow_value = FreeFlowValue(problem, settings)
        self.target_state_value = self.create_target_network(self.state_value)
        self.target_policy = self.create_target_network(self.policy)
        self.start_optimiser()

    def targets(self, batch: Batch) -> tuple[Tensor]:
        """Return the double DQN target y = R + discount Q_target(s', argmax_a Q_online(s', a))."""
        views = batch.next_views
        indices = self.policy.select_greedy_indices(views)[:, None]
        q_values = self._compute_q_values(self.target_policy, self.target_state_value, views)
        return compute_td_targets(batch, q_values.gather(1, indices))

    def loss(self, batch: Batch, metrics: Tensors | None) -> Tensor:
        # An executed action may lie between the levels, so it is mapped to the nearest one.
        indices = (batch.actions - self.policy.levels).abs().argmin(dim=1, keepdim=True)
        q_values = self._compute_q_values(self.policy, self.state_value, batch.views)
        q_values = q_values.gather(1, indices)
        loss = compute_critic_loss(batch, q_values)
        if metrics is not None:
            metrics["Loss/critic"] = loss
            metrics["Q_values/Q1_mean"] = q_values.mean()
        return loss

    def _compute_q_values(
        self, policy: DqnPolicy, state_value: MlpEnsemble, views: Views
    ) -> Tensor:
        """Return (n, action_count) Q from the online or the target networks."""
        features = policy.encoder(views)
        state_values = self.free_flow_value(views) + state_value(features)[0]
        return state_values + policy.compute_advantages(features, views)
