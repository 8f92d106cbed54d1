from collections import defaultdict

import numpy as np
import pytest

from opencda_marl.rollout.assembly import build_task
from sim_bridge import features
from sim_bridge.component import Clock
from sim_bridge.errors import InputError
from sim_bridge.observations.decentralised import DecentralisedObservationModel
from sim_bridge.observations.standard import StandardObservationModel
from sim_bridge.types import NO_ROW
from sim_bridge.vehicles import FIRST_RULE_BASED, LEARNING, SIMULATOR, Status
from tests.random_traffic import simulate_outcomes
from tests.standard_junction import SPEED_LIMIT_MPS, get_conflict_zones, get_crossing_paths
from tests.support import apply_full_throttle, get_path_index, load_flagship, make_vehicles

DECENTRALISED = {"MARL.observation": "decentralised"}
MIXED_TRAFFIC = {"agents.population": {"learning": 0.5, "sumo": 0.5}}


def compute_observation(vehicles, roads, neighbour_count=4, model=DecentralisedObservationModel):
    return model(roads, Clock(0.1, 1), None).observe(vehicles, neighbour_count)


def get_state_column(observation, name):
    return observation.state[:, features.DECENTRALISED_STATE_FEATURES.index(name)]


def get_context_column(observation, name):
    return observation.context[..., features.DECENTRALISED_CONTEXT_FEATURES.index(name)]


def invert_softsign(value, scale):
    return scale * value / (2 - abs(value))


def sample_vehicles(roads, rng, world_count=40, vehicles_per_world=12):
    count = world_count * vehicles_per_world
    vehicles = roads.create_vehicles(rng.integers(len(roads.paths), size=count))
    vehicles["id"], vehicles["status"] = np.arange(count), Status.DRIVING
    vehicles["world"] = np.arange(count) // vehicles_per_world
    vehicles["distance_m"] = rng.uniform(0.03, 0.7, count) * roads.tables.goal_m[vehicles["path"]]
    vehicles["speed_mps"] = rng.uniform(0, 10, count)
    vehicles["entered_step"] = rng.integers(100, size=count)
    return vehicles


def resample_routes(vehicles, roads, rng):
    """Give each SUMO vehicle a random path with the same lanes up to its front bumper."""
    paths_by_prefix = defaultdict(list)
    for index, path in enumerate(roads.paths):
        for lane_count in range(1, len(path.lanes) + 1):
            paths_by_prefix[path.lanes[:lane_count]].append(index)
    resampled = vehicles.copy()
    for row in np.flatnonzero(vehicles["controller"] == SIMULATOR):
        lanes = roads.paths[vehicles["path"][row]].lanes
        prefix = tuple(lane for lane in lanes if lane.start_m <= vehicles["distance_m"][row])
        resampled["path"][row] = rng.choice(paths_by_prefix[prefix])
    return resampled


@pytest.mark.parametrize("scenario", ["intersection", "single_lane", "t_junction", "roundabout"])
def test_exit_of_a_sumo_vehicle_changes_no_observation_before_its_paths_diverge(scenario):
    roads = build_task(load_flagship({"scenario": scenario})).roads
    rng = np.random.default_rng(0)
    vehicles = sample_vehicles(roads, rng)
    vehicles["controller"] = rng.choice([LEARNING, SIMULATOR], len(vehicles))
    resampled = resample_routes(vehicles, roads, rng)
    rows = vehicles["controller"] == LEARNING

    original, changed = (compute_observation(v, roads) for v in (vehicles, resampled))
    for original_array, changed_array in zip(original, changed, strict=True):
        np.testing.assert_array_equal(original_array[rows], changed_array[rows])

    # The same change does affect the standard observation, so the sample can detect a leak.
    original, changed = (
        compute_observation(v, roads, model=StandardObservationModel) for v in (vehicles, resampled)
    )
    assert (original.context[rows] != changed.context[rows]).any()
    leader_gap_column = features.STATE_FEATURES.index("leader_gap")
    assert (original.state != changed.state)[rows, leader_gap_column].any()


def test_shared_features_equal_the_standard_ones_if_all_vehicles_broadcast(roads):
    vehicles = sample_vehicles(roads, np.random.default_rng(1))
    vehicles["controller"][::2] = FIRST_RULE_BASED
    actual = compute_observation(vehicles, roads)
    expected = compute_observation(vehicles, roads, model=StandardObservationModel)
    ego_width, pair_width = len(features.EGO_FEATURES), len(features.PAIR_FEATURES)
    np.testing.assert_array_equal(actual.state[:, :ego_width], expected.state[:, :ego_width])
    np.testing.assert_array_equal(
        actual.context[..., :pair_width], expected.context[..., :pair_width]
    )
    for field in ("lengths", "neighbour_rows", "leader_rows"):
        np.testing.assert_array_equal(getattr(actual, field), getattr(expected, field))


def test_vehicle_without_an_encounter_or_lane_in_common_changes_no_feature(roads):
    vehicles = sample_vehicles(
        roads, np.random.default_rng(2), world_count=1, vehicles_per_world=30
    )
    complete = compute_observation(vehicles, roads, neighbour_count=30)
    for row in range(len(vehicles)):
        related = {row, *complete.neighbour_rows[row], complete.leader_rows[row]} - {NO_ROW}
        rows = sorted(related)
        reduced = compute_observation(vehicles[rows], roads, neighbour_count=30)
        np.testing.assert_array_equal(reduced.state[rows.index(row)], complete.state[row])
        np.testing.assert_array_equal(reduced.context[rows.index(row)], complete.context[row])


