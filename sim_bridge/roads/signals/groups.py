"""Assigns the connections at a junction's stop lines to signal groups."""

from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from sim_bridge.roads.layout import Layout
from sim_bridge.roads.paths import LanePath
from sim_bridge.roads.signals.plan import SignalGroup
from sim_bridge.roads.turns import Turn

# A lane is reserved for a turn only if other traffic has this distance in which to leave it.
_MIN_LANE_CHANGE_DISTANCE_M = 50.0

# Vehicles per hour by (entry arm, exit arm).
MovementFlows = Mapping[tuple[int, int], float]


class Link(NamedTuple):
    """A connection across a stop line."""

    id: str  # The id of its first internal lane.
    arm: int
    lane: str
    lane_index: int
    next_edge: str
    next_lane: str


def _find_link(path: LanePath) -> Link:
    """Return the connection on which `path` enters the junction."""
    index = path.lanes.index(path.get_lane_at(path.junction_m))
    lane, link_lane, *later_lanes = path.lanes[index - 1 :]
    next_lane = next(later for later in later_lanes if not later.is_internal)
    return Link(link_lane.id, path.entry, lane.id, lane.index, next_lane.edge, next_lane.id)


def build_groups(
    layout: Layout, flows_vph: MovementFlows, reserved_turn: Turn | None
) -> list[SignalGroup]:
    """Return the groups, by arm. Lanes that lead to a common edge belong to one group.

    Only the connections of `Layout.get_default_paths` get a signal, so a turn ends in the
    corresponding exit lane. If `reserved_turn` is given, its lanes carry no other movement that
    has an alternative lane.
    """
    paths_by_link = defaultdict(list)
    for index, path in enumerate(layout.paths):
        paths_by_link[_find_link(path)].append(index)
    links = {
        _find_link(path)
        for index, path in enumerate(layout.paths)
        if index in layout.get_default_paths((path.entry, path.exit), path.entry_lane)
    }
    if reserved_turn is not None:
        links = _reserve_turn_lanes(layout, links, paths_by_link, reserved_turn)

    groups = []
    for group_links in _partition_links(links):
        paths = sorted(index for link in group_links for index in paths_by_link[link])
        arm = group_links[0].arm
        turns = sorted({layout.paths[index].turn for index in paths}, reverse=True)
        exit_arms = {layout.paths[index].exit for index in paths}
        group = SignalGroup(
            name=f"{layout.arms[arm].name} {'/'.join(turn.name.lower() for turn in turns)}",
            arm=arm,
            lanes=tuple(dict.fromkeys(link.lane for link in group_links)),
            exit_lanes=tuple(dict.fromkeys(link.next_lane for link in group_links)),
            links=tuple(link.id for link in group_links),
            paths=tuple(paths),
            flow_vph=sum(flows_vph.get((arm, exit_arm), 0.0) for exit_arm in exit_arms),
        )
        groups.append(group)
    return groups


def _reserve_turn_lanes(
    layout: Layout, links: set[Link], paths_by_link: Mapping[Link, list[int]], turn: Turn
) -> set[Link]:
    """Return `links` without those that share a lane with `turn` and have an alternative."""
    paths = {link: [layout.paths[index] for index in paths_by_link[link]] for link in links}
    turn_links = {link for link in links if any(path.turn == turn for path in paths[link])}
    turn_lanes = {link.lane for link in turn_links}
    movements_on_other_lanes = {
        (path.entry, path.exit)
        for link in links
        if link.lane not in turn_lanes
        for path in paths[link]
    }
    return {
        link
        for link in links
        if link in turn_links
        or link.lane not in turn_lanes
        or any(
            (path.entry, path.exit) not in movements_on_other_lanes
            or path.junction_m < _MIN_LANE_CHANGE_DISTANCE_M
            for path in paths[link]
        )
    }


def _partition_links(links: set[Link]) -> list[list[Link]]:
    """Return the connected components of `links`, where a lane or a movement connects two links."""
    components: list[list[Link]] = []
    for link in sorted(links, key=_get_sort_key):
        connected = [
            component
            for component in components
            if any(
                other.arm == link.arm
                and (other.lane == link.lane or other.next_edge == link.next_edge)
                for other in component
            )
        ]
        components = [component for component in components if component not in connected]
        components.append([*(other for component in connected for other in component), link])
    return components


def _get_sort_key(link: Link) -> tuple[int, int, str]:
    return link.arm, link.lane_index, link.id
