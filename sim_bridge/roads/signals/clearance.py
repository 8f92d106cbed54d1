"""Yellow and all-red times, by the kinematic formulas of the ITE.

ITE is the Institute of Transportation Engineers.
"""

import math
from collections.abc import Iterator, Mapping
from itertools import permutations, product

from sim_bridge.dynamics.path_tables import CELL_LENGTH_M
from sim_bridge.dynamics.vehicle_types import VehicleType
from sim_bridge.roads import zones as z
from sim_bridge.roads.paths import LanePath
from sim_bridge.roads.roadmap import RoadMap
from sim_bridge.roads.signals.plan import Intergreen, SignalGroup, Stage

_REACTION_TIME_S = 1.0
_COMFORTABLE_DECEL_MPS2 = 3.0
_MIN_YELLOW_S = 3.0


def compute_yellow_s(speed_mps: float, max_decel_mps2: float) -> float:
    """Return t + v / (2 a), and at least 3 s."""
    decel_mps2 = min(_COMFORTABLE_DECEL_MPS2, max_decel_mps2)
    return _round_up(max(_REACTION_TIME_S + speed_mps / (2 * decel_mps2), _MIN_YELLOW_S))


def compute_clearing_s(
    distance_m: float, speed_mps: float, accel_mps2: float, yellow_s: float
) -> float:
    """Return the time after the end of yellow at which the last vehicle has covered `distance_m`.

    That vehicle crosses the stop line either at `speed_mps` as yellow ends, which gives
    (W + L) / v, or from rest as yellow begins.
    """
    accel_distance_m = min(distance_m, speed_mps**2 / (2 * accel_mps2))
    from_rest_s = math.sqrt(2 * accel_distance_m / accel_mps2)
    from_rest_s += (distance_m - accel_distance_m) / speed_mps
    return max(distance_m / speed_mps, from_rest_s - yellow_s)


def compute_entering_s(distance_m: float, speed_mps: float, vehicle_type: VehicleType) -> float:
    """Return a lower bound on the time from the start of green to `distance_m` past the stop line.

    A vehicle that approaches a red signal at speed u is at least u^2 / (2 b) from the line. If it
    then accelerates at a, the minimum time over all u is sqrt(2 d / (a + b)).
    """
    accel_sum_mps2 = vehicle_type.accel_mps2 + vehicle_type.decel_mps2
    return max(math.sqrt(2 * distance_m / accel_sum_mps2), distance_m / speed_mps)


