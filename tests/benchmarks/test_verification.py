"""The tasks without traffic, and the adapter that trains the built-in learners on them."""

import importlib

import numpy as np
import pytest
import torch
from mpe2 import simple_spread_v3

from tests.support import ROOT


@pytest.fixture
def tasks(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    return importlib.import_module("reference_tasks")


@pytest.fixture
def adapter(tasks):
    return importlib.import_module("learner_adapter")


@pytest.fixture
def verification(tasks):
    return importlib.import_module("verification")


def test_simple_spread_equals_the_public_parallel_environment(tasks):
    task = tasks.SimpleSpread(1, np.random.default_rng(0))
    task.reset_worlds()
    environment = simple_spread_v3.parallel_env(continuous_actions=True)
    environment.reset(seed=int(np.random.default_rng(0).integers(2**31)))
    for actions in np.random.default_rng(1).random((task.horizon, 3, 5), dtype=np.float32):
        states, rewards, *_ = environment.step(dict(zip(environment.agents, actions, strict=True)))
        result = task.step_worlds(2 * actions[None] - 1)
        assert result.states[0] == pytest.approx(np.array(list(states.values())), abs=1e-4)
        assert result.team_rewards[0] == pytest.approx(np.mean(list(rewards.values())), abs=1e-4)
    assert not environment.agents


def test_cooperative_spread_rewards(tasks):
    task = tasks.CooperativeSpread(4, np.random.default_rng(0))
    task.reset_worlds()
    # Along the x-axis: two successes, one agent near both landmarks, and a collision.
    task.landmarks[:] = [[0, 0], [0.3, 0]]
    task.positions[:] = 0
    task.positions[..., 0] = [[-0.1, 0.4], [0.4, -0.1], [0.15, 0.9], [0.8, 0.9]]
    result = task.step_worlds(np.zeros((4, 2, 2)))
    assert result.team_rewards.tolist() == [1, 1, 0, -1]
    assert result.guiding_rewards[0] == pytest.approx(-np.array([[0.1, 0.4], [0.4, 0.1]]))
    assert task.compute_metrics() == {"success_rate": 0.5, "collision_rate": 0.25}


def test_rollout_has_the_reward_parts_and_ends_at_the_timeout(tasks, adapter):
    torch.manual_seed(0)
    task = tasks.CooperativeSpread(300, np.random.default_rng(0))
    policy = adapter.build_task_learner(task, "ippo", {}).policy
    collector = adapter.TaskCollector(task, guidance_weight=0.25)
    collector.collect_rollout(policy, 20)
    rollout = collector.collect_rollout(policy, 20)
    assert len(rollout) == 5 * 300 * 2

    observations = rollout.observations
    assert (observations.ids[rollout.successor] == observations.ids[rollout.source]).all()
    landmark_offsets = observations.state[rollout.successor, 4:8].reshape(-1, 2, 2)
    distances = np.linalg.norm(landmark_offsets, axis=2)
    assert rollout.own_rewards == pytest.approx(-distances, abs=1e-5)
    team_rewards = rollout.own_rewards + rollout.team_rewards + 0.25 * distances
    assert team_rewards == pytest.approx(team_rewards.round(), abs=1e-5)
    assert team_rewards.min() == pytest.approx(-1, abs=1e-5)


def test_every_built_in_experiment_trains_and_evaluates(verification):
    for name, experiment in verification.EXPERIMENTS.items():
        if experiment.algorithm in verification.PEERS:
            continue
        study = verification.STUDIES[verification.get_study_name(name)]
        study = study._replace(evaluation_episodes=1, target_score=np.inf)
        curve = verification.measure_curve(
            study, experiment._replace(step_count=60, world_count=2), seed=0
        )
        assert [point["steps"] for point in curve] == [12, 24, 36, 48, 60], name
        assert np.isfinite([point[study.metric] for point in curve]).all(), name


def test_training_stops_at_the_target_score(verification):
    study = verification.STUDIES["simple_spread"]._replace(evaluation_episodes=1, target_score=-999)
    experiment = verification.Experiment("mappo", step_count=50)
    assert [point["steps"] for point in verification.measure_curve(study, experiment, 0)] == [10]


def test_step_count_must_divide_into_equal_intervals(verification):
    experiment = verification.Experiment("ippo", step_count=25, world_count=2)
    with pytest.raises(ValueError, match=r"step_count \(25\) must be a multiple"):
        verification.measure_curve(verification.STUDIES["pendulum"], experiment, seed=0)
