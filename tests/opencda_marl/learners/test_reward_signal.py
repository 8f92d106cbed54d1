"""The team term, with value networks whose outputs are set by hand."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from opencda_marl.config.learners import LearnerSettings
from opencda_marl.learners.optimiser import Adam
from opencda_marl.learners.reward_signal import RewardSignal
from opencda_marl.learners.storage.rollout import TERMINAL
from opencda_marl.learners.types import Problem
from sim_bridge.types import NO_ROW
from tests.opencda_marl.learners.toy_tasks import make_rollout

PROBLEM = Problem(11, 14, 2, vector_rewards=True, team_mean=True, centre_team_share=False)
SETTINGS = LearnerSettings(gamma=0.5, reward_scale=0.1)


def make_three_vehicle_rollout():
    """One step of vehicles A, B and C (rows 0 to 2), after which C terminates.

    B observes A as a neighbour. C has B as its leader and as a neighbour. Rows 3 and 4 are the next
    observations of A and B. Rows 5 and 6 are new vehicles, and the first observes A.
    """
    rollout = make_rollout([3, 4, TERMINAL])
    observations = make_rollout([6]).observations
    observations.worlds[:] = 0
    observations.steps[:] = [0, 0, 0, 1, 1, 1, 1]
    observations.team_sizes[:] = 3
    observations.preferences[:] = [0.75, 0.25]
    observations.preferences[0] = [0.1, 0.9]
    observations.decisions_left[:] = [2, 2, 1, 1, 2, 0, 0]
    observations.state[:, 0] = [1, 2, 3, 4, 6, 5, 1]  # The value of each row.
    observations.neighbour_rows[:, 0] = [NO_ROW, 0, 1, NO_ROW, NO_ROW, 3, NO_ROW]
    observations.leader_rows[2] = 1
    rewards = np.array([[30.0, 0], [60, -30], [0, -90]])
    own_rewards = rewards / 3
    team_rewards = rewards.mean(axis=0) - own_rewards
    return replace(
        rollout, observations=observations, own_rewards=own_rewards, team_rewards=team_rewards
    )


def compute_rewards(monkeypatch, action_effect=0.0, **problem_changes):
    """Return the (3, 2, value_dim) rewards if each value is (state[0], 0)."""
    signal = RewardSignal(replace(PROBLEM, **problem_changes), SETTINGS)
    credit = signal.team_credit

    def predict_values(views):
        return views.state[:, :1] * torch.tensor([1.0, 0]), torch.zeros(len(views.state), 64)

    def predict_effects(features, actions):
        return torch.full((len(actions), 2), action_effect), torch.zeros(len(actions), 2)

    monkeypatch.setattr(credit, "forward", predict_values)
    monkeypatch.setattr(credit.own_effect, "forward", predict_effects)
    return signal.process_rollout(make_three_vehicle_rollout(), Adam(signal.parameters(), 0.1))


def test_team_term_is_the_full_td_error_of_each_affected_vehicle(monkeypatch):
    rewards = compute_rewards(monkeypatch)
    assert rewards[:, 0] == pytest.approx(np.array([[3, 0], [6, -3], [0, -9]]))
    # B's TD error is (6 + 0.5 * 6 - 2, -3), and C's is (0 - 3, -9), counted once. The new vehicles
    # have the values 5 and 1, so A also gets 0.5 * (5 - 3).
    assert rewards[:, 1] == pytest.approx(np.array([[7 + 1, -3], [-3, -9], [0, 0]]))


def test_team_term_omits_what_the_affected_vehicles_own_action_explains(monkeypatch):
    rewards = compute_rewards(monkeypatch, action_effect=2.0)
    assert rewards[:, 1] == pytest.approx(np.array([[6, -5], [-5, -11], [0, 0]]))


def test_scalar_team_term_uses_the_preference_of_the_credited_vehicle(monkeypatch):
    rewards = compute_rewards(monkeypatch, vector_rewards=False)
    assert rewards[0, 1] == pytest.approx([0.1 * 8 + 0.9 * -3])


def test_centring_charges_the_mean_reward_for_each_added_decision(monkeypatch):
    difference = compute_rewards(monkeypatch, centre_team_share=True) - compute_rewards(monkeypatch)
    # The scaled mean reward is (3, -4). A and C are at free flow. B makes no progress, which adds
    # 1 - (1 - 0.5) * (1 + 0.5) = 0.25 discounted decisions. A affects B, and so shares that cost.
    assert difference[:, 1] == pytest.approx(np.array([[-0.75, 1], [-0.75, 1], [0, 0]]))
    assert not difference[:, 0].any()


def test_per_agent_rewards_are_only_scaled():
    rollout = replace(make_three_vehicle_rollout(), team_rewards=np.zeros((3, 2)))
    rewards = RewardSignal(replace(PROBLEM, team_mean=False), SETTINGS).process_rollout(
        rollout, None
    )
    assert rewards.sum(axis=1) == pytest.approx(0.1 * rollout.own_rewards)
