import numpy as np
import pytest
from pettingzoo.test import parallel_api_test, state_test
from pettingzoo.utils import parallel_to_aec

from opencda_marl.config.tabular import PursuitSettings
from opencda_marl.tabular import CQL, IQL, MixedTrainer
from opencda_marl.tabular.pursuit import Pursuit

STAY, NORTH, EAST, SOUTH, WEST = range(5)


def make_two_agent_env(predator_position, prey_position, **settings):
    env = Pursuit(PursuitSettings(predators=1, prey=1, **settings))
    env.reset(seed=0)
    env.positions = {"predator_0": predator_position, "prey_0": prey_position}
    return env


def measure_mean_episode_length(learner):
    rng = np.random.default_rng(0)
    step_counts = []
    for seed in range(300):
        observations, _ = learner.env.reset(seed=seed)
        step_counts.append(learner.run_episode(observations, rng, learn=False).step_count)
    return np.mean(step_counts)


def test_env_passes_the_pettingzoo_api_test():
    parallel_api_test(Pursuit(), num_cycles=100)


@pytest.mark.filterwarnings("ignore:State space for each environment probably")
def test_state_has_the_positions_of_all_agents():
    state_test(parallel_to_aec(Pursuit()), Pursuit())
    assert make_two_agent_env((2, 1), (6, 0), sight=3).state().tolist() == [2, 1, 6, 0]


def test_obstacles_and_walls_block_moves_and_sight_clips_observations():
    env = make_two_agent_env((2, 1), (6, 0), sight=3)  # There is an obstacle at (2, 2).
    observations, rewards, *_ = env.step({"predator_0": NORTH, "prey_0": EAST})
    assert env.positions == {"predator_0": (2, 1), "prey_0": (6, 0)}
    assert observations["predator_0"].tolist() == [3, -1]
    assert observations["prey_0"].tolist() == [-3, 1]
    assert rewards == {"predator_0": -1, "prey_0": 0}


def test_capture_terminates_the_episode():
    env = make_two_agent_env((0, 0), (2, 0), max_steps=1)
    _, rewards, terminations, truncations, _ = env.step({"predator_0": EAST, "prey_0": WEST})
    assert rewards == {"predator_0": 9, "prey_0": -5}
    assert set(terminations.values()) == {True}
    assert set(truncations.values()) == {False}


def test_swapping_cells_is_no_capture_and_max_steps_truncates():
    env = make_two_agent_env((0, 0), (1, 0), max_steps=1)
    _, _, terminations, truncations, _ = env.step({"predator_0": EAST, "prey_0": WEST})
    assert set(terminations.values()) == {False}
    assert set(truncations.values()) == {True}
    assert env.agents == []


@pytest.mark.parametrize("learner_class", [IQL, CQL])
@pytest.mark.parametrize("prey_count", [1, 2])
def test_trained_predators_need_at_most_half_the_steps_of_random_ones(learner_class, prey_count):
    env = Pursuit(PursuitSettings(prey=prey_count))
    trained = learner_class(env, env.teams["predators"])
    trained.train(2000)
    random_baseline = MixedTrainer(env, teams={}, algorithms={})
    assert measure_mean_episode_length(trained) <= measure_mean_episode_length(random_baseline) / 2
