"""The stand-in's two TCP listeners: one for RPC calls, and one for sensor and world streams."""

import os
import socket
import struct
import threading
import time
from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import replace
from importlib.metadata import version

import msgpack

from tests.carla_stand_in import protocol
from tests.carla_stand_in.map_file import MapFile
from tests.carla_stand_in.protocol import VOID_RESULT, WORLD_STREAM_ID, pack_result, pack_token
from tests.carla_stand_in.world import SPECTATOR_ID, World

_ASYNCHRONOUS_STEP_S = 0.02
_SUBSCRIBER_TIMEOUT_S = 1.0
_BLUEPRINT_IDS = ("vehicle.lincoln.mkz_2020", "vehicle.audi.tt", "sensor.other.collision")
_CLIENT_VERSION = version("carla")
_IS_VERSION_0_9_15 = _CLIENT_VERSION == "0.9.15"  # Its wire format differs from that of 0.9.16.


def _start_listener(port, serve_connection):
    """Serve each connection to loopback `port` in a thread of its own. Return the bound port."""
    listener = socket.create_server(("127.0.0.1", port), backlog=256)

    def accept_connections():
        while True:
            connection, _ = listener.accept()
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            threading.Thread(target=serve_connection, args=(connection,), daemon=True).start()

    threading.Thread(target=accept_connections, daemon=True).start()
    return listener.getsockname()[1]


