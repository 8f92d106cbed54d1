"""Adapts an observer function to the `ObservationModel` interface."""

from collections.abc import Callable
from typing import Any

from sim_bridge.arrays import Floats, Ints, Records
from sim_bridge.component import Clock
from sim_bridge.observations.base import ObservationArrays, ObservationModel
from sim_bridge.observations.standard import find_neighbour_rows
from sim_bridge.roads.roadmap import RoadMap


class StatelessObservationModel(ObservationModel):
    """An observer function returns no neighbour rows, so those of the standard model are used."""

    def __init__(
        self,
        observer: Callable[[Records, RoadMap, int], tuple[Floats, Floats, Ints]],
        roads: RoadMap,
        clock: Clock,
        settings: Any,
    ) -> None:
        super().__init__(roads, clock, settings)
        self._observer = observer

    def observe(self, vehicles: Records, neighbour_count: int) -> ObservationArrays:
        state, context, lengths = self._observer(vehicles, self.roads, neighbour_count)
        neighbour_rows = find_neighbour_rows(vehicles, self.roads, neighbour_count)
        return ObservationArrays(state, context, lengths, neighbour_rows)
