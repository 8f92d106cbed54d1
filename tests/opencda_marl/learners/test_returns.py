import numpy as np
import pytest

from opencda_marl.learners.returns import compute_gae, compute_n_step_returns
from opencda_marl.learners.storage.rollout import TERMINAL
from tests.opencda_marl.learners.toy_tasks import make_rollout, make_two_vehicle_rollout

REWARDS = np.array([1.0, 10, 2, 20, 4])  # For the transitions of `make_two_vehicle_rollout`.


def test_n_step_returns_stay_within_a_trajectory_and_bootstrap_unless_terminal():
    rollout = make_two_vehicle_rollout()
    returns = compute_n_step_returns(rollout, REWARDS[:, None], gamma=0.5, n_step=2)
    assert returns.reward_sums[:, 0].tolist() == [2, 20, 4, 20, 4]
    assert returns.discounts.tolist() == [0.25, 0.25, 0, 0.5, 0]
    assert returns.bootstrap_rows[returns.discounts > 0].tolist() == [4, 5, 5]


def test_gae_stays_within_a_trajectory_and_bootstraps_unless_terminal():
    values = np.array([2.0, 8, 4, 16, 6, 40])
    advantages = compute_gae(make_two_vehicle_rollout(), REWARDS, values, gamma=0.5, gae_lambda=0.5)
    # The TD errors are 1, 10, 1, 24 and -2, and gamma * lambda is 0.25.
    assert advantages.tolist() == [1 + 0.25 * 0.5, 10 + 0.25 * 24, 1 - 0.25 * 2, 24, -2]


@pytest.mark.parametrize("length", [1, 2, 7, 64, 150])
def test_gae_matches_the_sequential_recursion(length):
    gamma, gae_lambda = 0.97, 0.9
    rewards, values = np.random.default_rng(length).normal(size=(2, length))
    expected = np.zeros(length)
    next_advantage = next_value = 0.0
    for step in reversed(range(length)):
        td_error = rewards[step] + gamma * next_value - values[step]
        expected[step] = td_error + gamma * gae_lambda * next_advantage
        next_advantage = expected[step]
        next_value = values[step]

    rollout = make_rollout([*range(1, length), TERMINAL])
    assert compute_gae(rollout, rewards, values, gamma, gae_lambda) == pytest.approx(expected)
