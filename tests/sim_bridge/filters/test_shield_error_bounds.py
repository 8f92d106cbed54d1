"""The shield's default error bounds contain the motion of the CARLA stand-in's vehicles."""

import numpy as np

from sim_bridge.dynamics.kinematics import compute_speed_ranges
from sim_bridge.filters.shield_settings import DEFAULT_PATH_ERROR_M, DEFAULT_SPEED_ERROR_MPS
from sim_bridge.planning.model import build_planning_model
from sim_bridge.planning.plans import (
    LOWER,
    STOP,
    UNCONSTRAINED,
    UPPER,
    PlanBuffer,
    fill_plan,
    load_vehicles,
)
from sim_bridge.vehicles import Status
from tests.sim_bridge.backends.helpers import open_on_stand_in

PLAN_DECISIONS = 20


def drive_vehicle(backend, vehicles, braking_fractions):
    """Update `vehicles` through one decision per fraction; return the distance after each step."""
    distances_m = []
    for fraction in braking_fractions:
        min_mps, max_mps = compute_speed_ranges(
            vehicles, backend.roads.tables, backend.roads.dynamics
        )
        motion = backend.simulate_decision(vehicles, max_mps - fraction * (max_mps - min_mps))
        vehicles["distance_m"], vehicles["speed_mps"] = (
            motion.distances_m[-1],
            motion.speeds_mps[-1],
        )
        distances_m.extend(motion.distances_m[:, 0])
    return np.array(distances_m)


def measure_excess_distances_m(backend, speed_errors_mps, trial_count):
    """Return (trials, errors): how far a vehicle leaves a plan's bounds after random actions."""
    roads, rng = backend.roads, np.random.default_rng(0)
    models = [build_planning_model(roads, 0.0, 1.0, error_mps) for error_mps in speed_errors_mps]
    excess_m = np.empty((trial_count, len(models)))
    for trial in range(trial_count):
        vehicles = roads.create_vehicles(rng.integers(len(roads.paths), size=1))
        vehicles["status"], vehicles["speed_mps"] = Status.DRIVING, 10.0
        backend.reset(1)
        backend.add_vehicles(vehicles)
        drive_vehicle(backend, vehicles, rng.choice([0, 0, 0, 1], rng.integers(4, 16)))
        start = vehicles.copy()
        braking_decisions = rng.choice([0, 0.5, 2, 5, 10, STOP])
        fractions = np.clip(braking_decisions - np.arange(PLAN_DECISIONS), 0, 1)
        distances_m = drive_vehicle(backend, vehicles, fractions)
        steps = np.arange(1, len(distances_m) + 1)
        for index, model in enumerate(models):
            plans = PlanBuffer(roads, model.speed_error_mps).reserve_slots(start)
            load_vehicles(plans, start)
            fill_plan(model, plans, 0, UNCONSTRAINED, braking_decisions)
            upper_m, lower_m = (
                plans.distances_m[0, bound, np.minimum(steps, plans.records[length][0] - 1)]
                for bound, length in ((UPPER, "upper_length"), (LOWER, "lower_length"))
            )
            excess_m[trial, index] = np.maximum(distances_m - upper_m, lower_m - distances_m).max()
    return excess_m


def test_vehicle_stays_within_default_bounds_and_leaves_exact_plan(stand_in):
    with open_on_stand_in(stand_in) as simulation:
        excess_m = measure_excess_distances_m(
            simulation.backend, [DEFAULT_SPEED_ERROR_MPS, 0.0], 16
        )
    bounded_m, exact_m = excess_m.max(axis=0)
    assert bounded_m < DEFAULT_PATH_ERROR_M < exact_m
