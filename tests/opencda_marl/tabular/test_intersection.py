from contextlib import closing

import numpy as np
import pytest
from pettingzoo.test import parallel_api_test, state_test
from pettingzoo.utils import parallel_to_aec

from opencda_marl.config.loader import load_profile
from opencda_marl.tabular.intersection import ApproachEnv
from sim_bridge.drivers.approaches import SITUATIONS
from sim_bridge.traffic.schedule import FixedDemand, Stream
from sim_bridge.vehicles import Status
from tests.support import build_schedule

GO, YIELD = range(2)
# A policy maps the name of a situation to an action.
ALWAYS_GO = dict.fromkeys(SITUATIONS, GO)
ALWAYS_YIELD = dict.fromkeys(SITUATIONS, YIELD)
YIELD_IF_THREATENED = ALWAYS_GO | {"threatened": YIELD}


@pytest.fixture
def env():
    with closing(ApproachEnv(load_profile("tabular/intersection/iql"))) as approach_env:
        yield approach_env


def run_episode(env, policy):
    """Return each agent's return, and its sequence of situations without consecutive repeats."""
    observations = env.start_episode(Stream.VALIDATION, 0)
    returns = dict.fromkeys(env.possible_agents, 0.0)
    histories = {agent: [] for agent in env.possible_agents}
    while env.agents:
        actions = {}
        for agent, observation in observations.items():
            situation = SITUATIONS[observation]
            actions[agent] = policy[situation]
            if histories[agent][-1:] != [situation]:
                histories[agent].append(situation)
        observations, rewards, *_ = env.step(actions)
        for agent, reward in rewards.items():
            returns[agent] += reward
    return returns, histories


def set_validation_trips(env, *trips):
    env.traffic.demands = [FixedDemand({Stream.VALIDATION: [build_schedule(*trips)]}, False, [])]


def measure_shaping_offsets(env, policy):
    """Return, for each approach, its vehicles' unshaped return minus the agent's return."""
    agent_returns, _ = run_episode(env, policy)
    vehicle_returns = (env.record.objective_returns * env.record.preferences).sum(axis=1)
    entry_arms = np.array(env.record.entry)
    return [
        vehicle_returns[entry_arms == arm].sum() - agent_return
        for arm, agent_return in agent_returns.items()
    ]


def test_env_passes_the_pettingzoo_api_test(env):
    parallel_api_test(env, num_cycles=400)


@pytest.mark.filterwarnings("ignore:State space for each", "ignore:State numpy array is all zeros")
def test_state_has_the_observations_of_all_agents(env):
    state_test(parallel_to_aec(env), env)
    for _ in range(20):
        observations, *_ = env.step(dict.fromkeys(env.agents, 0))
        assert env.state().tolist() == list(observations.values())
    assert env.state().any()


def test_later_leader_is_threatened_and_is_penalised_for_its_delay(env):
    set_validation_trips(env, (0.0, "north", "south", 0, 0), (0.4, "west", "east", 0, 0))
    run_episode(env, ALWAYS_GO)
    assert (env.record.outcome == Status.COLLISION).all()

    returns, histories = run_episode(env, YIELD_IF_THREATENED)
    assert (env.record.outcome == Status.SUCCESS).all()
    assert histories["north"] == ["idle", "clear", "committed", "idle"]
    assert histories["west"][:2] == ["idle", "threatened"]
    # The west approach has an efficiency weight of 0.4, and the time penalty is 16 per second.
    assert returns["west"] == pytest.approx(-0.4 * 16 * env.record.delay_s[1], abs=1.5)
    assert (returns["north"], returns["east"]) == pytest.approx((0, 0), abs=1.5)


def test_followers_queue_behind_a_yielding_leader(env):
    set_validation_trips(env, *((2.0 * index, "north", "south", 0, 0) for index in range(3)))
    run_episode(env, ALWAYS_YIELD)
    assert (env.record.outcome == Status.TIMEOUT).all()


def test_reward_shaping_offset_does_not_depend_on_the_policy(env):
    expected_offsets = measure_shaping_offsets(env, ALWAYS_GO)
    assert (env.record.outcome == Status.COLLISION).any()
    offsets = measure_shaping_offsets(env, YIELD_IF_THREATENED)
    assert (env.record.outcome == Status.SUCCESS).all()
    assert offsets == pytest.approx(expected_offsets, rel=0.01)
