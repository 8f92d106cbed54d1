"""Soft actor-critic: `pcmasac`, `masac` and `isac`."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from opencda_marl.config.learners import SacSettings
from opencda_marl.learners.networks.critics import TwinCritic, evaluate_q, select_min_twin
from opencda_marl.learners.networks.layers import create_output_layer
from opencda_marl.learners.networks.paths import PathHead
from opencda_marl.learners.networks.preference_shift import Preferences, Regularisers
from opencda_marl.learners.off_policy import (
    EpsilonGreedyPolicy,
    OffPolicyLearner,
    compute_critic_loss,
    compute_td_targets,
    evaluate_next_states,
)
from opencda_marl.learners.returns import get_next_values
from opencda_marl.learners.sac_paths import PathCritic
from opencda_marl.learners.storage.frames import FrameLinks
from opencda_marl.learners.storage.replay import Batch, PathReplayBuffer
from opencda_marl.learners.storage.rollout import PathTransitions, Rollout
from opencda_marl.learners.types import Problem, Tensors, Views
from sim_bridge.types import Observation

_LOG_STD_RANGE = (-5.0, 1.0)
_INITIAL_LOG_STD = -0.3
# tanh never reaches 1, and an action just below full throttle loses time on every metre. Actions
# are therefore scaled beyond [-1, 1], and the bridge clips them.
_ACTION_SCALE = 1.1
# Path choices are a few percent of all decisions, so they get a smaller buffer, smaller batches
# and fewer updates than speed decisions.
_PATH_CAPACITY_RATIO = 0.1
_PATH_BATCH_SIZE_RATIO = 0.5
_PATH_UPDATE_PROBABILITY = 0.2


class ActionSample(NamedTuple):
    actions: Tensor  # (n, 1)
    log_probs: Tensor  # (n, 1)
    preferences: Preferences  # Those that conditioned the actor.


class SacPolicy(EpsilonGreedyPolicy):
    """A tanh-squashed Gaussian policy."""

    def __init__(self, problem: Problem, settings: SacSettings) -> None:
        super().__init__(problem, settings)
        self.head = create_output_layer(
            settings.hidden_dim, [problem.initial_action, _INITIAL_LOG_STD]
        )
        if problem.learns_paths:
            self.paths = PathHead(problem.objectives, settings.hidden_dim)

    def sample_actions(
        self, features: Tensor, raw_preferences: Tensor, explore: bool = True
    ) -> ActionSample:
        """Return a = scale tanh(u), for u = mean + std noise. Without `explore`, noise is zero."""
        hidden, preferences = self.trunk(features, raw_preferences)
        mean, log_std = self.head(hidden).chunk(2, dim=1)
        log_std = log_std.clamp(*_LOG_STD_RANGE)
        noise = torch.randn_like(mean) if explore else torch.zeros_like(mean)
        pre_tanh = torch.addcmul(mean, log_std.exp(), noise)
        # log pi(a) = log N(u; mean, std) - log(scale) - log(1 - tanh(u)^2). The last logarithm
        # equals log 4 - 2 (u + softplus(-2u)), which stays finite for large |u|.
        log_normaliser = 0.5 * math.log(math.tau) + math.log(4 * _ACTION_SCALE)
        log_probs = -0.5 * noise.square() - log_normaliser - log_std
        log_probs = log_probs + 2 * (pre_tanh + functional.softplus(-2 * pre_tanh))
        return ActionSample(_ACTION_SCALE * pre_tanh.tanh(), log_probs, preferences)

    def decide(self, views: Views, explore: bool) -> tuple[Tensor, None]:
        actions = self.sample_actions(self.encoder(views), views.preferences, explore).actions[:, 0]
        if explore:
            actions = self.apply_random_actions(actions, 2 * torch.rand_like(actions) - 1)
        return actions, None


class Sac(OffPolicyLearner):
    """SAC with twin critics and a learned temperature. Only the critic loss trains the encoder."""

    policy_class = SacPolicy
    policy: SacPolicy

    def __init__(self, problem: Problem, settings: SacSettings) -> None:
        super().__init__(problem, settings)
        self.critic = TwinCritic(problem, self.policy.encoder.output_dim, settings)
        self.target_critic = self.create_target_network(self.critic)
        self.target_encoder = self.create_target_network(self.policy.encoder)
        log_alpha = torch.tensor(math.log(settings.alpha))
        self.log_alpha = nn.Parameter(log_alpha, requires_grad=settings.auto_entropy_tuning)
        path_capacity = math.ceil(_PATH_CAPACITY_RATIO * settings.replay_capacity)
        self.path_replay_buffer = PathReplayBuffer(path_capacity, problem.device)
        self.replay_buffers["path"] = self.path_replay_buffer
        if problem.learns_paths:
            self.path_critic = PathCritic(problem, settings)
        self.start_optimiser()

    def store_rollout(self, rollout: Rollout) -> None:
        super().store_rollout(rollout)
        if self.problem.learns_paths and rollout.paths is not None:
            self._store_paths(rollout.paths, rollout.observations)

    def targets(self, batch: Batch) -> tuple[Tensor]:
        return compute_td_targets(batch, evaluate_next_states(batch, self.compute_soft_values))

    @torch.no_grad()
    def compute_soft_values(self, views: Views, links: FrameLinks | None) -> Tensor:
        """Return the target critic's min_i Q_i(s, a) - alpha log pi(a | s), for a ~ pi(s)."""
        features = self.target_encoder(views)
        sample = self.policy.sample_actions(features, views.preferences)
        actions = sample.actions.clamp(-1, 1)
        coefficients = self.target_critic(features, views, actions, links)
        # The twins are compared under the raw preference, because a learned shift towards high
        # values would amplify overestimation.
        objective_weights = sample.preferences.raw if self.problem.vector_rewards else None
        q_values = select_min_twin(evaluate_q(coefficients, actions), objective_weights)
        return q_values - self.log_alpha.exp() * sample.log_probs

    def loss(self, batch: Batch, metrics: Tensors | None) -> Tensor:
        settings, views = self.settings, batch.views
        features = self.policy.encoder(views)

        # Critic: minimise the TD error at the replayed actions. They are clipped as in the bridge,
        # because a quadratic that is fitted to the flat part beyond 1 peaks below full throttle.
        actions = batch.actions.clamp(-1, 1)
        coefficients = self.critic(features, views, actions, batch.links)
        q_values = evaluate_q(coefficients, actions)
        critic_loss = compute_critic_loss(batch, q_values)

        # Actor: maximise the soft value of a new action, beside the others' replayed actions.
        sample = self.policy.sample_actions(features.detach(), views.preferences)
        actor_loss = -self.compute_actor_objective(coefficients, sample).mean()
        regularisers = None
        if (shift_head := self.policy.trunk.shift) is not None:
            regularisers = shift_head.compute_regularisers(sample.preferences, views.groups)
            actor_loss += regularisers.loss

        # Temperature: increase alpha while the entropy is below its target.
        entropy = -sample.log_probs.detach().mean()
        alpha_loss = self.log_alpha * (entropy - settings.target_entropy)

        if metrics is not None:
            metrics["Loss/critic"] = critic_loss
            metrics["Loss/actor"] = actor_loss
            metrics["Loss/alpha"] = alpha_loss
            metrics["SAC/alpha"] = self.log_alpha.exp()
            metrics["SAC/entropy"] = entropy
            metrics |= self._compute_q_metrics(q_values[0])
            if regularisers is not None:
                metrics |= self._compute_shift_metrics(sample.preferences, regularisers)
        return critic_loss + actor_loss + alpha_loss + self._compute_path_loss(metrics)

    def compute_actor_objective(self, coefficients: Tensor, sample: ActionSample) -> Tensor:
        """Return J = w . Q(s, a) - alpha log pi(a | s), (B, 1), with the critic held constant."""
        objective_weights = self.get_objective_weights(sample.preferences)
        twin_values = evaluate_q(coefficients.detach(), sample.actions)
        q_values = select_min_twin(twin_values, objective_weights)
        if objective_weights is not None:
            q_values = (objective_weights * q_values).sum(dim=1, keepdim=True)
        return q_values - self.log_alpha.detach().exp() * sample.log_probs

    def get_objective_weights(self, preferences: Preferences) -> Tensor | None:
        """Return the (B, K) weights w that `pref_update_mode` selects; None for a scalar critic."""
        if not self.problem.vector_rewards:
            return None
        weights_by_mode = {
            "shifted_pref_actor": preferences.effective,
            "shifted_pref_actor_detached": preferences.effective.detach(),
            "direct_pref_actor": preferences.raw,
        }
        return weights_by_mode[self.settings.pref_update_mode]

    def _compute_path_loss(self, metrics: Tensors | None) -> Tensor | float:
        """Return the loss on a batch of path transitions, or zero if this update skips them."""
        if self.policy.paths is None or self.path_replay_buffer.row_count == 0:
            return 0.0
        # The update that reports metrics always includes the path loss.
        if metrics is None and torch.rand(()) > _PATH_UPDATE_PROBABILITY:
            return 0.0
        batch_size = math.ceil(_PATH_BATCH_SIZE_RATIO * self.settings.batch_size)
        batch = self.path_replay_buffer.sample_batch(batch_size)
        targets = batch.returns
        if not self.settings.has_centralised_critic:
            targets = targets + batch.discounts * self.compute_soft_values(batch.next_views, None)
        return self.path_critic.compute_loss(self.policy.paths, batch, targets, metrics)

    def _store_paths(self, paths: PathTransitions, observations: Observation) -> None:
        returns, gamma = self.signal.process_path_rewards(paths), self.settings.gamma
        if self.settings.has_centralised_critic:
            # The path buffer stores no frames, so the return includes the next value as of now.
            views = Views.from_observation(observations, self.problem.device)
            links = FrameLinks.from_observation(observations, self.problem.device)
            values = self.compute_soft_values(views, links).cpu().numpy()
            discounts = gamma ** paths.wait_decisions[:, None]
            returns += discounts * get_next_values(values, paths.successor)
        self.path_replay_buffer.add_transitions(paths, observations, returns, gamma)

    def _compute_q_metrics(self, q_values: Tensor) -> Tensors:
        """Return the mean of (B, value_dim) `q_values`; for a vector critic, by objective."""
        if not self.problem.vector_rewards:
            return {"Q_values/Q1_mean": q_values.mean()}
        return {f"Q_values/Q1_obj_{k}_mean": mean for k, mean in enumerate(q_values.mean(dim=0))}

    def _compute_shift_metrics(
        self, preferences: Preferences, regularisers: Regularisers
    ) -> Tensors:
        metrics = {
            "SAC/pref_shift_l2": regularisers.shift_l2,
            "SAC/pref_shift_norm": preferences.delta.norm(dim=1).mean(),
            "SAC/pref_shift_abs_max": preferences.delta.abs().max(),
        }
        if self.problem.vector_rewards:
            for k in range(self.problem.objectives):
                metrics[f"SAC/effective_pref_obj_{k}_mean"] = preferences.effective[:, k].mean()
                metrics[f"SAC/raw_pref_obj_{k}_mean"] = preferences.raw[:, k].mean()
        if regularisers.separation_loss is not None:
            metrics["SAC/pref_sep_loss"] = regularisers.separation_loss
        if regularisers.cross_group_pair_count is not None:
            metrics["SAC/pref_sep_active_pairs"] = regularisers.cross_group_pair_count
        return metrics
