"""Rejected spawns, batched calls, and recovery from a server restart."""

import threading
import time

import pytest

from sim_bridge.errors import RunError
from sim_bridge.vehicles import LEARNING, SIMULATOR, Status
from tests.sim_bridge.backends.helpers import (
    SHORT_TIMEOUT,
    STRAIGHT_PATH,
    STRAIGHT_TRIP,
    open_on_stand_in,
)
from tests.support import make_vehicles, run_trips

PATHS_PER_ARM = 9
STEPS_PER_DECISION = 8


def test_rejected_spawn_is_retried_and_counts_as_delay(stand_in):
    with open_on_stand_in(stand_in) as simulation:
        baseline = run_trips(simulation, STRAIGHT_TRIP)
        stand_in.set_faults(rejected_spawn_count=3)
        delayed = run_trips(simulation, STRAIGHT_TRIP)
    assert delayed.events["refused_spawns"] == 3
    assert delayed.entered_s[0] == 1.2
    assert delayed.delay_s[0] == pytest.approx(baseline.delay_s[0] + 1.2)


def test_too_many_consecutive_rejected_spawns_raise_run_error(stand_in):
    trips = [(0.0, "north", "south", lane, lane) for lane in range(3)]
    trips.append((0.8, "west", "east", 1, 1))
    with open_on_stand_in(stand_in) as simulation:
        stand_in.set_faults(rejected_spawn_count=10_000)
        with pytest.raises(RunError, match="consecutive spawns: Spawn failed"):
            run_trips(simulation, *trips)


def test_step_makes_two_blocking_calls_for_any_vehicle_count(stand_in):
    def get_total_call_count():
        call_counts = stand_in.get_state()["blocking_call_counts"]
        return sum(call_counts.values()) - call_counts["get_state"]

    def count_calls_in_decision(backend, vehicle_count):
        # The vehicles queue 8 m apart, on the four arms in turn.
        states = [
            (STRAIGHT_PATH + PATHS_PER_ARM * (index % 4), 6.0 + 8 * (index // 4), 5.0)
            for index in range(vehicle_count)
        ]
        vehicles = make_vehicles(*states)
        backend.reset(1)
        assert backend.add_vehicles(vehicles).all()
        initial_count = get_total_call_count()
        backend.simulate_decision(vehicles, vehicles["speed_mps"])
        return get_total_call_count() - initial_count

    with open_on_stand_in(stand_in) as simulation:
        assert count_calls_in_decision(simulation.backend, 1) == 2 * STEPS_PER_DECISION
        assert count_calls_in_decision(simulation.backend, 30) == 2 * STEPS_PER_DECISION


@pytest.mark.parametrize("backend_name", ["carla", "cosim"])
def test_episode_continues_after_server_restart(stand_in, backend_name):
    def restart_after_exit():
        stand_in.process.wait()
        time.sleep(1.5)
        stand_in.restart_process()

    trips = STRAIGHT_TRIP, (0.0, "south", "east", 0, 0), (9.6, "east", "west", 1, 1)
    controllers = [LEARNING, SIMULATOR if backend_name == "cosim" else LEARNING, LEARNING]
    with open_on_stand_in(stand_in, SHORT_TIMEOUT, backend_name) as simulation:
        baseline = run_trips(simulation, *trips, controllers=controllers)
        stand_in.set_faults(exit_after_ticks=140)
        restart_thread = threading.Thread(target=restart_after_exit)
        restart_thread.start()
        restarted = run_trips(simulation, *trips, controllers=controllers)
        restart_thread.join()
    assert baseline.events["server_restarts"] == 0
    assert restarted.events["server_restarts"] == 1
    assert (restarted.outcome == Status.SUCCESS).all()
    assert restarted.finished_s == pytest.approx(baseline.finished_s, abs=0.2)
    stand_in.assert_cleaned_up()
