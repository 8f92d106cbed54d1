"""Critics that read a whole frame: the rows of one world at one step."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from opencda_marl.learners.networks.frame_encoder import FrameEncoder
from opencda_marl.learners.storage.frames import FrameLinks
from opencda_marl.learners.storage.replay import FrameReplayBuffer
from tests.opencda_marl.learners.toy_tasks import (
    ROLLOUT_SIZE,
    collect_one_step_rollout,
    make_learner,
    make_observations,
)


def make_frames(rng, frame_sizes):
    """Return observations in which each row's neighbour is the previous row of its frame."""
    observations = make_observations(rng, sum(frame_sizes))
    observations.worlds[:] = np.repeat(np.arange(len(frame_sizes)), frame_sizes)
    rows = np.flatnonzero(np.diff(observations.worlds) == 0) + 1
    observations.neighbour_rows[rows, 0] = rows - 1
    return observations


def encode_frames(observations):
    torch.manual_seed(0)
    encoder = FrameEncoder(observations.state.shape[1], observations.context.shape[2])
    inputs, context = torch.tensor(observations.state), torch.tensor(observations.context)
    return encoder(inputs, context, FrameLinks.from_observation(observations)).detach()


def test_summary_depends_on_exactly_the_other_rows_of_the_frame():
    observations = make_frames(np.random.default_rng(0), [1, 4, 3])
    before = encode_frames(observations)
    observations.state[2] += 5
    is_changed = (encode_frames(observations) - before).abs().amax(dim=1) > 1e-4
    assert is_changed.nonzero()[:, 0].tolist() == [1, 3, 4]


def test_summary_does_not_depend_on_the_order_of_rows_or_frames():
    observations = make_frames(np.random.default_rng(0), [1, 4, 3])
    order = np.array([7, 5, 6, 0, 3, 1, 4, 2])
    expected = encode_frames(observations)[order]
    torch.testing.assert_close(encode_frames(observations.select_rows(order)), expected)


def test_buffer_samples_whole_frames_and_their_next_frames_after_wrapping():
    rng = np.random.default_rng(0)
    buffer = FrameReplayBuffer(capacity=50, device="cpu")
    for first_number in range(0, 400, 40):
        sizes = rng.integers(1, 6, size=3).tolist()
        source_rows = np.arange(sum(sizes))
        observations = make_frames(rng, sizes * 2)
        observations.state[:, 0] = first_number + np.arange(2 * sum(sizes))
        observations.state[:, 1] = sum(sizes)
        buffer.add_transitions(
            observations,
            source_rows=source_rows,
            next_rows=source_rows + sum(sizes),
            actions=np.zeros(sum(sizes)),
            returns=np.zeros((sum(sizes), 2, 1), dtype=np.float32),
            discounts=np.ones(sum(sizes)),
            priorities=rng.integers(1, 4, size=sum(sizes)),
        )

        batch = buffer.sample_batch(30, minibatch_count=4)
        next_views, next_links, next_rows = batch.next_frames
        assert (next_views.state[next_rows, 0] == batch.views.state[:, :2].sum(dim=1)).all()
        minibatches = list(batch.iter_minibatches(4))
        assert len(minibatches) == 4
        for views, links in [(next_views, next_links), *((m.views, m.links) for m in minibatches)]:
            expected_indices = [
                index
                for size in links.frame_sizes[links.find_first_rows()]
                for index in range(size)
            ]
            assert links.indices_in_frame.tolist() == expected_indices
            assert (views.state[:, 0].diff()[links.indices_in_frame[1:] > 0] == 1).all()


def train_on_pairs(learner, get_partner_inputs, loss_tag):
    """Reward each of two vehicles for its partner's input. Return the final critic loss."""
    rng = np.random.default_rng(0)
    partners = np.arange(ROLLOUT_SIZE) ^ 1
    for index in range(10):
        observations = make_frames(rng, [2] * (ROLLOUT_SIZE // 2))
        rollout = collect_one_step_rollout(
            learner.policy, observations, lambda *_: np.zeros((ROLLOUT_SIZE, 2))
        )
        rollout = replace(rollout, executed_actions=rng.uniform(-1, 1, ROLLOUT_SIZE))
        rewards = np.tile(100 * get_partner_inputs(rollout)[partners, None], 2)
        metrics = learner.learn(replace(rollout, own_rewards=rewards), index / 10)
    return metrics[loss_tag]


@pytest.mark.parametrize(("algorithm", "is_centralised"), [("mappo", True), ("ippo", False)])
def test_only_a_centralised_value_predicts_a_reward_from_another_state(algorithm, is_centralised):
    learner = make_learner(algorithm, learning_rate=1e-2)
    loss = train_on_pairs(learner, lambda rollout: rollout.observations.state[:, 0], "Loss/value")
    assert loss < 0.1 if is_centralised else loss > 0.8  # The normalised reward has variance 1.


@pytest.mark.parametrize("algorithm", ["masac", "matd3", "isac", "itd3"])
def test_only_a_centralised_critic_predicts_a_reward_from_another_action(algorithm):
    learner = make_learner(algorithm, decisions_per_update=300, learning_rate=5e-3)
    loss = train_on_pairs(learner, lambda rollout: rollout.executed_actions, "Loss/critic")
    assert loss < 0.1 if algorithm.startswith("ma") else loss > 0.5  # Two twins, each with 1/3.
