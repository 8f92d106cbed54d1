"""The observation model extension point."""

import math
from collections import defaultdict
from contextlib import closing

import numpy as np
import pytest

from opencda_marl.rollout.assembly import open_simulation
from sim_bridge.simulation.bridge import Bridge
from sim_bridge.traffic.schedule import Stream


def measure_speed_errors(simulation, episode_numbers, stopped_episode=None):
    """Return the series of errors of each vehicle in the last episode of `episode_numbers`.

    The vehicles of `stopped_episode` brake until they time out.
    """
    task, traffic, backend = simulation
    episodes = [traffic.generate_episode(Stream.VALIDATION, number) for number in episode_numbers]
    bridge, errors_mps = Bridge(task, backend, episodes), defaultdict(list)
    while bridge.episodes:
        observation, (_, vehicles) = bridge.observation, bridge.table.select_driving()
        observed_mps = 5 * (observation.state[:, 0] + 2)
        for row in np.flatnonzero(observation.worlds == len(episodes) - 1):
            errors_mps[observation.ids[row]].append(observed_mps[row] - vehicles["speed_mps"][row])
        is_stopped = np.array(episode_numbers)[observation.worlds] == stopped_episode
        bridge.step(np.where(is_stopped, -1.0, 1.0))
    return list(errors_mps.values())


@pytest.fixture
def simulation(load_example):
    opened = open_simulation(load_example("noisy_speed"))
    with closing(opened.backend):
        yield opened


def test_error_has_the_configured_std_and_autocorrelation(simulation):
    series = measure_speed_errors(simulation, [0])
    assert np.concatenate(series).std() == pytest.approx(0.3, rel=0.1)
    pairs = np.concatenate([np.column_stack([errors[:-1], errors[1:]]) for errors in series])
    assert np.corrcoef(pairs.T)[0, 1] == pytest.approx(math.exp(-0.4 / 2), abs=0.04)


def test_error_depends_on_the_episode_and_not_on_other_worlds(simulation):
    alone = measure_speed_errors(simulation, [1])
    assert measure_speed_errors(simulation, [0, 1], stopped_episode=0) == alone
    assert measure_speed_errors(simulation, [2])[0][0] != alone[0][0]
