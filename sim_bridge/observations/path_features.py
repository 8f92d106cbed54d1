"""The observation of the path action: features of each candidate path of a departing vehicle."""

import numpy as np
from numba import njit

from sim_bridge.arrays import Bools, Floats, Records
from sim_bridge.dynamics.path_tables import PathTables
from sim_bridge.features import PATH_FEATURES
from sim_bridge.observations.standard import observe
from sim_bridge.roads.roadmap import RoadMap
from sim_bridge.vehicles import Status, concatenate_vehicles, select_vehicles

# Divisors that scale the count features to about 1.
_LANE_CROWDING_SCALE = 3.0
_CONFLICTING_VEHICLES_SCALE = 6.0
_CONFLICTING_PATHS_SCALE = 10.0


def compute_path_features(
    departing: Records, active_vehicles: Records, roads: RoadMap
) -> tuple[Floats, Bools]:
    """Return the `features` and `mask` of `PathOptions` for the `departing` vehicles.

    `active_vehicles` are those that already wait or drive, sorted by world.
    """
    candidate_paths = roads.candidate_paths[departing["path"]]
    mask = candidate_paths >= 0
    paths = candidate_paths[mask]
    # A probe is a copy of a departing vehicle that waits at the entry of one candidate path.
    probes = select_vehicles(departing, np.nonzero(mask)[0])
    is_scheduled = paths == probes["path"]
    probes["path"] = paths
    probes["distance_m"] = roads.entry_m[paths]
    probes["speed_mps"] = roads.entry_speed_mps[paths]
    probes["status"] = Status.WAITING.value

    is_relevant = np.isin(active_vehicles["world"], departing["world"], kind="table")
    others = select_vehicles(active_vehicles, is_relevant.nonzero()[0])
    queue_counts, lane_counts, conflict_counts = _count_other_vehicles(
        probes, others, roads.tables, roads.paths_conflict
    )
    columns = [  # In the order of PATH_FEATURES.
        is_scheduled,
        roads.unimpeded_trip_s[paths] - roads.min_unimpeded_trip_s[paths],
        np.log1p(queue_counts),
        lane_counts / _LANE_CROWDING_SCALE,
        conflict_counts / _CONFLICTING_VEHICLES_SCALE,
        roads.conflicting_path_counts[paths] / _CONFLICTING_PATHS_SCALE - 1,
        _compute_probe_states(probes, others, roads),
    ]
    features = np.zeros((*mask.shape, len(PATH_FEATURES)), dtype=np.float32)
    features[mask] = np.column_stack(columns)
    return features, mask


@njit(cache=True)
def _count_other_vehicles(
    probes: Records, others: Records, tables: PathTables, paths_conflict: Bools
) -> Floats:
    """Return three counts of the `others` in each probe's world, with shape (3, probe_count).

    They are the vehicles queued for its entry lane, driving in that lane before the junction, and
    before the junction on a conflicting path.
    """
    counts = np.zeros((3, len(probes)))
    worlds = others["world"].copy()
    for i, probe in enumerate(probes):
        first_row = np.searchsorted(worlds, probe["world"])
        end_row = np.searchsorted(worlds, probe["world"], side="right")
        for other in others[first_row:end_row]:
            is_approaching = other["distance_m"] < tables.junction_start_m[other["path"]]
            if tables.entry_lane[probe["path"]] == tables.entry_lane[other["path"]]:
                counts[0, i] += other["status"] == Status.WAITING
                counts[1, i] += is_approaching and other["status"] != Status.WAITING
            counts[2, i] += is_approaching and paths_conflict[probe["path"], other["path"]]
    return counts


def _compute_probe_states(probes: Records, others: Records, roads: RoadMap) -> Floats:
    """Return each probe's STATE_FEATURES. Probes are waiting, so they do not affect each other."""
    vehicles = concatenate_vehicles(others, probes)
    order = np.argsort(vehicles["world"], kind="stable")
    state, _, _ = observe(select_vehicles(vehicles, order), roads, 1)
    return state[order >= len(others)]
