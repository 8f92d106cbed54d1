"""The PettingZoo environment and its `FixedSlots` wrapper."""

import copy
from contextlib import ExitStack, closing

import numpy as np
import pytest
from pettingzoo.test import parallel_api_test, parallel_seed_test, state_test
from pettingzoo.utils import parallel_to_aec

from opencda_marl.envs import FixedSlots, parallel_env
from sim_bridge.errors import InputError, RunError
from tests.support import FLAGSHIP

SHORT_EPISODE_OVERRIDES = {"scenario.time.arrivals_s": 20}
PER_AGENT_OVERRIDES = {"MARL.reward_aggregation": "per_agent"}
FULL_THROTTLE = np.ones(1, dtype=np.float32)
OVERRIDES_BY_CASE = {
    "default": {},
    "learn_path": {"agents.path_action": "learn_path"},
    "mixed_drivers": {"agents.population": {"learning": 0.3, "sumo": 0.3, "reservation": 0.4}},
    "low_demand": {"scenario.demand_vph": 100, "scenario.time.arrivals_s": 200},
}

# `possible_agents` is an upper bound, and PettingZoo warns that most of them never appear.
pytestmark = pytest.mark.filterwarnings("ignore:No agents present but not all possible_agents")


@pytest.fixture
def make_env():
    """A function that creates an environment, which is closed at the end of the test."""
    with ExitStack() as stack:
        yield lambda overrides=None, **options: stack.enter_context(
            closing(parallel_env(FLAGSHIP, SHORT_EPISODE_OVERRIDES | (overrides or {}), **options))
        )


def run_episode(env, action=FULL_THROTTLE, **reset_arguments):
    """Return the result of each step of an episode in which all agents take `action`."""
    env.reset(**reset_arguments)
    steps = []
    while env.agents:
        steps.append(env.step(dict.fromkeys(env.agents, action)))
    return steps


def list_outcomes(steps):
    return [info["outcome"] for *_, infos in steps for info in infos.values() if "outcome" in info]


@pytest.mark.parametrize("case", OVERRIDES_BY_CASE)
@pytest.mark.parametrize(
    "wrap_env", [lambda env: env, lambda env: FixedSlots(env, 32)], ids=["vehicles", "slots"]
)
def test_env_passes_pettingzoo_api_and_seed_tests(make_env, case, wrap_env):
    overrides = OVERRIDES_BY_CASE[case]
    parallel_api_test(wrap_env(make_env(overrides)), num_cycles=1000)
    parallel_seed_test(lambda: wrap_env(make_env(overrides)), num_cycles=100)


@pytest.mark.parametrize("case", ["default", "mixed_drivers", "low_demand"])
@pytest.mark.parametrize("action", [FULL_THROTTLE, -FULL_THROTTLE], ids=["throttle", "brake"])
def test_step_rewards_and_outcomes_match_the_summary(make_env, case, action):
    env = make_env(OVERRIDES_BY_CASE[case] | PER_AGENT_OVERRIDES, vector_rewards=True)
    steps = run_episode(env, action, seed=1)
    summary = env.summary["controllers"]["learning"]
    assert len(list_outcomes(steps)) == summary["vehicles"] > 2
    total_reward = sum(reward for _, rewards, *_ in steps for reward in rewards.values())
    expected_returns = list(summary["objective_returns"].values())
    assert total_reward / summary["vehicles"] == pytest.approx(expected_returns, rel=1e-3)
    for observations, rewards, terminations, truncations, infos in steps:
        for agent, info in infos.items():
            assert env.reward_space(agent).contains(rewards[agent])
            assert env.observation_space(agent).contains(observations[agent])
            assert truncations[agent] == (info.get("outcome") == "timeout")
            assert terminations[agent] == (info.get("outcome") in ("success", "collision"))


