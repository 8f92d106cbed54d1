"""The behaviour of `OffPolicyLearner`, tested through SAC."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from opencda_marl.learners.off_policy import OffPolicyLearner, compute_critic_loss
from opencda_marl.learners.storage.rollout import merge_rollouts
from tests.opencda_marl.learners.toy_tasks import (
    ROLLOUT_SIZE,
    collect_one_step_rollout,
    compute_sign_rewards,
    make_learner,
    make_observations,
    make_scalar_batch,
    make_two_vehicle_rollout,
    make_views,
    train_learner,
)


def test_standing_share_subsamples_stationary_transitions():
    rollout = make_two_vehicle_rollout()
    rollout.observations.decisions_left[:] = [3, 30, 2, 30, 1, 30]
    # The two stationary transitions have action 1, and the other three have action 0.
    rollout = replace(rollout, executed_actions=rollout.source % 2)
    learner = make_learner("isac", standing_share=0.25)
    learner.store_rollout(merge_rollouts([rollout] * 150))
    stationary_fraction = learner.replay_buffer.sample_batch(10_000).actions.mean().item()
    assert stationary_fraction == pytest.approx(2 * 0.25 / (3 + 2 * 0.25), abs=0.04)


@pytest.mark.parametrize(("copy_count", "expected_priority"), [(40, 5), (12, 3), (2, 1)])
def test_crash_priority_is_limited_by_the_share_of_collisions(copy_count, expected_priority):
    """Two of `5 * copy_count` transitions precede the collision, so the limit is copy_count / 4."""
    rollout = make_two_vehicle_rollout()
    crash = replace(rollout, crashed=np.array([4]))
    merged = merge_rollouts([crash] + [rollout] * (copy_count - 1))
    learner = make_learner("isac", crash_priority=5, crash_decisions=2)
    # Each action identifies its source row. Row 5 is the source of no transition.
    learner.store_rollout(replace(merged, executed_actions=merged.source))
    batch = learner.replay_buffer.sample_batch(1000 * (5 * copy_count + 2 * expected_priority - 2))
    rows = batch.actions[:, 0].int()
    expected_counts = [1, 1, expected_priority, 1, expected_priority, 0]
    assert np.bincount(rows)[:6] / 1000 == pytest.approx(expected_counts, abs=0.25)
    weight_sums = np.bincount(rows, batch.weights[:, 0])
    assert weight_sums[:6] / 1000 == pytest.approx([1, 1, 1, 1, 1, 0], abs=0.15)


def test_critic_loss_matches_worked_example():
    batch = make_scalar_batch(row_count=2)._replace(
        weights=torch.tensor([[1.0], [0.25]]), targets=(torch.tensor([[1.0], [2]]),)
    )
    twin_values = torch.tensor([[[2.0], [6]], [[4], [0]]])
    expected = (1**2 + 3**2 + 0.25 * (4**2 + 2**2)) / 2
    assert compute_critic_loss(batch, twin_values).item() == pytest.approx(expected)


@pytest.mark.parametrize("algorithm", ["isac", "masac", "dqn"])
def test_crash_priority_does_not_bias_the_learned_collision_cost(algorithm):
    """A tenth of the trips collides, whatever the action, so Q = 0.1 * -100 * reward_scale."""
    learner = make_learner(algorithm, crash_priority=9, batch_size=1024)
    rng = np.random.default_rng(0)
    for index in range(6):
        has_collided = rng.random(ROLLOUT_SIZE) < 0.1
        rewards = np.tile(-100.0 * has_collided[:, None], 2)
        observations = make_observations(rng, ROLLOUT_SIZE)
        rollout = collect_one_step_rollout(learner.policy, observations, lambda *_, r=rewards: r)
        metrics = learner.learn(replace(rollout, crashed=np.flatnonzero(has_collided)), index / 6)
    # Without importance weights, half of each batch would collide, and Q would be -0.5.
    assert metrics["Q_values/Q1_mean"] == pytest.approx(-0.1, abs=0.04)


def test_target_networks_apply_tau_once_per_update():
    learner = make_learner(tau=0.5, updates_per_target=3, decisions_per_update=ROLLOUT_SIZE // 3)
    initial_weight = learner.target_critic.twins[0].weight.clone()
    train_learner(learner, compute_sign_rewards, rollout_count=1)
    # After three updates, (1 - tau)^3 = 1/8 of the initial weight remains.
    expected = initial_weight / 8 + 7 / 8 * learner.critic.twins[0].weight
    assert torch.allclose(learner.target_critic.twins[0].weight, expected, atol=1e-6)
    assert not torch.allclose(initial_weight, expected, atol=1e-4)


def test_learn_anneals_the_random_action_rate_linearly():
    learner = make_learner(random_action_rate=0.5, final_random_action_rate=0.1)
    learner.learn(make_two_vehicle_rollout(), progress=0.25)
    assert learner.policy.random_rate.item() == pytest.approx(0.4)


def test_subclass_needs_no_target_network_and_targets_record_no_gradient():
    class RegressionLearner(OffPolicyLearner):
        policy_class = type(make_learner("itd3").policy)

        def targets(self, batch):
            return (self.policy.decide(batch.next_views, explore=False)[0],)

        def loss(self, batch, metrics):
            assert not batch.targets[0].requires_grad
            return (self.policy.decide(batch.views, explore=False)[0] + 1).square().mean()

    template = make_learner("itd3")
    learner = RegressionLearner(template.problem, template.settings)
    learner.start_optimiser()
    train_learner(learner, compute_sign_rewards, 2)
    assert learner.policy.decide(make_views(100), explore=False)[0].mean() < 0
