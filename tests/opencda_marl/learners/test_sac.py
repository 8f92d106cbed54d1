import math

import numpy as np
import pytest
import torch
from torch import distributions

from opencda_marl.learners.networks.preference_shift import Preferences
from opencda_marl.learners.sac import ActionSample
from opencda_marl.learners.storage.replay import Batch
from tests.opencda_marl.learners.toy_tasks import (
    OPPOSED_PREFERENCES,
    compute_sign_rewards,
    make_learner,
    make_observations,
    make_q_coefficients,
    make_views,
    set_constant_output,
    train_learner,
)

RAW_PREFERENCES = torch.tensor([[0.6, 0.4], [0.2, 0.8]])

SHIFT_TAGS = {"SAC/pref_shift_l2", "SAC/pref_shift_norm", "SAC/pref_shift_abs_max"}
PREFERENCE_TAGS = {f"SAC/{kind}_pref_obj_{k}_mean" for kind in ("effective", "raw") for k in (0, 1)}
SEPARATION_TAGS = {"SAC/pref_sep_loss", "SAC/pref_sep_active_pairs"}
VECTOR_Q_TAGS = {"Q_values/Q1_obj_0_mean", "Q_values/Q1_obj_1_mean"}


def make_action_sample(preferences):
    """Return two actions of 0.5. At alpha = 0.1, their entropy bonus -alpha log pi is 0.2."""
    return ActionSample(
        actions=torch.full((2, 1), 0.5), log_probs=torch.full((2, 1), -2.0), preferences=preferences
    )


def compute_conflicting_rewards(observations, actions):
    """Objective 0 rewards acceleration, and objective 1 rewards braking."""
    return np.column_stack([100 + 50 * actions, -50 * actions])


def compute_first_objective_rewards(observations, actions):
    return np.tile([100.0, 0], (len(actions), 1))


def test_vector_targets_match_worked_example(monkeypatch):
    learner = make_learner(alpha=0.1)
    sample = make_action_sample(Preferences.from_raw(RAW_PREFERENCES))
    monkeypatch.setattr(learner.target_critic, "forward", lambda *_: make_q_coefficients())
    monkeypatch.setattr(learner.policy, "sample_actions", lambda *_: sample)
    batch = Batch(
        views=None,
        actions=None,
        returns=torch.tensor([[10.0, 20], [1, 2]]).expand(2, 2, 2),
        discounts=torch.full((2, 1), 0.9),
        next_views=make_views(2),
        weights=None,
    )
    (targets,) = learner.targets(batch)
    # Scalarised, the second twin is lower in row 0 (0.2 < 0.4), and the first twin in row 1
    # (-1.2 < -0.6). The entire vector of that twin is used, plus 0.2 on each objective.
    assert targets.numpy() == pytest.approx(np.array([[12.08, 21.28], [12.98, 20.38]]))


@pytest.mark.parametrize(
    ("update_mode", "expected_objective"),
    [
        # The effective weights (0.9, 0.1) select the second twin: 0.9 * 1 + 0.1 * -1 + 0.2.
        ("shifted_pref_actor", 1.0),
        ("shifted_pref_actor_detached", 1.0),
        # The mean of 0.6 * 1 + 0.4 * -1 and 0.2 * 2 + 0.8 * -2, plus 0.2.
        ("direct_pref_actor", -0.3),
    ],
)
def test_pref_update_mode_selects_actor_weights_and_their_gradient(update_mode, expected_objective):
    learner = make_learner(alpha=0.1, pref_mode="internalpref", pref_update_mode=update_mode)
    effective = torch.tensor([[0.9, 0.1]] * 2, requires_grad=True)
    sample = make_action_sample(Preferences.from_raw(RAW_PREFERENCES)._replace(effective=effective))
    objective = learner.compute_actor_objective(make_q_coefficients(), sample).mean()
    assert objective.item() == pytest.approx(expected_objective, abs=1e-6)
    assert objective.requires_grad == (update_mode == "shifted_pref_actor")
    if objective.requires_grad:
        objective.backward()
        assert effective.grad.numpy() == pytest.approx(np.array([[0.5, -0.5]] * 2))


