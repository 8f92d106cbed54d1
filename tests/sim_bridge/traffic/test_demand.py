"""Tests of Poisson demand at a configured rate."""

from collections import Counter

import numpy as np
import pytest

from opencda_marl.rollout.assembly import build_task, build_traffic
from sim_bridge.traffic.schedule import Stream
from tests.support import load_flagship


def test_arrivals_are_poisson_and_follow_turn_shares(roads):
    manager = build_traffic(load_flagship(), roads)
    episodes = [manager.generate_episode(Stream.TRAINING, number) for number in range(200)]
    vehicle_counts = [len(episode.schedule) for episode in episodes]
    assert np.mean(vehicle_counts) == pytest.approx(120, abs=2.5)
    assert np.var(vehicle_counts) == pytest.approx(120, rel=0.3)

    paths = [roads.paths[index] for episode in episodes for index in episode.vehicles["path"]]
    arm_shares = np.bincount([path.entry for path in paths]) / len(paths)
    assert arm_shares == pytest.approx(0.25, abs=0.01)

    path_counts = Counter((path.turn.name, path.entry_lane, path.exit_lane) for path in paths)
    path_shares = {key: count / len(paths) for key, count in path_counts.items()}
    expected = {("RIGHT", 0, 0): 1 / 4, ("LEFT", 2, 2): 1 / 4}
    expected |= {("STRAIGHT", lane, lane): 1 / 6 for lane in range(3)}
    assert path_shares == pytest.approx(expected, abs=0.01)


def test_exits_with_same_turn_split_its_share():
    six_arms = {"arm_bearings_deg": [0, 60, 120, 180, 240, 300], "lanes": 1}
    profile = load_flagship({"scenario.roads": six_arms, "scenario.time.arrivals_s": 10_000})
    roads = build_task(profile).roads
    paths = build_traffic(profile, roads).generate_episode(Stream.TRAINING, 0).vehicles["path"]
    turn_shares = np.bincount(roads.tables.turn[paths] + 1) / len(paths)
    assert turn_shares == pytest.approx([0.25, 0.5, 0.25], abs=0.02)


def test_rush_hour_follows_arm_shares_and_demand_shape(build_manager):
    manager = build_manager({"scenario.name": "rush_hour"})
    schedules = [manager.generate_episode(Stream.TRAINING, number).schedule for number in range(60)]
    expected_total = 7200

    entry_counts = Counter(entry for schedule in schedules for entry in schedule.entry)
    arm_shares = [entry_counts[arm] / expected_total for arm in ("north", "west")]
    assert arm_shares == pytest.approx([0.4, 0.15], abs=0.02)

    departures_s = np.concatenate([schedule.depart_s for schedule in schedules])
    bin_counts = np.bincount((departures_s // 24).astype(int))  # Five bins in 120 s.
    assert bin_counts == pytest.approx(np.array([1, 2, 3, 2, 1]) / 9 * expected_total, rel=0.1)
