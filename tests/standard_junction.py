"""Routes and helpers for tests on the junction of the standard scenario."""

import numpy as np

from sim_bridge.simulation.bridge import Bridge
from sim_bridge.traffic.schedule import Stream
from tests.support import get_path_index, open_flagship_simulation, run_bridge

# Routes, as (entry arm, exit arm, entry lane, exit lane). A southbound front bumper is in their
# conflict zone from 93.8 m to 100.5 m along its path, and a westbound one from 104.3 m to 111 m.
SOUTHBOUND = ("north", "south", 1, 1)
WESTBOUND = ("east", "west", 1, 1)
# Two trips, as (departure time, *route), that collide at full throttle.
COLLIDING_TRIPS = (0.0, *WESTBOUND), (0.8, *SOUTHBOUND)
SPEED_LIMIT_MPS = 13.89


def get_crossing_paths(roads):
    """Return the path indices of SOUTHBOUND and WESTBOUND."""
    return get_path_index(roads, *SOUTHBOUND), get_path_index(roads, *WESTBOUND)


def get_conflict_zones(roads, ego_path, other_path):
    return roads.conflicts.zones[slice(*roads.conflicts.zone_span[ego_path, other_path])]


def run_validation_episodes(episode_numbers, overrides):
    """Run these episodes of the flagship profile, one per world, and return their records."""
    with open_flagship_simulation(overrides) as (task, traffic, backend):
        episodes = [traffic.generate_episode(Stream.VALIDATION, n) for n in episode_numbers]
        return run_bridge(Bridge(task, backend, episodes))


def make_braking_driver(start_s, end_s=np.inf):
    """Return a driver that brakes vehicle 0 in this interval, and is otherwise at full throttle."""

    def compute_actions(observation, time_s):
        return np.where((observation.ids == 0) & (start_s <= time_s < end_s), -1.0, 1.0)

    return compute_actions
