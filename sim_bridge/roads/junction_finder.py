"""Finds the junctions of a SUMO network, with the edges that lead to and from each.

- A *branch node* is a node at which roads for cars cross, merge or diverge.
- A *chain* is a sequence of consecutive edges that passes through no branch node.
- A *junction* is a whole roundabout, or a branch node together with those that are too close to it
  for a vehicle to stop in between.

Parameters annotated with `Any` are objects of sumolib, which has no type annotations.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any

from sim_bridge.errors import InputError

_CAR_VEHICLE_CLASS = "passenger"
# Branch nodes that a shorter chain connects belong to one junction.
_NODE_MERGE_DISTANCE_M = 25.0
# An arm consists of whole edges. It ends once it has this length, or at the end of its chain.
_TARGET_ARM_LENGTH_M = 150.0
_MAX_LISTED_JUNCTIONS = 60

_Chain = list[Any]  # Edges in driving order.
_Successors = dict[Any, list[Any]]  # For each edge, the edges on which a car can continue.


@dataclass(frozen=True)
class Junction:
    """The SUMO ids of a junction's nodes and edges."""

    name: str  # The node with the most incoming lanes.
    nodes: list[str]
    entries: list[list[str]]  # The edges of each entry, in driving order.
    exits: list[list[str]]  # The edges of each exit, in driving order.
    inner_edges: list[str]  # The edges between two of `nodes`, such as a roundabout's ring.

    @property
    def edges(self) -> list[str]:
        return [
            *self.inner_edges,
            *(edge for chain in (*self.entries, *self.exits) for edge in chain),
        ]


def get_car_lanes(edge: Any) -> list[Any]:
    """Return the lanes of `edge` that cars may use, in order from the kerb."""
    return [lane for lane in edge.getLanes() if lane.allows(_CAR_VEHICLE_CLASS)]


def get_car_connections(lane: Any) -> list[Any]:
    """Return the connections that cars may use from `lane` to a normal (not internal) edge."""
    return [
        connection
        for connection in lane.getOutgoing()
        if connection.getToLane().allows(_CAR_VEHICLE_CLASS)
        and connection.allows(_CAR_VEHICLE_CLASS)
        and not connection.getTo().getFunction()
    ]


def get_successor_edges(edge: Any, include_u_turns: bool = False) -> list[Any]:
    """Return the distinct edges on which a car can continue from `edge`."""
    successors = (
        connection.getTo()
        for lane in get_car_lanes(edge)
        for connection in get_car_connections(lane)
        if include_u_turns or connection.getDirection().lower() != "t"
    )
    return list(dict.fromkeys(successors))


def find_junction(net: Any, node_id: str | None, source_name: str) -> Junction:
    """Return the junction that contains `node_id`, or the only junction if `node_id` is None.

    Otherwise raise an `InputError` that names `source_name` and lists the junctions of `net`.
    """
    junctions = list(_iter_junctions(net))
    if not junctions:
        raise InputError(f"{source_name} has no junction at which roads for cars cross or merge")
    if node_id is None and len(junctions) == 1:
        return junctions[0]
    for junction in junctions:
        if node_id in junction.nodes:
            return junction
    if node_id is None:
        message = (
            f"{source_name} has {len(junctions)} junctions, so scenario.junction must name one"
        )
    else:
        message = f"scenario.junction: {source_name} has no junction '{node_id}' where roads meet"
        valid_ids = [node for junction in junctions for node in junction.nodes]
        if matches := get_close_matches(node_id, valid_ids, n=1):
            message += f" (did you mean {matches[0]}?)"
    raise InputError(f"{message}. The candidates are:\n{_format_junction_list(net, junctions)}")


def _format_junction_list(net: Any, junctions: list[Junction]) -> str:
    """Return one line for each junction, in descending order of the number of entries."""
    lines = []
    largest_first = sorted(junctions, key=lambda junction: -len(junction.entries))
    for junction in largest_first[:_MAX_LISTED_JUNCTIONS]:
        node = net.getNode(junction.name)
        x, y = node.getCoord()
        lines.append(
            f"  {junction.name}: {len(junction.entries)} entries, {node.getType()}, "
            f"at {x:.0f}, {y:.0f}"
        )
    if len(junctions) > _MAX_LISTED_JUNCTIONS:
        lines.append(f"  and {len(junctions) - _MAX_LISTED_JUNCTIONS} smaller ones")
    return "\n".join(lines)


