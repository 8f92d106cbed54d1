import numpy as np
import pytest

from opencda_marl.rollout.episode_summary import EpisodeSummariser
from sim_bridge.simulation.records import EpisodeRecord
from sim_bridge.vehicles import Status
from tests.support import load_flagship


def build_record(*vehicles):
    """Each vehicle is (group, outcome, scheduled_s, finished_s, efficiency return).

    The free-flow time is 15 s, and the arrivals last 120 s.
    """
    group, outcome, scheduled_s, finished_s, efficiency = np.array(vehicles).reshape(-1, 5).T
    group = group.astype(int)
    vehicle_count = len(vehicles)
    return EpisodeRecord(
        number=0,
        layout_index=0,
        arrivals_s=120.0,
        entry=["north"] * vehicle_count,
        exit=["south"] * vehicle_count,
        entry_lane=np.zeros_like(group),
        exit_lane=np.zeros_like(group),
        group=group,
        controller=np.zeros_like(group),
        preferences=np.array([[0.6, 0.4], [0.4, 0.6]])[group],
        outcome=outcome,
        scheduled_s=scheduled_s,
        entered_s=scheduled_s,
        finished_s=finished_s,
        free_flow_s=np.full(vehicle_count, 15.0),
        component_returns=np.zeros((vehicle_count, 4)),
        objective_returns=np.column_stack([efficiency, -400 * (outcome == Status.COLLISION)]),
        trajectory=None,
        off_road=np.zeros(vehicle_count, dtype=bool),
        near_miss=(group == 1) & (outcome == Status.SUCCESS),
        events={},
    )


def summarise_records(*records):
    return EpisodeSummariser(load_flagship())(records)


def test_summary_matches_worked_example():
    record = build_record(
        (1, Status.SUCCESS, 10, 35, 10),
        (0, Status.SUCCESS, 12, 28, 50),
        (0, Status.COLLISION, 20, 26, -90),
        (1, Status.TIMEOUT, 30, 90, -900),
        (0, Status.SUCCESS, 110, 125, 70),
    )
    summary = summarise_records(record)
    overall = summary["overall"]
    efficiency_group, safety_group = summary["groups"].values()
    assert overall["success_rate"] == 0.6
    assert overall["collision_rate"] == overall["timeout_rate"] == 0.2
    assert (overall["near_miss_rate"], safety_group["near_miss_rate"]) == (0.2, 0.5)
    assert overall["mean_delay_s"] == (10 + 1 + 45 + 0) / 4
    assert overall["p95_delay_s"] == pytest.approx(10 + 0.85 * 35)
    # The demand is 150 veh/h. From 30 to 120 s, two vehicles depart and one is served.
    assert overall["throughput_vph"] == pytest.approx(75)
    assert overall["objective_returns"] == {"efficiency": -172, "safety": -80}
    assert overall["scalarised_return"] == pytest.approx((0.6 * 30 - 0.4 * 890 - 0.4 * 400) / 5)
    assert efficiency_group["preference"] == [0.6, 0.4]
    assert (efficiency_group["vehicles"], safety_group["vehicles"]) == (3, 2)
    assert efficiency_group["mean_completion_rank"] == safety_group["mean_completion_rank"] == 2
    assert (efficiency_group["mean_places_gained"], safety_group["mean_places_gained"]) == (0.5, -1)


def test_mean_of_no_values_is_none():
    summary = summarise_records(build_record(), build_record((0, Status.COLLISION, 0, 5, 0)))
    collided_group, empty_group = summary["groups"].values()
    assert collided_group["mean_delay_s"] is collided_group["mean_completion_rank"] is None
    assert empty_group["vehicles"] == 0
    assert empty_group["success_rate"] is empty_group["objective_returns"]["safety"] is None


@pytest.mark.parametrize(
    ("headway_s", "service_s", "last_departure_s", "expected_vph"),
    [(2, 2, 120, 1800), (1, 2, 120, 1800), (2, 2, 20, 300)],
    ids=["stable", "overloaded", "all_departures_in_the_warm_up"],
)
def test_throughput_is_minimum_of_demand_and_service_rate(
    headway_s, service_s, last_departure_s, expected_vph
):
    departures_s = np.arange(0, last_departure_s, headway_s)
    vehicles = [
        (0, Status.SUCCESS, departure_s, 15 + index * service_s, 0)
        for index, departure_s in enumerate(departures_s)
    ]
    overall = summarise_records(build_record(*vehicles))["overall"]
    assert overall["throughput_vph"] == pytest.approx(expected_vph)
