"""Changes the order of precedence at a learning vehicle's first decision."""

import numpy as np

from sim_bridge.arrays import Bools, Floats, Ints, Records
from sim_bridge.component import Clock
from sim_bridge.conflicts.precedence import move_behind, set_head_start
from sim_bridge.errors import RunError
from sim_bridge.simulation.vehicle_table import VehicleTable
from sim_bridge.task import Task
from sim_bridge.types import NO_ROW
from sim_bridge.vehicles import LEARNING

_STEP_TOLERANCE = 1e-9


class HeadStarts:
    """Sets `head_start_steps` in `vehicles`, which are copies of the table's driving rows."""

    def __init__(self, task: Task, table: VehicleTable, clock: Clock) -> None:
        self._precedence = task.precedence
        self._max_steps = task.max_head_start_s / clock.step_s
        self._entry_lanes = task.roads.entry_tables.lane
        self._table = table
        self._clock = clock

    def find_recent_entries(self, vehicles: Records) -> tuple[Bools, Bools]:
        """Return the masks of `Bridge.find_recent_entries`, over the learning `vehicles`."""
        steps = self._clock.steps[vehicles["world"]] - vehicles["entered_step"]
        steps = steps[vehicles["controller"] == LEARNING]
        return steps == 0, steps <= self._max_steps + _STEP_TOLERANCE

    def apply_scores(self, rows: Ints, vehicles: Records, scores: Floats | None) -> None:
        """Give each entering vehicle a head start. `rows` are those of `vehicles` in the table."""
        if self._precedence != "preference":
            if scores is not None:
                raise RunError(
                    f"precedence_scores need precedence preference, not {self._precedence}"
                )
            return
        is_entering, _ = self.find_recent_entries(vehicles)
        indices = np.flatnonzero(vehicles["controller"] == LEARNING)[is_entering]
        if scores is None:
            scores = self._table.preferences[rows[indices], 0]
        else:
            _check_shape("precedence_scores", scores, is_entering.shape)
            scores = np.asarray(scores, dtype=np.float64)[is_entering]
        for index, score in zip(indices.tolist(), scores.tolist(), strict=True):
            if not 0 <= score <= 1:
                raise RunError(
                    f"the precedence score of vehicle {vehicles['id'][index]} is {score}; "
                    "expected a number in [0, 1]"
                )
            set_head_start(vehicles, index, round(score * self._max_steps), self._entry_lanes)

    def apply_yield_requests(self, vehicles: Records, requests: Ints | None) -> None:
        """Move each vehicle that an entering one asks to yield behind it."""
        if requests is None:
            return
        if self._precedence != "learned":
            raise RunError(f"yield_requests need precedence learned, not {self._precedence}")
        is_entering, is_recent = self.find_recent_entries(vehicles)
        _check_shape("yield_requests", requests, is_entering.shape)
        indices = np.flatnonzero(vehicles["controller"] == LEARNING)
        worlds = vehicles["world"][indices]
        for row in np.flatnonzero(np.asarray(requests) != NO_ROW).tolist():
            other_row = requests[row]
            if not (
                is_entering[row]
                and 0 <= other_row < len(indices)
                and is_recent[other_row]
                and worlds[other_row] == worlds[row]
            ):
                raise RunError(
                    f"row {row} cannot ask row {other_row} to yield; a request must come from a "
                    "vehicle's first decision, and name one that entered its world within "
                    "max_head_start_s"
                )
            move_behind(vehicles, indices[other_row], indices[row], self._entry_lanes)


def _check_shape(name: str, values: Floats | Ints, expected: tuple[int, ...]) -> None:
    if np.shape(values) != expected:
        raise RunError(f"{name} has shape {np.shape(values)}; expected {expected}")
