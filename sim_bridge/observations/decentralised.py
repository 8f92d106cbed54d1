"""The decentralised observation: what a vehicle can compute from its neighbours' broadcasts.

Every feature is a function of the ego vehicle and one other vehicle, or an aggregate of such
values. None depends on how a third vehicle delays a neighbour. Two vehicles know which of them
entered first, but no feature says which must yield, or by how much.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numba import njit

from sim_bridge.arrays import Floats, Ints, Records
from sim_bridge.component import Clock
from sim_bridge.conflicts.encounters import (
    ARRIVAL_WEIGHT,
    compute_zone_margins,
    find_first_free_time,
    insert_sorted,
)
from sim_bridge.conflicts.leaders import compute_world_spans, find_leaders
from sim_bridge.dynamics.kinematics import (
    FastestTrajectory,
    compute_earliest_arrival,
    compute_fastest_trajectory,
)
from sim_bridge.dynamics.path_tables import PathTables
from sim_bridge.features import DECENTRALISED_CONTEXT_FEATURES, DECENTRALISED_STATE_FEATURES
from sim_bridge.observations.base import ObservationArrays, ObservationModel
from sim_bridge.observations.encoding import (
    apply_softsign,
    encode_ego_features,
    encode_min_margin,
    encode_pair_features,
)
from sim_bridge.observations.path_hypotheses import PathHypotheses, PathHypothesisFinder
from sim_bridge.roads import zones as z
from sim_bridge.roads.roadmap import RoadMap
from sim_bridge.types import NO_ROW
from sim_bridge.vehicles import SIMULATOR, Status

_STATE_WIDTH = len(DECENTRALISED_STATE_FEATURES)
_CONTEXT_WIDTH = len(DECENTRALISED_CONTEXT_FEATURES)
# The lower bound of the speed in a steady margin, which keeps it finite for a stationary vehicle.
_MIN_STEADY_SPEED_MPS = 0.5


class _PairwiseEncounters(NamedTuple):
    """The encounters of n vehicles. Each has at most one with another vehicle."""

    # Shape (n,), over all encounters and all hypotheses.
    counts: Ints
    min_first_margin_s: Floats  # Of the zones at which passing first has the larger margin.
    min_second_margin_s: Floats  # Of the other zones.
    min_steady_margin_s: Floats
    clearing_delay_s: Floats  # The minimum delay of ego after which no time margin is negative.

    # Shape (n, max_encounters + 1), most critical first, as `insert_sorted` fills them.
    times_s: Floats  # Four such arrays: the sort key, and the results of `compute_zone_margins`.
    indices: Ints  # Two such arrays: the index of the neighbour's hypothesis, and the zone.


class DecentralisedObservationModel(ObservationModel):
    """The most critical neighbour is the last valid context row, as in the standard observation."""

    def __init__(self, roads: RoadMap, clock: Clock, settings: Any) -> None:
        super().__init__(roads, clock, settings)
        self._hypothesis_finder = PathHypothesisFinder(roads)

    def observe(self, vehicles: Records, neighbour_count: int) -> ObservationArrays:
        hypotheses = self._hypothesis_finder.find_hypotheses(vehicles)
        state, context, lengths, neighbour_indices, leader_indices = _compute_observation(
            vehicles, hypotheses, self.roads.tables, self.roads.conflicts, neighbour_count
        )
        # The vehicle's row of each hypothesis. NO_ROW indexes the extra last item.
        vehicle_rows = np.repeat(np.arange(len(vehicles)), np.diff(hypotheses.first_indices))
        vehicle_rows = np.append(vehicle_rows, NO_ROW)
        return ObservationArrays(
            state, context, lengths, vehicle_rows[neighbour_indices], vehicle_rows[leader_indices]
        )


@njit(cache=True)
def _compute_observation(
    vehicles: Records,
    hypotheses: PathHypotheses,
    tables: PathTables,
    conflicts: z.Conflicts,
    neighbour_count: int,
) -> tuple[Floats, Floats, Ints, Ints, Ints]:
    """Return the fields of `ObservationArrays`, with indices of hypotheses in place of rows."""
    records, true_indices = hypotheses.records, hypotheses.true_indices
    trajectories = [compute_fastest_trajectory(tables, record) for record in records]
    encounters = _find_pairwise_encounters(
        vehicles, hypotheses, trajectories, tables.fastest_time_s, conflicts, neighbour_count
    )
    gaps_m, leader_speeds_mps, leader_indices = find_leaders(
        records, conflicts, allow_for_bends=True
    )
    lengths = np.minimum(encounters.counts, neighbour_count)
    state = np.empty((len(vehicles), _STATE_WIDTH), dtype=np.float32)
    context = np.zeros((len(vehicles), neighbour_count, _CONTEXT_WIDTH), dtype=np.float32)
    neighbour_indices = np.full((len(vehicles), neighbour_count), NO_ROW)
    zones, times_s, indices = conflicts.zones, encounters.times_s, encounters.indices
    for i, ego_index in enumerate(true_indices):
        ego = records[ego_index]
        state_features = (
            *encode_ego_features(ego, tables, gaps_m[ego_index], leader_speeds_mps[ego_index]),
            encode_min_margin(encounters.min_first_margin_s[i]),
            encode_min_margin(encounters.min_second_margin_s[i]),
            encode_min_margin(encounters.min_steady_margin_s[i]),
            apply_softsign(encounters.clearing_delay_s[i], 0.7),
            math.log1p(encounters.counts[i]) - 1,
        )
        for column in range(_STATE_WIDTH):
            state[i, column] = state_features[column]
        for rank in range(lengths[i]):
            other_index, zone = indices[0, i, rank], indices[1, i, rank]
            other = records[other_index]
            zone_times_s = times_s[1, i, rank], times_s[2, i, rank], times_s[3, i, rank]
            steady_first_s, steady_second_s = _compute_steady_margins(
                tables.fastest_time_s,
                zones,
                zone,
                trajectories[ego_index],
                trajectories[other_index],
            )
            is_route_unknown = 1.0 if other["controller"] == SIMULATOR else 0.0
            context_features = (
                *encode_pair_features(ego, other, zones, zone, zone_times_s),
                apply_softsign(steady_first_s, 1.0),
                apply_softsign(steady_second_s, 1.0),
                is_route_unknown,
            )
            context_row = lengths[i] - 1 - rank
            neighbour_indices[i, context_row] = other_index
            for column in range(_CONTEXT_WIDTH):
                context[i, context_row, column] = context_features[column]
    return state, context, lengths, neighbour_indices, leader_indices[true_indices]


@njit(cache=True)
def _find_pairwise_encounters(
    vehicles: Records,
    hypotheses: PathHypotheses,
    trajectories: list[FastestTrajectory],
    fastest_time_s: Floats,
    conflicts: z.Conflicts,
    max_encounters: int,
) -> _PairwiseEncounters:
    """An encounter is at the most critical zone of all of the other vehicle's hypotheses."""
    vehicle_count = len(vehicles)
    counts = np.zeros(vehicle_count, dtype=np.int64)
    min_first_s, min_second_s = np.full(vehicle_count, np.inf), np.full(vehicle_count, np.inf)
    min_steady_s, clearing_delay_s = np.full(vehicle_count, np.inf), np.zeros(vehicle_count)
    times_s = np.zeros((4, vehicle_count, max_encounters + 1))
    indices = np.zeros((2, vehicle_count, max_encounters + 1), dtype=np.int64)
    blocked_delays_s = [(0.0, 0.0)]  # The item lets numba infer the list's type.

    zones, zone_span, first_indices = conflicts.zones, conflicts.zone_span, hypotheses.first_indices
    world_spans = compute_world_spans(vehicles)
    for i in range(vehicle_count):
        ego = trajectories[hypotheses.true_indices[i]]
        blocked_delays_s.clear()
        for j in range(world_spans[i, 0], world_spans[i, 1]):
            if j == i or vehicles[j]["status"] == Status.WAITING:
                continue
            critical_indices = (-1, -1)
            critical_times_s = (np.inf, 0.0, 0.0, 0.0)
            for other_index in range(first_indices[j], first_indices[j + 1]):
                other = trajectories[other_index]
                for k in range(
                    zone_span[ego.path, other.path, 0], zone_span[ego.path, other.path, 1]
                ):
                    if ego.distance_m > zones[k, z.END] or other.distance_m > zones[k, z.OTHER_END]:
                        continue
                    arrival_s, first_s, second_s = compute_zone_margins(
                        fastest_time_s, zones, k, ego, other
                    )
                    if first_s > second_s:
                        min_first_s[i] = min(min_first_s[i], first_s)
                    else:
                        min_second_s[i] = min(min_second_s[i], second_s)
                    steady_s = _compute_steady_margins(fastest_time_s, zones, k, ego, other)
                    min_steady_s[i] = min(min_steady_s[i], max(steady_s))
                    blocked_delays_s.append((first_s, -second_s))
                    sort_key_s = max(first_s, second_s) + ARRIVAL_WEIGHT * arrival_s
                    if sort_key_s < critical_times_s[0]:
                        critical_indices = (other_index, k)
                        critical_times_s = (sort_key_s, arrival_s, first_s, second_s)
            if critical_indices[0] >= 0:
                length = min(counts[i], max_encounters)
                insert_sorted(times_s, indices, i, length, critical_times_s, critical_indices)
                counts[i] += 1
        clearing_delay_s[i] = find_first_free_time(blocked_delays_s, 0.0)
    return _PairwiseEncounters(
        counts, min_first_s, min_second_s, min_steady_s, clearing_delay_s, times_s, indices
    )