def test_scalar_reward_is_team_mean_weighted_by_agent_preference(make_env):
    per_agent_steps = run_episode(make_env(PER_AGENT_OVERRIDES, vector_rewards=True), seed=2)
    env = make_env()
    team_mean_steps = run_episode(env, seed=2)
    comparison_count = 0
    for (previous_observations, *_), (_, reward_vectors, *_), (_, rewards, *_) in zip(
        team_mean_steps, per_agent_steps[1:], team_mean_steps[1:], strict=False
    ):
        team = [agent for agent in rewards if agent in previous_observations]
        for agent in team:
            preference = previous_observations[agent][env.layout.parts["state"]][-2:]
            if preference.any():  # The observation of a waiting vehicle is zero.
                team_mean = np.mean([reward_vectors[member] for member in team], axis=0)
                assert rewards[agent] == pytest.approx(preference @ team_mean, rel=1e-4, abs=1e-4)
                comparison_count += 1
    assert comparison_count > 200


def test_interleaved_envs_match_sequential_envs(make_env):
    envs = [make_env(), make_env({"scenario.demand_vph": 5000})]
    sequential_summaries = []
    for env in envs:
        run_episode(env, seed=3)
        sequential_summaries.append(env.summary)
        env.close()
    for env in envs:
        env.reset(seed=3)
    while any(env.agents for env in envs):
        for env in envs:
            env.step(dict.fromkeys(env.agents, FULL_THROTTLE))
    assert [env.summary for env in envs] == sequential_summaries
    assert sequential_summaries[0] != sequential_summaries[1]


def test_reset_arguments_select_seed_stream_and_episode(make_env):
    env = make_env()

    def get_summary(**reset_arguments):
        run_episode(env, **reset_arguments)
        return env.summary

    first_summary = get_summary(seed=4)
    second_summary = get_summary()
    assert second_summary != first_summary
    assert get_summary(seed=4) == first_summary
    assert get_summary(options={"episode": 1}) == second_summary
    assert get_summary(seed=5) != first_summary
    assert get_summary(seed=4, options={"stream": "evaluation"}) != first_summary
    # The stream applies to one reset, and does not advance the training stream's episode index.
    assert get_summary() == first_summary


def test_path_action_selects_the_exit_lane(make_env):
    overrides = OVERRIDES_BY_CASE["learn_path"] | {
        "scenario.turn_shares": {"right": 1, "straight": 0, "left": 0},
        "scenario.demand_vph": 300,
    }
    env = make_env(overrides)
    progress_reward_per_m = 0.08
    distances_m = []
    for path_index in (0, 2):
        run_episode(env, {"speed": FULL_THROTTLE, "path": path_index}, seed=0)
        progress_return = env.summary["overall"]["component_returns"]["progress"]
        distances_m.append(progress_return / progress_reward_per_m)
    # Exit lane 2 is 7 m further from the kerb than lane 0, which makes the path 6 m longer.
    assert distances_m[1] - distances_m[0] == pytest.approx(6, abs=0.1)


def test_slots_forward_all_outcomes_and_rewards(make_env):
    env = make_env(PER_AGENT_OVERRIDES)
    vehicle_steps = run_episode(env, seed=6)
    slot_steps = run_episode(FixedSlots(env, 30), seed=6)
    assert sorted(list_outcomes(vehicle_steps)) == sorted(list_outcomes(slot_steps))
    for (_, vehicle_rewards, *_), slot_step in zip(vehicle_steps, slot_steps, strict=True):
        observations, slot_rewards, _, _, infos = slot_step
        assert sum(slot_rewards.values()) == pytest.approx(sum(vehicle_rewards.values()))
        active_flags = [observation[-1] for observation in observations.values()]
        assert active_flags == [info["active"] for info in infos.values()]


def test_slot_overflow_raises_unless_overflow_action_is_set(make_env):
    env = make_env()
    with pytest.raises(RunError, match="`slots` is 3; increase `slots`"):
        run_episode(FixedSlots(env, 3), seed=6)
    slot_steps = run_episode(FixedSlots(env, 3, overflow_action=FULL_THROTTLE), seed=6)
    assert len(slot_steps) == len(run_episode(env, seed=6))


def get_state_columns(env):
    columns = env.state().reshape(-1, len(env.state_columns)).T
    return dict(zip(env.state_columns, columns, strict=True))


