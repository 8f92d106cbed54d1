"""The controller's tracking errors, at the corners of the ranges that docs/carla.md states."""

from itertools import islice

import numpy as np
import pytest

from opencda_marl.jobs.carla_drives import run_test_drives
from sim_bridge.vehicles import Status
from tests.sim_bridge.backends.helpers import STRAIGHT_PATH, clip_target_speeds, open_on_stand_in
from tests.support import compute_path_errors_m, make_vehicles, run_trips

GEOMETRIES = {
    "small": {
        "length_m": 3.8,
        "width_m": 1.7,
        "wheelbase_m": 2.4,
        "max_wheel_angle_deg": 70,
        "centre_offset_m": 0.0,
    },
    "large": {
        "length_m": 5.3,
        "width_m": 2.1,
        "wheelbase_m": 3.2,
        "max_wheel_angle_deg": 45,
        "centre_offset_m": 0.4,
    },
}
MASSES_AND_FORCES = {
    "light": {"mass_kg": 1200, "brake_mps2": 10, "drag_per_m": 3e-4, "rolling_mps2": 0.05},
    "heavy": {"mass_kg": 2400, "brake_mps2": 5.5, "drag_per_m": 3e-3, "rolling_mps2": 0.4},
}
RESPONSES = {
    "fast": {
        "throttle_lag_s": 0.05,
        "brake_lag_s": 0.03,
        "steer_lag_s": 0.02,
        "understeer_s2pm2": 0,
    },
    "slow": {
        "throttle_lag_s": 0.5,
        "brake_lag_s": 0.25,
        "steer_lag_s": 0.15,
        "understeer_s2pm2": 2e-3,
    },
}
# Three right turns, three left turns and one straight trip, timed so that none of them meet.
TRIPS = [
    *((4.0 * lane, "north", "west", 0, lane) for lane in range(3)),
    *((12 + 4.0 * lane, "south", "west", 2, lane) for lane in range(3)),
    (0.0, "south", "north", 0, 0),
]


def measure_settled_speed_errors_mps(backend, requested_speeds_mps):
    """Hold each speed for 12 decisions, and return the largest error in the last of them."""
    backend.reset(1)
    vehicles = make_vehicles((STRAIGHT_PATH, 6.0, 10.0))
    backend.add_vehicles(vehicles)
    errors_mps = []
    for requested_mps in requested_speeds_mps:
        for _ in range(12):
            target_speeds_mps = clip_target_speeds(requested_mps, vehicles)
            motion = backend.simulate_decision(vehicles, target_speeds_mps)
            vehicles["speed_mps"] = motion.speeds_mps[-1]
        errors_mps.append(np.abs(motion.speeds_mps - requested_mps).max())
    return errors_mps


@pytest.mark.parametrize("geometry", GEOMETRIES)
@pytest.mark.parametrize("mass", MASSES_AND_FORCES)
@pytest.mark.parametrize("response", RESPONSES)
def test_path_and_speed_errors_are_within_limits(stand_in, geometry, mass, response):
    parameters = GEOMETRIES[geometry] | MASSES_AND_FORCES[mass] | RESPONSES[response]
    stand_in.set_vehicle_parameters(**parameters)
    with open_on_stand_in(stand_in) as simulation:
        record = run_trips(simulation, *TRIPS)
        assert (record.outcome == Status.SUCCESS).all()
        assert max(compute_path_errors_m(record, simulation.task.roads)) <= 0.5
        recorded_sizes_m = set(map(tuple, record.trajectory[:, 6:]))
        assert recorded_sizes_m == {(parameters["length_m"], parameters["width_m"])}

        assert all(drive.has_passed for drive in islice(run_test_drives(simulation.backend), 3))
        assert max(measure_settled_speed_errors_mps(simulation.backend, (13, 3, 0, 7))) <= 0.5
