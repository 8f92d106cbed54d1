"""A bridge for callers that send the path as part of a step's action, as PettingZoo agents do."""

from sim_bridge.arrays import Ints
from sim_bridge.simulation.bridge import Bridge
from sim_bridge.types import Observation, PathOptions
from sim_bridge.vehicles import LEARNING


class PathActionBridge(Bridge):
    """Vehicles wait to enter until `insert_vehicles`, which must precede each `step`."""

    path_options: PathOptions | None  # Of the vehicles that depart in the next step.

    def insert_vehicles(self, path_choices: Ints | None) -> Ints:
        """Apply `path_choices` to `path_options`, and return the ids that need speed actions."""
        if path_choices is not None:
            self._departures.assign_paths(path_choices)
        _, vehicles = self._departures.insert_waiting_vehicles()
        return vehicles["id"][vehicles["controller"] == LEARNING]

    def _observe_next_decision(self) -> Observation:
        self.path_options = self._departures.enqueue_due_vehicles()
        rows, vehicles = self.table.select_driving()
        return self._observations.build_observation(rows, vehicles, self.step_count)