@pytest.mark.filterwarnings("ignore:Environment's m.*imum state space value is")
@pytest.mark.parametrize("case", ["learn_path", "mixed_drivers"])
@pytest.mark.parametrize(
    "wrap_env", [lambda env: env, lambda env: FixedSlots(env, 32)], ids=["vehicles", "slots"]
)
def test_env_passes_pettingzoo_state_test(make_env, case, wrap_env):
    env = wrap_env(make_env(OVERRIDES_BY_CASE[case]))
    state_test(parallel_to_aec(env), env)


def test_state_of_a_known_trip(make_env, tmp_path):
    recording = tmp_path / "traffic.csv"
    header = "format_version,episode,depart_s,entry,exit,entry_lane,exit_lane\n"
    recording.write_text(header + "1,0,8,north,south,1,1\n" * 2)  # The second has to wait.
    env = make_env({"scenario.replay": str(recording), "agents.preference.weights": [0.7, 0.3]})
    env.reset()
    env.step(dict.fromkeys(env.agents, FULL_THROTTLE))
    # From 10 m/s, 0.4 s at 2.6 m/s² cover 4.208 m. The middle lane is 5.25 m west of the centre
    # line, and the junction starts 84 m along the path.
    expected_rows = [
        [1, 1, 1, -0.0525, 0.93392, 0, -1, 1.104, 0.26, 0.74992, -0.0525, -1],
        [1, 0, 1, -0.0525, 0.976, 0, -1, 0, 0, 0.792, -0.0525, -1],
    ]
    expected_state = [[*row, 0.48, 0.19, 59.6 / 60, 0.7, 0.3] for row in expected_rows]
    np.testing.assert_allclose(env.state(), np.ravel(expected_state), atol=1e-4)


def test_state_rows_follow_the_agents_and_include_other_drivers(make_env):
    env = make_env(OVERRIDES_BY_CASE["mixed_drivers"])
    observations, _ = env.reset(seed=1)
    other_driver_count = 0
    while env.agents:
        columns = get_state_columns(env)
        rows = np.flatnonzero(columns["learning"])
        assert [env.possible_agents[row] for row in rows] == env.agents
        for row in rows[columns["on_road"][rows] == 1]:
            observed_speed_mps = (observations[env.possible_agents[row]][0] + 2) * 5
            assert columns["speed"][row] * 10 == pytest.approx(observed_speed_mps, abs=1e-4)
        other_driver_count += columns["present"].sum() - len(rows)
        observations, *_ = env.step(dict.fromkeys(env.agents, FULL_THROTTLE))
    assert other_driver_count > 100
    assert not env.state().any()


def test_slot_state_has_the_slots_rows_and_then_the_other_vehicles(make_env):
    env = make_env(OVERRIDES_BY_CASE["mixed_drivers"])
    slots = FixedSlots(env, 16)
    _, infos = slots.reset(seed=1)
    while slots.agents:
        vehicle_rows, rows = (e.state().reshape(-1, len(e.state_columns)) for e in (env, slots))
        for row, info in zip(rows, infos.values(), strict=False):
            if info["active"]:
                assert (row == vehicle_rows[env.possible_agents.index(info["vehicle"])]).all()
            else:
                assert not row.any()
        columns = get_state_columns(env)
        other_rows = vehicle_rows[columns["present"] > columns["learning"]]
        np.testing.assert_array_equal(rows[16:][: len(other_rows)], other_rows[:16])
        assert not rows[16 + len(other_rows) :].any()
        *_, infos = slots.step(dict.fromkeys(slots.agents, FULL_THROTTLE))


def test_copy_has_the_same_state_before_its_first_step(make_env):
    env = make_env()
    env.reset(seed=1)
    for _ in range(10):
        env.step(dict.fromkeys(env.agents, FULL_THROTTLE))
    with closing(copy.deepcopy(env)) as duplicate:
        np.testing.assert_array_equal(duplicate.state(), env.state())


def test_profile_without_learning_vehicles_is_rejected():
    with pytest.raises(InputError, match="no learning vehicles"):
        parallel_env("baselines/intersection/vanilla")


def test_missing_action_error_names_the_agent(make_env):
    env = make_env()
    env.reset()
    with pytest.raises(ValueError, match="no entry for the agent 'vehicle_0'"):
        env.step({})
