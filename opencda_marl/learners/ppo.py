"""Proximal policy optimisation: `pcmappo`, `mappo` and `ippo`."""

import math
from collections.abc import Sequence
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.distributions import Distribution, Independent, Normal

from opencda_marl.config.learners import PpoSettings
from opencda_marl.learners.contract import Learner, Policy
from opencda_marl.learners.networks.layers import create_output_layer
from opencda_marl.learners.networks.paths import PathHead, compute_entropy
from opencda_marl.learners.networks.precedence import PrecedenceHead
from opencda_marl.learners.networks.preference_shift import Preferences
from opencda_marl.learners.networks.value import ValueNetwork
from opencda_marl.learners.ppo_precedence import iter_precedence_losses
from opencda_marl.learners.returns import compute_gae, get_next_values
from opencda_marl.learners.reward_signal import RewardSignal
from opencda_marl.learners.storage.frames import FrameLinks
from opencda_marl.learners.storage.rollout import PathTransitions, Rollout
from opencda_marl.learners.surrogate import (
    PathSamples,
    Samples,
    compute_surrogate_loss,
    standardise_advantages,
)
from opencda_marl.learners.trunk_policy import TrunkPolicy
from opencda_marl.learners.types import PathCandidates, Problem, Tensors, Views
from sim_bridge.arrays import Floats, Ints
from sim_bridge.types import Observation

# Plug-ins import `Samples` from this module.
__all__ = ["Ppo", "PpoPolicy", "Samples"]


class PpoPolicy(TrunkPolicy):
    """An unsquashed Gaussian policy with a state-independent std. The bridge clips its actions."""

    def __init__(self, problem: Problem, settings: PpoSettings) -> None:
        super().__init__(problem, settings)
        self.head = create_output_layer(
            settings.hidden_dim, [problem.initial_action] * problem.action_dim
        )
        self.log_std = nn.Parameter(torch.tensor(math.log(settings.initial_std)))
        if problem.learns_paths:
            self.paths = PathHead(problem.objectives, settings.hidden_dim)
        if problem.learns_precedence:
            self.precedence = PrecedenceHead(problem)

    def compute_distribution(
        self, features: Tensor, raw_preferences: Tensor
    ) -> tuple[Distribution, Preferences]:
        """Return the distribution of the actions, and the preferences that conditioned it."""
        hidden, preferences = self.trunk(features, raw_preferences)
        normal = Normal(self.head(hidden).squeeze(1), self.log_std.exp(), validate_args=False)
        if self.head.out_features == 1:
            return normal, preferences
        return Independent(normal, 1, validate_args=False), preferences

    def decide(self, views: Views, explore: bool) -> tuple[Tensor, Tensor]:
        distribution, _ = self.compute_distribution(self.encoder(views), views.preferences)
        actions = distribution.sample() if explore else distribution.mean
        return actions, distribution.log_prob(actions)


