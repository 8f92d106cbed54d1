"""Traffic under the signal controls, in real SUMO."""

from itertools import groupby

import libsumo
import numpy as np
import pytest

from sim_bridge.simulation.bridge import Bridge
from sim_bridge.traffic.schedule import Stream
from sim_bridge.vehicles import LEARNING, SIMULATOR, Status
from tests.signal_plans import CONTROLS
from tests.sim_bridge.drivers.baselines import evaluate_baseline
from tests.support import open_flagship_simulation, run_bridge, run_trips

SUMO_DRIVERS = {"agents.population": {"sumo": 1}, "seed": 100}
MAX_PRESSURE = SUMO_DRIVERS | {"scenario.control": "max_pressure_signal"}


def run_episodes(simulation, numbers):
    episodes = [simulation.traffic.generate_episode(Stream.VALIDATION, n) for n in numbers]
    return run_bridge(Bridge(simulation.task, simulation.backend, episodes))


def record_signal_states(monkeypatch):
    """Return a list to which each step of SUMO appends the state of world 0's signal."""
    states, original_step = [], libsumo.simulationStep

    def step_and_record(end_s=0.0):
        # The backend simulates a whole decision with one call while the roads are empty.
        for _ in range(max(round((end_s - libsumo.simulation.getTime()) / 0.1), 1)):
            original_step()
            states.append(libsumo.trafficlight.getRedYellowGreenState("0.signal"))

    monkeypatch.setattr(libsumo, "simulationStep", step_and_record)
    return states


@pytest.mark.parametrize("control", CONTROLS)
def test_protected_plan_has_no_collision_and_serves_the_demand(control):
    summary = evaluate_baseline(control, {"seed": 100})
    assert summary["overall"]["collision_rate"] == 0
    assert summary["overall"]["success_rate"] > 0.9


def test_permissive_plan_has_collisions_in_the_same_traffic():
    overrides = {"seed": 100, "scenario.signal.left_turns": "permissive"}
    assert evaluate_baseline("fixed_signal", overrides)["overall"]["collision_rate"] > 0


def test_max_pressure_holds_green_for_the_only_loaded_approach(monkeypatch):
    states = record_signal_states(monkeypatch)
    trips = [(4.0 * index, "west", "north", 2, 2) for index in range(20)]
    with open_flagship_simulation(MAX_PRESSURE) as simulation:
        record = run_trips(simulation, *trips)
    assert record.delay_s[0] > 2 > record.delay_s[5:].max()
    assert sum("y" in state for state, _ in groupby(states)) == 1


def test_max_pressure_serves_the_longer_queue_first():
    overrides = MAX_PRESSURE | {"scenario.signal.min_green_s": 12}
    single_trip = (0.0, "north", "east", 2, 2)  # Its stage is the next one in the cycle.
    queue_trips = [(2.0 * index, "west", "north", 2, 2) for index in range(4)]
    with open_flagship_simulation(overrides) as simulation:
        record = run_trips(simulation, single_trip, *queue_trips)
    assert record.finished_s[0] > record.finished_s[1:].max()
    assert (record.outcome == Status.SUCCESS).all()


@pytest.mark.parametrize("control", CONTROLS)
def test_signal_keeps_minimum_green_yellow_and_all_red(control, monkeypatch):
    states = record_signal_states(monkeypatch)
    signal = {"min_green_s": 7, "all_red_s": 2}
    overrides = SUMO_DRIVERS | {"scenario.control": control, "scenario.signal": signal}
    with open_flagship_simulation(overrides) as simulation:
        run_episodes(simulation, [0])
    # The last phase is cut off by the end of the episode.
    *phases, _ = [(state, round(0.1 * len(list(steps)), 1)) for state, steps in groupby(states)]
    assert len(phases) > 24
    assert all("G" in state and time_s >= 7 for state, time_s in phases[::3])
    assert all(set(state) == {"y", "r"} and time_s == 3.4 for state, time_s in phases[1::3])
    assert all(set(state) == {"r"} and time_s == 2 for state, time_s in phases[2::3])


@pytest.mark.parametrize("control", CONTROLS[1:])
def test_episode_does_not_depend_on_the_other_worlds(control):
    overrides = SUMO_DRIVERS | {"scenario.control": control, "scenario.time.arrivals_s": 40}
    overrides["scenario.mix"] = ["t_junction", "intersection"]
    with open_flagship_simulation(overrides) as simulation:
        together = run_episodes(simulation, range(4))
        for number in (2, 3):
            (alone,) = run_episodes(simulation, [number])
            assert np.array_equal(alone.finished_s, together[number].finished_s)
            assert (alone.outcome == Status.SUCCESS).mean() > 0.9


def test_only_sumo_drivers_leave_the_left_turn_lane_to_go_straight():
    trips = (0.0, "north", "south", 2, 2), (0.0, "south", "north", 2, 2)
    with open_flagship_simulation(
        SUMO_DRIVERS | {"scenario.control": "fixed_signal"}
    ) as simulation:
        record = run_trips(simulation, *trips, controllers=[SIMULATOR, LEARNING])
    assert (record.outcome == Status.SUCCESS).all()
    assert record.entry_lane[0] < 2 == record.entry_lane[1]
    assert record.delay_s[1] == 0
