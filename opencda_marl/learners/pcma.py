"""`pcma`: PPO with a planner that chooses each agent's preference (Wang et al., arXiv:2606.14693).

    each decision:  p ~ Dirichlet(planner(o)),  a ~ actor(o, p)
    actor:          clipped loss with the advantage  A_team + lambda_2 p . A_own
    planner:        clipped loss with the advantage  A_team,  minus  lambda_1 E[D]

The assigned preference only scalarises the team's reward.
"""

from dataclasses import replace

import torch
from torch import Tensor
from torch.distributions import Dirichlet

from opencda_marl.config.pcma import PcmaSettings
from opencda_marl.learners.networks.conditioning import EncoderFusionLayer
from opencda_marl.learners.networks.layers import create_mlp
from opencda_marl.learners.networks.normalisation import ValueNormaliser
from opencda_marl.learners.networks.planner import (
    Planner,
    compute_expected_diversity,
    compute_frame_means,
)
from opencda_marl.learners.ppo import Ppo, PpoPolicy
from opencda_marl.learners.returns import compute_gae
from opencda_marl.learners.reward_signal import RewardSignal
from opencda_marl.learners.storage.frames import FrameLinks
from opencda_marl.learners.storage.rollout import Extra, Extras, Rollout
from opencda_marl.learners.surrogate import (
    PathSamples,
    Samples,
    compute_surrogate_loss,
    standardise_advantages,
)
from opencda_marl.learners.types import Problem, Tensors, Views
from sim_bridge.arrays import Floats
from sim_bridge.types import Observation

# Further keys of `Samples.extras`.
_TEAM_ADVANTAGES = "team_advantages"
_OWN_TARGETS = "own_targets"


class PcmaPolicy(PpoPolicy):
    """Without exploration, the preference is the mean of its distribution."""

    def __init__(self, problem: Problem, settings: PcmaSettings) -> None:
        super().__init__(problem, settings)
        hidden_dim, objective_count = settings.hidden_dim, problem.objectives
        self.trunk.second = EncoderFusionLayer(
            hidden_dim, objective_count, settings.pref_hidden_dim
        )
        self.planner: Planner | None = None
        if settings.planner_mode != "random":
            self.planner = Planner(
                self.encoder.output_dim, hidden_dim, objective_count, settings.min_concentration
            )

    def decide(self, views: Views, explore: bool) -> tuple[Tensor, Tensor]:
        """`Views` has no world indices, so the mode `shared` treats all rows as one world."""
        actions, log_probs, _ = self._select_actions(views, explore, links=None)
        return actions, log_probs

    def compute_effective_preferences(self, views: Views) -> Tensor:
        return self._select_actions(views, explore=False, links=None)[2][Extra.PLANNED_PREFERENCES]

    def compute_actions(self, observation: Observation, explore: bool) -> tuple[Floats, Floats]:
        return self.compute_outputs(observation, explore)[:2]

    @torch.inference_mode()
    def compute_outputs(
        self, observation: Observation, explore: bool
    ) -> tuple[Floats, Floats, Extras]:
        if len(observation.ids) == 0:
            return *super().compute_actions(observation, explore), {}
        is_shared = self.settings.planner_mode == "shared"
        links = FrameLinks.from_observation(observation) if is_shared else None
        views = Views.from_observation(observation)
        actions, log_probs, extras = self._select_actions(views, explore, links)
        return actions.numpy(), log_probs.numpy(), {key: extras[key].numpy() for key in extras}

    def _select_actions(
        self, views: Views, explore: bool, links: FrameLinks | None
    ) -> tuple[Tensor, Tensor, Tensors]:
        features = self.encoder(views)
        if self.planner is None:
            planned = Dirichlet(torch.ones_like(views.preferences), validate_args=False)
        else:
            planned = self.planner(features)
        preferences = samples = planned.sample() if explore else planned.mean
        if links is not None:
            preferences = compute_frame_means(samples, links)
        elif self.settings.planner_mode == "shared":
            preferences = samples.mean(dim=0).expand_as(samples)
        extras = {
            Extra.PLANNED_PREFERENCES: preferences,
            Extra.PLANNER_SAMPLES: samples,
            Extra.PLANNER_LOG_PROBS: planned.log_prob(samples),
        }
        distribution, _ = self.compute_distribution(features, preferences)
        actions = distribution.sample() if explore else distribution.mean
        return actions, distribution.log_prob(actions), extras


