"""The rollout extension point: each row's world, step and neighbour rows."""

from contextlib import closing

import numpy as np

from opencda_marl.api.plugins import load_plugin
from opencda_marl.learners.factory import build_learner
from opencda_marl.learners.storage.rollout import TERMINAL, Rollout, merge_rollouts
from opencda_marl.rollout.collector import Collector, export_weights
from sim_bridge.types import NO_ROW
from tests.opencda_marl.learners.toy_tasks import make_observations


def test_means_match_worked_numbers(load_example):
    plugin = load_plugin(load_example("shared_reward").plugins[0])
    observations = make_observations(np.random.default_rng(0), 4)._replace(
        worlds=np.array([0, 0, 0, 1]),
        steps=np.array([5, 5, 5, 5]),
        neighbour_rows=np.array([[1, 2], [0, NO_ROW], [NO_ROW, NO_ROW], [NO_ROW, NO_ROW]]),
    )
    rewards, zeros = np.array([[3.0, 0], [6, 0], [12, -9], [1, 1]]), np.zeros(4)
    transitions = np.arange(4), np.full(4, TERMINAL), zeros, zeros, rewards, 0 * rewards
    rollout = Rollout(observations, *transitions, executed_actions=zeros)
    assert plugin.compute_neighbour_means(rollout).tolist() == [[9, -4.5], [3, 0], [0, 0], [0, 0]]
    assert plugin.compute_world_means(rollout).tolist() == [[7, -3], [7, -3], [7, -3], [1, 1]]


def test_merged_rollouts_of_two_workers_keep_worlds_and_neighbours_apart(load_example):
    profile = load_example("shared_reward")
    learner, rollouts = build_learner(profile), []
    weights = export_weights(learner.policy)
    for worker in range(2):
        with closing(Collector(profile.to_dict(), worker)) as collector:
            collector.start_training_episodes(weights, [worker, worker + 2], 4, 0)
            rollouts.append(collector.collect_rollout(weights, 1500, 1.0).rollout)
    rollout = merge_rollouts(rollouts)
    observations = rollout.observations
    assert set(observations.worlds) == {0, 1, 2, 3}
    rows, columns = np.nonzero(observations.neighbour_rows != NO_ROW)
    neighbours = observations.neighbour_rows[rows, columns]
    assert len(rows) == observations.lengths.sum() > 1000
    assert (observations.worlds[neighbours] == observations.worlds[rows]).all()
    assert (observations.steps[neighbours] == observations.steps[rows]).all()
    continuing = rollout.successor != TERMINAL
    step_differences = observations.steps[rollout.successor] - observations.steps[rollout.source]
    assert (step_differences[continuing] == 1).all()

    initial_weights = learner.policy.head.weight.clone()
    learner.learn(rollout, 0.0)
    assert not learner.policy.head.weight.equal(initial_weights)
