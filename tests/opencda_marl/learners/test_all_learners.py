"""Properties that every registered neural learner must have."""

import numpy as np
import pytest
import torch

from opencda_marl.api.learners import LEARNERS
from opencda_marl.learners.factory import seed_torch
from opencda_marl.runs.checkpoints import Checkpoint
from opencda_marl.runs.learner_checkpoints import (
    restore_learner_checkpoint,
    save_learner_checkpoint,
)
from tests.opencda_marl.learners.toy_tasks import (
    NEIGHBOUR_COUNT,
    compute_sign_rewards,
    get_context_sign,
    make_learner,
    make_observations,
    train_learner,
)

pytestmark = pytest.mark.parametrize(
    "algorithm", [name for name, entry in LEARNERS.items() if not entry.tabular]
)

TEST_OBSERVATIONS = make_observations(np.random.default_rng(9), 500)


def compute_greedy_actions(learner, observations=TEST_OBSERVATIONS):
    actions, _ = learner.policy.compute_actions(observations, explore=False)
    return actions


def make_braking_reward_function(scale):
    return lambda observations, actions: -scale * np.column_stack([actions, actions])


def test_solves_task_that_requires_the_context_encoder(algorithm):
    learner = make_learner(algorithm, learning_rate=5e-3)
    train_learner(learner, compute_sign_rewards, rollout_count=20)
    is_correct = np.sign(compute_greedy_actions(learner)) == get_context_sign(TEST_OBSERVATIONS)
    assert is_correct.mean() > 0.9


def test_training_is_deterministic_for_a_fixed_seed(algorithm):
    results = []
    for _ in range(2):
        learner = make_learner(algorithm)
        metrics = train_learner(learner, compute_sign_rewards, rollout_count=2)
        results.append((metrics, compute_greedy_actions(learner).tolist()))
    assert results[0] == results[1]


def test_restored_learner_acts_and_trains_identically(algorithm, tmp_path):
    original = make_learner(algorithm)
    restored = make_learner(algorithm)
    train_learner(original, make_braking_reward_function(50), rollout_count=3)
    assert (compute_greedy_actions(original) != compute_greedy_actions(restored)).any()

    save_learner_checkpoint(Checkpoint(tmp_path), original, {}, resumable=True)
    restore_learner_checkpoint(Checkpoint(tmp_path), restored)
    assert (compute_greedy_actions(original) == compute_greedy_actions(restored)).all()

    for learner in (original, restored):
        seed_torch(5)
        train_learner(learner, compute_sign_rewards, rollout_count=1)
    torch.testing.assert_close(original.state_dict(), restored.state_dict(), rtol=0, atol=0)


def test_actions_do_not_depend_on_context_padding(algorithm):
    learner = make_learner(algorithm)
    train_learner(learner, compute_sign_rewards, rollout_count=3)
    # Every fifth vehicle has no neighbours.
    lengths = np.where(TEST_OBSERVATIONS.ids % 5 == 0, 0, TEST_OBSERVATIONS.lengths)
    is_padding = np.arange(NEIGHBOUR_COUNT) >= lengths[:, None]

    def compute_padded_actions(padding_value, context_row_count=NEIGHBOUR_COUNT):
        context = np.where(is_padding[..., None], padding_value, TEST_OBSERVATIONS.context)
        context = context[:, :context_row_count]
        observations = TEST_OBSERVATIONS._replace(context=context, lengths=lengths)
        return compute_greedy_actions(learner, observations)

    expected = compute_padded_actions(0)
    assert (compute_padded_actions(77) == expected).all()
    assert compute_padded_actions(0, context_row_count=3) == pytest.approx(expected, abs=1e-6)