class Pcma(Ppo):
    """`values` is the team's scalar critic, and `own_values` is the local critic of K values."""

    policy_class = PcmaPolicy
    policy: PcmaPolicy

    def __init__(self, problem: Problem, settings: PcmaSettings) -> None:
        super().__init__(replace(problem, vector_rewards=False), settings)
        self.keeps_frames = True
        self.signal = RewardSignal(replace(problem, vector_rewards=True), settings)
        feature_dim = self.policy.encoder.output_dim
        self.own_values = create_mlp(feature_dim, settings.hidden_dim, problem.objectives)
        self.own_normaliser = ValueNormaliser(problem.objectives, settings.value_normalisation)
        self.start_optimiser()

    def speed_loss(self, views: Views, samples: Samples, metrics: Tensors) -> Tensor:
        features = self.policy.encoder(views)
        planned_views = views._replace(preferences=samples.extras[Extra.PLANNED_PREFERENCES])
        own_value_loss = (self.own_values(features) - samples.extras[_OWN_TARGETS]).square().mean()
        metrics["Loss/own_value"] = own_value_loss
        return (
            self.compute_actor_loss(features, planned_views, samples, metrics)
            + self.compute_value_loss(features, views, samples, metrics)
            + self.settings.value_coef * own_value_loss
            + self._compute_planner_loss(features.detach(), samples, metrics)
        )

    def _compute_planner_loss(self, features: Tensor, samples: Samples, metrics: Tensors) -> Tensor:
        if self.policy.planner is None:
            return features.new_zeros(())
        assert samples.links is not None
        settings, extras = self.settings, samples.extras
        distribution = self.policy.planner(features)
        planner_samples = samples._replace(
            log_probs=extras[Extra.PLANNER_LOG_PROBS], advantages=extras[_TEAM_ADVANTAGES]
        )
        log_probs = distribution.log_prob(extras[Extra.PLANNER_SAMPLES])
        loss = compute_surrogate_loss(log_probs, planner_samples, settings.clip_range)
        metrics["Loss/planner"] = loss
        metrics["Planner/concentration"] = distribution.concentration.sum(dim=1).mean()
        if settings.planner_mode == "shared":  # All agents act on one preference, so D is zero.
            return loss
        metrics["Planner/diversity"] = compute_expected_diversity(distribution, samples.links)
        return loss - settings.diversity_coef * metrics["Planner/diversity"]

    def prepare_samples(self, rollout: Rollout) -> tuple[Views, Samples, PathSamples | None]:
        if Extra.PLANNED_PREFERENCES not in rollout.extras:
            raise ValueError("pcma needs the extras of `Policy.compute_outputs` in Rollout.extras")
        rewards = self.signal.process_rollout(rollout, self.optimiser)
        assigned_preferences = rollout.observations.preferences[rollout.source]
        team_rewards = (rewards.sum(axis=1) * assigned_preferences).sum(axis=1, keepdims=True)
        views, samples, _ = self.compute_samples(rollout, team_rewards)

        own_advantages, own_targets = self._compute_own_advantages(rollout, rewards[:, 0])
        extras = {key: self.to_tensor(array) for key, array in rollout.extras.items()}
        individual_advantages = (extras[Extra.PLANNED_PREFERENCES] * own_advantages).sum(dim=1)
        weight = self.settings.individual_advantage_coef
        extras[_TEAM_ADVANTAGES] = standardise_advantages(samples.advantages)
        extras[_OWN_TARGETS] = own_targets
        advantages = standardise_advantages(samples.advantages + weight * individual_advantages)
        return views, samples._replace(advantages=advantages, extras=extras), None

    @torch.no_grad()
    def _compute_own_advantages(self, rollout: Rollout, rewards: Floats) -> tuple[Tensor, Tensor]:
        """Return the (T, K) advantages of the agents' own `rewards`, and the value targets."""
        settings, normaliser = self.settings, self.own_normaliser
        views = Views.from_observation(rollout.observations, self.problem.device)
        predictions = self.own_values(self.policy.encoder(views))
        values = normaliser.denormalise_values(predictions).cpu().numpy()
        advantages = compute_gae(rollout, rewards, values, settings.gamma, settings.gae_lambda)
        returns = self.to_tensor(advantages + values[rollout.source])
        normaliser.update_moments(returns)
        return self.to_tensor(advantages), normaliser.normalise_values(returns)