class StandInServer:
    """The method `handle_NAME` implements CARLA's RPC method `NAME`."""

    def __init__(self, port, stream_port, map_path):
        self._lock = threading.Condition()  # Guards all state. Notified when a subscriber connects.
        self._subscribers = defaultdict(list)  # Connections by stream id.
        self._pending_stream_ids = set()  # Their token was requested, but no client has connected.
        self._blocking_call_counts = Counter()
        self._settings = protocol.DEFAULT_SETTINGS
        self._step_s = _ASYNCHRONOUS_STEP_S
        self._additional_width_m = 0.0
        self._map_file = MapFile(map_path)
        with self._lock:
            self.stream_port = _start_listener(stream_port, self._serve_stream)
            self._world = World(self.stream_port)
            self.port = _start_listener(port, self._serve_rpc)

    def run_forever(self):
        """Step the world in real time whenever it is in asynchronous mode."""
        while True:
            time.sleep(_ASYNCHRONOUS_STEP_S)
            with self._lock:
                is_synchronous = self._settings[0]
                if not is_synchronous:
                    self._step_world()

    def _serve_rpc(self, connection):
        unpacker = msgpack.Unpacker()
        with connection, suppress(ConnectionError):
            while data := connection.recv(1 << 20):
                unpacker.feed(data)
                for _, message_id, method, ((no_wait,), *arguments) in unpacker:
                    with self._lock:
                        self._blocking_call_counts[method] += not no_wait
                        if handler := getattr(self, f"handle_{method}", None):
                            error, result = None, handler(*arguments)
                        else:
                            error, result = f"unknown method {method}", None
                    if not no_wait:
                        connection.sendall(msgpack.packb([1, message_id, error, result]))

    def _serve_stream(self, connection):
        with connection, suppress(ConnectionError, struct.error):
            (stream_id,) = struct.unpack("<I", connection.recv(4, socket.MSG_WAITALL))
            with self._lock:
                self._subscribers[stream_id].append(connection)
                self._pending_stream_ids.discard(stream_id)
                self._lock.notify_all()
                if stream_id == WORLD_STREAM_ID:
                    self._publish_world_state()
            with suppress(ConnectionError):
                connection.recv(1)  # The client unsubscribes by closing the connection.
            with self._lock:
                self._subscribers[stream_id].remove(connection)

    def _publish_message(self, stream_id, message):
        for connection in self._subscribers[stream_id]:
            with suppress(OSError):  # The subscriber has just disconnected.
                connection.sendall(message)

    def _publish_world_state(self):
        message = protocol.pack_world_state(self._world, self._step_s, _IS_VERSION_0_9_15)
        self._publish_message(WORLD_STREAM_ID, message)

    def _step_world(self):
        if self._world.faults.wait_for_subscribers:
            self._lock.wait_for(lambda: not self._pending_stream_ids, _SUBSCRIBER_TIMEOUT_S)
        self._pending_stream_ids.clear()
        optional_step_s = self._settings[2]  # [False] or [True, value]
        self._step_s = optional_step_s[1] if optional_step_s[0] else _ASYNCHRONOUS_STEP_S
        for sensor_id, message in self._world.step(self._step_s):
            if latency_s := self._world.faults.collision_latency_s:
                threading.Timer(latency_s, self._publish_message, (sensor_id, message)).start()
            else:
                self._publish_message(sensor_id, message)
        self._publish_world_state()

    def handle_tick_cue(self):
        faults = self._world.faults
        if faults.exit_after_ticks == 1:
            os._exit(1)
        faults.exit_after_ticks = max(faults.exit_after_ticks - 1, 0)
        self._step_world()
        return pack_result(self._world.frame)

    def handle_version(self):
        return pack_result(self._world.faults.version or _CLIENT_VERSION)

    def handle_get_episode_info(self):
        token = pack_token(WORLD_STREAM_ID, self.stream_port)
        return pack_result([self._world.episode_id, [token]])

    def handle_get_sensor_token(self, stream_id):
        self._pending_stream_ids.add(stream_id)
        return pack_result([pack_token(stream_id, self.stream_port)])

    def handle_get_episode_settings(self):
        return pack_result(self._settings)

    def handle_set_episode_settings(self, settings):
        self._settings = settings
        return pack_result(self._world.frame)

    def handle_get_required_files(self, _directory):
        return pack_result([])

    def handle_query_lights_state(self, _client_label):
        return pack_result([])

    def handle_copy_opendrive_to_file(self, opendrive, mesh_parameters):
        _, _, wall_height, self._additional_width_m, *_ = mesh_parameters
        assert wall_height == 0, f"wall_height is {wall_height}, so walls would block the lanes"
        # A real server decodes each byte as one character, which corrupts non-ASCII text.
        self._map_file.write_text(opendrive.encode().decode("latin-1"))
        return VOID_RESULT

    def handle_load_new_episode(self, _map_name, reset_settings, _layers):
        if self._world.faults.stalled_load_count:
            self._world.faults.stalled_load_count -= 1
            self._map_file.wait_until_replaced()
        self._world.load_map(self._map_file.read_text(), self._additional_width_m)
        if reset_settings:
            self._settings = protocol.DEFAULT_SETTINGS
        return VOID_RESULT

    def handle_get_map_info(self):
        return pack_result(["Carla/Maps/OpenDriveMap", []])

    def handle_get_map_data(self):
        """As in CARLA, this reads the file again; it does not return the loaded text."""
        return pack_result(self._map_file.read_text())

    def handle_get_actor_definitions(self):
        blueprints = [
            protocol.pack_blueprint(uid, blueprint_id, _IS_VERSION_0_9_15)
            for uid, blueprint_id in enumerate(_BLUEPRINT_IDS, start=1)
        ]
        return pack_result(blueprints)

    def handle_get_actors_by_id(self, actor_ids):
        actors = self._world.actors
        existing_ids = [actor_id for actor_id in actor_ids if actor_id in actors]
        return pack_result([actors[actor_id].to_message() for actor_id in existing_ids])

    def handle_get_spectator(self):
        return pack_result(self._world.actors[SPECTATOR_ID].to_message())

    def handle_set_actor_transform(self, _actor_id, transform):
        """The backend calls this only for the spectator, and moves vehicles in batches."""
        self._world.spectator_transform = transform
        return VOID_RESULT

    def handle_get_actor_bounding_box(self, actor_id):
        return pack_result(self._world.actors[actor_id].get_bounding_box())

    def handle_get_physics_control(self, actor_id):
        parameters = self._world.actors[actor_id].vehicle.parameters
        return pack_result(protocol.pack_physics_control(parameters))

    def handle_apply_batch(self, commands, _do_tick):
        return [self._world.execute_command(command) for command in commands]

    def handle_configure_world(self, vehicle_fields, fault_fields):
        """Update the `VehicleParameters` of later spawns, and the `Faults`. Not a CARLA method."""
        world = self._world
        world.vehicle_parameters = replace(world.vehicle_parameters, **vehicle_fields)
        world.faults = replace(world.faults, **fault_fields)

    def handle_get_state(self):
        """Return the state that tests assert on. Not a CARLA method."""
        world = self._world
        return {
            "settings": self._settings,
            "actor_count": len(world.actors) - 1,  # Excludes the spectator.
            "spawned": world.last_actor_id - SPECTATOR_ID,  # Includes destroyed actors.
            "gears": [actor.vehicle.drivetrain.gear for actor in world.get_vehicle_actors()],
            "spectator_transform": world.spectator_transform,
            "blocking_call_counts": self._blocking_call_counts,
            "sensor_socket_count": sum(
                len(connections)
                for stream_id, connections in self._subscribers.items()
                if stream_id != WORLD_STREAM_ID
            ),
        }
