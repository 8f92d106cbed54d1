import numpy as np
import pytest

from opencda_marl.learners.storage.rollout import TERMINAL, merge_rollouts
from opencda_marl.rollout.assembly import build_task, build_traffic
from opencda_marl.rollout.builder import RolloutBuilder
from sim_bridge.simulation.bridge import Bridge
from sim_bridge.traffic.schedule import Stream
from tests.support import build_schedule, load_flagship


def collect_scripted_episode(task, backend, team_mean):
    """Return a rollout and its record: vehicle 0 times out, 1 and 2 collide, and 3 succeeds."""
    schedule = build_schedule(
        (0.0, "south", "north", 0, 0),
        (0.0, "east", "west", 1, 1),
        (0.8, "north", "south", 1, 1),
        (0.8, "west", "south", 0, 0),
    )
    traffic = build_traffic(load_flagship(), task.roads)
    bridge = Bridge(task, backend, [traffic.build_episode(schedule, Stream.TRAINING, 0)])
    builder = RolloutBuilder(team_mean, gamma=0.5)
    while bridge.episodes:
        observation = bridge.observation
        actions = np.where(observation.ids == 0, -1.0, 1.0)
        result = bridge.step(actions)
        builder.add_step(observation, actions, np.zeros_like(actions), result)
    return builder.pop_rollout(bridge.observation), result.finished_episodes[0]


def test_success_and_collision_are_terminal_and_timeout_bootstraps(task, backend):
    rollout, record = collect_scripted_episode(task, backend, team_mean=False)
    vehicle_ids = rollout.observations.ids[rollout.source]
    is_terminal = rollout.successor == TERMINAL
    is_last = rollout.find_next_transitions() == TERMINAL
    is_terminal_by_id = dict(zip(vehicle_ids[is_last], is_terminal[is_last], strict=True))
    assert is_terminal_by_id == {0: False, 1: True, 2: True, 3: True}
    for vehicle_id in range(4):
        returns = rollout.own_rewards[vehicle_ids == vehicle_id].sum(axis=0)
        assert returns == pytest.approx(record.objective_returns[vehicle_id])
    assert not rollout.team_rewards.any()
    assert vehicle_ids[rollout.crashed].tolist() == [1, 2]
    assert is_terminal[rollout.crashed].all()


def test_team_mean_shares_collision_penalty_among_all_four_vehicles(task, backend):
    rollout, _ = collect_scripted_episode(task, backend, team_mean=True)
    safety_rewards = (rollout.own_rewards + rollout.team_rewards)[:, 1]
    is_penalised = safety_rewards != 0
    assert safety_rewards[is_penalised].tolist() == [-200] * 4
    assert rollout.own_rewards[is_penalised, 1].tolist() == [0, -100, -100, 0]
    assert rollout.observations.team_sizes[rollout.source[is_penalised]].tolist() == [4] * 4


def test_path_transition_completes_when_its_vehicle_enters(backend):
    profile = load_flagship({"agents.path_action": "keep_current_path"})
    task = build_task(profile)
    schedule = build_schedule(*[(0.0, "north", "south", 1, 1)] * 3)
    builder = RolloutBuilder(team_mean=False, gamma=0.5)

    def select_paths(options):
        builder.add_path_choices(options, options.suggested, np.zeros(3))
        return options.suggested

    episode = build_traffic(profile, task.roads).build_episode(schedule, Stream.TRAINING, 0)
    bridge = Bridge(task, backend, [episode], select_paths)
    rollouts = []
    for _ in range(2):  # The third vehicle is still waiting when the first rollout ends.
        for _ in range(3):
            observation = bridge.observation
            actions = np.ones(len(observation.ids))
            builder.add_step(observation, actions, np.zeros_like(actions), bridge.step(actions))
        rollouts.append(builder.pop_rollout(bridge.observation))
    merged = merge_rollouts(rollouts)
    paths = merged.paths
    assert paths.choices.tolist() == [1, 1, 1]
    assert paths.wait_decisions.tolist() == [0, 2, 4]
    assert paths.reward_shares[:, 0, 0] == pytest.approx([0, -6.4 * 1.5, -6.4 * 1.875])
    assert merged.observations.ids[paths.successor].tolist() == [0, 1, 2]
    assert merged.observations.state[paths.successor, 1] == pytest.approx((84 - 4.8) / 50)
    assert merged.decision_count == len(merged) + 3
