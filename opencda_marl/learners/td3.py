"""Twin delayed DDPG (TD3).

`pcmatd3`, `matd3` and `itd3` differ only in the defaults of the reward aggregation and the critic's
input. Their actors receive the preference only as part of the state.
"""

import torch
from torch import Tensor

from opencda_marl.config.learners import Td3Settings
from opencda_marl.learners.networks.critics import TwinCritic, evaluate_q, select_min_twin
from opencda_marl.learners.networks.layers import create_output_layer
from opencda_marl.learners.off_policy import (
    EpsilonGreedyPolicy,
    OffPolicyLearner,
    compute_critic_loss,
    compute_td_targets,
    evaluate_next_states,
)
from opencda_marl.learners.storage.frames import FrameLinks
from opencda_marl.learners.storage.replay import Batch
from opencda_marl.learners.types import Problem, Tensors, Views


class Td3Policy(EpsilonGreedyPolicy):
    """A deterministic tanh policy. Exploration adds Gaussian noise and uniform actions."""

    def __init__(self, problem: Problem, settings: Td3Settings) -> None:
        super().__init__(problem, settings)
        self.head = create_output_layer(settings.hidden_dim, [problem.initial_action])

    def compute_pre_tanh(self, features: Tensor, raw_preferences: Tensor) -> Tensor:
        """Return the (n, 1) network outputs u; the action is tanh(u)."""
        hidden, _ = self.trunk(features, raw_preferences)
        return self.head(hidden)

    def decide(self, views: Views, explore: bool) -> tuple[Tensor, None]:
        actions = self.compute_pre_tanh(self.encoder(views), views.preferences)[:, 0].tanh()
        if explore:
            noise = self.settings.exploration_noise * torch.randn_like(actions)
            actions = (actions + noise).clamp(-1, 1)
            actions = self.apply_random_actions(actions, 2 * torch.rand_like(actions) - 1)
        return actions, None


class Td3(OffPolicyLearner):
    """TD3 with scalar twin critics. Only the critic loss trains the encoder."""

    policy_class = Td3Policy
    policy: Td3Policy
    updates_done: Tensor

    def __init__(self, problem: Problem, settings: Td3Settings) -> None:
        super().__init__(problem, settings)
        self.critic = TwinCritic(problem, self.policy.encoder.output_dim, settings)
        self.target_critic = self.create_target_network(self.critic)
        self.target_policy = self.create_target_network(self.policy)
        self.register_buffer("updates_done", torch.tensor(0))
        self.start_optimiser()

    def targets(self, batch: Batch) -> tuple[Tensor]:
        return compute_td_targets(batch, evaluate_next_states(batch, self.compute_smoothed_values))

    @torch.no_grad()
    def compute_smoothed_values(self, views: Views, links: FrameLinks | None) -> Tensor:
        """Return the target critic's (n, 1) min_i Q_i(s, a), with target policy smoothing.

        a = clip(pi_target(s) + clip(noise, -target_noise_clip, target_noise_clip), -1, 1)
        """
        settings = self.settings
        features = self.target_policy.encoder(views)
        actions = self.target_policy.compute_pre_tanh(features, views.preferences).tanh()
        noise = settings.target_noise * torch.randn_like(actions)
        noise = noise.clamp(-settings.target_noise_clip, settings.target_noise_clip)
        actions = (actions + noise).clamp(-1, 1)
        coefficients = self.target_critic(features, views, actions, links)
        return select_min_twin(evaluate_q(coefficients, actions))

    def loss(self, batch: Batch, metrics: Tensors | None) -> Tensor:
        settings, views = self.settings, batch.views
        features = self.policy.encoder(views)

        # Critic: minimise the TD error at the replayed actions.
        coefficients = self.critic(features, views, batch.actions, batch.links)
        replayed_q_values = evaluate_q(coefficients, batch.actions)
        critic_loss = compute_critic_loss(batch, replayed_q_values)

        # Actor: maximise Q_1(s, pi(s)) once in every `policy_delay` updates. In other updates the
        # actor loss is computed only if `metrics` needs it, and has no gradient.
        self.updates_done += 1
        is_actor_update = bool(self.updates_done % settings.policy_delay == 0)
        if not is_actor_update and metrics is None:
            return critic_loss
        with torch.set_grad_enabled(is_actor_update):
            pre_tanh = self.policy.compute_pre_tanh(features.detach(), views.preferences)
            q_values = evaluate_q(coefficients.detach(), pre_tanh.tanh())[0]
            # Without this penalty, tanh saturates at full throttle and its gradient vanishes.
            saturation_loss = settings.saturation_penalty * pre_tanh.square()
            actor_loss = (saturation_loss - q_values).mean()

        if metrics is not None:
            metrics["Loss/critic"] = critic_loss
            metrics["Loss/actor"] = actor_loss
            metrics["Q_values/Q1_mean"] = replayed_q_values[0].mean()
        return critic_loss + actor_loss
