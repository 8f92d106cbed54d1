"""The standard observation: a vehicle's own state, and a sequence of its critical neighbours."""

import numpy as np
from numba import njit

from sim_bridge.arrays import Floats, Ints, Records
from sim_bridge.conflicts.encounters import Encounters, find_encounters
from sim_bridge.conflicts.leaders import find_leaders
from sim_bridge.dynamics.path_tables import PathTables
from sim_bridge.features import CONTEXT_FEATURES, STATE_FEATURES
from sim_bridge.observations.base import ObservationArrays, ObservationModel
from sim_bridge.observations.encoding import (
    apply_softsign,
    encode_ego_features,
    encode_min_margin,
    encode_pair_features,
)
from sim_bridge.roads import zones as z
from sim_bridge.roads.roadmap import RoadMap
from sim_bridge.types import NO_ROW

_STATE_WIDTH, _CONTEXT_WIDTH = len(STATE_FEATURES), len(CONTEXT_FEATURES)


class StandardObservationModel(ObservationModel):
    """The most critical neighbour is the last valid context row, so an LSTM reads it last."""

    def observe(self, vehicles: Records, neighbour_count: int) -> ObservationArrays:
        roads = self.roads
        return ObservationArrays(
            *_compute_observation(vehicles, roads.tables, roads.conflicts, neighbour_count)
        )


def observe(vehicles: Records, roads: RoadMap, neighbours: int) -> tuple[Floats, Floats, Ints]:
    """Return the state, the context and the context lengths of `StandardObservationModel`."""
    return _compute_observation(vehicles, roads.tables, roads.conflicts, neighbours)[:3]


def find_neighbour_rows(vehicles: Records, roads: RoadMap, neighbour_count: int) -> Ints:
    """Return only the `neighbour_rows` of `StandardObservationModel`."""
    encounters = find_encounters(vehicles, roads.tables, roads.conflicts, neighbour_count)
    return _list_neighbour_rows(encounters)


@njit(cache=True)
def _compute_observation(
    vehicles: Records, tables: PathTables, conflicts: z.Conflicts, neighbour_count: int
) -> tuple[Floats, Floats, Ints, Ints, Ints]:
    encounters = find_encounters(vehicles, tables, conflicts, neighbour_count)
    return encode_observation(vehicles, tables, conflicts, encounters)


@njit(cache=True)
def encode_observation(
    vehicles: Records, tables: PathTables, conflicts: z.Conflicts, encounters: Encounters
) -> tuple[Floats, Floats, Ints, Ints, Ints]:
    """Return the fields of the standard model's `ObservationArrays`, given the `encounters`."""
    gaps_m, leader_speeds_mps, leader_rows = find_leaders(vehicles, conflicts, allow_for_bends=True)
    state = _compute_state_features(vehicles, tables, gaps_m, leader_speeds_mps, encounters)
    context = _compute_context_features(vehicles, conflicts.zones, encounters)
    lengths = np.minimum(encounters.counts, context.shape[1])
    return state, context, lengths, _list_neighbour_rows(encounters), leader_rows


@njit(cache=True)
def _list_neighbour_rows(encounters: Encounters) -> Ints:
    vehicle_count, max_length = encounters.other_rows.shape
    rows = np.full((vehicle_count, max_length), NO_ROW)
    for i in range(vehicle_count):
        length = min(encounters.counts[i], max_length)
        for rank in range(length):
            rows[i, length - 1 - rank] = encounters.other_rows[i, rank]
    return rows


@njit(cache=True)
def _compute_state_features(
    vehicles: Records,
    tables: PathTables,
    gaps_m: Floats,
    leader_speeds_mps: Floats,
    encounters: Encounters,
) -> Floats:
    """Return the (n, len(STATE_FEATURES)) scaled features, in the order of that tuple."""
    state = np.empty((len(vehicles), _STATE_WIDTH), dtype=np.float32)
    for i in range(len(vehicles)):
        features = (
            *encode_ego_features(vehicles[i], tables, gaps_m[i], leader_speeds_mps[i]),
            encode_min_margin(encounters.leading_margin_s[i]),
            encode_min_margin(encounters.trailing_margin_s[i]),
            apply_softsign(encounters.time_to_gap_s[i], 0.7),
        )
        for column in range(_STATE_WIDTH):
            state[i, column] = features[column]
    return state


@njit(cache=True)
def _compute_context_features(vehicles: Records, zones: Floats, encounters: Encounters) -> Floats:
    """Return the (n, neighbour_count, len(CONTEXT_FEATURES)) scaled features, in that order."""
    max_length = encounters.other_rows.shape[1]
    context = np.zeros((len(vehicles), max_length, _CONTEXT_WIDTH), dtype=np.float32)
    for i in range(len(vehicles)):
        ego = vehicles[i]
        length = min(encounters.counts[i], max_length)
        for rank in range(length):
            other_row, zone = encounters.other_rows[i, rank], encounters.zone_indices[i, rank]
            times_s = (
                encounters.arrival_s[i, rank],
                encounters.first_margin_s[i, rank],
                encounters.second_margin_s[i, rank],
            )
            features = (
                *encode_pair_features(ego, vehicles[other_row], zones, zone, times_s),
                apply_softsign(encounters.time_to_gap_s[other_row], 0.7),
            )
            for column in range(_CONTEXT_WIDTH):
                context[i, length - 1 - rank, column] = features[column]
    return context
