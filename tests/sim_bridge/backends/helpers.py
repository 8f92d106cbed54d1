"""Trips and helpers that the backend tests share."""

import numpy as np

from tests.support import get_carla_overrides, open_flagship_simulation, simulate_trips

# A trip is (departure time, entry arm, exit arm, entry lane, exit lane).
STRAIGHT_TRIP = (0.0, "north", "south", 1, 1)
# At full throttle, these two vehicles reach the crossing of their lanes at the same time.
CROSSING_TRIPS = STRAIGHT_TRIP, (0.8, "west", "east", 1, 1)
# The index of a straight path of the flagship's network.
STRAIGHT_PATH = 3
SHORT_TIMEOUT = {"carla.timeout_s": 1}


def open_on_stand_in(stand_in, overrides=None, backend_name="carla"):
    """Return a context manager for a flagship simulation on `stand_in`."""
    carla_overrides = get_carla_overrides(stand_in.address, backend_name)
    return open_flagship_simulation(carla_overrides | (overrides or {}))


def simulate_on_stand_in(stand_in, *trips, overrides=None, **options):
    """Open a simulation on `stand_in`, run `trips`, close it, and return the episode record."""
    all_overrides = get_carla_overrides(stand_in.address) | (overrides or {})
    return simulate_trips(*trips, overrides=all_overrides, **options)


def clip_target_speeds(requested_mps, vehicles):
    """Limit `requested_mps` to the speeds that `vehicles` can reach in one decision of 0.4 s."""
    min_speeds_mps = vehicles["speed_mps"] - 0.4 * vehicles["max_decel_mps2"]
    max_speeds_mps = vehicles["speed_mps"] + 0.4 * vehicles["max_accel_mps2"]
    return np.clip(requested_mps, min_speeds_mps, max_speeds_mps)


def create_random_driver(seed):
    """Return a driver with random actions. Half are above 1, which the bridge clips."""
    rng = np.random.default_rng(seed)
    return lambda observation, _time_s: rng.uniform(-1, 3, len(observation.ids))


def apply_full_brake(observation, _time_s=None):
    return -np.ones(len(observation.ids))