@njit(cache=True, inline="always")
def _compute_steady_margins(
    fastest_time_s: Floats,
    zones: Floats,
    zone: int,
    ego: FastestTrajectory,
    other: FastestTrajectory,
) -> tuple[float, float]:
    """Return the margins for passing `zones[zone]` first and second, at the current speeds."""
    ego_start_s = _compute_steady_arrival(fastest_time_s, ego, zones[zone, z.START])
    ego_end_s = _compute_steady_arrival(fastest_time_s, ego, zones[zone, z.END])
    other_start_s = _compute_steady_arrival(fastest_time_s, other, zones[zone, z.OTHER_START])
    other_end_s = _compute_steady_arrival(fastest_time_s, other, zones[zone, z.OTHER_END])
    return other_start_s - ego_end_s, ego_start_s - other_end_s


@njit(cache=True, inline="always")
def _compute_steady_arrival(
    fastest_time_s: Floats, trajectory: FastestTrajectory, distance_m: float
) -> float:
    """Return the seconds to `distance_m` at the current speed, and at least those at full throttle.

    The lower bound applies before a bend, in which the current speed is not allowed.
    """
    speed_mps = max(trajectory.speed_mps, _MIN_STEADY_SPEED_MPS)
    steady_s = (distance_m - trajectory.distance_m) / speed_mps
    return max(steady_s, compute_earliest_arrival(fastest_time_s, trajectory, distance_m))
