"""The server connection: version and map checks, other clients, and cleanup."""

import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pytest

from sim_bridge.backends.carla import server as server_module
from sim_bridge.backends.carla.opendrive import has_same_roads, prepare_opendrive
from sim_bridge.backends.carla.server import ServerConnection
from sim_bridge.backends.carla.settings import CarlaSettings
from sim_bridge.errors import InputError, RunError
from sim_bridge.roads.netconvert import export_opendrive
from sim_bridge.vehicles import Status
from tests.carla_stand_in.process import StandInProcess
from tests.carla_stand_in.protocol import DEFAULT_SETTINGS, SPAWN_ACTOR
from tests.sim_bridge.backends.helpers import (
    CROSSING_TRIPS,
    SHORT_TIMEOUT,
    STRAIGHT_PATH,
    STRAIGHT_TRIP,
    open_on_stand_in,
    simulate_on_stand_in,
)
from tests.support import apply_full_throttle, make_vehicles

pytest.importorskip("carla")

# vertex_distance, max_road_length, wall_height and additional_width.
MESH_PARAMETERS = [1.0, 50.0, 0.0, 2.0]
TAKE_OVER = {"carla.take_over": True}


@pytest.fixture
def opendrive(roads):
    return prepare_opendrive(export_opendrive(roads.network_file))


def open_and_close_world(stand_in, opendrive):
    connection = ServerConnection(stand_in.address, CarlaSettings(), opendrive, render=False)
    with closing(connection):
        connection.open_world(take_over=False)
    return connection


def test_overwritten_map_is_reloaded_up_to_four_times(roads, opendrive, tmp_path, monkeypatch):
    monkeypatch.setattr(server_module, "_MAX_LOAD_BACKOFF_MS", 1)
    map_path = tmp_path / "OpenDriveMap.xodr"
    other_opendrive = prepare_opendrive(export_opendrive(roads.network_file, (30.0, 0.0)))
    map_path.write_text(other_opendrive)

    def overwrite_map(other_stand_in, contents):
        deadline = time.monotonic() + 60
        for content in contents:
            while map_path.read_text() != opendrive:
                assert time.monotonic() < deadline
                time.sleep(0.01)
            other_stand_in.call_rpc("copy_opendrive_to_file", content, MESH_PARAMETERS)

    with (
        closing(StandInProcess(map_path)) as stand_in,
        closing(StandInProcess(map_path)) as other_stand_in,
        ThreadPoolExecutor(1) as executor,
    ):
        stand_in.set_faults(stalled_load_count=5)
        # The empty string represents a file that is still being written.
        future = executor.submit(overwrite_map, other_stand_in, [other_opendrive] * 4 + [""])
        with pytest.raises(RunError, match="loaded a different map from the one sent, 4 times"):
            open_and_close_world(stand_in, opendrive)
        stand_in.assert_cleaned_up()
        open_and_close_world(stand_in, opendrive)
        future.result()
        assert stand_in.get_state()["blocking_call_counts"]["load_new_episode"] == 6
    assert map_path.read_text() == opendrive


def test_map_comparison_ignores_date_and_whitespace(opendrive):
    assert has_same_roads(opendrive, opendrive.replace('date="', 'date="1').replace("\n", "\r\n"))
    assert not has_same_roads(opendrive, opendrive.replace('a="3.5', 'a="3.6', 1))


def test_source_build_is_accepted_with_warning_and_loads_non_ascii_map(stand_in, opendrive, caplog):
    stand_in.set_faults(version="294096eb1-dirty")
    named_opendrive = opendrive.replace('<road name=""', '<road name="Hauptstraße"')
    assert named_opendrive != opendrive
    connection = open_and_close_world(stand_in, prepare_opendrive(named_opendrive))
    assert connection.server_version == "294096eb1-dirty"
    (warning,) = caplog.messages
    assert "is version 294096eb1-dirty and the client is 0.9.1" in warning


def test_backend_waits_for_delayed_road_mesh(stand_in):
    stand_in.set_faults(mesh_delay_s=1.0)
    with open_on_stand_in(stand_in) as simulation:
        assert simulation.backend.get_metadata()["length_m"] == 4.9
        assert stand_in.get_state()["actor_count"] == 0


