"""`SignalPlan`: the stages and times of a junction's signal."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

# The id of the `<tlLogic>` that controls all entries of a junction.
SIGNAL_ID = "signal"


class SignalGroup(NamedTuple):
    """Entry lanes of one arm that always show the same colour."""

    name: str  # The arm and its turns, such as "north straight/right".
    arm: int
    lanes: tuple[str, ...]  # The ids of the lanes that end at the stop line.
    exit_lanes: tuple[str, ...]  # The ids of the lanes to which `links` lead.
    links: tuple[str, ...]  # The id of the first internal lane of each connection from `lanes`.
    paths: tuple[int, ...]  # Indices into `Layout.paths` of the paths through `links`.
    flow_vph: float

    @property
    def lane_flow_vph(self) -> float:
        return self.flow_vph / len(self.lanes)


# The indices of the groups that have green together.
Stage = frozenset[int]


class Intergreen(NamedTuple):
    """The interval between two stages."""

    yellow_s: float
    all_red_s: float


# By (index of the ending stage, index of the next stage).
Intergreens = dict[tuple[int, int], Intergreen]


@dataclass(frozen=True)
class SignalPlan:
    """Phase i of the SUMO programme is the green of `stages[i]`; the intergreens follow them."""

    groups: list[SignalGroup]
    stages: list[Stage]  # In the order of the cycle.
    intergreens: Intergreens
    green_ranges_s: list[tuple[float, float]]  # The minimum and maximum green of each stage.
    # The index of the SUMO phase with which each of `intergreens` starts.
    transition_phases: dict[tuple[int, int], int]
    closed_paths: frozenset[int]  # Indices into `Layout.paths` that SUMO's drivers may not use.
    network_file: Path  # The layout's network with this signal.

    def format_stages(self) -> list[str]:
        """Return one line for each stage, with the intergreen to the next stage of the cycle."""
        lines = []
        for index, stage in enumerate(self.stages):
            names = ", ".join(self.groups[group].name for group in sorted(stage))
            green = " to ".join(f"{time_s:g}" for time_s in sorted({*self.green_ranges_s[index]}))
            yellow_s, all_red_s = self.intergreens[index, (index + 1) % len(self.stages)]
            lines.append(
                f"{names}: green {green} s, yellow {yellow_s:g} s, all-red {all_red_s:g} s"
            )
        return lines
