"""Builds the `SignalPlan` of a layout for `scenario.control`."""

import xml.etree.ElementTree as ET
from typing import NamedTuple

import numpy as np

from sim_bridge.errors import InputError
from sim_bridge.roads.roadmap import RoadMap
from sim_bridge.roads.signals.clearance import ClearanceTable
from sim_bridge.roads.signals.groups import MovementFlows, build_groups
from sim_bridge.roads.signals.plan import Intergreens, SignalGroup, SignalPlan, Stage
from sim_bridge.roads.signals.programme import (
    build_programme,
    mark_yielding_links,
    write_signalised_network,
)
from sim_bridge.roads.signals.stages import (
    build_arm_stages,
    build_compatible_stages,
    compute_critical_flow_vph,
    order_stages,
)
from sim_bridge.roads.signals.webster import compute_webster_greens_s
from sim_bridge.roads.turns import Turn

# `tau` and `minGap` of SUMO's default driver, which determine the saturation headway.
_DRIVER_HEADWAY_S = 1.0
_DRIVER_MIN_GAP_M = 2.5
_MAX_CYCLE_S = 120
_MAX_DEGREE_OF_SATURATION = 0.9
# An adaptive signal's maximum green, as a multiple of Webster's.
_MAX_GREEN_FACTOR = 1.5


class DesignTraffic(NamedTuple):
    """The traffic for which a signal is timed."""

    flows_vph: MovementFlows
    mean_length_m: float


class _Phasing(NamedTuple):
    groups: list[SignalGroup]
    stages: list[Stage]
    clearances: ClearanceTable
    critical_flow_vph: float


