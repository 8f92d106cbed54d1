"""Selects the network that SUMO loads, and runs the signal controllers that SUMO lacks."""

from functools import partial
from typing import Any

from sim_bridge.backends.sumo.max_pressure import MaxPressureController
from sim_bridge.roads.roadmap import RoadMap
from sim_bridge.roads.tiling import add_world_prefix, join_networks


class SignalControl:
    """The signals of all worlds. Without a `SignalPlan`, it changes nothing.

    Attributes:
        network_file: `roads.network_file` with the layouts' signal plans.
        closed_paths: The path indices that a plan closes to SUMO's drivers.
    """

    def __init__(self, roads: RoadMap) -> None:
        self._roads = roads
        self._plans = [layout.signal_plan for layout in roads.layouts]
        self._controllers: list[MaxPressureController] = []
        self.network_file = roads.network_file
        if any(self._plans):
            self.network_file = join_networks(
                [(layout.signal_plan or layout).network_file for layout in roads.layouts]
            )
        self.closed_paths = {
            block.paths[index]
            for block in roads.blocks.values()
            if (plan := self._plans[block.layout_index])
            for index in plan.closed_paths
        }

    def reset(self, world_count: int) -> None:
        if self._roads.scenario.control == "max_pressure_signal":
            self._controllers = [
                MaxPressureController(plan, partial(self._add_prefixes, world, layout_index))
                for world in range(world_count)
                for layout_index, plan in enumerate(self._plans)
                if plan
            ]

    def update_phases(self, sumo: Any) -> None:
        """Let each controller select its stage. Call this before each decision."""
        for controller in self._controllers:
            controller.update_phase(sumo)

    def _add_prefixes(self, world: int, layout_index: int, sumo_id: str) -> str:
        """Return the id that an element of a layout has after joining and tiling."""
        if len(self._plans) > 1:
            sumo_id = add_world_prefix(sumo_id, layout_index)
        return add_world_prefix(sumo_id, world)