class Ppo(Learner):
    """All losses share an optimiser. Both the actor loss and the value loss train the encoder."""

    policy_class: ClassVar[type[Policy]] = PpoPolicy
    policy: PpoPolicy

    def __init__(self, problem: Problem, settings: PpoSettings) -> None:
        super().__init__(problem, settings)
        self.signal = RewardSignal(problem, settings)
        self.values = ValueNetwork(problem, self.policy.encoder.output_dim, settings)
        self.keeps_frames = settings.has_centralised_critic  # Whether `Samples` have links.
        self.start_optimiser()

    def learn(self, rollout: Rollout, progress: float) -> dict[str, float]:
        settings, device = self.settings, self.problem.device
        self.update_schedules(progress)
        views, samples, paths = self.prepare_samples(rollout)
        path_count = 0 if paths is None else len(paths.samples.actions)

        minibatch_size = min(settings.minibatch_size, settings.rollout_decisions)
        minibatch_count = round(len(rollout) / minibatch_size)
        if minibatch_count == 0:
            # Skip a rollout of at most `minibatch_size / 2` transitions, as can occur before a
            # validation. The first rollout is exempt, so that every budget yields an update.
            if progress > 0:
                return {}
            minibatch_count = 1

        metrics: Tensors = {}
        clip_groups = self.list_clip_groups()
        for _ in range(settings.epochs):
            minibatches = self._draw_minibatches(samples, minibatch_count)
            path_batches = torch.randperm(path_count, device=device).tensor_split(len(minibatches))
            for rows, path_rows in zip(minibatches, path_batches, strict=True):
                loss = self.speed_loss(views.select_rows(rows), samples.select_rows(rows), metrics)
                if paths is not None and len(path_rows) > 0:
                    loss = loss + self.compute_path_loss(*paths.select_rows(path_rows), metrics)
                self._apply_gradient(loss, clip_groups)
        if (head := self.policy.precedence) is not None:
            credit = self.signal.team_credit
            td_errors = None if credit is None else credit.td_errors
            for loss in iter_precedence_losses(
                head, rollout, td_errors, samples.advantages, settings, progress, metrics
            ):
                self._apply_gradient(loss, [list(head.parameters())])
        return {tag: value.item() for tag, value in metrics.items()}

    def _apply_gradient(self, loss: Tensor, clip_groups: list[list[Tensor]]) -> None:
        self.optimiser.zero_grad()
        loss.backward()
        for parameters in clip_groups:
            nn.utils.clip_grad_norm_(parameters, self.settings.max_grad_norm, foreach=True)
        self.optimiser.step()

    def speed_loss(self, views: Views, samples: Samples, metrics: Tensors) -> Tensor:
        """Return the actor and value losses of a minibatch of speed transitions; fill `metrics`."""
        features = self.policy.encoder(views)
        actor_loss = self.compute_actor_loss(features, views, samples, metrics)
        return actor_loss + self.compute_value_loss(features, views, samples, metrics)

    def compute_actor_loss(
        self, features: Tensor, views: Views, samples: Samples, metrics: Tensors
    ) -> Tensor:
        """Return the clipped surrogate, a bound on the mean, an entropy bonus and regularisers."""
        settings = self.settings
        distribution, preferences = self.policy.compute_distribution(features, views.preferences)
        log_probs = distribution.log_prob(samples.actions)
        entropy = distribution.entropy().mean()
        surrogate_loss = compute_surrogate_loss(log_probs, samples, settings.clip_range)
        # Far outside [-1, 1] all samples are clipped to one action, so the policy gradient is zero.
        bound_loss = (distribution.mean.abs() - settings.mean_limit).relu().square().mean()
        actor_loss = surrogate_loss + bound_loss - settings.entropy_coef * entropy
        if (shift_head := self.policy.trunk.shift) is not None:
            regularisers = shift_head.compute_regularisers(preferences, views.groups)
            actor_loss = actor_loss + regularisers.loss
            metrics["Pref/shift_l2"] = regularisers.shift_l2
            if regularisers.separation_loss is not None:
                metrics["Pref/sep_loss"] = regularisers.separation_loss
        metrics["Loss/actor"] = actor_loss
        metrics["PPO/entropy"] = entropy
        metrics["PPO/approx_kl"] = 0.5 * (log_probs.detach() - samples.log_probs).square().mean()
        return actor_loss

    def compute_value_loss(
        self, features: Tensor, views: Views, samples: Samples, metrics: Tensors
    ) -> Tensor:
        """Return the critic's weighted squared errors. Output 0 is the scalarised value."""
        settings = self.settings
        predictions = self.values(features, views, samples.links)
        value_losses = (predictions - samples.targets).square().mean(dim=0)
        loss = settings.value_coef * value_losses[0]
        if self.problem.vector_rewards:
            vector_value_loss = value_losses[1:].mean()
            loss = loss + settings.critic_vector_l2_coef * vector_value_loss
            metrics["Loss/vector_value"] = vector_value_loss
        metrics["Loss/value"] = value_losses[0]
        return loss

    def compute_path_loss(
        self, candidates: PathCandidates, samples: Samples, metrics: Tensors
    ) -> Tensor:
        """Return the actor and value losses of a minibatch of path transitions; fill `metrics`."""
        settings = self.settings
        assert self.policy.paths is not None
        candidate_log_probs = self.policy.paths(candidates)
        log_probs = candidate_log_probs.gather(1, samples.actions[:, None])[:, 0]
        entropy = compute_entropy(candidate_log_probs).mean()
        surrogate_loss = compute_surrogate_loss(log_probs, samples, settings.clip_range)
        actor_loss = surrogate_loss - settings.path_entropy_coef * entropy

        predictions = self.values.predict_path_values(candidates)
        value_loss = (predictions - samples.targets).square().mean()

        metrics["Loss/path_actor"] = actor_loss
        metrics["Loss/path_value"] = value_loss
        metrics["PPO/path_entropy"] = entropy
        return settings.path_loss_coef * (actor_loss + settings.value_coef * value_loss)

    def prepare_samples(self, rollout: Rollout) -> tuple[Views, Samples, PathSamples | None]:
        """Compute advantages and value targets, and update the reward and value statistics.

        Return the observations and samples of the T speed transitions, and the path samples.
        """
        rewards = self.signal.process_rollout(rollout, self.optimiser).sum(axis=1)
        views, samples, paths = self.compute_samples(rollout, rewards)
        return views, samples._replace(advantages=standardise_advantages(samples.advantages)), paths

    @torch.no_grad()
    def compute_samples(
        self, rollout: Rollout, rewards: Floats
    ) -> tuple[Views, Samples, PathSamples | None]:
        """Do `prepare_samples` for (T, value_dim) `rewards`, but keep the advantages' scale."""
        settings, observations = self.settings, rollout.observations
        normaliser = self.values.normaliser
        # `rewards`, `values` and `advantages` get the columns of `ValueNetwork`.
        if self.problem.vector_rewards:
            scalarised_rewards = (rewards * observations.preferences[rollout.source]).sum(axis=1)
            rewards = np.column_stack([scalarised_rewards, rewards])

        views = Views.from_observation(observations, self.problem.device)
        predictions = self.values(
            self.policy.encoder(views), views, self._link_frames(observations)
        )
        values = normaliser.denormalise_values(predictions).cpu().numpy()
        advantages = compute_gae(rollout, rewards, values, settings.gamma, settings.gae_lambda)
        returns = self.to_tensor(advantages + values[rollout.source])
        normaliser.update_moments(returns)
        samples = Samples(
            actions=self.to_tensor(rollout.actions),
            log_probs=self.to_tensor(rollout.log_probs),
            advantages=self.to_tensor(advantages[:, 0]),
            targets=normaliser.normalise_values(returns),
            links=self._link_frames(observations, rollout.source),
        )

        path_samples = None
        if self.problem.learns_paths and rollout.paths is not None:
            # In GAE, a transition bootstraps from V + lambda A of the transition that follows it.
            bootstrap_values = values[:, :1].copy()
            bootstrap_values[rollout.source] += settings.gae_lambda * advantages[:, :1]
            path_samples = self._prepare_path_samples(rollout.paths, bootstrap_values)
        return views.select_rows(self.to_tensor(rollout.source)), samples, path_samples

    def _prepare_path_samples(
        self, paths: PathTransitions, bootstrap_values: Floats
    ) -> PathSamples:
        """Treat each path choice as the first transition of its vehicle's trajectory.

        G = R_wait + gamma^wait_decisions bootstrap_values[successor]
        """
        wait_rewards = self.signal.process_path_rewards(paths)
        if self.problem.vector_rewards:
            wait_rewards = (wait_rewards * paths.options.preferences).sum(axis=1, keepdims=True)
        discounts = (self.settings.gamma**paths.wait_decisions).astype(np.float32)[:, None]
        next_values = get_next_values(bootstrap_values, paths.successor)
        returns = self.to_tensor(wait_rewards + discounts * next_values)

        candidates = PathCandidates.from_options(paths.options, self.problem.device)
        advantages = returns - self.values.predict_path_values(candidates)
        samples = Samples(
            actions=self.to_tensor(paths.choices),
            log_probs=self.to_tensor(paths.log_probs),
            advantages=standardise_advantages(advantages[:, 0]),
            targets=returns,
        )
        return PathSamples(candidates, samples)

    def _link_frames(
        self, observations: Observation, rows: Ints | None = None
    ) -> FrameLinks | None:
        """Return the links of `rows`, by default of all rows; None unless `keeps_frames`."""
        if not self.keeps_frames:
            return None
        selected = observations if rows is None else observations.select_rows(rows)
        return FrameLinks.from_observation(selected, self.problem.device)

    def _draw_minibatches(self, samples: Samples, minibatch_count: int) -> Sequence[Tensor]:
        """Return a random partition of the rows, which keeps any frames whole."""
        device = self.problem.device
        if samples.links is None:
            return torch.randperm(len(samples.actions), device=device).tensor_split(minibatch_count)
        first_rows = samples.links.find_first_rows()
        shuffled_rows = first_rows[torch.randperm(len(first_rows), device=device)]
        return samples.links.split_rows(shuffled_rows, minibatch_count)

    def list_clip_groups(self) -> list[list[Tensor]]:
        """Return disjoint groups of parameters, whose gradient norms are clipped separately.

        The separation loss is a sum over pairs, and trains only the shift head. In a common norm it
        would scale down all other gradients.
        """
        shift_head = self.policy.trunk.shift
        shift_parameters: list[Tensor] = list(shift_head.parameters()) if shift_head else []
        shift_ids = set(map(id, shift_parameters))
        others = [tensor for tensor in self.optimiser.parameters if id(tensor) not in shift_ids]
        return [others, shift_parameters] if shift_parameters else [others]

    def to_tensor(self, array: np.ndarray) -> Tensor:
        return torch.tensor(array, device=self.problem.device)
