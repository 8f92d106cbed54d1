import numpy as np
import pytest

from sim_bridge.drivers.path_rules import select_least_crowded_path, select_scheduled_path
from sim_bridge.features import PATH_FEATURES
from sim_bridge.observations.path_features import compute_path_features
from sim_bridge.vehicles import Status
from tests.standard_junction import WESTBOUND
from tests.support import get_path_index, make_vehicles


def test_path_features_count_vehicles_by_lane_and_world(roads):
    paths = [get_path_index(roads, "north", "south", lane, lane) for lane in range(3)]
    departing = make_vehicles((paths[1], 4.8, 0), (paths[0], 4.8, 0))
    departing["world"], departing["id"] = [0, 1], [10, 11]
    crossing_path = get_path_index(roads, *WESTBOUND)
    active_vehicles = make_vehicles(  # All in world 0.
        (paths[1], 30, 5), (paths[1], 60, 5), (paths[0], 4.8, 0), (crossing_path, 50, 10)
    )
    active_vehicles["status"][2] = Status.WAITING

    features, mask = compute_path_features(departing, active_vehicles, roads)

    columns = dict(zip(PATH_FEATURES, features.transpose(2, 0, 1), strict=True))
    assert mask.all()
    assert columns["scheduled"].tolist() == [[0, 1, 0], [1, 0, 0]]
    assert columns["lane_crowding"] * 3 == pytest.approx(np.array([[0, 2, 0], [0, 0, 0]]))
    assert np.expm1(columns["entry_queue"]) == pytest.approx(np.array([[1, 0, 0], [0, 0, 0]]))
    assert columns["conflicting_vehicles"] * 6 == pytest.approx(np.array([[1, 1, 1], [0, 0, 0]]))
    assert columns["closing_speed"][0] * 4 == pytest.approx([0, 5, 0])
    weights = np.full((2, 2), 0.5)
    assert select_scheduled_path(departing, features, mask, weights).tolist() == [1, 0]
    assert select_least_crowded_path(departing, features, mask, weights).tolist() == [2, 0]
