import numpy as np
import pytest
import torch

from opencda_marl.learners.surrogate import Samples, compute_surrogate_loss
from sim_bridge.features import STATE_FEATURES
from tests.opencda_marl.learners.toy_tasks import (
    OPPOSED_PREFERENCES,
    ROLLOUT_SIZE,
    collect_one_step_rollout,
    compute_sign_rewards,
    make_learner,
    make_observations,
    set_constant_output,
    train_learner,
)


def compute_conflicting_rewards(observations, actions):
    """Objective 0 rewards acceleration, and objective 1 rewards braking."""
    return 50 * np.column_stack([actions + 3, -actions])


def test_surrogate_loss_matches_worked_example():
    advantages = torch.tensor([1.0, 1, -1, -1])
    ratios = torch.tensor([1.5, 0.5, 1.5, 0.5])
    samples = Samples(
        actions=None,
        log_probs=torch.zeros(4),
        advantages=advantages,
        targets=None,
    )
    loss = compute_surrogate_loss(ratios.log(), samples, clip_range=0.2)
    assert loss.item() == pytest.approx(-(1.2 + 0.5 - 1.5 - 0.8) / 4)


def test_advantages_are_scalarised_by_the_raw_preference_despite_a_shift():
    learner = make_learner(
        "pcmappo",
        {"reward_aggregation": "per_agent"},
        critic_mode="vector",
        pref_mode="internalpref",
        value_normalisation=False,
    )
    learner.policy.trunk.shift.head.bias.data = torch.tensor([-3.0, 3.0])
    set_constant_output(learner.values.own, [0.0, 0, 0])
    observations = make_observations(np.random.default_rng(0), 64)
    rewards = np.tile([100.0, -100], (64, 1))
    rollout = collect_one_step_rollout(learner.policy, observations, lambda *_: rewards)

    _, samples, _ = learner.prepare_samples(rollout)

    # The scaled rewards are (1, -1), and the raw preferences (0.6, 0.4) and (0.4, 0.6).
    scalar_returns = np.where(observations.groups == 0, 0.2, -0.2)
    expected_targets = np.column_stack([scalar_returns, np.tile([1, -1], (64, 1))])
    assert samples.targets.numpy() == pytest.approx(expected_targets, abs=1e-6)
    expected_advantages = (scalar_returns - scalar_returns.mean()) / scalar_returns.std()
    assert samples.advantages.numpy() == pytest.approx(expected_advantages, abs=1e-4)


def test_separation_loss_does_not_scale_down_the_gradient_of_other_parameters():
    def compute_gradient(coefficient):
        learner = make_learner(
            "pcmappo",
            pref_mode="internalpref_sep",
            pref_sep_margin=1.0,
            pref_sep_coef=coefficient,
            epochs=1,
            minibatch_size=ROLLOUT_SIZE,
        )
        train_learner(learner, compute_sign_rewards, rollout_count=1)
        return learner.policy.head.weight.grad

    torch.testing.assert_close(compute_gradient(10.0), compute_gradient(0.0))


@pytest.mark.parametrize(
    ("settings", "expected_tags"),
    [
        ({}, set()),
        ({"critic_mode": "vector"}, {"Loss/vector_value"}),
        ({"pref_mode": "internalpref"}, {"Pref/shift_l2"}),
        ({"actor_use_pref_shift_head": True}, {"Pref/shift_l2"}),
        ({"pref_mode": "internalpref", "actor_use_pref_shift_head": False}, set()),
        (
            {"pref_mode": "internalpref_sep", "critic_mode": "vector", "pref_sep_margin": 0.5},
            {"Pref/shift_l2", "Pref/sep_loss", "Loss/vector_value"},
        ),
    ],
)
def test_optional_metrics_depend_on_settings_and_are_positive(settings, expected_tags):
    learner = make_learner("pcmappo", **settings)
    metrics = train_learner(learner, compute_sign_rewards, rollout_count=1)
    assert {tag for tag in metrics if tag.startswith("Pref/") or "vector" in tag} == expected_tags
    assert all(metrics[tag] > 0 for tag in expected_tags)


@pytest.mark.parametrize(
    ("coefficient", "expected_changes"), [(0.0, [True, False, False]), (0.25, [True, True, True])]
)
def test_per_objective_values_train_only_with_a_positive_coefficient(coefficient, expected_changes):
    learner = make_learner("pcmappo", critic_mode="vector", critic_vector_l2_coef=coefficient)
    initial_weight = learner.values.own.weight.detach().clone()
    train_learner(learner, compute_sign_rewards, rollout_count=1)
    # Output 0 is the scalarised value, and the others are the values of the objectives.
    assert (learner.values.own.weight != initial_weight).any(dim=1).tolist() == expected_changes


@pytest.mark.parametrize("conditioning", ["pref_encoder_fusion", "concat", "film"])
def test_conditioning_layer_provides_a_preference_that_the_state_lacks(conditioning):
    learner = make_learner(
        "pcmappo",
        actor_pref_conditioning=conditioning,
        critic_pref_conditioning=conditioning,
        learning_rate=1e-2,
    )
    rng = np.random.default_rng(0)
    for _ in range(15):
        observations = make_observations(rng, ROLLOUT_SIZE, OPPOSED_PREFERENCES)
        observations.state[:, len(STATE_FEATURES) :] = 0
        rollout = collect_one_step_rollout(
            learner.policy, observations, compute_conflicting_rewards
        )
        metrics = learner.learn(rollout, progress=0)
    actions, _ = learner.policy.compute_actions(observations, explore=False)
    assert actions[observations.groups == 0].mean() > 0.7
    assert actions[observations.groups == 1].mean() < -0.7
    assert metrics["Loss/value"] < 0.2
