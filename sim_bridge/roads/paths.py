"""Reads the lane-level paths through a junction from its SUMO network."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np

from sim_bridge.arrays import Floats
from sim_bridge.errors import InputError
from sim_bridge.roads.arms import Arm
from sim_bridge.roads.junction_finder import Junction, get_car_connections
from sim_bridge.roads.lane_routes import (
    LaneRoute,
    find_lane_routes,
    get_car_lane_index,
    iter_edge_routes,
)
from sim_bridge.roads.turns import Turn, classify_turn

# The headings that define a turn are measured over this distance before and after the junction.
_HEADING_SPAN_M = 10.0


@dataclass(frozen=True)
class Lane:
    """One SUMO lane of a path."""

    id: str
    edge: str
    index: int  # SUMO's index within the edge, which also counts lanes that are closed to cars.
    start_m: float  # The distance along the path at which the lane starts.
    length_m: float
    speed_limit_mps: float
    is_internal: bool  # Whether it lies inside a SUMO node.


@dataclass(frozen=True, eq=False)
class LanePath:
    """A sequence of lanes from the start of an entry to the end of an exit, with its geometry."""

    entry: int  # `entry` and `exit` are arm indices.
    exit: int
    entry_lane: int  # `entry_lane` and `exit_lane` count the lanes for cars, from 0 at the kerb.
    exit_lane: int
    lane_shift_count: float  # The sum of the absolute changes of lane index from edge to edge.
    turn: Turn
    junction_m: float  # The distance at which the path enters the junction.
    # Whether it has more than two edges, and a lane that connects to several of the next edge.
    # SUMO may then choose another of those lanes.
    has_lane_branches: bool
    lanes: tuple[Lane, ...]
    knots: Floats  # (points, 3): the distance along the path, x and y of the centre line.

    @property
    def length_m(self) -> float:
        return float(self.knots[-1, 0])

    @property
    def edges(self) -> tuple[str, ...]:
        """The ids of the normal edges, which form the SUMO route."""
        return tuple(lane.edge for lane in self.lanes if not lane.is_internal)

    def get_lane_at(self, distance_m: float) -> Lane:
        return next(lane for lane in reversed(self.lanes) if lane.start_m <= distance_m)

    def interpolate_points(self, distances_m: Floats) -> Floats:
        """Return the (n, 2) points of the centre line at (n,) distances along the path."""
        return _interpolate_points(self.knots, distances_m)

    def rename_ids(self, rename: Callable[[str], str]) -> "LanePath":
        """Return a copy in which `rename` is applied to every lane id and edge id."""
        lanes = (replace(lane, id=rename(lane.id), edge=rename(lane.edge)) for lane in self.lanes)
        return replace(self, lanes=tuple(lanes))


def _interpolate_points(knots: Floats, distances_m: Floats) -> Floats:
    knot_distances_m, x, y = knots.T
    return np.column_stack([np.interp(distances_m, knot_distances_m, axis) for axis in (x, y)])


def compute_junction_centre(paths: list[LanePath]) -> Floats:
    """Return (2,): the mean of the points at which `paths` enter the junction."""
    points = [path.interpolate_points(np.array([path.junction_m]))[0] for path in paths]
    return np.mean(points, axis=0)


def read_paths(net: Any, junction: Junction, arms: list[Arm]) -> list[LanePath]:
    """Return one path for each connected pair of an entry lane and an exit lane, sorted."""
    entries = {arm.entry_edges[0]: index for index, arm in enumerate(arms) if arm.entry_edges}
    exits = {arm.exit_edges[-1]: index for index, arm in enumerate(arms) if arm.exit_edges}
    paths = [
        _build_path(net, arms, entries[edges[0].getID()], exits[edges[-1].getID()], route)
        for edges in iter_edge_routes(net, junction)
        for route in find_lane_routes(edges)
    ]
    return sorted(paths, key=lambda path: (path.entry, path.exit, path.entry_lane, path.exit_lane))


def _build_path(
    net: Any, arms: list[Arm], entry_arm: int, exit_arm: int, route: LaneRoute
) -> LanePath:
    sumo_lanes = _insert_internal_lanes(net, route.lanes)
    lanes = _convert_lanes(sumo_lanes)
    knots = _compute_knots(sumo_lanes, lanes)
    lane_by_edge = {lane.edge: lane for lane in lanes}
    last_entry_lane = lane_by_edge[arms[entry_arm].entry_edges[-1]]
    junction_start_m = last_entry_lane.start_m + last_entry_lane.length_m
    junction_end_m = lane_by_edge[arms[exit_arm].exit_edges[0]].start_m
    return LanePath(
        entry=entry_arm,
        exit=exit_arm,
        entry_lane=get_car_lane_index(route.lanes[0]),
        exit_lane=get_car_lane_index(route.lanes[-1]),
        lane_shift_count=route.cost,
        turn=_classify_path_turn(knots, junction_start_m, junction_end_m, entry_arm == exit_arm),
        junction_m=junction_start_m,
        has_lane_branches=_has_lane_branches(route.lanes),
        lanes=tuple(lanes),
        knots=knots,
    )


def _insert_internal_lanes(net: Any, normal_lanes: list[Any]) -> list[Any]:
    """Return `normal_lanes` with the internal lanes that connect each one to the next."""
    lanes = [normal_lanes[0]]
    for target_lane in normal_lanes[1:]:
        while lanes[-1] != target_lane:
            via_lane_id = next(
                connection.getViaLaneID()
                for connection in lanes[-1].getOutgoing()
                if connection.getToLane() == target_lane
            )
            lanes.append(net.getLane(via_lane_id) if via_lane_id else target_lane)
    return lanes


def _convert_lanes(sumo_lanes: list[Any]) -> list[Lane]:
    lanes: list[Lane] = []
    start_m = 0.0
    for sumo_lane in sumo_lanes:
        edge = sumo_lane.getEdge()
        is_internal = edge.getFunction() == "internal"
        # An internal lane's limit is SUMO's estimate for its bend. It inherits the previous limit
        # here, because `compute_speed_limits` derives the limit of a bend from the curvature.
        limit_mps = lanes[-1].speed_limit_mps if is_internal else sumo_lane.getSpeed()
        if not limit_mps > 0:
            raise InputError(
                f"lane {sumo_lane.getID()} has a speed limit of {limit_mps:g} m/s; a lane on a "
                f"path needs a positive one"
            )
        lane = Lane(
            id=sumo_lane.getID(),
            edge=edge.getID(),
            index=sumo_lane.getIndex(),
            start_m=start_m,
            length_m=sumo_lane.getLength(),
            speed_limit_mps=limit_mps,
            is_internal=is_internal,
        )
        lanes.append(lane)
        start_m += lane.length_m
    return lanes


def _compute_knots(sumo_lanes: list[Any], lanes: list[Lane]) -> Floats:
    """Return `LanePath.knots`, without the duplicate points at which two lanes meet."""
    lane_knots = []
    for sumo_lane, lane in zip(sumo_lanes, lanes, strict=True):
        shape = np.array(sumo_lane.getShape())
        geometric_m = np.concatenate([[0], np.hypot(*np.diff(shape, axis=0).T).cumsum()])
        # SUMO measures distance by a lane's `length` attribute, which may differ from its shape's.
        distances_m = lane.start_m + geometric_m * lane.length_m / max(geometric_m[-1], 1e-9)
        lane_knots.append(np.column_stack([distances_m, shape]))
    knots = np.concatenate(lane_knots)
    is_distinct = np.diff(knots[:, 0], prepend=-1) > 1e-6
    return knots[is_distinct]


def _has_lane_branches(normal_lanes: list[Any]) -> bool:
    branch_counts = (
        sum(connection.getTo() == next_lane.getEdge() for connection in get_car_connections(lane))
        for lane, next_lane in pairwise(normal_lanes)
    )
    return len(normal_lanes) > 2 and max(branch_counts) > 1


def _classify_path_turn(knots: Floats, start_m: float, end_m: float, is_u_turn: bool) -> Turn:
    """Classify the heading change of a path that is in the junction from `start_m` to `end_m`."""
    distances_m = np.array([start_m - _HEADING_SPAN_M, start_m, end_m, end_m + _HEADING_SPAN_M])
    vectors = np.diff(_interpolate_points(knots, distances_m), axis=0)
    (entry_dx, entry_dy), (chord_dx, chord_dy), (exit_dx, exit_dy) = vectors
    if is_u_turn:  # A change of 180 degrees has no sign, so use the side on which the exit lies.
        return Turn.LEFT if entry_dx * chord_dy > entry_dy * chord_dx else Turn.RIGHT
    return classify_turn(math.atan2(exit_dy, exit_dx) - math.atan2(entry_dy, entry_dx))