def test_sumo_vehicle_is_a_neighbour_until_it_has_left_every_conflicting_path(roads):
    ego_path = get_path_index(roads, "south", "north", 1, 1)
    # The oncoming vehicle goes straight, in the lane from which a left turn crosses ego's path.
    oncoming_path = get_path_index(roads, "north", "south", 2, 2)
    junction_m = roads.tables.junction_start_m[oncoming_path]

    def observe_oncoming(controller, distance_m):
        vehicles = make_vehicles((ego_path, 60, 10), (oncoming_path, distance_m, 10))
        vehicles["controller"][1] = controller
        return compute_observation(vehicles, roads)

    assert observe_oncoming(FIRST_RULE_BASED, 60).lengths[0] == 0
    assert observe_oncoming(SIMULATOR, junction_m + 1).lengths[0] == 1
    assert observe_oncoming(SIMULATOR, junction_m + 10).lengths[0] == 0
    observation = observe_oncoming(SIMULATOR, 60)
    assert observation.neighbour_rows[0].tolist() == [1, NO_ROW, NO_ROW, NO_ROW]
    assert get_context_column(observation, "other_route_unknown")[0].tolist() == [1, 0, 0, 0]


def test_context_row_of_a_sumo_vehicle_is_that_of_its_most_critical_path(roads):
    ego_path = get_path_index(roads, "south", "north", 1, 1)
    left_turns = [get_path_index(roads, "north", "east", 2, lane) for lane in range(3)]

    def compute_time_margin(other_path, controller):
        vehicles = make_vehicles((ego_path, 70, 10), (other_path, 40, 10))
        vehicles["controller"][1] = controller
        observation = compute_observation(vehicles, roads)
        return get_context_column(observation, "margin_passing_first")[0, 0]

    broadcast_margins = [compute_time_margin(path, LEARNING) for path in left_turns]
    assert len(set(broadcast_margins)) == 3
    for path in left_turns:
        assert compute_time_margin(path, SIMULATOR) == min(broadcast_margins)


def test_steady_margins_use_the_current_speeds(roads):
    southbound, westbound = get_crossing_paths(roads)
    start_m, end_m, other_start_m, other_end_m = get_conflict_zones(roads, southbound, westbound)[
        0, :4
    ]
    observation = compute_observation(
        make_vehicles((southbound, 60, 10), (westbound, 80, 4)), roads
    )
    first_s = (other_start_m - 80) / 4 - (end_m - 60) / 10
    second_s = (start_m - 60) / 10 - (other_end_m - 80) / 4
    for order, expected_s in ("first", first_s), ("second", second_s):
        feature = get_context_column(observation, f"steady_margin_passing_{order}")[0, 0]
        assert invert_softsign(feature, 1.0) == pytest.approx(expected_s, abs=1e-4)
    feature = get_state_column(observation, "min_steady_margin")[0]
    assert invert_softsign(feature + 1, 0.7) == pytest.approx(first_s, abs=1e-4)


def test_state_covers_the_neighbours_that_have_no_context_row(roads):
    southbound, westbound = get_crossing_paths(roads)
    start_m, end_m, other_start_m, other_end_m = get_conflict_zones(roads, southbound, westbound)[
        0, :4
    ]
    # Ego collides with the vehicle at 62 m. The gap behind it is too short, because of the one at
    # 52 m, and the one at 10 m arrives much later. The one at 90 m passes before ego.
    others = [(westbound, distance_m, SPEED_LIMIT_MPS) for distance_m in (90, 62, 52, 10)]
    vehicles = make_vehicles((southbound, 52, SPEED_LIMIT_MPS), *others)
    observation = compute_observation(vehicles, roads, neighbour_count=1)

    def get_seconds(name, offset):
        return invert_softsign(get_state_column(observation, name)[0] + offset, 0.7)

    assert observation.neighbour_rows[0].tolist() == [2]
    assert np.expm1(get_state_column(observation, "encounter_count")[0] + 1) == pytest.approx(4)
    clearing_delay_s = ((other_end_m - 52) - (start_m - 52)) / SPEED_LIMIT_MPS
    assert get_seconds("clearing_delay", 0) == pytest.approx(clearing_delay_s, abs=0.01)
    first_s = ((other_start_m - 62) - (end_m - 52)) / SPEED_LIMIT_MPS
    second_s = ((start_m - 52) - (other_end_m - 90)) / SPEED_LIMIT_MPS
    assert get_seconds("min_margin_passing_first", 1) == pytest.approx(first_s, abs=0.01)
    assert get_seconds("min_margin_passing_second", 1) == pytest.approx(second_s, abs=0.01)


def test_bridge_runs_mixed_traffic_with_the_decentralised_observation():
    unknown_route_count = 0

    def count_unknown_routes(observation, time_s):
        nonlocal unknown_route_count
        assert np.isfinite(observation.state).all()
        unknown_route_count += get_context_column(observation, "other_route_unknown").sum()
        return apply_full_throttle(observation, time_s)

    overrides = DECENTRALISED | MIXED_TRAFFIC | {"scenario.time.arrivals_s": 20}
    simulate_outcomes(overrides, count_unknown_routes)
    assert unknown_route_count > 0


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"agents.path_action": "learn_path"}, "learn_path contain the central plan"),
        ({"agents.path_action": "rule_path", **MIXED_TRAFFIC}, "rule_path reads the routes"),
        ({"MARL.pcmasac.nudge_rate": 0.1}, "nudge_rate.*needs the standard observation"),
    ],
)
def test_settings_that_read_withheld_information_are_rejected(overrides, message):
    load_flagship(overrides)
    with pytest.raises(InputError, match=message):
        load_flagship(overrides | DECENTRALISED)
