"""Moves vehicles from the schedule to their entry queue, and from the queue onto the road."""

import numpy as np

from sim_bridge.arrays import Ints, Records
from sim_bridge.backends.base import Backend
from sim_bridge.component import Clock
from sim_bridge.errors import RunError
from sim_bridge.filters.base import ActionFilter
from sim_bridge.observations.path_features import compute_path_features
from sim_bridge.simulation.trajectories import TrajectoryLog
from sim_bridge.simulation.vehicle_table import VehicleTable
from sim_bridge.task import Task
from sim_bridge.traffic.entry import compute_entry_speeds, insert_vehicles
from sim_bridge.types import PathOptions
from sim_bridge.vehicles import LEARNING, select_vehicles


class Departures:
    def __init__(
        self,
        task: Task,
        backend: Backend,
        table: VehicleTable,
        clock: Clock,
        trajectories: TrajectoryLog,
        action_filter: ActionFilter | None,
    ) -> None:
        self._roads = task.roads
        self._path_rule = task.path_rule
        self._action_filter = action_filter
        self._backend = backend
        self._table = table
        self._clock = clock
        self._trajectories = trajectories
        self._selecting_rows: Ints = np.zeros(0, dtype=np.int64)

    def enqueue_due_vehicles(self) -> PathOptions | None:
        """Queue the vehicles whose departure time is reached, on the paths of the task's rule.

        Return the options of the learning vehicles, or None if none has a path to select.
        """
        table = self._table
        due_rows = table.pop_due_rows(self._clock.steps)
        if not len(due_rows):
            return None
        rows = due_rows[table.vehicles["controller"][due_rows] == LEARNING]
        if self._path_rule is None or not len(rows):
            table.enqueue_rows(due_rows)
            return None
        vehicles = table.copy_rows(rows)
        preferences = table.preferences[rows].astype(np.float32)
        active_vehicles = table.copy_rows(table.active_rows)
        features, mask = compute_path_features(vehicles, active_vehicles, self._roads)
        suggested = self._path_rule(vehicles, features, mask, preferences)
        table.enqueue_rows(due_rows)
        self._selecting_rows = rows
        self.assign_paths(suggested)
        team_sizes = table.count_team_sizes()[vehicles["world"]]
        return PathOptions(vehicles["id"], features, mask, preferences, team_sizes, suggested)

    def assign_paths(self, choices: Ints) -> None:
        """Apply a candidate index to each vehicle of the latest `PathOptions`."""
        rows, vehicles = self._selecting_rows, self._table.vehicles
        candidates = self._roads.candidate_paths[vehicles["path"][rows]]
        paths = candidates[np.arange(len(rows)), choices]
        if (paths < 0).any():
            index = paths.argmin()
            raise RunError(
                f"path action {choices[index]} of vehicle {vehicles['id'][rows[index]]} is masked; "
                f"valid indices are {np.flatnonzero(candidates[index] >= 0).tolist()}"
            )
        vehicles["path"][rows] = paths
        vehicles["distance_m"][rows] = self._roads.entry_m[paths]

    def insert_waiting_vehicles(self) -> tuple[Ints, Records]:
        """Insert each queue's first vehicle if the lane is clear, and return `select_driving()`."""
        table, roads = self._table, self._roads
        driving_rows, driving = table.select_driving()
        if len(driving_rows) == len(table.active_rows):
            return driving_rows, driving
        active = table.copy_rows(table.active_rows)
        speeds_mps = compute_entry_speeds(
            active, roads.entry_tables, roads.conflicts, roads.dynamics
        )
        if self._action_filter:
            speeds_mps = self._action_filter.limit_entry_speeds(active, speeds_mps)
        indices = (speeds_mps >= 0).nonzero()[0]
        if not len(indices):
            return driving_rows, driving
        rows = table.active_rows[indices]
        entering = table.copy_rows(rows)
        knots, first_knot = roads.tables.knots, roads.tables.first_knot
        insert_vehicles(entering, speeds_mps[indices], self._clock.steps, knots, first_knot)
        # A vehicle that the simulator rejects stays first in its queue, for the next decision.
        accepted = self._backend.add_vehicles(entering).nonzero()[0]
        entering = select_vehicles(entering, accepted)
        table.write_rows(rows[accepted], entering)
        if self._trajectories.is_recording:
            self._trajectories.record_entries(entering, self._clock.steps)
        return table.select_driving()
