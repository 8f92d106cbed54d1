"""The gear table and gear selection."""

from types import SimpleNamespace

import numpy as np
import pytest

from sim_bridge.backends.carla.gears import build_gear_table, get_zero_torque_throttle, select_gear
from tests.sim_bridge.backends.helpers import STRAIGHT_PATH, open_on_stand_in
from tests.support import make_vehicles


def create_physics_control(ratios):
    """The engine turns `10 * ratio` rad/m, and full throttle gives `4 * ratio` m/s²."""
    return SimpleNamespace(
        forward_gears=[SimpleNamespace(ratio=ratio) for ratio in ratios],
        final_ratio=4.0,
        wheels=[SimpleNamespace(radius=40.0)],
        torque_curve=[SimpleNamespace(x=0, y=400), SimpleNamespace(x=5000, y=400)],
        max_rpm=5000.0,
        mass=1000.0,
        damping_rate_full_throttle=0.5,
        damping_rate_zero_throttle_clutch_engaged=2.0,
    )


@pytest.fixture
def gear_table():
    return build_gear_table(create_physics_control([4.0, 2.0, 0.9, 0.5]), required_accel_mps2=4.0)


def test_gear_table_matches_worked_example(gear_table):
    # 60 % of 5,000 rpm is 314.2 rad/s: 15.71 m/s in second gear, and 34.91 m/s in third.
    assert gear_table.upshift_speeds_mps == pytest.approx([0.0, 15.8, 35.0])
    # At 200 rad/s the net torque is -400 N m at zero throttle, and 300 N m at full throttle.
    assert get_zero_torque_throttle(gear_table, 2, 10.0) == pytest.approx(4 / 7, abs=0.005)


def test_gear_selection_has_downshift_hysteresis(gear_table):
    gears = [0]
    for speed_mps in (15.0, 16.0, 14.0, 13.0, 40.0, 0.0):
        gears.append(select_gear(gear_table, gears[-1], speed_mps))
    assert gears[1:] == [2, 3, 3, 2, 4, 2]


def test_single_gear_vehicle_stays_in_first_gear():
    gear_table = build_gear_table(create_physics_control([2.0]), required_accel_mps2=4.0)
    assert select_gear(gear_table, 0, 30.0) == 1


def test_gear_matches_speed_from_the_first_tick(stand_in):
    with open_on_stand_in(stand_in) as simulation:
        backend = simulation.backend
        vehicles = make_vehicles((STRAIGHT_PATH, 30.0, 0.0), (12, 6.0, 13.0))
        backend.add_vehicles(vehicles)
        assert stand_in.get_state()["gears"] == [0, 0]
        actor_rows, motion = backend.start_decision(vehicles, np.array([1.0, 13.0]))
        backend.simulate_step(actor_rows, motion, step_index=0)
        assert stand_in.get_state()["gears"] == [2, 4]
        for target_mps in (1.0, 2.0, 3.0, 4.0):
            motion = backend.simulate_decision(vehicles, np.array([target_mps, 13.0]))
    assert motion.speeds_mps[-1] == pytest.approx([4.0, 13.0], abs=0.5)