@pytest.mark.parametrize(
    ("faults", "overrides", "error_type", "message"),
    [
        ({"version": "0.9.13"}, {}, InputError, "version 0.9.13 and the installed client is"),
        ({"version": "0.9.14-3-g294096eb1"}, {}, InputError, "they must be the same"),
        ({"no_road": True}, SHORT_TIMEOUT, RunError, "fell through the road"),
        ({"reject_sensors": True}, {}, RunError, "rejected a collision sensor"),
        ({}, {"carla.blueprint": "vehicle.audi"}, InputError, "matches are vehicle.audi.tt"),
    ],
)
def test_unusable_server_raises_and_is_cleaned_up(stand_in, faults, overrides, error_type, message):
    stand_in.set_faults(**faults)
    with pytest.raises(error_type, match=message):
        simulate_on_stand_in(stand_in, STRAIGHT_TRIP, overrides=overrides)
    stand_in.assert_cleaned_up()


def test_server_in_use_is_rejected_without_take_over(stand_in):
    # Description, transform, optional parent id and follow-up commands.
    spawn_fields = [1, "vehicle.audi.tt", []], [[0, 0, 1], [0, 0, 0]], [False], []
    stand_in.call_rpc("apply_batch", [[[SPAWN_ACTOR, spawn_fields]]], False)
    with pytest.raises(InputError, match=r"already has 1 vehicle.*--take-over"):
        simulate_on_stand_in(stand_in, STRAIGHT_TRIP)

    synchronous_settings = [True, *DEFAULT_SETTINGS[1:]]
    stand_in.call_rpc("set_episode_settings", synchronous_settings)
    with pytest.raises(InputError, match="already in synchronous mode"):
        simulate_on_stand_in(stand_in, STRAIGHT_TRIP)
    assert stand_in.get_state()["actor_count"] == 1

    record = simulate_on_stand_in(stand_in, STRAIGHT_TRIP, overrides=TAKE_OVER)
    assert record.outcome == Status.SUCCESS
    assert stand_in.get_state()["settings"] == synchronous_settings


def test_replaced_run_stops_without_modifying_the_new_world(stand_in):
    with open_on_stand_in(stand_in) as old_run, open_on_stand_in(stand_in, TAKE_OVER) as new_run:
        new_run.backend.reset(1)
        new_run.backend.add_vehicles(make_vehicles((STRAIGHT_PATH, 30.0, 0.0)))
        vehicles = make_vehicles((STRAIGHT_PATH, 6.0, 10.0))
        with pytest.raises(RunError, match="another client has loaded a world"):
            old_run.backend.add_vehicles(vehicles)
            old_run.backend.simulate_decision(vehicles, np.ones(1))
        old_run.backend.close()
        state = stand_in.get_state()
        synchronous_mode, *_ = state["settings"]
        assert synchronous_mode is True
        assert state["actor_count"] == 2  # The new run's vehicle and its sensor.
    stand_in.assert_cleaned_up()


def test_tick_from_another_client_raises_run_error(stand_in):
    def send_tick_and_accelerate(observation, time_s):
        stand_in.call_rpc("tick_cue")
        return apply_full_throttle(observation, time_s)

    with pytest.raises(RunError, match="another client is advancing"):
        simulate_on_stand_in(stand_in, STRAIGHT_TRIP, driver=send_tick_and_accelerate)


def test_interrupt_restores_original_settings_and_destroys_actors(stand_in):
    original_settings = [False, False, [True, 0.02], *DEFAULT_SETTINGS[3:]]
    stand_in.call_rpc("set_episode_settings", original_settings)

    def raise_interrupt_after_two_seconds(observation, time_s):
        if time_s > 2:
            state = stand_in.get_state()
            assert state["settings"][:3] == [True, True, [True, 0.05]]
            assert state["actor_count"] == 4
            raise KeyboardInterrupt
        return apply_full_throttle(observation, time_s)

    with pytest.raises(KeyboardInterrupt):
        simulate_on_stand_in(stand_in, *CROSSING_TRIPS, driver=raise_interrupt_after_two_seconds)
    state = stand_in.get_state()
    assert state["settings"] == original_settings
    assert state["actor_count"] == 0
    assert state["sensor_socket_count"] == 0


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGSTOP")
def test_server_that_recovers_after_reconnect_timeout_is_cleaned_up(stand_in):
    with open_on_stand_in(stand_in, SHORT_TIMEOUT | {"carla.reconnect_s": 0.1}) as simulation:
        vehicles = make_vehicles((STRAIGHT_PATH, 6.0, 10.0))
        simulation.backend.add_vehicles(vehicles)
        stand_in.process.send_signal(signal.SIGSTOP)
        with pytest.raises(RunError, match="did not recover"):
            simulation.backend.simulate_decision(vehicles, np.ones(1))
        stand_in.process.send_signal(signal.SIGCONT)
    stand_in.assert_cleaned_up()
