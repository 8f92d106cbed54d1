"""Compares the backend's poses, lanes and collisions with SUMO's state at every step."""

import math
from itertools import combinations, groupby
from typing import NamedTuple

import libsumo
import numpy as np
import pytest
import shapely

from opencda_marl.rollout.assembly import build_task, build_traffic
from sim_bridge.errors import RunError
from sim_bridge.roads.tiling import strip_world_prefix
from sim_bridge.simulation.bridge import Bridge
from sim_bridge.traffic.schedule import Stream
from sim_bridge.vehicles import Status
from tests.sim_bridge.backends.helpers import apply_full_brake, create_random_driver
from tests.support import (
    build_schedule,
    enable_trajectories,
    load_flagship,
    make_rectangle,
    make_vehicles,
    run_bridge,
    simulate_trips,
)

STEP_S = 0.1
LENGTH_M, WIDTH_M = 4.8, 1.9


class SumoState(NamedTuple):
    x: float  # x and y are those of the vehicle's centre.
    y: float
    heading_rad: float
    speed_mps: float
    lane_id: str

    @property
    def pose(self):
        return self.x, self.y, self.heading_rad


def read_sumo_state(sumo_id):
    front_x, front_y = libsumo.vehicle.getPosition(sumo_id)
    heading_rad = math.radians(90 - libsumo.vehicle.getAngle(sumo_id))
    return SumoState(
        x=front_x - LENGTH_M / 2 * math.cos(heading_rad),
        y=front_y - LENGTH_M / 2 * math.sin(heading_rad),
        heading_rad=heading_rad,
        speed_mps=libsumo.vehicle.getSpeed(sumo_id),
        lane_id=libsumo.vehicle.getLaneID(sumo_id),
    )


def get_state_at(sumo_steps, vehicle_id, time_s):
    """Return the vehicle's state after the step that ends at `time_s`, or None if it is absent."""
    return sumo_steps[round(time_s / STEP_S) - 1].get(vehicle_id)


def list_visited_lanes(sumo_steps, vehicle_id):
    """Return the vehicle's lane ids in order, without consecutive repeats."""
    lane_ids = (states[vehicle_id].lane_id for states in sumo_steps if vehicle_id in states)
    return [lane_id for lane_id, _ in groupby(lane_ids)]


def interpolate_rectangles(start, end):
    """Return a vehicle's rectangle at 21 instants from state `start` to state `end`."""
    rotation_rad = (end.heading_rad - start.heading_rad + np.pi) % (2 * np.pi) - np.pi
    poses = np.linspace(start.pose, (end.x, end.y, start.heading_rad + rotation_rad), 21)
    return [make_rectangle(*pose, LENGTH_M, WIDTH_M) for pose in poses]


def is_near(first, second):
    """Return whether two vehicles are close enough to have overlapped during the last step."""
    rectangles = (make_rectangle(*state.pose, LENGTH_M, WIDTH_M) for state in (first, second))
    return math.dist(first.pose[:2], second.pose[:2]) < 7 and shapely.distance(*rectangles) < 1.5


@pytest.fixture
def sumo_steps(monkeypatch):
    """A list that gains one {vehicle id: SumoState} dictionary at every SUMO step."""
    steps, arrived_ids = [], []
    original_step = libsumo.simulationStep
    get_original_arrived_ids = libsumo.simulation.getArrivedIDList

    def step_and_record(end_time_s=None):
        end_time_s = end_time_s or libsumo.simulation.getTime() + STEP_S
        while libsumo.simulation.getTime() < end_time_s - 0.01:
            original_step()
            sumo_ids = libsumo.vehicle.getIDList()
            steps.append({int(sumo_id): read_sumo_state(sumo_id) for sumo_id in sumo_ids})
            arrived_ids.extend(get_original_arrived_ids())

    def pop_arrived_ids():
        popped_ids = arrived_ids.copy()
        arrived_ids.clear()
        return popped_ids

    monkeypatch.setattr(libsumo, "simulationStep", step_and_record)
    monkeypatch.setattr(libsumo.simulation, "getArrivedIDList", pop_arrived_ids)
    return steps


@pytest.fixture
def random_action_record(task, backend, sumo_steps):
    """The record of an episode with random actions, in which all vehicles stop once."""
    episode = build_traffic(load_flagship(), task.roads).generate_episode(Stream.TRAINING, 0)
    random_driver = create_random_driver(seed=1)

    def compute_actions(observation, time_s):
        driver = apply_full_brake if 40 < time_s < 45 else random_driver
        return driver(observation, time_s)

    return run_bridge(Bridge(task, backend, [enable_trajectories(episode)]), compute_actions)[0]


