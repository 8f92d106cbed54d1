import pytest

from sim_bridge.vehicles import Status
from tests.sim_bridge.drivers.baselines import evaluate_baseline
from tests.standard_junction import COLLIDING_TRIPS, run_validation_episodes
from tests.support import simulate_trips

ALL_RESERVATION = {"agents.population": {"reservation": 1}}


def test_reservation_delays_only_the_later_vehicle_by_the_minimum():
    record = simulate_trips(*COLLIDING_TRIPS, overrides=ALL_RESERVATION)
    assert record.outcome.tolist() == [Status.SUCCESS] * 2
    assert record.delay_s[0] == 0
    # At full throttle, the second vehicle would enter the zone 0.44 s before the first leaves it.
    assert 0.4 <= record.delay_s[1] <= 0.7


@pytest.mark.parametrize(
    "scenario",
    [
        {"demand_vph": 3600},
        {"demand_vph": 12_000, "time": {"arrivals_s": 40}},
        {"demand_vph": 1500, "vehicle": {"length_m": 12, "width_m": 2.5}},
        {"demand_vph": 2000, "roads": {"arm_bearings_deg": [0, 100, 220], "lanes": 1}},
    ],
    ids=["standard", "high_demand", "long_vehicles", "three_arms"],
)
def test_reservation_has_no_collisions_or_timeouts(scenario):
    overall = evaluate_baseline("reservation", {"scenario": scenario})["overall"]
    assert overall["vehicles"] > 150
    assert overall["collision_rate"] == overall["timeout_rate"] == 0


def test_reservation_has_no_collisions_between_long_steps():
    overrides = ALL_RESERVATION | {"scenario.demand_vph": 7200, "scenario.time.step_s": 0.2}
    for record in run_validation_episodes(range(2), overrides):
        assert Status.COLLISION not in record.outcome


def test_reservation_yields_to_full_throttle_vehicles_in_mixed_traffic():
    population = {"reservation": 0.7, "learning": 0.3}
    summary = evaluate_baseline("reservation", {"agents.population": population}, episode_count=8)
    reservation, full_throttle = (summary["controllers"][name] for name in population)
    assert reservation["vehicles"] + full_throttle["vehicles"] == summary["overall"]["vehicles"]
    assert reservation["collision_rate"] < 0.05 < full_throttle["collision_rate"]


def test_two_planners_do_not_wait_for_each_other_at_merges():
    population = {"reservation": 0.5, "scheduler": 0.5}
    summary = evaluate_baseline("reservation", {"agents.population": population}, episode_count=2)
    assert summary["overall"]["timeout_rate"] == 0
