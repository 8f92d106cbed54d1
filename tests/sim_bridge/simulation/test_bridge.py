"""The contract of `Bridge.step`."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from opencda_marl.rollout.assembly import build_task, build_traffic
from sim_bridge.errors import RunError
from sim_bridge.features import CONTEXT_FEATURES, STATE_FEATURES
from sim_bridge.filters.base import ActionFilter
from sim_bridge.observations import observe
from sim_bridge.observations.stateless import StatelessObservationModel
from sim_bridge.simulation.bridge import Bridge
from sim_bridge.traffic.schedule import Stream
from sim_bridge.types import NO_ROW, Observation
from tests.support import build_schedule, load_flagship

TRIP = (0.0, "north", "south", 1, 1)


@pytest.fixture
def episode(roads):
    traffic = build_traffic(load_flagship(), roads)
    return traffic.build_episode(build_schedule(TRIP), Stream.TRAINING, 0)


def step_full_throttle(bridge):
    return bridge.step(np.ones(len(bridge.observation.ids)))


def test_step_starts_the_next_episode_and_observes_it(task, backend, episode):
    queue = [replace(episode, number=1), None]
    bridge = Bridge(task, backend, [episode], get_next_episode=lambda _: queue.pop(0))
    results = []
    while bridge.episodes:
        results.append(step_full_throttle(bridge))
    first, second = (result for result in results if result.finished_episodes)
    assert [result.finished_episodes[0].number for result in (first, second)] == [0, 1]
    assert first.ids.tolist() == [0]
    assert first.observation.ids.tolist() == [1]
    assert first.observation.steps.tolist() == [len(results) / 2]
    assert len(second.observation.ids) == 0


@pytest.mark.parametrize("is_function", [False, True])
def test_neighbour_rows_identify_the_vehicles_in_the_context(backend, is_function):
    profile = load_flagship({"agents.population": {"learning": 0.7, "reservation": 0.3}})
    task = build_task(profile)
    if is_function:
        create_model = partial(StatelessObservationModel, observe, settings=None)
        task = replace(task, observation=replace(task.observation, create_model=create_model))
    traffic = build_traffic(profile, task.roads)
    episodes = [traffic.generate_episode(Stream.TRAINING, number) for number in range(2)]
    bridge, rng = Bridge(task, backend, episodes), np.random.default_rng(0)
    learning_count = total_count = 0
    for _ in range(100):
        observation = bridge.step(rng.uniform(-0.5, 1, len(bridge.observation.ids))).observation
        is_learning = observation.neighbour_rows != NO_ROW
        neighbours = observation.neighbour_rows[is_learning]
        context_speeds = observation.context[is_learning][:, CONTEXT_FEATURES.index("other_speed")]
        assert (
            context_speeds == observation.state[neighbours, STATE_FEATURES.index("speed")]
        ).all()
        learning_count += len(neighbours)
        total_count += observation.lengths.sum()
    assert 0.5 < learning_count / total_count < 0.9


@pytest.mark.parametrize("is_function", [False, True])
def test_leader_rows_identify_the_vehicle_ahead_in_the_lane(task, backend, is_function):
    if is_function:
        create_model = partial(StatelessObservationModel, observe, settings=None)
        task = replace(task, observation=replace(task.observation, create_model=create_model))
    schedule = build_schedule(TRIP, (0.5, "east", "west", 1, 1), (2.0, *TRIP[1:]))
    episode = build_traffic(load_flagship(), task.roads).build_episode(schedule, Stream.TRAINING, 0)
    bridge = Bridge(task, backend, [episode])
    while len(bridge.observation.ids) < 3:
        step_full_throttle(bridge)
    observation = bridge.observation
    assert observation.leader_rows.tolist() == [NO_ROW, NO_ROW, 0]
    assert observation.select_rows(np.array([2, 0])).leader_rows.tolist() == [1, NO_ROW]
    assert observation.select_rows(np.array([1, 2])).leader_rows.tolist() == [NO_ROW, NO_ROW]
    combined = Observation.from_batches([observation, observation])
    assert combined.leader_rows.tolist() == [NO_ROW, NO_ROW, 0, NO_ROW, NO_ROW, 3]


@pytest.mark.parametrize(
    ("speeds_mps", "message"), [([np.nan], "NaN"), ([1.0, 2.0], r"shape \(2,\); expected \(1,\)")]
)
def test_invalid_filter_output_is_rejected(task, backend, episode, speeds_mps, message):
    class ConstantFilter(ActionFilter):
        def filter_speeds(self, vehicles, target_speeds_mps):
            return np.array(speeds_mps)

    task = replace(task, action_filter=partial(ConstantFilter, settings=None))
    with pytest.raises(RunError, match=message):
        step_full_throttle(Bridge(task, backend, [episode]))


def test_masked_path_is_rejected_with_the_valid_indices(backend):
    profile = load_flagship({"agents.path_action": "learn_path"})
    task = build_task(profile)
    schedule = build_schedule((0.0, "north", "west", 0, 0))
    episode = build_traffic(profile, task.roads).build_episode(schedule, Stream.TRAINING, 0)
    task.roads.candidate_paths[:, 2] = -1
    with pytest.raises(RunError, match=r"path action 2 of vehicle 0 is masked.*\[0, 1\]"):
        Bridge(task, backend, [episode], select_paths=lambda _: np.array([2]))
