"""Starts a stand-in and controls it from a test."""

import socket
import subprocess
import sys
from pathlib import Path

import msgpack

from tests.carla_stand_in.protocol import DEFAULT_SETTINGS

_PROJECT_ROOT = Path(__file__).parents[2]
_RPC_TIMEOUT_S = 20


class StandInProcess:
    """A stand-in in a subprocess. A thread would deadlock: the client holds the GIL as it waits."""

    def __init__(self, map_path=None):
        self._options = [f"--map-file={map_path}"] if map_path else []
        self._port = self._stream_port = 0
        self._start_process()

    def restart_process(self):
        """Replace the server with a new one on the same ports."""
        self.close()
        self._start_process()

    def close(self):
        self.process.kill()
        self.process.communicate()

    def call_rpc(self, method, *arguments):
        """Call `method` as a separate client, and return the result as it is on the wire."""
        with socket.create_connection(("127.0.0.1", self._port), _RPC_TIMEOUT_S) as connection:
            connection.sendall(msgpack.packb([0, 0, method, [[False], *arguments]]))
            *_, result = next(msgpack.Unpacker(connection.makefile("rb", 0)))
        return result

    def set_vehicle_parameters(self, **fields):
        """Set fields of `physics.VehicleParameters` for the vehicles that are spawned later."""
        self.call_rpc("configure_world", fields, {})

    def set_faults(self, **fields):
        """Set fields of `world.Faults`."""
        self.call_rpc("configure_world", {}, fields)

    def get_state(self):
        """Return the dictionary of `StandInServer.handle_get_state`."""
        return self.call_rpc("get_state")

    def assert_cleaned_up(self):
        """Assert that the server has its default settings and no spawned actors."""
        state = self.get_state()
        assert state["settings"] == DEFAULT_SETTINGS, state
        assert state["actor_count"] == 0, state

    def _start_process(self):
        ports = f"--port={self._port}", f"--stream-port={self._stream_port}"
        command = [sys.executable, "-m", __package__, *ports, *self._options]
        self.process = subprocess.Popen(
            command, cwd=_PROJECT_ROOT, stdout=subprocess.PIPE, text=True
        )
        self.address, stream_port = self.process.stdout.readline().split()
        self._port = int(self.address.split(":")[1])
        self._stream_port = int(stream_port)
