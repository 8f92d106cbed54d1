"""How scores and yield requests change the order of precedence, on SUMO."""

from dataclasses import replace

import numpy as np
import pytest

from opencda_marl.rollout.assembly import build_traffic
from sim_bridge.errors import RunError
from sim_bridge.features import STATE_FEATURES
from sim_bridge.simulation.bridge import Bridge
from sim_bridge.traffic.schedule import Stream
from sim_bridge.types import NO_ROW
from tests.support import build_schedule, load_flagship

# At full throttle, these two reach their crossing together. The flagship gives east the
# preference [0.6, 0.4], and south [0.4, 0.6].
CROSSING_TRIPS = ((0.0, "south", "north", 1, 1), (0.4, "east", "west", 1, 1))


@pytest.fixture
def start_bridge(task, backend):
    def create_bridge(precedence, trips):
        traffic = build_traffic(load_flagship(), task.roads)
        episode = traffic.build_episode(build_schedule(*trips), Stream.TRAINING, 0)
        changed_task = replace(task, precedence=precedence, max_head_start_s=3.0)
        return Bridge(changed_task, backend, [episode])

    return create_bridge


def run_steps(bridge, step_count, scores_by_id=None):
    for _ in range(step_count):
        ids = bridge.observation.ids
        bridge.step(np.ones(len(ids)), scores_by_id and np.array(scores_by_id)[ids])


def get_yielding_mask(bridge):
    return (bridge.observation.state[:, STATE_FEATURES.index("time_to_gap")] > 0).tolist()


@pytest.mark.parametrize(
    ("precedence", "scores_by_id", "expected_yielding"),
    [
        ("entry_order", None, [False, True]),
        ("preference", None, [True, False]),  # A head start of 0.2 x 3 s exceeds the lead of 0.4 s.
        ("preference", [0.5, 0.5], [False, True]),
        ("preference", [0.0, 0.1], [False, True]),
        ("preference", [0.0, 0.2], [True, False]),
        ("learned", None, [False, True]),
    ],
)
def test_head_start_decides_which_vehicle_yields(
    start_bridge, precedence, scores_by_id, expected_yielding
):
    bridge = start_bridge(precedence, CROSSING_TRIPS)
    run_steps(bridge, 3, scores_by_id)
    assert get_yielding_mask(bridge) == expected_yielding


def test_only_the_score_of_the_first_decision_counts(start_bridge):
    bridge = start_bridge("preference", CROSSING_TRIPS)
    run_steps(bridge, 2, [0.0, 0.5])
    run_steps(bridge, 2, [1.0, 0.0])
    assert bridge.table.vehicles["head_start_steps"].tolist() == [0, 15]


def test_head_start_stops_at_the_earlier_vehicle_in_the_lane(start_bridge):
    trips = [(0.0, "north", "south", 1, 1), (1.2, "north", "south", 1, 1)]
    bridge = start_bridge("preference", [*trips, (1.2, "north", "south", 0, 0)])
    run_steps(bridge, 5, [0.1, 1.0, 1.0])
    assert bridge.table.vehicles["head_start_steps"].tolist() == [3, 12 + 3, 30]


def test_yield_request_reverses_the_precedence(start_bridge):
    bridge = start_bridge("learned", CROSSING_TRIPS)
    run_steps(bridge, 1)
    assert get_yielding_mask(bridge) == [False, True]
    bridge.step(np.ones(2), yield_requests=np.array([NO_ROW, 0]))
    assert get_yielding_mask(bridge) == [True, False]


def test_yield_request_moves_the_rest_of_the_lane_and_no_other_vehicle(start_bridge):
    lane = [(time_s, "south", "north", 1, 1) for time_s in (0.0, 1.2, 2.4)]
    bridge = start_bridge(
        "learned", [*lane, (2.4, "south", "north", 0, 0), (2.8, "east", "west", 1, 1)]
    )
    run_steps(bridge, 7)
    bridge.step(np.ones(5), yield_requests=np.array([*4 * [NO_ROW], 1]))
    vehicles = bridge.table.vehicles
    assert (vehicles["entered_step"] - vehicles["head_start_steps"]).tolist() == [0, 29, 29, 24, 28]


@pytest.mark.parametrize(
    ("departure_s", "requests"),
    [(0.4, [1, NO_ROW]), (0.4, [NO_ROW, 2]), (0.4, [NO_ROW, -2]), (3.2, [NO_ROW, 0])],
    ids=["after_first_decision", "row_too_high", "row_too_low", "entered_too_long_ago"],
)
def test_invalid_yield_request_is_rejected(start_bridge, departure_s, requests):
    bridge = start_bridge("learned", [CROSSING_TRIPS[0], (departure_s, *CROSSING_TRIPS[1][1:])])
    run_steps(bridge, round(departure_s / 0.4))
    with pytest.raises(RunError, match="cannot ask row"):
        bridge.step(np.ones(2), yield_requests=np.array(requests))


@pytest.mark.parametrize(
    ("precedence", "arguments", "expected_message"),
    [
        ("entry_order", {"precedence_scores": [0.5]}, "need precedence preference"),
        ("preference", {"yield_requests": [NO_ROW]}, "need precedence learned"),
        ("preference", {"precedence_scores": [0.5, 0.5]}, r"shape \(2,\); expected \(1,\)"),
        ("preference", {"precedence_scores": [1.5]}, "score of vehicle 0 is 1.5"),
        ("preference", {"precedence_scores": [np.nan]}, "score of vehicle 0 is nan"),
    ],
)
def test_invalid_arguments_are_rejected(start_bridge, precedence, arguments, expected_message):
    with pytest.raises(RunError, match=expected_message):
        start_bridge(precedence, CROSSING_TRIPS).step(np.ones(1), **arguments)
