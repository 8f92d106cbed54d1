"""Implementations of `PathRule`, which select a candidate path for each departing vehicle."""

import numpy as np

from sim_bridge.arrays import Bools, Floats, Ints, Records
from sim_bridge.features import PATH_FEATURES

_SCHEDULED = PATH_FEATURES.index("scheduled")
_EXTRA_TIME = PATH_FEATURES.index("extra_time")
_ENTRY_QUEUE = PATH_FEATURES.index("entry_queue")
_LANE_CROWDING = PATH_FEATURES.index("lane_crowding")
_CONFLICTING_VEHICLES = PATH_FEATURES.index("conflicting_vehicles")

# Subtracted from the cost of the scheduled path, to break ties.
_SCHEDULED_PATH_BONUS = 1e-4


def select_scheduled_path(
    vehicles: Records, features: Floats, mask: Bools, weights: Floats
) -> Ints:
    return features[:, :, _SCHEDULED].argmax(axis=1)


def select_random_path(vehicles: Records, features: Floats, mask: Bools, weights: Floats) -> Ints:
    """Select uniformly, using each vehicle's seeded random number. Valid candidates come first."""
    return (vehicles["lot"] * mask.sum(axis=1)).astype(np.int64)


def select_least_crowded_path(
    vehicles: Records, features: Floats, mask: Bools, weights: Floats
) -> Ints:
    """Minimise `w * time_cost + (1 - w) * conflict_cost`, where w is the first objective's weight.

    The time cost is the detour in seconds, plus 1 for each vehicle in the entry queue and 1/3 for
    each vehicle ahead in the lane. The conflict cost is 1/6 for each vehicle that approaches on a
    conflicting path.
    """
    queue_lengths = np.expm1(features[:, :, _ENTRY_QUEUE])
    time_costs = features[:, :, _EXTRA_TIME] + queue_lengths + features[:, :, _LANE_CROWDING]
    time_weights = weights[:, :1]
    costs = time_weights * time_costs + (1 - time_weights) * features[:, :, _CONFLICTING_VEHICLES]
    costs = costs - _SCHEDULED_PATH_BONUS * features[:, :, _SCHEDULED]
    return np.where(mask, costs, np.inf).argmin(axis=1)