def test_log_probs_match_a_scaled_tanh_gaussian():
    mean, log_std = 0.3, -0.5
    policy = make_learner().policy
    set_constant_output(policy.head, [mean, log_std])
    features = torch.zeros(50, policy.encoder.output_dim)
    sample = policy.sample_actions(features, torch.full((50, 2), 0.5))
    reference = distributions.TransformedDistribution(
        distributions.Normal(mean, math.exp(log_std)),
        [distributions.TanhTransform(), distributions.AffineTransform(0, 1.1)],
    )
    assert torch.allclose(sample.log_probs, reference.log_prob(sample.actions), atol=1e-3)


def test_actor_is_conditioned_on_the_effective_preference():
    policy = make_learner(pref_mode="internalpref").policy
    features = torch.randn(1, policy.encoder.output_dim)

    def compute_action(raw_preference):
        sample = policy.sample_actions(features, torch.tensor([raw_preference]), explore=False)
        return sample.actions

    unshifted_action = compute_action([0.6, 0.4])
    expected_action = compute_action([0.8, 0.2])
    # This delta turns the raw preference (0.6, 0.4) into the effective preference (0.8, 0.2).
    policy.trunk.shift.head.bias.data = torch.tensor([0.4, -0.4]).atanh()
    shifted_action = compute_action([0.6, 0.4])
    assert torch.allclose(shifted_action, expected_action)
    assert not torch.allclose(shifted_action, unshifted_action)


@pytest.mark.parametrize(
    ("algorithm", "settings", "expected_tags"),
    [
        ("masac", {}, set()),
        ("pcmasac", {"pref_mode": "direct", "critic_mode": "scalar"}, set()),
        ("pcmasac", {"pref_mode": "direct", "critic_mode": "vector"}, VECTOR_Q_TAGS),
        ("pcmasac", {"pref_mode": "internalpref", "critic_mode": "scalar"}, SHIFT_TAGS),
        ("pcmasac", {"pref_mode": "internalpref"}, SHIFT_TAGS | PREFERENCE_TAGS | VECTOR_Q_TAGS),
        (
            "pcmasac",
            {"pref_mode": "internalpref_sep", "critic_mode": "scalar"},
            SHIFT_TAGS | SEPARATION_TAGS,
        ),
    ],
)
def test_optional_metrics_depend_on_settings_and_report_a_nonzero_shift(
    algorithm, settings, expected_tags
):
    learner = make_learner(algorithm, **settings)
    metrics = train_learner(learner, compute_sign_rewards, rollout_count=2)
    assert {tag for tag in metrics if "pref" in tag or "_obj_" in tag} == expected_tags
    assert all(metrics[tag] > 0 for tag in expected_tags & SHIFT_TAGS)


def test_shift_moves_towards_the_higher_valued_objective_unless_detached():
    def measure_shift(update_mode):
        learner = make_learner(pref_mode="internalpref", pref_update_mode=update_mode)
        metrics = train_learner(learner, compute_first_objective_rewards, rollout_count=5)
        return metrics["SAC/effective_pref_obj_0_mean"] - metrics["SAC/raw_pref_obj_0_mean"]

    assert measure_shift("shifted_pref_actor") > 0.15
    assert abs(measure_shift("shifted_pref_actor_detached")) < 0.05


@pytest.mark.parametrize("critic_mode", ["vector", "scalar"])
def test_groups_with_opposed_preferences_learn_opposite_actions(critic_mode):
    learner = make_learner(critic_mode=critic_mode)
    train_learner(learner, compute_conflicting_rewards, 10, OPPOSED_PREFERENCES)
    observations = make_observations(np.random.default_rng(1), 200, OPPOSED_PREFERENCES)
    actions, _ = learner.policy.compute_actions(observations, explore=False)
    assert actions[observations.groups == 0].mean() > 0.7
    assert actions[observations.groups == 1].mean() < -0.7


@pytest.mark.parametrize(
    ("target_entropy", "auto_tuning", "expected_sign"),
    [(0.69, True, 1), (-5.0, True, -1), (0, False, 0)],
)
def test_temperature_increases_if_entropy_is_below_its_target(
    target_entropy, auto_tuning, expected_sign
):
    learner = make_learner(
        alpha=0.01, target_entropy=target_entropy, auto_entropy_tuning=auto_tuning
    )
    alpha = train_learner(learner, compute_sign_rewards, rollout_count=1)["SAC/alpha"]
    assert np.sign(round(alpha - 0.01, 7)) == expected_sign
