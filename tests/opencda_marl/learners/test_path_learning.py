"""`agents.path_action: learn_path`, for each learner that supports it."""

from dataclasses import replace

import numpy as np
import pytest

from opencda_marl.learners.storage.rollout import PathTransitions
from opencda_marl.runs.checkpoints import Checkpoint
from opencda_marl.runs.learner_checkpoints import (
    load_initial_weights,
    load_weights,
    restore_learner_checkpoint,
    save_learner_checkpoint,
)
from sim_bridge.errors import InputError
from tests.opencda_marl.learners.toy_tasks import (
    collect_one_step_rollout,
    make_learner,
    make_observations,
    make_path_options,
)

pytestmark = pytest.mark.parametrize("algorithm", ["pcmasac", "masac", "pcmappo", "mappo"])

VEHICLE_COUNT = 2048
TEST_OPTIONS = make_path_options(np.random.default_rng(9), 400)


def compute_state_rewards(observations, actions):
    """Reward the first state feature on both objectives."""
    return 50.0 * observations.state[:, [0, 0]]


def train_path_policy(learner, rollout_count, reward_timing):
    """Train on a task whose reward is proportional to the chosen candidate's first feature.

    If `reward_timing` is "while_waiting", the path transition contains that reward. If it is
    "after_entry", the following speed transition does, so the path critic must bootstrap.
    """
    rng = np.random.default_rng(0)
    rows = np.arange(VEHICLE_COUNT)
    for index in range(rollout_count):
        options = make_path_options(rng, VEHICLE_COUNT)
        observations = make_observations(rng, VEHICLE_COUNT)
        choices, log_probs = learner.policy.choose_paths(options, explore=True)
        assert options.mask[rows, choices].all()

        chosen_features = options.features[rows, choices, 0]
        reward_shares = np.zeros((VEHICLE_COUNT, 2, 2))
        if reward_timing == "while_waiting":
            reward_shares[:, 0] = 50 * chosen_features[:, None]
        else:
            observations.state[:, 0] = chosen_features
        paths = PathTransitions(
            options=options,
            choices=choices,
            log_probs=log_probs,
            reward_shares=reward_shares,
            wait_decisions=np.ones(VEHICLE_COUNT, dtype=np.int64),
            successor=rows,
        )
        rollout = collect_one_step_rollout(learner.policy, observations, compute_state_rewards)
        learner.learn(replace(rollout, paths=paths), progress=index / rollout_count)


@pytest.mark.parametrize("reward_timing", ["while_waiting", "after_entry"])
def test_learns_to_choose_the_best_unmasked_candidate(algorithm, reward_timing):
    learner = make_learner(algorithm, path_action="learn_path", learning_rate=5e-3)
    train_path_policy(learner, 30 if algorithm.endswith("sac") else 14, reward_timing)
    expected = np.where(TEST_OPTIONS.mask, TEST_OPTIONS.features[:, :, 0], -np.inf).argmax(axis=1)
    choices, _ = learner.policy.choose_paths(TEST_OPTIONS, explore=False)
    assert np.mean(choices == expected) > 0.8


def test_checkpoint_restores_path_policy_and_replay_state(algorithm, tmp_path):
    original = make_learner(algorithm, path_action="learn_path")
    restored = make_learner(algorithm, path_action="learn_path")
    train_path_policy(original, 1, "while_waiting")
    save_learner_checkpoint(Checkpoint(tmp_path), original, {}, resumable=True)
    restore_learner_checkpoint(Checkpoint(tmp_path), restored)

    assert np.array_equal(
        restored.policy.choose_paths(TEST_OPTIONS, explore=False),
        original.policy.choose_paths(TEST_OPTIONS, explore=False),
    )
    restored_state = restored.get_replay_state()
    for key, expected in original.get_replay_state().items():
        assert restored_state[key].equal(expected)


def test_load_weights_ignores_extra_path_networks_and_rejects_missing_ones(algorithm, tmp_path):
    path_learner = make_learner(algorithm, path_action="learn_path")
    speed_learner = make_learner(algorithm)
    path_checkpoint = Checkpoint(tmp_path / "path")
    speed_checkpoint = Checkpoint(tmp_path / "speed")
    path_learner.policy.head.bias.data.fill_(8)
    speed_learner.policy.head.bias.data.fill_(5)
    save_learner_checkpoint(path_checkpoint, path_learner, {}, resumable=False)
    save_learner_checkpoint(speed_checkpoint, speed_learner, {}, resumable=False)

    load_weights(path_checkpoint, speed_learner.policy, "policy.")
    assert speed_learner.policy.head.bias[0] == 8
    load_initial_weights(speed_checkpoint, path_learner)
    assert path_learner.policy.head.bias[0] == 5
    with pytest.raises(InputError, match="do not fit"):
        load_weights(speed_checkpoint, path_learner.policy, "policy.")
