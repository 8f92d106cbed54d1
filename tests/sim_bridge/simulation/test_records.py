"""Delay and throughput, computed from the records of episodes on SUMO."""

import numpy as np
import pytest

from opencda_marl.rollout.episode_summary import EpisodeSummariser
from sim_bridge.vehicles import Status
from tests.standard_junction import SOUTHBOUND, run_validation_episodes
from tests.support import load_flagship, simulate_trips


def test_delay_includes_the_time_in_the_entry_queue():
    record = simulate_trips(*[(0.0, *SOUTHBOUND)] * 4)
    assert record.outcome.tolist() == [Status.SUCCESS] * 4
    assert record.entered_s.tolist() == [0, 0.8, 1.6, 2.4]
    assert record.delay_s.tolist() == [0, 0.8, 1.6, 2.4]


@pytest.mark.parametrize("first_action", [-1.0, 1.0])
def test_free_flow_time_is_a_lower_bound_for_long_decision_intervals(first_action):
    left_turn = (0.0, "north", "east", 2, 2)

    def compute_actions(observation, time_s):
        return np.full(len(observation.ids), first_action if time_s == 0 else 1.0)

    expected_free_flow_s = simulate_trips(left_turn).free_flow_s[0]
    overrides = {"scenario.time.decision_s": 5}
    record = simulate_trips(left_turn, driver=compute_actions, overrides=overrides)
    assert record.free_flow_s[0] == expected_free_flow_s
    assert record.delay_s[0] == pytest.approx(record.finished_s[0] - expected_free_flow_s)


@pytest.mark.parametrize(
    "overrides", [{"scenario.roads.arm_length_m": 500}, {"scenario.time.arrivals_s": 30}]
)
def test_throughput_equals_demand_when_every_trip_succeeds(overrides):
    # Straight traffic from one arm has no conflicts.
    overrides = overrides | {
        "scenario.arm_shares": {"north": 1},
        "scenario.turn_shares": {"right": 0, "straight": 1, "left": 0},
        "scenario.demand_vph": 1200,
        "scenario.roads.lanes": 1,
    }
    records = run_validation_episodes(range(6), overrides)
    overall = EpisodeSummariser(load_flagship(overrides))(records)["overall"]
    demand_vph = overall["vehicles"] * 3600 / (len(records) * records[0].arrivals_s)
    assert overall["success_rate"] == 1
    assert overall["throughput_vph"] == pytest.approx(demand_vph, rel=0.05)
