import pytest

from sim_bridge.features import CONTEXT_FEATURES, STATE_FEATURES
from sim_bridge.observations.standard import observe
from tests.standard_junction import SPEED_LIMIT_MPS, get_crossing_paths
from tests.support import make_vehicles


def test_context_holds_the_most_critical_neighbours_in_ascending_order(roads):
    southbound, westbound = get_crossing_paths(roads)
    # The vehicle at 60 m would collide with ego, and the one at 130 m has passed the zone.
    others = [(westbound, distance_m, SPEED_LIMIT_MPS) for distance_m in (130, 10, 60, 35)]
    vehicles = make_vehicles((southbound, 50, SPEED_LIMIT_MPS), *others)
    state, context, lengths = observe(vehicles, roads, 2)
    assert state.shape == (5, len(STATE_FEATURES)) == (5, 9)
    assert lengths.tolist() == [2, 0, 1, 1, 1]
    features = context[0, :, CONTEXT_FEATURES.index("other_to_zone_start")]
    to_zone_m = 25 * features / (2 - features)  # The inverse of the feature's softsign.
    assert 104.3 - to_zone_m == pytest.approx([35, 60], abs=0.75)
    assert not context[1].any()
    assert not context[2, 1].any()


def test_context_excludes_vehicles_of_other_worlds(roads):
    southbound, westbound = get_crossing_paths(roads)
    vehicles = make_vehicles((southbound, 50, 10), (westbound, 60, 10), (southbound, 60, 10))
    vehicles["world"] = [0, 1, 2]
    _, _, lengths = observe(vehicles, roads, 6)
    assert lengths.tolist() == [0, 0, 0]
