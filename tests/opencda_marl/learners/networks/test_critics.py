import numpy as np
import pytest
import torch

from tests.opencda_marl.learners.toy_tasks import make_learner, make_views


@pytest.mark.parametrize(
    ("critic_mode", "expected"),
    [
        # Scaled, the arrival reward is 3 and a decision's is -0.064, both on objective 0. Two
        # decisions from the goal, the value is 0.5^2 * 3 - (1 + 0.5) * 0.064 = 0.654.
        ("vector", [[3, 0], [0.654, 0]]),
        ("scalar", [[0.6 * 3], [0.2 * 0.654]]),
    ],
)
def test_free_flow_value_matches_worked_example(critic_mode, expected):
    views = make_views(2)._replace(
        preferences=torch.tensor([[0.6, 0.4], [0.2, 0.8]]), decisions_left=torch.tensor([0.0, 2])
    )
    critic = make_learner(gamma=0.5, critic_mode=critic_mode).critic
    assert critic.free_flow_value(views).numpy() == pytest.approx(np.array(expected))
