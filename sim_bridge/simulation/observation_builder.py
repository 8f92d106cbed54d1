"""Builds the `Observation` batch of the learning vehicles from an observation model's arrays."""

import numpy as np
from numba import njit

from sim_bridge.arrays import Floats, Ints, Records
from sim_bridge.component import Clock
from sim_bridge.conflicts.leaders import find_leaders
from sim_bridge.dynamics.kinematics import compute_times_to_goal
from sim_bridge.errors import InputError
from sim_bridge.observations.base import ObservationArrays
from sim_bridge.simulation.vehicle_table import VehicleTable
from sim_bridge.task import Task
from sim_bridge.types import Observation, select_neighbour_rows
from sim_bridge.vehicles import LEARNING, Status


class ObservationBuilder:
    def __init__(self, task: Task, table: VehicleTable, clock: Clock) -> None:
        self.model = task.observation.create_model(task.roads, clock)
        self._spec = task.observation
        self._roads = task.roads
        self._table = table
        self._decision_s = task.roads.scenario.time.decision_s

    def build_observation(
        self, rows: Ints, vehicles: Records, step: int, status: Status = Status.DRIVING
    ) -> Observation:
        """Observe the learning vehicles that have `status`.

        `vehicles` are the model's input, and `rows` are their rows in the table.
        """
        state, context, lengths, neighbour_rows, leader_rows = self._run_model(vehicles)
        if leader_rows is None:
            _, _, leader_rows = find_leaders(vehicles, self._roads.conflicts, allow_for_bends=True)
        decisions_left = compute_times_to_goal(vehicles, self._roads.tables) / self._decision_s
        team_sizes = self._table.count_team_sizes()
        columns, preferences = _gather_learner_columns(
            vehicles, rows, self._table.preferences, team_sizes, int(status), step
        )
        indices, ids, groups, team_sizes, worlds, steps = columns
        if len(indices) < len(vehicles):
            state, context, lengths = state[indices], context[indices], lengths[indices]
            decisions_left = decisions_left[indices]
            neighbour_rows = select_neighbour_rows(neighbour_rows, indices)
            leader_rows = select_neighbour_rows(leader_rows, indices)
        if self._spec.appends_preference:
            state = np.concatenate([state, preferences], axis=1)
        return Observation(
            ids=ids,
            state=state,
            context=context,
            lengths=lengths,
            preferences=preferences,
            groups=groups,
            team_sizes=team_sizes,
            decisions_left=decisions_left.astype(np.float32),
            worlds=worlds,
            steps=steps,
            neighbour_rows=neighbour_rows,
            leader_rows=leader_rows,
        )

    def build_final_observation(self, driven_rows: Ints, step: int) -> Observation:
        """Observe the learning vehicles among `driven_rows` that have just timed out.

        A timeout truncates a trip, so a learner bootstraps its value from this observation. Worlds
        without a timeout are left out, so that a stateful model's calls in one world do not depend
        on the other worlds.
        """
        driven = self._table.copy_rows(driven_rows)
        timed_out = (driven["status"] == Status.TIMEOUT) & (driven["controller"] == LEARNING)
        is_visible = timed_out | (driven["status"] == Status.DRIVING)
        rows = driven_rows[is_visible & np.isin(driven["world"], driven["world"][timed_out])]
        return self.build_observation(rows, self._table.copy_rows(rows), step, Status.TIMEOUT)

    def _run_model(self, vehicles: Records) -> ObservationArrays:
        """Check the model's shapes, and convert its arrays to the dtypes that learners need."""
        spec, vehicle_count = self._spec, len(vehicles)
        arrays = self.model.observe(vehicles, spec.neighbour_count)
        state, context, lengths, neighbour_rows, leader_rows = arrays
        shapes = state.shape, context.shape, lengths.shape, neighbour_rows.shape
        expected_shapes = (
            (vehicle_count, spec.state_width),
            (vehicle_count, spec.neighbour_count, spec.context_width),
            (vehicle_count,),
            (vehicle_count, spec.neighbour_count),
        )
        if shapes != expected_shapes:
            raise InputError(
                f"the observation '{spec.name}' returned shapes {shapes} for state, context, "
                f"lengths and neighbour_rows; expected {expected_shapes}"
            )
        if leader_rows is not None and leader_rows.shape != (vehicle_count,):
            raise InputError(
                f"the observation '{spec.name}' returned shape {leader_rows.shape} for "
                f"leader_rows; expected {(vehicle_count,)}"
            )
        return ObservationArrays(
            np.asarray(state, np.float32),
            np.asarray(context, np.float32),
            np.asarray(lengths, np.int64),
            np.asarray(neighbour_rows, np.int64),
            leader_rows,
        )


@njit(cache=True)
def _gather_learner_columns(
    vehicles: Records, rows: Ints, all_preferences: Floats, team_sizes: Ints, status: int, step: int
) -> tuple[tuple[Ints, Ints, Ints, Ints, Ints, Ints], Floats]:
    """For the m learning `vehicles` with `status`, return six columns and (m, K) preferences.

    The columns are the index in `vehicles`, the id, group, team size, world and step.
    """
    indices = np.flatnonzero((vehicles["controller"] == LEARNING) & (vehicles["status"] == status))
    worlds = vehicles["world"][indices]
    ids, groups = vehicles["id"][indices], vehicles["group"][indices]
    columns = indices, ids, groups, team_sizes[worlds], worlds, np.full(len(indices), step)
    return columns, all_preferences[rows[indices]].astype(np.float32)
