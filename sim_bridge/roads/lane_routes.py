"""Routes through a junction: the edges from each entry to each exit, and the lanes on them."""

import heapq
import math
from collections.abc import Collection, Iterator
from functools import partial
from itertools import count, pairwise
from typing import Any, NamedTuple

from sim_bridge.roads.junction_finder import (
    Junction,
    get_car_connections,
    get_car_lanes,
    get_successor_edges,
)

# Costs of a connection that the network lacks. An existing one costs 1 for each lane that it
# shifts by, so a route uses as few new connections as possible.
_NEW_CONNECTION_COST = 1000.0
_JUNCTION_NODE_COST = 100.0

LanePair = tuple[Any, Any]  # Two sumolib lanes, in driving order.


class LaneRoute(NamedTuple):
    cost: float  # Without new connections, this is the number of lanes shifted.
    lanes: list[Any]  # One sumolib lane for each edge.


def iter_edge_routes(net: Any, junction: Junction) -> Iterator[list[Any]]:
    """Yield the shortest sequence of edges from each entry to each exit that it can reach.

    This is Dijkstra's algorithm over the junction's inner edges.
    """
    inner_edge_ids = set(junction.inner_edges)
    exit_by_first_edge = {edge_ids[0]: edge_ids for edge_ids in junction.exits}
    for entry_edge_ids in junction.entries:
        tie_breaker = count()
        visited_ids = set()
        frontier = [(0.0, next(tie_breaker), list(map(net.getEdge, entry_edge_ids)))]
        while frontier:
            length_m, _, route = heapq.heappop(frontier)
            ends_in_junction = route[-1].getToNode().getID() in junction.nodes
            for edge in get_successor_edges(route[-1], include_u_turns=ends_in_junction):
                edge_id = edge.getID()
                if edge_id in visited_ids:
                    continue
                visited_ids.add(edge_id)
                if edge_id in exit_by_first_edge:
                    yield route + list(map(net.getEdge, exit_by_first_edge[edge_id]))
                elif edge_id in inner_edge_ids:
                    new_length_m = length_m + edge.getLength()
                    heapq.heappush(frontier, (new_length_m, next(tie_breaker), [*route, edge]))


def get_car_lane_index(lane: Any) -> int:
    """Return the index of `lane` among its edge's lanes for cars, from 0 at the kerb."""
    return get_car_lanes(lane.getEdge()).index(lane)


def find_lane_routes(
    edges: list[Any],
    added_connections: Collection[LanePair] = (),
    junction_nodes: list[str] | None = None,
) -> list[LaneRoute]:
    """Return the cheapest route along `edges` for each connected pair of a first and a last lane.

    `added_connections` are treated as part of the network. If `junction_nodes` is given, a route
    may also use connections that do not exist, preferably at other nodes than those.
    """
    routes = {(lane, lane): LaneRoute(0.0, [lane]) for lane in get_car_lanes(edges[0])}
    for next_edge in edges[1:]:
        extended_routes: dict[LanePair, LaneRoute] = {}
        for (first_lane, last_lane), route in routes.items():
            connected_lanes = _get_connected_lanes(last_lane)
            connected_lanes += [end for start, end in added_connections if start == last_lane]
            for lane in get_car_lanes(next_edge):
                step_cost: float
                if lane in connected_lanes:
                    step_cost = abs(get_car_lane_index(lane) - get_car_lane_index(last_lane))
                elif junction_nodes is None:
                    continue
                else:
                    step_cost = _compute_new_connection_cost(
                        last_lane, lane, connected_lanes, junction_nodes
                    )
                cost = route.cost + step_cost
                best_route = extended_routes.get((first_lane, lane))
                if best_route is None or cost < best_route.cost:
                    extended_routes[first_lane, lane] = LaneRoute(cost, [*route.lanes, lane])
        routes = extended_routes
    return list(routes.values())


def _get_connected_lanes(lane: Any) -> list[Any]:
    return [connection.getToLane() for connection in get_car_connections(lane)]


def _compute_gap_m(from_lane: Any, to_lane: Any) -> float:
    """Return the distance from the end of `from_lane` to the start of `to_lane`."""
    return math.dist(from_lane.getShape()[-1], to_lane.getShape()[0])


def _compute_new_connection_cost(
    from_lane: Any, to_lane: Any, connected_lanes: list[Any], junction_nodes: list[str]
) -> float:
    """Prefer a short connection, outside the junction, from a lane that has one to that edge."""
    is_in_junction = from_lane.getEdge().getToNode().getID() in junction_nodes
    cost = _NEW_CONNECTION_COST + _JUNCTION_NODE_COST * is_in_junction
    cost += _compute_gap_m(from_lane, to_lane)
    if all(lane.getEdge() != to_lane.getEdge() for lane in connected_lanes):
        cost += _NEW_CONNECTION_COST
    return cost


def find_missing_connections(net: Any, junction: Junction) -> list[LanePair]:
    """Return the connections to add, so that no lane ends on an arm and every exit is reachable.

    A path cannot change lane within an edge. Each added connection replaces such a lane change
    with one at the node between two edges.
    """
    missing = list(_iter_lane_drop_connections(net, junction))
    for edges in iter_edge_routes(net, junction):
        if not find_lane_routes(edges, missing):
            routes = find_lane_routes(edges, missing, junction.nodes)
            lanes = min(routes, key=lambda route: route.cost).lanes
            missing += [
                (start, end)
                for start, end in pairwise(lanes)
                if end not in _get_connected_lanes(start)
            ]
    return list(dict.fromkeys(missing))


def _iter_lane_drop_connections(net: Any, junction: Junction) -> Iterator[LanePair]:
    """Yield each lane that ends on an arm, with the nearest lane of the next edge."""
    for edge_ids in (*junction.entries, *junction.exits):
        for edge, next_edge in pairwise(map(net.getEdge, edge_ids)):
            for lane in get_car_lanes(edge):
                if all(target.getEdge() != next_edge for target in _get_connected_lanes(lane)):
                    yield lane, min(get_car_lanes(next_edge), key=partial(_compute_gap_m, lane))
