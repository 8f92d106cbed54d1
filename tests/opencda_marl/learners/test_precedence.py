"""The return of a yield request, and PPO's update of the precedence head."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from opencda_marl.config.loader import load_profile
from opencda_marl.learners.factory import build_problem
from opencda_marl.learners.networks.layers import ContextPooling
from opencda_marl.learners.networks.paths import choose_categories
from opencda_marl.learners.ppo import Ppo
from opencda_marl.learners.ppo_precedence import compute_precedence_returns
from opencda_marl.learners.storage.rollout import TERMINAL, Extra
from opencda_marl.learners.types import Views
from tests.opencda_marl.learners.toy_tasks import (
    NEIGHBOUR_COUNT,
    collect_one_step_rollout,
    make_observations,
    make_rollout,
)


def test_return_sums_the_recent_entries_of_one_world_and_step():
    rollout = make_rollout(5 * [TERMINAL])
    observations = rollout.observations._replace(
        worlds=np.array([0, 0, 0, 1, 0]),
        steps=np.array([0, 0, 0, 0, 1]),
        preferences=np.float32([[1, 0], [1, 0], [0.25, 0.75], [1, 0], [0, 1]]),
    )
    extras = {Extra.IS_RECENT_ENTRY: np.array([False, True, True, True, True])}
    rollout = replace(rollout, observations=observations, extras=extras)
    td_errors = np.array([[100.0, 100], [1, 2], [3, 6], [20, 30], [40, 50]])
    returns = compute_precedence_returns(rollout, td_errors, np.array([2, 4]))
    assert returns.tolist() == [0.25 * 4 + 0.75 * 8, 50]


def choose_requests(policy, observations, explore):
    """Each even row can ask the neighbour in its first context row, which is the next row."""
    mask = np.zeros((len(observations.ids), NEIGHBOUR_COUNT), dtype=bool)
    mask[::2, 0] = True
    with torch.no_grad():
        log_probs, _ = policy.precedence(Views.from_observation(observations), torch.tensor(mask))
    return mask, *(tensor.numpy() for tensor in choose_categories(log_probs, explore))


@pytest.mark.parametrize(
    ("aggregation", "expected_costly_rate"), [("team_mean", 0), ("per_agent", 1)]
)
def test_only_team_mean_omits_a_request_that_costs_more_than_it_gains(
    aggregation, expected_costly_rate
):
    overrides = {"MARL.observation": "standard", "MARL.reward_aggregation": aggregation}
    overrides |= {"MARL.ippo.learning_rate": 0.01, "MARL.ippo.precedence_epochs": 4}
    overrides["agents.precedence"] = "entry_order"  # The toy task has the standard widths.
    profile = load_profile("pcma/intersection/coordinated", overrides)
    torch.manual_seed(0)
    learner = Ppo(replace(build_problem(profile), learns_precedence=True), profile.MARL.ippo)
    rng = np.random.default_rng(0)
    for index in range(20):
        observations = make_observations(rng, 1024)._replace(worlds=np.arange(1024) // 2)
        mask, choices, log_probs = choose_requests(learner.policy, observations, explore=True)
        # A request gains 100, and costs the neighbour 300 if its first feature is positive.
        is_costly = observations.context[::2, 0, 0] > 0
        rewards = np.zeros((1024, 2))
        rewards[::2], rewards[1::2] = (
            100 * choices[::2, None],
            -300 * (choices[::2] * is_costly)[:, None],
        )
        extras = {
            Extra.REQUEST_MASK: mask,
            Extra.REQUEST_CHOICES: choices,
            Extra.REQUEST_LOG_PROBS: log_probs,
            Extra.IS_RECENT_ENTRY: np.ones(1024, dtype=bool),
        }
        rollout = collect_one_step_rollout(learner.policy, observations, lambda *_, r=rewards: r)
        learner.learn(replace(rollout, extras=extras), index / 20)
    _, choices, _ = choose_requests(learner.policy, observations, explore=False)
    assert choices[::2][~is_costly].mean() > 0.85
    assert choices[::2][is_costly].mean() == pytest.approx(expected_costly_rate, abs=0.15)
    assert not choices[1::2].any()


def test_pooling_encoder_ignores_the_order_and_the_padding_of_rows():
    torch.manual_seed(0)
    encoder, context, lengths = ContextPooling(3, 8), torch.randn(3, 4, 3), torch.tensor([0, 2, 4])
    encoding = encoder(context, lengths)
    changed = context[:, [1, 0, 3, 2]].clone()
    changed[1, 2:] = 9
    assert torch.allclose(encoder(changed, lengths), encoding)
    assert not encoding[0].any() and encoding[1].any()
    assert not torch.allclose(encoder(changed, torch.tensor([0, 3, 4])), encoding)
