"""The stand-in reproduces the CARLA behaviour that the backend has to compensate for."""

import pytest

from tests.carla_stand_in.collisions import compute_separation, resolve_contacts
from tests.carla_stand_in.drivetrain import NEUTRAL
from tests.carla_stand_in.physics import Vehicle, VehicleParameters

STEP_S = 0.05


def create_frictionless_vehicle(speed_mps, x=0.0):
    vehicle = Vehicle(VehicleParameters(drag_per_m=0, rolling_mps2=0), [[x, 0, 0], [0, 0, 0]])
    vehicle.set_velocity((speed_mps, 0, 0))
    return vehicle


def pack_control(throttle, manual_gear_shift, gear):
    """Return a `VehicleControl` message with no steering, brake, hand brake or reverse."""
    return [throttle, 0, 0, False, False, manual_gear_shift, gear]


def test_automatic_gearbox_selects_first_gear_after_two_seconds():
    vehicle = create_frictionless_vehicle(13.0)
    vehicle.apply_control(pack_control(throttle=0.5, manual_gear_shift=False, gear=3))
    for _ in range(39):
        vehicle.step(STEP_S)
    assert vehicle.drivetrain.gear == NEUTRAL
    assert vehicle.speed_mps == 13.0
    vehicle.step(2 * STEP_S)
    assert vehicle.drivetrain.gear == 1


def test_engine_braking_matches_worked_example():
    vehicle = create_frictionless_vehicle(10.0)
    vehicle.apply_control(pack_control(throttle=0, manual_gear_shift=True, gear=3))
    for _ in range(40):
        vehicle.set_velocity((10.0, 0, 0))
        vehicle.step(STEP_S)
    # Damping 2 in series with a clutch of 10, at 17.27 rad/m: 1.667 * 17.27² * 10 / 1696 m/s².
    assert (10.0 - vehicle.speed_mps) / STEP_S == pytest.approx(2.93, abs=0.3)


def test_vehicles_bounce_without_overlap():
    vehicles = [create_frictionless_vehicle(10.0), create_frictionless_vehicle(0.0, x=4.5)]
    assert resolve_contacts(vehicles, gap_m=0.02) == [(0, 1)]
    assert compute_separation(*vehicles)[0] == pytest.approx(0.02)
    assert [vehicle.speed_mps for vehicle in vehicles] == pytest.approx([3.5, 6.5])