class SignalPlanner:
    """Plans the signal of the layout `layout_index` of `roads`."""

    def __init__(self, roads: RoadMap, layout_index: int, traffic: DesignTraffic) -> None:
        self._roads = roads
        self._layout_index = layout_index
        self._layout = roads.layouts[layout_index]
        self._traffic = traffic
        self._control = roads.scenario.control
        self._settings = roads.scenario.signal
        self._network = ET.parse(self._layout.network_file).getroot()
        self._phasing = self._select_phasing()

    def build_plan(self) -> SignalPlan:
        groups, stages = self._phasing.groups, self._phasing.stages
        intergreens = self._compute_intergreens(can_skip=self._control == "max_pressure_signal")
        green_ranges_s = self._compute_green_ranges_s()
        programme, transition_phases = build_programme(
            groups, stages, intergreens, green_ranges_s, self._control
        )
        mark_yielding_links(programme, groups, self._layout.network_file)
        open_paths = {index for group in groups for index in group.paths}
        return SignalPlan(
            groups=groups,
            stages=stages,
            intergreens=intergreens,
            green_ranges_s=green_ranges_s,
            transition_phases=transition_phases,
            closed_paths=frozenset(range(len(self._layout.paths))) - open_paths,
            network_file=write_signalised_network(self._network, groups, programme),
        )

    def _select_phasing(self) -> _Phasing:
        """Return the phasing of `signal.layout`, or else the one with the lower critical flow."""
        lanes = self._network.iter("lane")
        speeds_mps = {lane.attrib["id"]: float(lane.attrib["speed"]) for lane in lanes}
        crossing_turn = Turn.RIGHT if self._network.get("lefthand") in ("true", "1") else Turn.LEFT
        phasings = []
        for name in [self._settings.layout] if self._settings.layout else ["incoming", "opposites"]:
            reserved_turn = crossing_turn if name == "opposites" else None
            groups = build_groups(self._layout, self._traffic.flows_vph, reserved_turn)
            clearances = ClearanceTable(self._roads, self._layout_index, groups, speeds_mps)
            if name == "opposites":
                stages = build_compatible_stages(groups, clearances.conflicts)
            else:
                stages = build_arm_stages(groups)
            if len(stages) > 1:
                stages = order_stages(stages, clearances.compute_intergreen)
                critical_flow_vph = compute_critical_flow_vph(groups, stages)
                phasings.append(_Phasing(groups, stages, clearances, critical_flow_vph))
        if not phasings:
            raise InputError(
                f"scenario.control is {self._control}, but {self._layout.name} has no conflicting "
                f"movements for a signal to separate"
            )
        return min(phasings, key=lambda phasing: round(phasing.critical_flow_vph, 6))

    def _compute_intergreens(self, can_skip: bool) -> Intergreens:
        """Return the intergreen to each stage's successor, or with `can_skip` to every stage."""
        stages, clearances = self._phasing.stages, self._phasing.clearances
        transitions = [
            (index, (index + offset) % len(stages))
            for index in range(len(stages))
            for offset in range(1, len(stages) if can_skip else 2)
        ]
        return {
            (ending, starting): clearances.compute_intergreen(stages[ending], stages[starting])
            for ending, starting in transitions
        }

    def _compute_green_ranges_s(self) -> list[tuple[float, float]]:
        settings, stage_count = self._settings, len(self._phasing.stages)
        if self._control == "fixed_signal":
            if settings.green_s:
                return [(settings.green_s, settings.green_s)] * stage_count
            return [(green_s, green_s) for green_s in self._compute_webster_greens_s()]
        if settings.max_green_s:
            return [(settings.min_green_s, settings.max_green_s)] * stage_count
        return [
            (settings.min_green_s, _MAX_GREEN_FACTOR * green_s)
            for green_s in self._compute_webster_greens_s()
        ]

    def _compute_webster_greens_s(self) -> list[float]:
        """Return each stage's green time.

        The start-up lost time is taken to equal the used part of the yellow, so the displayed
        green is the effective green, and a cycle's lost time is the sum of its intergreens.
        """
        layout, phasing = self._layout, self._phasing
        lost_time_s = round(sum(map(sum, self._compute_intergreens(can_skip=False).values())))
        headway_s = self._compute_saturation_headway_s()
        flow_ratio = phasing.critical_flow_vph * headway_s / 3600
        options = {
            "--all-red": lost_time_s,
            "--min-green": self._settings.min_green_s,
            "--max-cycle": self._settings.max_cycle_s
            or self._compute_max_cycle_s(lost_time_s, flow_ratio),
            "--saturation-headway": headway_s,
        }
        route_flows_vph = {
            layout.paths[layout.legal_paths[movement][0]].edges: flow_vph
            for movement, flow_vph in self._traffic.flows_vph.items()
        }
        return compute_webster_greens_s(
            self._network, phasing.groups, phasing.stages, route_flows_vph, options
        )

    def _compute_saturation_headway_s(self) -> float:
        """Return the mean time between the vehicles of a discharging queue."""
        flows_vph, mean_length_m = self._traffic
        paths = [self._layout.get_default_paths(movement)[0] for movement in flows_vph]
        speeds_mps = np.array(list(map(self._phasing.clearances.compute_crossing_speed_mps, paths)))
        headways_s = _DRIVER_HEADWAY_S + (mean_length_m + _DRIVER_MIN_GAP_M) / speeds_mps
        return round(float(np.average(headways_s, weights=list(flows_vph.values()))), 2)

    def _compute_max_cycle_s(self, lost_time_s: float, flow_ratio: float) -> int:
        """Return the longest cycle that a vehicle can wait for without a timeout.

        If that cycle lacks the capacity for the demand, it is extended, up to the timeout itself.
        """
        roads = self._roads
        blocks = [
            block for block in roads.blocks.values() if block.layout_index == self._layout_index
        ]
        paths = [index for block in blocks for index in block.paths]
        speed_mps = roads.tables.allowed_speed_mps[paths].max()
        restart_loss_s = speed_mps / (2 * roads.scenario.vehicle.accel_mps2)
        max_wait_s = (roads.timeout_s - roads.free_flow_s)[paths].min() - restart_loss_s
        spare_share = 1 - flow_ratio / _MAX_DEGREE_OF_SATURATION
        capacity_cycle_s = lost_time_s / spare_share if spare_share > 0 else np.inf
        cycle_s = min(max(max_wait_s, capacity_cycle_s), roads.timeout_s[paths].min(), _MAX_CYCLE_S)
        return round(float(cycle_s))
