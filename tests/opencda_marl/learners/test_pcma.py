"""The planner, the diversity term and the two advantages of `pcma`."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.distributions import Dirichlet

from opencda_marl.learners.networks.planner import compute_expected_diversity
from opencda_marl.learners.storage.frames import FrameLinks
from opencda_marl.learners.storage.rollout import Extra
from tests.opencda_marl.learners.toy_tasks import (
    collect_one_step_rollout,
    get_context_sign,
    make_learner,
    make_observations,
    set_constant_output,
)

PER_AGENT = {"reward_aggregation": "per_agent"}


def make_pairs(rng, row_count):
    """Return observations in which each two consecutive rows are one world."""
    observations = make_observations(rng, row_count, ((0.5, 0.5), (0.5, 0.5)))
    return observations._replace(worlds=np.arange(row_count) // 2)


def compute_zero_rewards(observations, actions):
    return np.zeros((len(actions), 2))


def get_planned_preferences(learner, observations, explore=False):
    return learner.policy.compute_outputs(observations, explore)[2][Extra.PLANNED_PREFERENCES]


def train_planner(learner, compute_team_reward, rollout_count=12):
    """`compute_team_reward(observations, preferences)` returns the (n,) scalar team rewards."""
    rng = np.random.default_rng(0)
    for index in range(rollout_count):
        rollout = collect_one_step_rollout(
            learner.policy, make_pairs(rng, 2048), compute_zero_rewards
        )
        rewards = compute_team_reward(
            rollout.observations, rollout.extras[Extra.PLANNED_PREFERENCES]
        )
        rollout = replace(rollout, team_rewards=np.column_stack([rewards, rewards]))
        metrics = learner.learn(rollout, index / rollout_count)
    return metrics


def test_expected_diversity_equals_the_sampled_mean():
    torch.manual_seed(0)
    distribution = Dirichlet(1 + 4 * torch.rand(6, 3) ** 2)
    observations = make_observations(np.random.default_rng(0), 6)
    links = FrameLinks.from_observation(observations._replace(worlds=np.array([0, 0, 0, 1, 2, 2])))
    expected = 0.0
    for frame in distribution.sample((100_000,)).split([3, 1, 2], dim=1):
        size = frame.shape[1]
        diversity = (frame[:, :, None] - frame[:, None]).square().sum(dim=(1, 2, 3)) / (2 * size**2)
        expected += diversity.mean().item() * size / 6
    assert compute_expected_diversity(distribution, links).item() == pytest.approx(expected, 0.01)


def test_actor_advantage_adds_the_own_advantage_under_the_planned_preference():
    learner = make_learner(
        "pcma", PER_AGENT, individual_advantage_coef=0.5, reward_scale=1, value_normalisation=False
    )
    set_constant_output(learner.values.own, [1.0])
    set_constant_output(learner.own_values[-1], [2.0, 0.0])
    own_rewards = np.array([[4.0, 0], [0, 4], [2, 2]])
    rollout = collect_one_step_rollout(
        learner.policy, make_pairs(np.random.default_rng(0), 3), lambda *_: own_rewards
    )
    rollout.team_rewards[2] = 3
    rollout.extras[Extra.PLANNED_PREFERENCES] = np.float32([[1, 0], [0.25, 0.75], [1, 0]])
    _, samples, _ = learner.prepare_samples(rollout)
    # A_team = (2, 2, 5) - 1, and p . A_own = (2, -0.5 + 3, 0).
    expected = np.array([1 + 1, 1 + 1.25, 4 + 0])
    expected = (expected - expected.mean()) / expected.std()
    assert samples.advantages.tolist() == pytest.approx(expected, abs=1e-5)
    assert samples.targets[:, 0].tolist() == pytest.approx([2, 2, 5])


def test_planner_learns_the_preference_that_raises_the_team_reward():
    def compute_team_reward(observations, preferences):
        return 100 * preferences[:, 0] * np.sign(observations.state[:, 0])

    learner = make_learner("pcma", PER_AGENT, learning_rate=0.01)
    train_planner(learner, compute_team_reward)
    observations = make_pairs(np.random.default_rng(9), 500)
    first_weights = get_planned_preferences(learner, observations)[:, 0]
    assert first_weights[observations.state[:, 0] > 0].mean() > 0.7
    assert first_weights[observations.state[:, 0] < 0].mean() < 0.3


def test_diversity_bonus_raises_the_expected_diversity():
    def compute_noise(observations, preferences):
        return 100 * get_context_sign(observations)

    diversities = []
    for coefficient in (0, 5):
        learner = make_learner("pcma", PER_AGENT, learning_rate=0.01, diversity_coef=coefficient)
        diversities.append(train_planner(learner, compute_noise)["Planner/diversity"])
    # Two independent uniform preferences, as at `min_concentration` 1, have E[D] = 1 / 12.
    assert diversities[0] < 0.065 and diversities[1] > 0.08


def test_shared_mode_gives_each_world_the_mean_of_its_samples():
    learner = make_learner("pcma", planner_mode="shared")
    _, _, extras = learner.policy.compute_outputs(make_pairs(np.random.default_rng(0), 6), True)
    expected = extras[Extra.PLANNER_SAMPLES].reshape(3, 2, 2).mean(axis=1).repeat(2, axis=0)
    assert extras[Extra.PLANNED_PREFERENCES] == pytest.approx(expected)
    assert len(np.unique(expected[:, 0])) == 3


def test_random_mode_samples_uniformly_and_evaluates_at_the_mean():
    learner = make_learner("pcma", PER_AGENT, planner_mode="random")
    train_planner(learner, lambda _, preferences: 100 * preferences[:, 0], rollout_count=2)
    observations = make_pairs(np.random.default_rng(0), 4000)
    first_weights = get_planned_preferences(learner, observations, explore=True)[:, 0]
    assert np.quantile(first_weights, [0.1, 0.5, 0.9]) == pytest.approx([0.1, 0.5, 0.9], abs=0.03)
    assert (get_planned_preferences(learner, observations) == 0.5).all()


def test_actor_follows_the_planned_preference():
    learner = make_learner(
        "pcma", PER_AGENT, planner_mode="random", individual_advantage_coef=1, learning_rate=0.01
    )
    rng = np.random.default_rng(0)
    for index in range(12):
        # The objectives cancel in the team's reward, so only the own advantage has a gradient.
        rollout = collect_one_step_rollout(
            learner.policy, make_pairs(rng, 2048), lambda _, a: 50 * np.column_stack([a, -a])
        )
        learner.learn(rollout, index / 12)
    actions, _, extras = learner.policy.compute_outputs(make_pairs(rng, 1000), explore=True)
    assert np.corrcoef(actions, extras[Extra.PLANNED_PREFERENCES][:, 0])[0, 1] > 0.6
