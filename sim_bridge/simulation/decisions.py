"""Writes the result of one decision into the vehicle table.

This is a kernel because one world's arrays are so short that numpy's call overhead would dominate.
"""

from typing import NamedTuple

import numpy as np
from numba import njit

from sim_bridge.arrays import Floats, Ints, Records
from sim_bridge.dynamics.kinematics import Dynamics
from sim_bridge.vehicles import LEARNING, Status


class DecisionOutcomes(NamedTuple):
    # One item for each vehicle that was active during the decision.
    vehicles: Records
    elapsed_s: Floats
    advanced_m: Floats
    # One item for each learning vehicle among them.
    learner_indices: Ints  # Indices into `vehicles`.
    ids: Ints
    worlds: Ints
    status: Ints

    acted_rows: Ints  # Indices into `ids` of the learning vehicles that were on the road.
    active_rows: Ints  # The table rows that are still active.
    vehicle_seconds: float  # The simulated time on the road, summed over vehicles.
    has_timeout: bool  # Whether a learning vehicle timed out on the road.


@njit(cache=True)
def finalise_decision(
    all_vehicles: Records,
    active_rows: Ints,
    driven: Records,
    step_counts: Ints,
    clock_steps: Ints,
    goal_m: Floats,
    dynamics: Dynamics,
) -> DecisionOutcomes:
    """Copy `driven` into `all_vehicles`, and time out waiting vehicles that reach their deadline.

    `driven` holds the vehicles that were on the road, after `step_counts` simulator steps each.
    `clock_steps` holds each world's step at the start of the decision.
    """
    active_count = len(active_rows)
    elapsed_s, advanced_m = np.empty(active_count), np.zeros(active_count)
    columns = np.empty((6, active_count), dtype=np.int64)
    learner_indices, ids, worlds, status, acted_rows, remaining_rows = columns
    driven_count = learner_count = acted_count = remaining_count = 0
    vehicle_seconds, has_timeout = 0.0, False
    for i, row in enumerate(active_rows):
        ego = all_vehicles[row]
        was_driving = ego["status"] == Status.DRIVING
        if was_driving:
            start_m = ego["distance_m"]
            all_vehicles[row] = driven[driven_count]  # `ego` is a view, so this updates it too.
            elapsed_s[i] = step_counts[driven_count] * dynamics.step_s
            advanced_m[i] = min(ego["distance_m"], goal_m[ego["path"]]) - start_m
            vehicle_seconds += elapsed_s[i]
            driven_count += 1
        else:
            steps_to_deadline = ego["deadline_step"] - clock_steps[ego["world"]]
            waited_steps = min(max(steps_to_deadline, 0), dynamics.steps_per_decision)
            elapsed_s[i] = waited_steps * dynamics.step_s
            if steps_to_deadline <= dynamics.steps_per_decision:
                ego["status"] = Status.TIMEOUT.value
                ego["finished_step"] = ego["deadline_step"]
        if ego["controller"] == LEARNING:
            learner_indices[learner_count], ids[learner_count] = i, ego["id"]
            worlds[learner_count], status[learner_count] = ego["world"], ego["status"]
            if was_driving:
                acted_rows[acted_count] = learner_count
                acted_count += 1
                has_timeout |= ego["status"] == Status.TIMEOUT
            learner_count += 1
        if ego["status"] < Status.SUCCESS:
            remaining_rows[remaining_count] = row
            remaining_count += 1
    return DecisionOutcomes(
        all_vehicles[active_rows],
        elapsed_s,
        advanced_m,
        learner_indices[:learner_count],
        ids[:learner_count],
        worlds[:learner_count],
        status[:learner_count],
        acted_rows[:acted_count],
        remaining_rows[:remaining_count],
        vehicle_seconds,
        has_timeout,
    )
