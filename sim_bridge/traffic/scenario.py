"""Loads the roads and the demand that a scenario's settings describe."""

from typing import NamedTuple

from sim_bridge.dynamics.vehicle_types import VehicleType
from sim_bridge.roads.layout import Layout
from sim_bridge.roads.roadmap import RoadMap
from sim_bridge.roads.signals.planner import DesignTraffic, SignalPlanner
from sim_bridge.settings import ScenarioSettings
from sim_bridge.traffic.schedule import Demand
from sim_bridge.traffic.sources import load_demand


class Scenario(NamedTuple):
    roads: RoadMap
    demands: list[Demand]  # One per entry of `roads.layouts`.


def load_scenario(settings: ScenarioSettings) -> Scenario:
    layouts = [Layout(junction, settings) for junction in settings.junctions]
    demands = [load_demand(layout, settings) for layout in layouts]
    roads = RoadMap(settings, layouts, demands)
    for index, (layout, demand) in enumerate(zip(layouts, demands, strict=True)):
        if layout.needs_signal_plan:
            traffic = _compute_design_traffic(layout, demand, settings)
            layout.signal_plan = SignalPlanner(roads, index, traffic).build_plan()
    return Scenario(roads, demands)


def _compute_design_traffic(
    layout: Layout, demand: Demand, settings: ScenarioSettings
) -> DesignTraffic:
    arm_indices = {arm.name: index for index, arm in enumerate(layout.arms)}
    flows_vph = {
        (arm_indices[entry_arm], arm_indices[exit_arm]): flow_vph
        for (entry_arm, exit_arm), flow_vph in demand.compute_design_flows_vph().items()
    }
    statistics = demand.compute_statistics(VehicleType.from_settings(settings.vehicle))
    return DesignTraffic(flows_vph, statistics.mean_length_m)
