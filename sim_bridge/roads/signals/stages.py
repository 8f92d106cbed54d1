"""Combines signal groups into stages, and orders the stages into a cycle."""

from collections.abc import Callable, Container, Iterable
from itertools import pairwise

from sim_bridge.roads.signals.plan import SignalGroup, Stage


def build_arm_stages(groups: list[SignalGroup]) -> list[Stage]:
    """Return one stage for each arm."""
    return [
        frozenset(index for index, group in enumerate(groups) if group.arm == arm)
        for arm in sorted({group.arm for group in groups})
    ]


def build_compatible_stages(
    groups: list[SignalGroup], conflicts: Container[tuple[int, int]]
) -> list[Stage]:
    """Return maximal stages without `conflicts` that together contain every group.

    This is a greedy graph colouring by descending flow per lane, so groups with similar flows
    share a stage. A group also gets green in each later stage with which it is compatible.
    """
    by_flow = sorted(range(len(groups)), key=lambda index: -round(groups[index].lane_flow_vph, 6))
    stages: list[Stage] = []
    while unserved := [group for group in by_flow if all(group not in stage for stage in stages)]:
        members: set[int] = set()
        for group in (*unserved, *by_flow):
            if all((group, member) not in conflicts for member in members):
                members.add(group)
        stages.append(frozenset(members))
    return stages


def compute_critical_flow_vph(groups: list[SignalGroup], stages: list[Stage]) -> float:
    """Return the sum of each stage's highest flow per lane. Stages share a common group's flow."""
    flows_vph = [
        group.lane_flow_vph / sum(index in stage for stage in stages)
        for index, group in enumerate(groups)
    ]
    return sum(max(flows_vph[group] for group in stage) for stage in stages)


def order_stages(
    stages: list[Stage], compute_intergreen: Callable[[Stage, Stage], Iterable[float]]
) -> list[Stage]:
    """Return a cycle with a short total intergreen time, by inserting each stage where cheapest."""

    def compute_lost_time_s(cycle: list[Stage]) -> float:
        return sum(sum(compute_intergreen(*pair)) for pair in pairwise([*cycle, cycle[0]]))

    cycle = stages[:1]
    for stage in stages[1:]:
        candidates = [[*cycle[:index], stage, *cycle[index:]] for index in range(len(cycle), 0, -1)]
        cycle = min(candidates, key=compute_lost_time_s)
    return cycle