def test_computed_poses_match_sumo(random_action_record, sumo_steps):
    record = random_action_record
    compared_count = 0
    for time_s, id_column, x, y, heading_deg, speed_mps, _, _ in record.trajectory:
        vehicle_id = int(id_column)
        if round(time_s, 3) == record.entered_s[vehicle_id]:
            continue
        state = get_state_at(sumo_steps, vehicle_id, time_s)
        is_final_step = round(time_s, 3) == record.finished_s[vehicle_id]
        assert (state is None) == (is_final_step and record.outcome[vehicle_id] == Status.SUCCESS)
        if state:
            assert (x, y, speed_mps) == pytest.approx((state.x, state.y, state.speed_mps), abs=2e-3)
            heading_error_rad = math.radians(heading_deg) - state.heading_rad
            assert abs(math.remainder(heading_error_rad, math.tau)) < 1e-3
            compared_count += 1
    assert compared_count > 10_000
    assert record.trajectory[:, 5].min() == 0


def test_collisions_match_shapely_on_sumo_poses(random_action_record, sumo_steps):
    expected_times_s, previous_states = {}, {}
    for step, states in enumerate(sumo_steps, start=1):
        active_ids = [vehicle_id for vehicle_id in states if vehicle_id not in expected_times_s]
        for pair in combinations(active_ids, 2):
            if not is_near(states[pair[0]], states[pair[1]]):
                continue
            swept_rectangles = [
                interpolate_rectangles(previous_states.get(i, states[i]), states[i]) for i in pair
            ]
            if shapely.intersects(*swept_rectangles).any():
                expected_times_s |= dict.fromkeys(pair, step * STEP_S)
        previous_states = states

    collided_ids = np.flatnonzero(random_action_record.outcome == Status.COLLISION).tolist()
    assert len(collided_ids) > 20
    actual_times_s = {i: random_action_record.finished_s[i] for i in collided_ids}
    assert actual_times_s == pytest.approx(expected_times_s)


def test_sumo_follows_the_lanes_of_every_path(roads, sumo_steps):
    arm_names = [arm.name for arm in roads.arms]
    trips = [
        (6.0 * index, arm_names[path.entry], arm_names[path.exit], path.entry_lane, path.exit_lane)
        for index, path in enumerate(roads.paths)
    ]
    record = simulate_trips(*trips)
    assert record.finished_s - record.scheduled_s == pytest.approx(roads.unimpeded_trip_s)
    for vehicle_id, path in enumerate(roads.paths):
        lane_ids = list(map(strip_world_prefix, list_visited_lanes(sumo_steps, vehicle_id)))
        assert lane_ids == [lane.id for lane in path.lanes]


def test_odometer_mismatch_raises_run_error(backend):
    backend.reset(1)
    vehicles = make_vehicles((0, 4.8, 10.0))
    backend.add_vehicles(vehicles)
    libsumo.vehicle.setAccel("0", 0.5)
    with pytest.raises(RunError, match="did not drive vehicle 0 as commanded"):
        backend.simulate_decision(vehicles, np.array([11.0]))


def test_sumo_follows_the_lanes_of_selected_paths(backend, sumo_steps):
    profile = load_flagship({"agents.path_action": "learn_path"})
    task = build_task(profile)
    schedule = build_schedule((0.0, "north", "south", 0, 0), (0.0, "south", "east", 0, 0))
    episode = build_traffic(profile, task.roads).build_episode(schedule, Stream.TRAINING, 0)

    def select_paths(options):
        assert options.suggested.tolist() == [0, 0]
        return np.array([2, 1])

    (record,) = run_bridge(Bridge(task, backend, [episode], select_paths))
    visited_lanes = [list_visited_lanes(sumo_steps, vehicle_id) for vehicle_id in (0, 1)]
    first_and_last_lanes = [(lane_ids[0], lane_ids[-1]) for lane_ids in visited_lanes]
    assert first_and_last_lanes == [("0.in0_2", "0.out2_2"), ("0.in2_0", "0.out1_1")]
    assert record.entry_lane.tolist() == [2, 0]
    assert record.exit_lane.tolist() == [2, 1]


def test_sumo_drivers_are_tracked_at_every_step_and_across_lane_changes(backend, sumo_steps):
    profile = load_flagship({"agents.population": {"sumo": 1}, "scenario.time.arrivals_s": 40})
    task = build_task(profile)
    episode = build_traffic(profile, task.roads).generate_episode(Stream.TRAINING, 0)
    (record,) = run_bridge(Bridge(task, backend, [enable_trajectories(episode)]))
    for time_s, vehicle_id, x, y, *_ in record.trajectory:
        if state := get_state_at(sumo_steps, int(vehicle_id), time_s):
            assert (x, y) == pytest.approx((state.x, state.y))

    arrived_ids = np.flatnonzero(record.outcome == Status.SUCCESS)
    for vehicle_id in arrived_ids:
        last_step = max(step for step, states in enumerate(sumo_steps, 1) if vehicle_id in states)
        assert record.finished_s[vehicle_id] == pytest.approx((last_step + 1) * STEP_S)
    # The last character of a lane id is the lane's index.
    last_lane_indices = [int(list_visited_lanes(sumo_steps, i)[-1][-1]) for i in arrived_ids]
    assert np.mean(record.exit_lane[arrived_ids] == last_lane_indices) > 0.9
    assert (record.exit_lane != episode.schedule.exit_lane).any()
