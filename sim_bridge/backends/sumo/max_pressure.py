"""The max-pressure signal controller, which SUMO does not provide."""

from collections.abc import Callable
from typing import Any

from sim_bridge.roads.signals.plan import SIGNAL_ID, SignalPlan

# A vehicle counts twice after waiting this long. Without the weight, a short queue could starve.
_WAITING_SCALE_S = 20.0
# A vehicle this close to the stop line extends its green, because each switch costs an intergreen.
_EXTENSION_DISTANCE_M = 15.0


class MaxPressureController:
    """Selects the stage of one signal. SUMO's programme then runs the yellow and the all-red.

    `get_sumo_id` maps an id of the plan's network to the id in the simulation.
    """

    def __init__(self, plan: SignalPlan, get_sumo_id: Callable[[str], str]) -> None:
        self._plan = plan
        self._signal_id = get_sumo_id(SIGNAL_ID)
        self._entry_lanes = [list(map(get_sumo_id, group.lanes)) for group in plan.groups]
        self._exit_lanes = [list(map(get_sumo_id, group.exit_lanes)) for group in plan.groups]

    def update_phase(self, sumo: Any) -> None:
        """Start the transition to the stage with the highest pressure, if the green may end."""
        plan = self._plan
        current = sumo.trafficlight.getPhase(self._signal_id)
        if current >= len(plan.stages):  # An intergreen.
            return
        green_s = sumo.trafficlight.getSpentDuration(self._signal_id)
        min_green_s, max_green_s = plan.green_ranges_s[current]
        is_expired = green_s >= max_green_s
        if green_s < min_green_s or (not is_expired and self._is_discharging(sumo, current)):
            return
        group_pressures = [self._compute_pressure(sumo, index) for index in range(len(plan.groups))]
        pressures = [sum(group_pressures[group] for group in stage) for stage in plan.stages]
        # A stage is a candidate only if it would give green to a vehicle that now has red.
        candidates = [
            index
            for index, stage in enumerate(plan.stages)
            if any(group_pressures[group] > 0 for group in stage - plan.stages[current])
        ]
        if candidates:
            best = max(candidates, key=pressures.__getitem__)
            if is_expired or pressures[best] > pressures[current]:
                sumo.trafficlight.setPhase(self._signal_id, plan.transition_phases[current, best])

    def _is_discharging(self, sumo: Any, stage_index: int) -> bool:
        """Return whether a vehicle is about to cross a stop line that only this stage serves."""
        stages = self._plan.stages
        return any(
            sumo.lane.getLength(lane) - sumo.vehicle.getLanePosition(vehicle)
            < _EXTENSION_DISTANCE_M
            for group in stages[stage_index]
            if sum(group in stage for stage in stages) == 1
            for lane in self._entry_lanes[group]
            for vehicle in sumo.lane.getLastStepVehicleIDs(lane)
        )

    def _compute_pressure(self, sumo: Any, group_index: int) -> float:
        """Return the weighted vehicles per entry lane, minus the stopped vehicles per exit lane."""
        entry_lanes, exit_lanes = self._entry_lanes[group_index], self._exit_lanes[group_index]
        upstream_weight: float = sum(
            1 + (sumo.vehicle.getAccumulatedWaitingTime(vehicle) / _WAITING_SCALE_S) ** 2
            for lane in entry_lanes
            for vehicle in sumo.lane.getLastStepVehicleIDs(lane)
        )
        downstream_count: int = sum(map(sumo.lane.getLastStepHaltingNumber, exit_lanes))
        return upstream_weight / len(entry_lanes) - downstream_count / len(exit_lanes)
