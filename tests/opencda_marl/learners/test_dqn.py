import numpy as np
import torch

from tests.opencda_marl.learners.toy_tasks import (
    make_learner,
    make_observations,
    make_scalar_batch,
    set_constant_output,
)


def test_target_network_evaluates_the_action_that_the_online_network_selects():
    learner = make_learner("dqn", speed_actions=3)
    set_constant_output(learner.policy.head, [1.0, 0, 0])  # Selects action index 0.
    # Scaled by 0.1 and centred, these outputs give the advantages -2, -1 and 3.
    set_constant_output(learner.target_policy.head, [0.0, 10, 50])
    set_constant_output(learner.target_state_value[-1], [6.0])
    batch = make_scalar_batch()
    (targets,) = learner.targets(batch)
    expected_next_q = learner.free_flow_value(batch.next_views) + 6 - 2
    assert torch.allclose(targets, 1 + 0.5 * expected_next_q)


def test_exploration_selects_every_discrete_action():
    policy = make_learner("dqn", speed_actions=3).policy
    set_constant_output(policy.head, [1.0, 0, 0])
    observations = make_observations(np.random.default_rng(1), 500)
    actions, _ = policy.compute_actions(observations, explore=True)
    assert set(actions.tolist()) == {-1, 0, 1}
