"""`Layout`: one junction with its arms and paths, generated or imported from a user's network."""

from collections import defaultdict
from pathlib import Path
from typing import Any

import sumolib

from sim_bridge.errors import InputError
from sim_bridge.io.progress import report_progress
from sim_bridge.roads.arms import find_arms
from sim_bridge.roads.generate import generate_network
from sim_bridge.roads.importing import SourceNetwork, import_junction
from sim_bridge.roads.junction_finder import find_junction, get_car_lanes
from sim_bridge.roads.paths import read_paths
from sim_bridge.roads.signals.plan import SignalPlan
from sim_bridge.roads.sumocfg import SumoInputs, read_sumo_inputs
from sim_bridge.settings import JunctionSettings, ScenarioSettings

MAX_PATH_COUNT = 400
MAX_PATH_LENGTH_M = 10_000


class Layout:
    """The roads of one junction.

    Attributes:
        source_network: The complete network, on which trips are routed.
        network_file: The `.net.xml` to simulate, which has only the junction and its arms.
        legal_paths: Indices into `paths`, by (entry arm, exit arm).
        path_index: The index into `paths`, by (entry arm, exit arm, entry lane, exit lane).
        ignored: One sentence for each part of the user's files that has no effect.
        needs_signal_plan: Whether `scenario.control` needs a signal that `network_file` lacks.
        signal_plan: That signal. `load_scenario` sets it, because it depends on the demand.
    """

    def __init__(self, settings: JunctionSettings, scenario: ScenarioSettings) -> None:
        self.settings = settings
        if settings.roads:
            self.input_files = SumoInputs(generate_network(settings.roads, scenario))
        else:
            self.input_files = read_sumo_inputs(Path(str(settings.network)))
        self.source_network = SourceNetwork(
            self.input_files.network, self.input_files.additional, settings.driving_side
        )
        self.network_file = self.input_files.network
        self.ignored = list(self.input_files.ignored)
        self.needs_signal_plan = scenario.has_protected_signal
        self.signal_plan: SignalPlan | None = None
        if settings.network:
            with report_progress(settings.network, "importing the network"):
                imported = import_junction(self.source_network, settings.junction, scenario)
            self.network_file = imported.network_file
            self.junction = imported.junction
            self.ignored += imported.ignored
            self.needs_signal_plan &= not imported.has_own_signal
        net = sumolib.net.readNet(str(self.network_file), withInternal=True)
        if settings.roads:
            self.junction = find_junction(net, None, "scenario.roads")
        if self.needs_signal_plan and net.getRoundabouts():
            self._reject_roundabout_signal(scenario)
        self.arms = find_arms(net, self.junction)
        self.paths = read_paths(net, self.junction, self.arms)
        self._check_path_limits()
        if settings.network and (unused_lanes := self._find_unused_lanes(net)):
            self.ignored.append(f"Lanes that are on no shortest path: {' '.join(unused_lanes)}")
        legal_paths = defaultdict(list)
        for index, path in enumerate(self.paths):
            legal_paths[path.entry, path.exit].append(index)
        self.legal_paths: dict[tuple[int, int], list[int]] = dict(legal_paths)
        self.path_index = {
            (path.entry, path.exit, path.entry_lane, path.exit_lane): index
            for index, path in enumerate(self.paths)
        }

    @property
    def name(self) -> str:
        return self.settings.name

    def get_default_paths(
        self, movement: tuple[int, int], entry_lane: int | None = None
    ) -> list[int]:
        """Return the paths of `movement`, (entry arm, exit arm), with the fewest lane shifts.

        If `entry_lane` is given, only the paths that start on that lane are considered.
        """
        shift_counts = {
            index: self.paths[index].lane_shift_count
            for index in self.legal_paths[movement]
            if entry_lane in (None, self.paths[index].entry_lane)
        }
        min_shift_count = min(shift_counts.values(), default=0)
        return [index for index, count in shift_counts.items() if count == min_shift_count]

    def count_entry_lanes(self, arm_index: int) -> int:
        """Return the number of lanes of an arm on which at least one path starts."""
        return len({path.entry_lane for path in self.paths if path.entry == arm_index})

    def _reject_roundabout_signal(self, scenario: ScenarioSettings) -> None:
        """Raise InputError, except in a mix, where the roundabout keeps its right of way."""
        if not scenario.mix:
            raise InputError(
                f"scenario.control is {scenario.control}, but {self.name} is a roundabout, where "
                f"a protected plan would admit one arm at a time to the whole ring; use "
                f"baselines/intersection/priority, or scenario.signal.left_turns=permissive for a "
                f"fixed or actuated signal at each entry"
            )
        self.needs_signal_plan = False
        self.ignored.append(
            f"scenario.control on {self.name}: a roundabout in a mix keeps its right of way"
        )

    def _check_path_limits(self) -> None:
        max_length_m = max(path.length_m for path in self.paths)
        if len(self.paths) > MAX_PATH_COUNT or max_length_m > MAX_PATH_LENGTH_M:
            raise InputError(
                f"{self.name} has {len(self.paths)} paths of up to {max_length_m:,.0f} m through "
                f"junction {self.junction.name}; the limits are {MAX_PATH_COUNT} paths and "
                f"{MAX_PATH_LENGTH_M:,} m"
            )

    def _find_unused_lanes(self, net: Any) -> list[str]:
        """Return the ids of the junction's car lanes that are on no path."""
        used_ids = {lane.id for path in self.paths for lane in path.lanes}
        return [
            lane.getID()
            for edge_id in self.junction.edges
            for lane in get_car_lanes(net.getEdge(edge_id))
            if lane.getID() not in used_ids
        ]
