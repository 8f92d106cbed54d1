"""The CARLA backend, through the real client and the stand-in."""

import numpy as np
import pytest

from opencda_marl.envs import parallel_env
from sim_bridge.vehicles import Status
from tests.sim_bridge.backends.helpers import STRAIGHT_TRIP, open_on_stand_in, simulate_on_stand_in
from tests.support import FLAGSHIP, get_carla_overrides, run_trips

LEFT_TURN_TRIP = (0.0, "north", "east", 2, 2)


def assert_off_road_collision(record, max_time_s):
    assert record.outcome[0] == Status.COLLISION
    assert record.off_road[0]
    assert record.finished_s[0] < max_time_s
    assert record.events["collisions_not_sensed"] == 0


def test_collision_detection_uses_blueprint_size(stand_in):
    near_miss_trips = STRAIGHT_TRIP, (1.6, "west", "east", 1, 1)
    assert (simulate_on_stand_in(stand_in, *near_miss_trips).outcome == Status.SUCCESS).all()
    stand_in.set_vehicle_parameters(length_m=14.0, wheelbase_m=7.0)
    assert (simulate_on_stand_in(stand_in, *near_miss_trips).outcome == Status.COLLISION).all()


def test_falling_off_the_road_is_an_off_road_collision(stand_in):
    with open_on_stand_in(stand_in) as simulation:
        stand_in.set_faults(no_road=True)
        assert_off_road_collision(run_trips(simulation, LEFT_TURN_TRIP), max_time_s=1.5)


def test_leaving_the_path_is_an_off_road_collision(stand_in):
    with open_on_stand_in(stand_in) as simulation:
        stand_in.set_vehicle_parameters(max_wheel_angle_deg=1.0)
        assert_off_road_collision(run_trips(simulation, LEFT_TURN_TRIP), max_time_s=9)


def test_gui_enables_rendering_and_moves_spectator_above_junction(stand_in):
    env = parallel_env(FLAGSHIP, get_carla_overrides(stand_in.address), gui=True)
    observations, _ = env.reset()
    env.step(dict.fromkeys(observations, np.ones(1)))
    state = stand_in.get_state()
    env.close()
    _, no_rendering_mode, *_ = state["settings"]
    assert no_rendering_mode is False
    spectator_location, _ = state["spectator_transform"]
    assert spectator_location == pytest.approx([0, 0, 90], abs=0.01)
