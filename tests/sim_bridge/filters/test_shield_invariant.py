"""Seeded property tests: vehicles under the shield do not collide, whatever they request."""

from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest

from sim_bridge.dynamics.geometry import detect_overlap
from sim_bridge.filters.shield import Shield
from sim_bridge.filters.shield_settings import ShieldSettings
from sim_bridge.planning.plans import UPPER
from sim_bridge.simulation.bridge import Bridge
from sim_bridge.traffic.schedule import Schedule, Stream
from sim_bridge.vehicles import Status
from tests.networks import build_network_overrides
from tests.random_traffic import (
    ErraticPolicy,
    add_vehicle_types,
    sample_scenario,
    sample_vehicle_types,
    simulate_outcomes,
)
from tests.sim_bridge.backends.carla.test_vehicle_controller import RESPONSES
from tests.support import (
    apply_full_throttle,
    get_carla_overrides,
    open_flagship_simulation,
    run_bridge,
)

SHIELD = {"agents.action_filter": "shield"}


@pytest.mark.parametrize("seed", range(10, 24))
def test_random_scenario_has_collisions_only_without_shield(seed):
    overrides = {"scenario": sample_scenario(seed)}
    assert Status.COLLISION in simulate_outcomes(overrides, ErraticPolicy(seed))
    assert Status.COLLISION not in simulate_outcomes(overrides | SHIELD, ErraticPolicy(seed))
    assert set(simulate_outcomes(overrides | SHIELD, apply_full_throttle)) == {Status.SUCCESS}


@pytest.mark.parametrize(
    "network_name", ["five arms", "roundabout", "left-hand", "multi-edge arm", "short arms"]
)
def test_mixed_vehicle_types_do_not_collide_on_imported_network(
    network_name, monkeypatch, tmp_path
):
    vehicle_types = sample_vehicle_types(8)
    add_vehicle_types(monkeypatch, vehicle_types)
    overrides = build_network_overrides(network_name, tmp_path) | SHIELD
    overrides |= {"scenario.demand_vph": 3000, "scenario.time.arrivals_s": 40}
    rng = np.random.default_rng(0)
    with open_flagship_simulation(overrides) as (task, traffic, backend):
        episodes = []
        for number in range(3):
            trips = traffic.generate_episode(Stream.VALIDATION, number).schedule.to_trips()
            trips = [trip._replace(vehicle_type=vehicle_types[rng.integers(8)]) for trip in trips]
            schedule = Schedule.from_trips(trips, 40.0)
            episodes.append(traffic.build_episode(schedule, Stream.VALIDATION, number))
        records = run_bridge(Bridge(task, backend, episodes), ErraticPolicy(0))
    outcomes = np.concatenate([record.outcome for record in records])
    assert Status.COLLISION not in outcomes
    assert (outcomes == Status.SUCCESS).sum() > 20


def test_long_vehicles_do_not_collide_in_their_arrival_step():
    """These arms are so short that a vehicle arrives while its rear is still in the junction."""
    roads = {"arm_bearings_deg": [19, 87, 153, 238, 300], "lanes": 2}
    scenario = {
        "roads": roads | {"junction_size_m": 24, "arm_length_m": 22.1},
        "vehicle": {"length_m": 18, "width_m": 2.55},
        "time": {"step_s": 0.2, "timeout_s": 900},
    }
    outcomes = simulate_outcomes(SHIELD | {"scenario": scenario}, apply_full_throttle)
    assert set(outcomes) == {Status.SUCCESS}


class BackupCheckingShield(Shield):
    """Tests the bodies along each pair of backups for overlap, without any conflict table."""

    checked_pair_count = 0

    def filter_speeds(self, vehicles, target_speeds_mps):
        speeds_mps = super().filter_speeds(vehicles, target_speeds_mps)
        if not len(vehicles) or self.clock.steps[0] % 20:
            return speeds_mps
        plans = self._buffer.reserve_slots(vehicles)
        lengths = plans.records["upper_length"][: len(vehicles)]
        steps = np.minimum(np.arange(0, lengths.max(), 2)[:, None], lengths - 1)
        distances_m = plans.distances_m[np.arange(len(vehicles)), UPPER, steps]
        is_on_road = distances_m < self.roads.tables.goal_m[vehicles["path"]]
        poses = self.roads.compute_poses(vehicles, distances_m)
        for i, j in combinations(range(len(vehicles)), 2):
            is_near = np.hypot(*(poses[:, i, :2] - poses[:, j, :2]).T) < 6
            for step in np.flatnonzero(is_near & is_on_road[:, i] & is_on_road[:, j]):
                assert not detect_overlap((*poses[step, i], 4.8, 1.9), (*poses[step, j], 4.8, 1.9))
                BackupCheckingShield.checked_pair_count += 1
        return speeds_mps


def test_bodies_along_backups_never_overlap():
    overrides = SHIELD | {"scenario.demand_vph": 9000, "scenario.time.arrivals_s": 20}
    settings = ShieldSettings()
    with open_flagship_simulation(overrides) as (task, traffic, backend):
        task = replace(
            task, action_filter=lambda roads, clock: BackupCheckingShield(roads, clock, settings)
        )
        episode = traffic.generate_episode(Stream.VALIDATION, 0)
        run_bridge(Bridge(task, backend, [episode]), ErraticPolicy(0))
    assert BackupCheckingShield.checked_pair_count > 1000


@pytest.mark.parametrize("response", RESPONSES)
def test_carla_vehicles_do_not_collide(stand_in, response):
    stand_in.set_vehicle_parameters(**RESPONSES[response])
    overrides = get_carla_overrides(stand_in.address)
    overrides |= {"scenario.demand_vph": 9000, "scenario.time.arrivals_s": 8}
    assert Status.COLLISION in simulate_outcomes(overrides, apply_full_throttle, 1)
    assert set(simulate_outcomes(overrides | SHIELD, apply_full_throttle, 1)) == {Status.SUCCESS}
