from itertools import combinations

import numpy as np
import pytest
from scipy.optimize import Bounds, LinearConstraint, milp

from sim_bridge.roads import zones as z
from sim_bridge.vehicles import Status
from tests.random_traffic import sample_scenario, simulate_outcomes
from tests.sim_bridge.drivers.baselines import evaluate_baseline
from tests.standard_junction import SPEED_LIMIT_MPS, get_conflict_zones, run_validation_episodes
from tests.support import apply_full_throttle, get_path_index, open_flagship_simulation, run_trips

ALL_SCHEDULER = {"agents.population": {"scheduler": 1}}
STRAIGHT_ROUTES = [
    (entry_arm, exit_arm, lane, lane)
    for arms in (("north", "south"), ("east", "west"))
    for entry_arm, exit_arm in (arms, arms[::-1])
    for lane in range(3)
]
ENTRY_M = 4.8
BIG_M_S = 100.0


def compute_free_flow_time_s(distance_m):
    """A vehicle enters at 10 m/s, and accelerates at 2.6 m/s^2 to the speed limit."""
    lost_m = (SPEED_LIMIT_MPS - 10) ** 2 / (2 * 2.6)
    return (distance_m - ENTRY_M + lost_m) / SPEED_LIMIT_MPS


def solve_min_total_delay_s(roads, trips):
    """Shift each free-flow trip in time, with one binary variable for the order in each zone."""
    paths = [get_path_index(roads, *trip[1:]) for trip in trips]
    conflicts = [
        (i, j, zone)
        for i, j in combinations(range(len(trips)), 2)
        for zone in get_conflict_zones(roads, paths[i], paths[j])
    ]
    is_binary = np.arange(len(trips) + len(conflicts)) >= len(trips)
    rows, upper_bounds_s = np.zeros((len(conflicts), 2, len(is_binary))), []
    for index, (i, j, zone) in enumerate(conflicts):
        entry_i, exit_i = trips[i][0] + compute_free_flow_time_s(zone[[z.START, z.END]])
        entry_j, exit_j = trips[j][0] + compute_free_flow_time_s(zone[[z.OTHER_START, z.OTHER_END]])
        columns = [i, j, len(trips) + index]
        # If the binary is 0, i leaves before j enters. If it is 1, j leaves before i enters.
        rows[index, 0, columns], rows[index, 1, columns] = (1, -1, -BIG_M_S), (-1, 1, BIG_M_S)
        upper_bounds_s += [entry_j - exit_i, entry_i - exit_j + BIG_M_S]
    result = milp(
        (~is_binary).astype(float),
        constraints=LinearConstraint(rows.reshape(-1, len(is_binary)), ub=upper_bounds_s),
        integrality=is_binary,
        bounds=Bounds(0, np.where(is_binary, 1, np.inf)),
    )
    assert result.success
    return result.fun


def measure_total_delay_s(simulation, trips):
    """Interpolate each vehicle's time 190 m after its entry, as `delay_s` is rounded to steps."""
    record = run_trips(simulation, *trips)
    assert set(record.outcome) == {Status.SUCCESS}
    total_s = 0.0
    for index, trip in enumerate(trips):
        rows = record.trajectory[record.trajectory[:, 1] == index]
        travelled_m = np.hypot(*(rows[:, 2:4] - rows[0, 2:4]).T)
        time_s = np.interp(190, travelled_m, rows[:, 0])
        total_s += time_s - trip[0] - compute_free_flow_time_s(ENTRY_M + 190)
    return total_s


def sample_trips(seed):
    """Return eight vehicles that enter together, so the scheduler knows as much as the MILP."""
    indices = np.random.default_rng(seed).choice(len(STRAIGHT_ROUTES), 8, replace=False)
    return [(0.0, *STRAIGHT_ROUTES[index]) for index in indices]


def test_each_small_case_is_within_5_percent_of_milp_optimum():
    cases = [sample_trips(seed) for seed in range(100, 120)]
    with open_flagship_simulation(ALL_SCHEDULER) as simulation:
        roads = simulation.task.roads
        optima_s = np.array([solve_min_total_delay_s(roads, trips) for trips in cases])
        delays_s = np.array([measure_total_delay_s(simulation, trips) for trips in cases])
    with open_flagship_simulation({"agents.population": {"reservation": 1}}) as simulation:
        first_come_delays_s = [measure_total_delay_s(simulation, trips) for trips in cases]
    assert delays_s == pytest.approx(optima_s, rel=0.05)
    assert sum(first_come_delays_s) > 1.3 * optima_s.sum()


def test_delay_is_30_percent_below_reservation_in_dense_traffic():
    scheduler, reservation = (
        evaluate_baseline(name, {"scenario.demand_vph": 7200}, episode_count=3)["overall"]
        for name in ("scheduler", "reservation")
    )
    assert scheduler["success_rate"] == 1
    assert scheduler["mean_delay_s"] < 0.7 * reservation["mean_delay_s"]


def test_episode_repeats_regardless_of_other_worlds():
    overrides = ALL_SCHEDULER | {"scenario.demand_vph": 10_800, "scenario.time.arrivals_s": 15}
    overrides |= {"agents.driver_settings.scheduler.search_steps": 3}
    alone = run_validation_episodes([1], overrides)[0]
    in_batch = run_validation_episodes([0, 1, 2], overrides)[1]
    assert alone.delay_s.sum() > 10
    np.testing.assert_array_equal(alone.finished_s, in_batch.finished_s)


def test_zero_search_steps_equal_reservation():
    overrides = {"scenario.demand_vph": 7200, "scenario.time.arrivals_s": 30}
    no_search = ALL_SCHEDULER | {"agents.driver_settings.scheduler.search_steps": 0}
    scheduler, reservation = (
        run_validation_episodes([0], overrides | population)[0]
        for population in (no_search, {"agents.population": {"reservation": 1}})
    )
    np.testing.assert_array_equal(scheduler.finished_s, reservation.finished_s)


@pytest.mark.parametrize("seed", range(10, 16))
def test_random_scenario_has_no_collisions_or_timeouts(seed):
    overrides = ALL_SCHEDULER | {"agents.driver_settings.scheduler.search_steps": 10}
    overrides |= {"scenario": sample_scenario(seed)}
    assert set(simulate_outcomes(overrides, apply_full_throttle)) == {Status.SUCCESS}
