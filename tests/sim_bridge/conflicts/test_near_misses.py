"""Near-miss flags on SUMO, against post-encroachment times computed from recorded trajectories."""

from functools import partial

import numpy as np
import pytest

from sim_bridge.roads import zones as z
from sim_bridge.simulation.bridge import Bridge
from sim_bridge.traffic.schedule import Stream
from sim_bridge.vehicles import Status
from tests.standard_junction import COLLIDING_TRIPS, get_conflict_zones
from tests.support import (
    enable_trajectories,
    get_path_index,
    open_flagship_simulation,
    run_bridge,
    simulate_trips,
)


def compute_min_post_encroachment_s(record, roads):
    """Return each vehicle's minimum post-encroachment time, by integrating its recorded speeds."""
    routes = zip(record.entry, record.exit, record.entry_lane, record.exit_lane, strict=True)
    paths = [get_path_index(roads, *route) for route in routes]
    time_functions = []  # For each vehicle, a function from distance to time.
    for vehicle, path in enumerate(paths):
        times_s, speeds_mps = record.trajectory[record.trajectory[:, 1] == vehicle][:, [0, 5]].T
        step_distances_m = (speeds_mps[1:] + speeds_mps[:-1]) / 2 * roads.dynamics.step_s
        distances_m = roads.entry_m[path] + np.append(0, np.cumsum(step_distances_m))
        time_functions.append(partial(np.interp, xp=distances_m, fp=times_s))
    min_times_s = np.full(len(paths), np.inf)
    for ego, other in np.ndindex(len(paths), len(paths)):
        get_ego_time, get_other_time = time_functions[ego], time_functions[other]
        for zone in get_conflict_zones(roads, paths[ego], paths[other]):
            ego_first_s = get_other_time(zone[z.OTHER_START]) - get_ego_time(zone[z.END])
            ego_second_s = get_ego_time(zone[z.START]) - get_other_time(zone[z.OTHER_END])
            min_times_s[ego] = min(min_times_s[ego], max(ego_first_s, ego_second_s))
    return min_times_s


@pytest.mark.parametrize("arm_length_m", [100, 27])
def test_near_miss_means_post_encroachment_time_below_one_second(arm_length_m):
    """With 27 m arms, the first vehicle often finishes before the second enters the zone."""
    overrides = {
        "agents.population": {"reservation": 1},
        "scenario.time.arrivals_s": 60,
        "scenario.roads.arm_length_m": arm_length_m,
    }
    with open_flagship_simulation(overrides) as (task, traffic, backend):
        episodes = [traffic.generate_episode(Stream.VALIDATION, number) for number in range(2)]
        records = run_bridge(Bridge(task, backend, list(map(enable_trajectories, episodes))))
    for record in records:
        assert (record.outcome == Status.SUCCESS).all()
        assert 0.2 < record.near_miss.mean() < 0.9
        expected = compute_min_post_encroachment_s(record, task.roads) < 1
        assert record.near_miss.tolist() == expected.tolist()


def test_collision_is_not_counted_as_near_miss():
    record = simulate_trips(*COLLIDING_TRIPS)
    assert (record.outcome == Status.COLLISION).all()
    assert not record.near_miss.any()
