import numpy as np

from sim_bridge.drivers.path_rules import select_least_crowded_path, select_random_path
from sim_bridge.features import PATH_FEATURES
from tests.support import make_vehicles


def test_least_crowded_path_weights_time_and_conflicts_by_preference():
    features = np.zeros((2, 3, len(PATH_FEATURES)))
    features[:, 0, PATH_FEATURES.index("conflicting_vehicles")] = 0.5
    features[:, 1, PATH_FEATURES.index("extra_time")] = 0.4
    mask = np.array([[True, True, False]] * 2)
    weights = np.array([[0.75, 0.25], [0.25, 0.75]])
    assert select_least_crowded_path(None, features, mask, weights).tolist() == [0, 1]


def test_random_path_is_uniform_over_unmasked_candidates():
    vehicles = make_vehicles(*[(0, 0, 0)] * 600)
    vehicles["lot"] = np.arange(600) / 600
    mask = np.array([[True, True, False]] * 600)
    assert np.bincount(select_random_path(vehicles, None, mask, None)).tolist() == [300, 300]
