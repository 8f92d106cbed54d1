"""The negotiation observation: the standard one, more of the plan, and the inputs of a request.

For each neighbour that delays it, an entering vehicle observes how the `time_to_gap` of the two
would change if that neighbour yielded. Each such feature comes from the central plan, computed
again with that one change. No feature has the delay of a third vehicle, or a total.
"""

from typing import Any

import numpy as np
from numba import njit

from sim_bridge.arrays import Bools, Floats, Ints, Records
from sim_bridge.conflicts.encounters import Encounters, compute_following_slack, find_encounters
from sim_bridge.conflicts.leaders import compute_world_spans
from sim_bridge.conflicts.precedence import is_behind_in_entry_lane, move_behind
from sim_bridge.dynamics.kinematics import compute_fastest_trajectory
from sim_bridge.dynamics.path_tables import PathTables
from sim_bridge.features import NEGOTIATION_CONTEXT_FEATURES, NEGOTIATION_STATE_FEATURES
from sim_bridge.observations.base import ObservationArrays, ObservationModel
from sim_bridge.observations.encoding import apply_softsign
from sim_bridge.observations.standard import encode_observation
from sim_bridge.roads import zones as z
from sim_bridge.types import NO_ROW

_STATE_WIDTH, _CONTEXT_WIDTH = len(NEGOTIATION_STATE_FEATURES), len(NEGOTIATION_CONTEXT_FEATURES)
_ENTERING_COLUMN = NEGOTIATION_STATE_FEATURES.index("is_entering")
_REQUEST_COLUMN = NEGOTIATION_CONTEXT_FEATURES.index("time_gained")
_DELAY_SCALE_S = 2.0
_MARGIN_SCALE_S = 0.3
_MAX_FOLLOWING_MARGIN_S = 10.0  # It is infinite without a leader.


class NegotiationObservationModel(ObservationModel):
    """The first columns of the state and of the context are those of the standard observation."""

    def observe(self, vehicles: Records, neighbour_count: int) -> ObservationArrays:
        tables, conflicts = self.roads.tables, self.roads.conflicts
        encounters = find_encounters(vehicles, tables, conflicts, neighbour_count)
        state, context, lengths, neighbour_rows, leader_rows = encode_observation(
            vehicles, tables, conflicts, encounters
        )
        state = _extend_state(state, vehicles, leader_rows, encounters, tables, conflicts)
        context = _extend_context(context, encounters)
        is_entering = vehicles["entered_step"] == self.clock.steps[vehicles["world"]]
        state[:, _ENTERING_COLUMN] = is_entering
        entry_lanes = self.roads.entry_tables.lane
        _fill_request_features(
            context, is_entering, vehicles, encounters, tables, conflicts, entry_lanes
        )
        return ObservationArrays(state, context, lengths, neighbour_rows, leader_rows)


@njit(cache=True)
def _extend_state(
    standard_state: Floats,
    vehicles: Records,
    leader_rows: Ints,
    encounters: Encounters,
    tables: PathTables,
    conflicts: z.Conflicts,
) -> Floats:
    """Return the state at full width, with zeros for `is_entering`."""
    state = np.zeros((len(vehicles), _STATE_WIDTH), dtype=np.float32)
    standard_width, delays_s = standard_state.shape[1], encounters.time_to_gap_s
    for i, j in enumerate(leader_rows):
        for column in range(standard_width):
            state[i, column] = standard_state[i, column]
        leader_features, margin_s = (0.0, 0.0, 0.0), _MAX_FOLLOWING_MARGIN_S
        if j != NO_ROW:
            leader = vehicles[j]
            leader_features = (
                leader["accel_mps2"] / leader["max_decel_mps2"],
                apply_softsign(delays_s[j], 0.7),
                float(abs(tables.turn[leader["path"]])),
            )
            slack_s = _compute_leader_slack(vehicles[i], leader, tables, conflicts)
            margin_s = min(slack_s - delays_s[j], margin_s)
        features = (
            apply_softsign(delays_s[i], 2 * _DELAY_SCALE_S),
            *leader_features,
            apply_softsign(margin_s, _MARGIN_SCALE_S),
        )
        for column in range(len(features)):
            state[i, standard_width + column] = features[column]
    return state


@njit(cache=True, inline="always")
def _compute_leader_slack(
    ego: Any, leader: Any, tables: PathTables, conflicts: z.Conflicts
) -> float:
    """Return the seconds by which `leader` can be delayed before it delays `ego`."""
    path, leader_path = ego["path"], leader["path"]
    ego_trajectory = compute_fastest_trajectory(tables, ego)
    leader_trajectory = compute_fastest_trajectory(tables, leader)
    slack_s, span = np.inf, conflicts.segment_span
    for k in range(span[path, leader_path, 0], span[path, leader_path, 1]):
        segment_slack_s = compute_following_slack(
            tables.fastest_time_s,
            conflicts.shared_segments,
            k,
            tables.junction_start_m[leader_path],
            ego_trajectory,
            leader_trajectory,
        )
        slack_s = min(slack_s, segment_slack_s)
    return slack_s


@njit(cache=True)
def _extend_context(standard_context: Floats, encounters: Encounters) -> Floats:
    """Return the context at full width, with zeros for the features of a request."""
    vehicle_count, max_length, standard_width = standard_context.shape
    context = np.zeros((vehicle_count, max_length, _CONTEXT_WIDTH), dtype=np.float32)
    for i in range(vehicle_count):
        length = min(encounters.counts[i], max_length)
        for rank in range(length):
            slot = length - 1 - rank
            for column in range(standard_width):
                context[i, slot, column] = standard_context[i, slot, column]
            other_delay_s = encounters.time_to_gap_s[encounters.other_rows[i, rank]]
            first_s = encounters.first_margin_s[i, rank] + other_delay_s
            second_s = encounters.second_margin_s[i, rank] - other_delay_s
            context[i, slot, standard_width] = apply_softsign(first_s, _MARGIN_SCALE_S)
            context[i, slot, standard_width + 1] = apply_softsign(second_s, _MARGIN_SCALE_S)
    return context


@njit(cache=True)
def _fill_request_features(
    context: Floats,
    is_entering: Bools,
    vehicles: Records,
    encounters: Encounters,
    tables: PathTables,
    conflicts: z.Conflicts,
    entry_lanes: Ints,
) -> None:
    """Fill in the features of a request, for the entering vehicles that have a delay."""
    world_spans, delays_s = compute_world_spans(vehicles), encounters.time_to_gap_s
    for i in np.flatnonzero(is_entering & (delays_s > 0)):
        first, end = world_spans[i, 0], world_spans[i, 1]
        length = min(encounters.counts[i], context.shape[1])
        for rank in range(length):
            j = encounters.other_rows[i, rank]
            if encounters.second_margin_s[i, rank] >= delays_s[j]:
                continue  # The neighbour will have left the zone before ego can reach it.
            reordered = vehicles[first:end].copy()
            move_behind(reordered, j - first, i - first, entry_lanes)
            new_delays_s = find_encounters(reordered, tables, conflicts, 1).time_to_gap_s
            follower_count = 0
            for other in reordered:
                follower_count += is_behind_in_entry_lane(other, vehicles[j], entry_lanes)
            features = (
                apply_softsign(delays_s[i] - new_delays_s[i - first], _DELAY_SCALE_S),
                apply_softsign(new_delays_s[j - first] - delays_s[j], _DELAY_SCALE_S),
                apply_softsign(follower_count, 1.0),
            )
            for column in range(len(features)):
                context[i, length - 1 - rank, _REQUEST_COLUMN + column] = features[column]
