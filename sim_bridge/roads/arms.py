"""Pairs a junction's entries and exits into arms, and names each arm by its compass direction."""

import math
from collections import Counter
from dataclasses import dataclass
from itertools import permutations, product
from typing import Any, NamedTuple

import numpy as np
from sumolib.geomhelper import positionAtShapeOffset

from sim_bridge.arrays import Floats
from sim_bridge.roads.junction_finder import Junction
from sim_bridge.roads.turns import DIRECTIONS

# An arm's bearing is measured this far from the junction, so that later bends do not affect it.
_BEARING_DISTANCE_M = 30.0
# An entry and an exit form one arm if their distance and the angle between them are below these.
_MAX_PAIR_DISTANCE_M = 35.0
_MAX_PAIR_ANGLE_DEG = 30.0
# An arm may be named after a compass direction that differs from its bearing by less than this.
_MAX_DIRECTION_ERROR_DEG = 52.0
# Sorting starts this far west of north, so that a slightly skewed north arm is still the first.
_SORT_OFFSET_DEG = 10

_EdgeIds = tuple[str, ...]


@dataclass(frozen=True)
class Arm:
    """A road that meets the junction. A one-way arm has no entry edges or no exit edges."""

    name: str  # `direction`, followed by a number if several arms share that direction.
    direction: str
    entry_edges: _EdgeIds  # In driving order, as are `exit_edges`.
    exit_edges: _EdgeIds


class _Axis(NamedTuple):
    """Two (x, y) points of an entry or an exit."""

    inner_point: Floats  # Where it meets the junction.
    outer_point: Floats  # `_BEARING_DISTANCE_M` further out, or its far end if it is shorter.

    @property
    def bearing_deg(self) -> float:
        return _compute_bearing_deg(self.outer_point - self.inner_point)


def find_arms(net: Any, junction: Junction) -> list[Arm]:
    """Return the arms of `junction`, clockwise from north."""
    centre = np.mean([net.getNode(node).getCoord() for node in junction.nodes], axis=0)
    axes = {tuple(edges): _compute_axis(net, edges, is_entry=True) for edges in junction.entries}
    axes |= {tuple(edges): _compute_axis(net, edges, is_entry=False) for edges in junction.exits}

    def compute_arm_bearing_deg(pair: tuple[_EdgeIds, _EdgeIds]) -> int:
        outer_point = np.mean([axes[edges].outer_point for edges in pair if edges], axis=0)
        return round(_compute_bearing_deg(outer_point - centre)) % 360

    pairs = _match_entries_and_exits(net, junction, axes)
    pairs.sort(key=lambda pair: (compute_arm_bearing_deg(pair) + _SORT_OFFSET_DEG) % 360)
    directions = _assign_directions(list(map(compute_arm_bearing_deg, pairs)))
    arms = []
    ordinals: Counter[str] = Counter()
    for direction, (entry_edges, exit_edges) in zip(directions, pairs, strict=True):
        ordinals[direction] += 1
        suffix = ordinals[direction] if directions.count(direction) > 1 else ""
        arms.append(Arm(f"{direction}{suffix}", direction, entry_edges, exit_edges))
    return arms


def _match_entries_and_exits(
    net: Any, junction: Junction, axes: dict[_EdgeIds, _Axis]
) -> list[tuple[_EdgeIds, _EdgeIds]]:
    """Pair entries and exits greedily, nearest first. An unmatched one is paired with `()`."""

    def compute_distance_m(pair: tuple[_EdgeIds, _EdgeIds]) -> float:
        entry_edges, exit_edges = pair
        incoming, outgoing = net.getEdge(entry_edges[-1]), net.getEdge(exit_edges[0])
        if (
            incoming.getFromNode() == outgoing.getToNode()
            and incoming.getToNode() == outgoing.getFromNode()
        ):
            return 0.0  # The two directions of one road.
        entry_axis, exit_axis = axes[entry_edges], axes[exit_edges]
        if _compute_angle_deg(entry_axis.bearing_deg, exit_axis.bearing_deg) < _MAX_PAIR_ANGLE_DEG:
            return math.dist(entry_axis.inner_point, exit_axis.inner_point)
        return math.inf

    unmatched_entries = list(map(tuple, junction.entries))
    unmatched_exits = list(map(tuple, junction.exits))
    pairs = []
    for pair in sorted(product(unmatched_entries, unmatched_exits), key=compute_distance_m):
        entry_edges, exit_edges = pair
        is_available = entry_edges in unmatched_entries and exit_edges in unmatched_exits
        if is_available and compute_distance_m(pair) < _MAX_PAIR_DISTANCE_M:
            pairs.append(pair)
            unmatched_entries.remove(entry_edges)
            unmatched_exits.remove(exit_edges)
    pairs += [(entry_edges, ()) for entry_edges in unmatched_entries]
    pairs += [((), exit_edges) for exit_edges in unmatched_exits]
    return pairs


def _compute_axis(net: Any, edge_ids: list[str], is_entry: bool) -> _Axis:
    shape = [point for edge_id in edge_ids for point in net.getEdge(edge_id).getShape()]
    if is_entry:
        shape.reverse()
    return _Axis(np.array(shape[0]), np.array(positionAtShapeOffset(shape, _BEARING_DISTANCE_M)))


def _compute_bearing_deg(vector: Floats) -> float:
    """Return the direction of (x, y), clockwise from north, from -180 to 180."""
    return math.degrees(math.atan2(vector[0], vector[1]))


def _compute_angle_deg(first_deg: float, second_deg: float) -> float:
    """Return the angle between two bearings, from 0 to 180."""
    return abs(math.remainder(first_deg - second_deg, 360))


def _assign_directions(bearings_deg: list[int]) -> list[str]:
    """Return a compass direction for each bearing.

    Among the assignments of distinct directions within `_MAX_DIRECTION_ERROR_DEG`, choose the one
    with the least squared error. If there is none, give each bearing its nearest direction.
    """

    def compute_errors_deg(direction_indices: tuple[int, ...]) -> list[float]:
        return [
            _compute_angle_deg(bearing_deg, 90 * index)
            for bearing_deg, index in zip(bearings_deg, direction_indices, strict=True)
        ]

    valid_assignments = [
        assignment
        for assignment in permutations(range(len(DIRECTIONS)), len(bearings_deg))
        if max(compute_errors_deg(assignment)) < _MAX_DIRECTION_ERROR_DEG
    ]
    best_assignment = min(
        valid_assignments,
        key=lambda assignment: sum(error * error for error in compute_errors_deg(assignment)),
        default=tuple((bearing_deg + 45) // 90 % 4 for bearing_deg in bearings_deg),
    )
    return [DIRECTIONS[index] for index in best_assignment]