class ClearanceTable:
    """The conflicts between the signal groups of one layout, and the times that separate them.

    `lane_speeds_mps` has SUMO's speed limit of each lane, which in a turn is below the road's.

    Attributes:
        conflicts: For each (ending group, starting group) that must not have green together, the
            all-red time that it needs. It is negative if the yellow time has a surplus.
    """

    def __init__(
        self,
        roads: RoadMap,
        layout_index: int,
        groups: list[SignalGroup],
        lane_speeds_mps: Mapping[str, float],
    ) -> None:
        self._roads = roads
        self._settings = roads.scenario.signal
        self._layout = roads.layouts[layout_index]
        self._lane_speeds_mps = lane_speeds_mps
        self._blocks = [
            block for block in roads.blocks.values() if block.layout_index == layout_index
        ]
        self._yellows_s = [
            self._settings.yellow_s or self._compute_group_yellow_s(group) for group in groups
        ]
        self.conflicts: dict[tuple[int, int], float] = {}
        for (ending, first), (starting, second) in permutations(enumerate(groups), 2):
            if first.arm != second.arm:
                times_s = list(self._iter_all_red_times_s(first, second, self._yellows_s[ending]))
                if times_s:
                    self.conflicts[ending, starting] = max(times_s)
        for ending, starting in list(self.conflicts):  # A conflict must be symmetric.
            self.conflicts.setdefault((starting, ending), 0.0)

    def compute_intergreen(self, ending_stage: Stage, next_stage: Stage) -> Intergreen:
        """Return the longest times that a pair of an ending and a starting group needs."""
        ending_groups = ending_stage - next_stage
        yellow_s = max(self._yellows_s[group] for group in ending_groups)
        if self._settings.all_red_s is not None:
            return Intergreen(yellow_s, self._settings.all_red_s)
        # A group that is not in `next_stage` starts after that stage's green and yellow.
        min_green_s = min(self._settings.min_green_s, self._settings.green_s or math.inf)
        min_stage_s = min_green_s + min(self._yellows_s)
        times_s = [
            all_red_s - (0 if starting in next_stage else min_stage_s)
            for (ending, starting), all_red_s in self.conflicts.items()
            if ending in ending_groups
        ]
        return Intergreen(yellow_s, _round_up(max([0.0, *times_s])))

    def compute_crossing_speed_mps(self, path_index: int, block_index: int = 0) -> float:
        """Return the lowest speed limit in the junction, for an index into `Layout.paths`."""
        path = self._layout.paths[path_index]
        start_m, end_m = path.junction_m, self._get_junction_end_m(path)
        row = self._blocks[block_index].paths[path_index]
        cells = slice(int(start_m / CELL_LENGTH_M), int(end_m / CELL_LENGTH_M) + 1)
        lanes = [lane for lane in path.lanes if start_m <= lane.start_m < end_m]
        return min(
            float(self._roads.tables.allowed_speed_mps[row, cells].min()),
            *(self._lane_speeds_mps[lane.id] for lane in lanes),
        )

    def _get_junction_end_m(self, path: LanePath) -> float:
        first_exit_edge = self._layout.arms[path.exit].exit_edges[0]
        return next(lane.start_m for lane in path.lanes if lane.edge == first_exit_edge)

    def _compute_group_yellow_s(self, group: SignalGroup) -> float:
        speed_mps = max(self._lane_speeds_mps[lane] for lane in group.lanes)
        vehicle_types = [block.vehicle_type for block in self._blocks]
        return max(
            compute_yellow_s(min(speed_mps, vehicle_type.max_speed_mps), vehicle_type.decel_mps2)
            for vehicle_type in vehicle_types
        )

    def _iter_all_red_times_s(
        self, ending: SignalGroup, starting: SignalGroup, yellow_s: float
    ) -> Iterator[float]:
        """Yield the clearing time minus the entering time of each conflict zone in the junction."""
        paths, conflicts = self._layout.paths, self._roads.conflicts
        for (block_index, block), path_index in product(enumerate(self._blocks), ending.paths):
            path = paths[path_index]
            speed_mps = self.compute_crossing_speed_mps(path_index, block_index)
            end_m = self._get_junction_end_m(path) + block.vehicle_type.length_m
            for other_block, other_index in product(self._blocks, starting.paths):
                other = paths[other_index]
                first, end = conflicts.zone_span[
                    block.paths[path_index], other_block.paths[other_index]
                ]
                for zone in conflicts.zones[first:end].tolist():
                    clearing_m = min(zone[z.END], end_m) - path.junction_m
                    is_past_stop_lines = clearing_m > 0 and zone[z.OTHER_END] > other.junction_m
                    if is_past_stop_lines and zone[z.START] < end_m:
                        accel_mps2 = block.vehicle_type.accel_mps2
                        entering_s = compute_entering_s(
                            max(zone[z.OTHER_START] - other.junction_m, 0.0),
                            max(lane.speed_limit_mps for lane in other.lanes),
                            other_block.vehicle_type,
                        )
                        clearing_s = compute_clearing_s(clearing_m, speed_mps, accel_mps2, yellow_s)
                        yield clearing_s - entering_s


def _round_up(time_s: float) -> float:
    """Round up to a multiple of 0.1 s."""
    return math.ceil(round(time_s * 10, 6)) / 10