def _iter_junctions(net: Any) -> Iterator[Junction]:
    """Yield each junction that has at least two entries and one exit."""
    successors = {
        edge: get_successor_edges(edge)
        for edge in net.getEdges(withInternal=False)
        if get_car_lanes(edge)
    }
    branch_nodes = _find_branch_nodes(successors)
    chains = _find_chains(successors, set(branch_nodes))
    group_by_node = _group_branch_nodes(net, branch_nodes, chains)
    # The first node of a group identifies it.
    chains_by_group: dict[Any, list[_Chain]] = {group[0]: [] for group in group_by_node.values()}
    for chain in chains:
        end_nodes = chain[0].getFromNode(), chain[-1].getToNode()
        for first_node in {group_by_node[node][0] for node in end_nodes if node in group_by_node}:
            chains_by_group[first_node].append(chain)
    for first_node, adjacent_chains in chains_by_group.items():
        junction = _build_junction(group_by_node[first_node], adjacent_chains, successors)
        if len(junction.entries) > 1 and junction.exits:
            yield junction


def _find_branch_nodes(successors: _Successors) -> list[Any]:
    """Return the nodes through which cars travel between more than two neighbouring positions."""
    neighbour_positions: dict[Any, set[tuple[float, float]]] = {}
    for edge, next_edges in successors.items():
        for next_edge in next_edges:
            positions = neighbour_positions.setdefault(edge.getToNode(), set())
            positions.update((edge.getFromNode().getCoord(), next_edge.getToNode().getCoord()))
    return [node for node, positions in neighbour_positions.items() if len(positions) > 2]


def _find_chains(successors: _Successors, branch_nodes: set[Any]) -> list[_Chain]:
    """Return the chains that cannot be extended at either end."""
    # Where several edges have the same single successor, only the last of them continues on it.
    previous_edges = {
        next_edges[0]: edge
        for edge, next_edges in successors.items()
        if len(next_edges) == 1 and edge.getToNode() not in branch_nodes
    }
    continuations = {edge: next_edge for next_edge, edge in previous_edges.items()}
    chains = [[edge] for edge in successors if edge not in previous_edges]
    for chain in chains:
        while chain[-1] in continuations:
            chain.append(continuations[chain[-1]])
    return chains


def _group_branch_nodes(
    net: Any, branch_nodes: list[Any], chains: list[_Chain]
) -> dict[Any, list[Any]]:
    """Map each branch node to the nodes of its junction. Those nodes share one list object."""
    ring_edge_ids = {edge_id for ring in net.getRoundabouts() for edge_id in ring.getEdges()}
    group_by_node = {node: [node] for node in branch_nodes}
    for chain in chains:
        start_group = group_by_node.get(chain[0].getFromNode())
        end_group = group_by_node.get(chain[-1].getToNode())
        if not start_group or not end_group or start_group is end_group:
            continue
        length_m = sum(edge.getLength() for edge in chain)
        if length_m < _NODE_MERGE_DISTANCE_M or chain[0].getID() in ring_edge_ids:
            start_group += end_group
            group_by_node |= dict.fromkeys(end_group, start_group)
    return group_by_node


def _build_junction(nodes: list[Any], chains: list[_Chain], successors: _Successors) -> Junction:
    """Classify the `chains` that start or end at one of `nodes` as entries, exits or inner."""
    reachable_edges = {
        edge for chain in chains if chain[-1].getToNode() in nodes for edge in successors[chain[-1]]
    }
    entries, exit_chains, inner_edges = [], [], []
    for chain in chains:
        starts_inside = chain[0].getFromNode() in nodes
        ends_inside = chain[-1].getToNode() in nodes
        if starts_inside and ends_inside:
            inner_edges += chain
        elif ends_inside and successors[chain[-1]]:
            entries.append(_truncate_arm(chain[::-1])[::-1])
        elif starts_inside and chain[0] in reachable_edges:
            exit_chains.append(chain)
    # An exit that continued past the start of an entry would cross the point of insertion.
    insertion_nodes = [entry[0].getFromNode() for entry in entries]
    exits = [_truncate_arm(chain, insertion_nodes) for chain in exit_chains]
    return Junction(
        name=max(nodes, key=_count_incoming_lanes).getID(),
        nodes=_get_ids(nodes),
        entries=list(map(_get_ids, entries)),
        exits=list(map(_get_ids, exits)),
        inner_edges=_get_ids(inner_edges),
    )


def _count_incoming_lanes(node: Any) -> int:
    return sum(len(edge.getLanes()) for edge in node.getIncoming())


def _get_ids(nodes_or_edges: list[Any]) -> list[str]:
    return [item.getID() for item in nodes_or_edges]


def _truncate_arm(edges: list[Any], stop_nodes: Sequence[Any] = ()) -> list[Any]:
    """Return the prefix of `edges`, ordered outwards from the junction, that forms an arm.

    It ends with the edge that reaches `_TARGET_ARM_LENGTH_M`, or that ends near a stop node.
    """
    length_m = 0.0
    for edge_count, edge in enumerate(edges, start=1):
        length_m += edge.getLength()
        end_position = edge.getToNode().getCoord()
        if length_m >= _TARGET_ARM_LENGTH_M or any(
            math.dist(end_position, node.getCoord()) < _NODE_MERGE_DISTANCE_M for node in stop_nodes
        ):
            return edges[:edge_count]
    return edges
