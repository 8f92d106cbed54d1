"""Detects near misses: a vehicle enters a conflict zone less than 1 s after another has left it.

That interval is the post-encroachment time. It is computed from distance histories: a ring buffer
for each vehicle, in which `histories_m[row, step % history_length]` is its distance at `step`.
"""

import math

import numpy as np
from numba import njit

from sim_bridge.arrays import Floats, Ints, Records
from sim_bridge.roads import zones as z
from sim_bridge.roads.roadmap import RoadMap
from sim_bridge.roads.zones import Conflicts
from sim_bridge.vehicles import Status

POST_ENCROACHMENT_THRESHOLD_S = 1.0


class NearMissTracker:
    def __init__(self, roads: RoadMap) -> None:
        step_s = roads.dynamics.step_s
        self._conflicts = roads.conflicts
        self._zone_extent_m = roads.zone_extent_m
        self._window_steps = POST_ENCROACHMENT_THRESHOLD_S / step_s
        self.history_length = math.ceil(self._window_steps) + roads.dynamics.steps_per_decision + 2
        # A vehicle that departed longer ago than this has finished before the window starts.
        self._max_age_steps = int(roads.timeout_s.max() / step_s) + self.history_length

    def mark_near_misses(
        self,
        all_vehicles: Records,
        histories_m: Floats,
        rows: Ints,
        starts_m: Floats,
        distances_m: Floats,
        clock_steps: Ints,
    ) -> None:
        """Record one decision in `histories_m`, and set `near_miss` on both vehicles of each pair.

        `rows` are the n vehicles that drove, from (n,) `starts_m` through (step_count, n)
        `distances_m`. `clock_steps` holds each world's step at the start of the decision.
        """
        _mark_near_misses(
            all_vehicles,
            histories_m,
            rows,
            starts_m,
            distances_m,
            clock_steps,
            self._conflicts,
            self._zone_extent_m,
            self._window_steps,
            self._max_age_steps,
        )


@njit(cache=True)
def _update_histories(
    all_vehicles: Records,
    histories_m: Floats,
    rows: Ints,
    starts_m: Floats,
    distances_m: Floats,
    clock_steps: Ints,
) -> None:
    history_length = histories_m.shape[1]
    for i, row in enumerate(rows):
        column = clock_steps[all_vehicles[row]["world"]] % history_length
        histories_m[row, column] = starts_m[i]
        for step in range(len(distances_m)):
            column = column + 1 if column + 1 < history_length else 0
            histories_m[row, column] = distances_m[step, i]


@njit(cache=True)
def _mark_near_misses(
    all_vehicles: Records,
    histories_m: Floats,
    rows: Ints,
    starts_m: Floats,
    distances_m: Floats,
    clock_steps: Ints,
    conflicts: Conflicts,
    zone_extent_m: Floats,
    window_steps: float,
    max_age_steps: int,
) -> None:
    _update_histories(all_vehicles, histories_m, rows, starts_m, distances_m, clock_steps)
    zones, zone_span = conflicts.zones, conflicts.zone_span
    candidate_rows = np.empty(len(all_vehicles), dtype=np.int64)
    candidate_count = 0
    world = -1
    for i, row in enumerate(rows):
        ego = all_vehicles[row]
        path, start_step = ego["path"], clock_steps[ego["world"]]
        if ego["distance_m"] < zone_extent_m[path, 0] or starts_m[i] > zone_extent_m[path, 1]:
            continue
        if ego["world"] != world:
            world = ego["world"]
            min_finished_step, min_due_step = start_step - window_steps, start_step - max_age_steps
            candidate_count = _fill_candidate_rows(
                candidate_rows, all_vehicles, row, zone_extent_m, min_finished_step, min_due_step
            )
        for other_row in candidate_rows[:candidate_count]:
            other = all_vehicles[other_row]
            for k in range(zone_span[path, other["path"], 0], zone_span[path, other["path"], 1]):
                if other_row == row or not starts_m[i] < zones[k, z.START] <= ego["distance_m"]:
                    continue
                # Ego entered zone k in this decision. Test the other's position in the window.
                entry_step = _find_passing_step(
                    histories_m, row, start_step, ego["finished_step"], zones[k, z.START]
                )
                first_step = max(entry_step - window_steps, other["entered_step"])
                last_step = min(entry_step, other["finished_step"])
                if first_step > last_step:
                    continue
                first_m = _interpolate_distance(histories_m, other_row, first_step)
                last_m = _interpolate_distance(histories_m, other_row, last_step)
                if last_m >= zones[k, z.OTHER_START] and first_m < zones[k, z.OTHER_END]:
                    ego["near_miss"] = other["near_miss"] = True


@njit(cache=True, inline="always")
def _fill_candidate_rows(
    candidate_rows: Ints,
    all_vehicles: Records,
    row: int,
    zone_extent_m: Floats,
    min_finished_step: float,
    min_due_step: int,
) -> int:
    """Write the rows that can have a near miss in the world of `row`, and return their count.

    These vehicles have reached a zone, and were on the road at `min_finished_step` or later. The
    search skips those that departed before `min_due_step`.
    """
    world = all_vehicles[row]["world"]
    first_row = row
    while (
        first_row > 0
        and all_vehicles[first_row - 1]["world"] == world
        and all_vehicles[first_row - 1]["due_step"] >= min_due_step
    ):
        first_row -= 1
    count = 0
    for other_row in range(first_row, len(all_vehicles)):
        other = all_vehicles[other_row]
        if other["world"] != world or other["status"] == Status.SCHEDULED:
            break
        was_on_road = other["entered_step"] >= 0 and other["finished_step"] >= min_finished_step
        if was_on_road and other["distance_m"] >= zone_extent_m[other["path"], 0]:
            candidate_rows[count] = other_row
            count += 1
    return count


@njit(cache=True, inline="always")
def _interpolate_distance(histories_m: Floats, row: int, fractional_step: float) -> float:
    history_length = histories_m.shape[1]
    step = int(fractional_step)
    before_m = histories_m[row, step % history_length]
    after_m = histories_m[row, (step + 1) % history_length]
    return float(before_m + (fractional_step - step) * (after_m - before_m))


@njit(cache=True, inline="always")
def _find_passing_step(
    histories_m: Floats, row: int, first_step: int, last_step: int, distance_m: float
) -> float:
    """Return the fractional step in [first_step, last_step] at which `row` passed `distance_m`."""
    history_length = histories_m.shape[1]
    step = first_step
    while step + 1 < last_step and histories_m[row, (step + 1) % history_length] < distance_m:
        step += 1
    before_m = histories_m[row, step % history_length]
    after_m = histories_m[row, (step + 1) % history_length]
    return float(step + (distance_m - before_m) / (after_m - before_m))
