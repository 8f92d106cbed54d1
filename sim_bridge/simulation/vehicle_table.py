"""The vehicles of all running episodes, in one table sorted by world and schedule order."""

from typing import Any

import numpy as np
from numba import njit
from numpy.typing import NDArray

from sim_bridge.arrays import Floats, Ints, Records
from sim_bridge.traffic.manager import Episode
from sim_bridge.vehicles import (
    LEARNING,
    RAW_VEHICLE,
    VEHICLE,
    Status,
    concatenate_vehicles,
    select_vehicles,
)


class VehicleTable:
    """Row indices are valid until an episode starts or ends. A vehicle's `id` never changes.

    A vehicle is active while it waits to enter or drives. A step scans only `active_rows`, so its
    cost does not depend on the length of the episode.
    """

    def __init__(
        self, objective_count: int, component_count: int, history_length: int, world_count: int
    ) -> None:
        self.vehicles: Records = np.zeros(0, dtype=VEHICLE)
        self.preferences: Floats = np.zeros((0, objective_count))
        self.returns: Floats = np.zeros((0, component_count))
        self.distance_histories_m: Floats = np.zeros((0, history_length))  # For `NearMissTracker`.
        # Sums of `Commands.filter_counts`. They stay zero without an action filter.
        self.filter_counts: Ints = np.zeros((0, 2), dtype=np.int64)
        self.active_rows: Ints = np.zeros(0, dtype=np.int64)
        self._next_id = 0
        # For each world, the range of its rows that have not departed yet.
        self._first_scheduled_rows = np.zeros(world_count, dtype=np.int64)
        self._end_rows = np.zeros(world_count, dtype=np.int64)

    def pop_due_rows(self, clock_steps: Ints) -> Ints:
        """Return the rows whose departure time is reached. Pass them to `enqueue_rows`."""
        return _pop_due_rows(self.vehicles, self._first_scheduled_rows, self._end_rows, clock_steps)

    def enqueue_rows(self, rows: Ints) -> None:
        self.vehicles["status"][rows] = Status.WAITING.value
        self.active_rows = np.sort(np.concatenate([self.active_rows, rows]))

    def find_idle_worlds(self) -> list[int]:
        """Return the worlds that have no active and no scheduled vehicle."""
        return _find_idle_worlds(
            self.vehicles, self.active_rows, self._first_scheduled_rows, self._end_rows
        )

    def select_driving(self) -> tuple[Ints, Records]:
        """Return the rows of the vehicles on the road, and a copy of their records."""
        return _select_driving(self.vehicles, self.active_rows)

    def list_waiting_learners(self) -> Ints:
        """Return the ids of the learning vehicles that wait to enter."""
        active = self.copy_rows(self.active_rows)
        is_waiting = active["status"] == Status.WAITING.value
        return active["id"][is_waiting & (active["controller"] == LEARNING)]

    def count_team_sizes(self) -> Ints:
        """Return the number of active learning vehicles in each world, with a minimum of 1."""
        return _count_team_sizes(self.vehicles, self.active_rows, len(self._end_rows))

    def copy_rows(self, rows: Ints) -> Records:
        return select_vehicles(self.vehicles, rows)

    def write_rows(self, rows: Ints, vehicles: Records) -> None:
        self.vehicles.view(RAW_VEHICLE)[rows] = vehicles.view(RAW_VEHICLE)

    def add_filter_counts(self, rows: Ints, counts: Ints) -> None:
        _add_to_rows(self.filter_counts, rows, counts)

    def add_episode(self, world: int, episode: Episode) -> None:
        vehicles = episode.vehicles.copy()
        vehicles["world"] = world
        vehicles["id"] = self._next_id + np.arange(len(vehicles))
        self._next_id += len(vehicles)
        self._replace_world(world, vehicles, episode.preferences)

    def pop_episode(self, world: int) -> tuple[Records, Floats, Ints]:
        """Remove the vehicles of `world`, and return them with their returns and filter counts."""
        span = self._get_span(world)
        vehicles, returns = self.vehicles[span].copy(), self.returns[span].copy()
        filter_counts = self.filter_counts[span].copy()
        self._replace_world(world, self.vehicles[:0], self.preferences[:0])
        return vehicles, returns, filter_counts

    def _get_span(self, world: int) -> slice:
        return slice(self._end_rows[world - 1] if world else 0, self._end_rows[world])

    def _replace_world(self, world: int, vehicles: Records, preferences: Floats) -> None:
        span = self._get_span(world)
        row_shift = len(vehicles) - (span.stop - span.start)
        self.active_rows = self.active_rows + row_shift * (self.active_rows >= span.stop)
        self._end_rows[world:] += row_shift
        self._first_scheduled_rows[world + 1 :] += row_shift
        self._first_scheduled_rows[world] = span.start

        def replace_span(column: NDArray[Any], values: NDArray[Any]) -> NDArray[Any]:
            return np.concatenate([column[: span.start], values, column[span.stop :]])

        def replace_span_with_zeros(column: NDArray[Any]) -> NDArray[Any]:
            return replace_span(column, np.zeros((len(vehicles), column.shape[1]), column.dtype))

        self.vehicles = concatenate_vehicles(
            self.vehicles[: span.start], vehicles, self.vehicles[span.stop :]
        )
        self.preferences = replace_span(self.preferences, preferences)
        self.returns = replace_span_with_zeros(self.returns)
        self.filter_counts = replace_span_with_zeros(self.filter_counts)
        self.distance_histories_m = replace_span_with_zeros(self.distance_histories_m)


@njit(cache=True)
def _add_to_rows(totals: Ints, rows: Ints, values: Ints) -> None:
    """Do `totals[rows] += values`, for which numpy is several times slower on short arrays."""
    for i, row in enumerate(rows):
        for column in range(values.shape[1]):
            totals[row, column] += values[i, column]


@njit(cache=True)
def _pop_due_rows(vehicles: Records, first_rows: Ints, end_rows: Ints, clock_steps: Ints) -> Ints:
    rows = []
    for world in range(len(clock_steps)):
        while (
            first_rows[world] < end_rows[world]
            and vehicles[first_rows[world]]["due_step"] <= clock_steps[world]
        ):
            rows.append(first_rows[world])
            first_rows[world] += 1
    return np.array(rows, dtype=np.int64)


@njit(cache=True)
def _find_idle_worlds(
    vehicles: Records, active_rows: Ints, first_rows: Ints, end_rows: Ints
) -> list[int]:
    has_vehicles = first_rows < end_rows
    for row in active_rows:
        has_vehicles[vehicles[row]["world"]] = True
    return [world for world in range(len(has_vehicles)) if not has_vehicles[world]]


@njit(cache=True)
def _select_driving(vehicles: Records, active_rows: Ints) -> tuple[Ints, Records]:
    rows = np.array([row for row in active_rows if vehicles[row]["status"] == Status.DRIVING])
    return rows, vehicles[rows]


@njit(cache=True)
def _count_team_sizes(vehicles: Records, active_rows: Ints, world_count: int) -> Ints:
    sizes = np.zeros(world_count, dtype=np.int64)
    for row in active_rows:
        if vehicles[row]["controller"] == LEARNING:
            sizes[vehicles[row]["world"]] += 1
    return np.maximum(sizes, 1)
