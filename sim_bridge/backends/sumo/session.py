"""Starts, reloads and stops one SUMO simulation."""

import os
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, redirect_stdout, suppress
from pathlib import Path
from typing import Any

from sim_bridge.errors import InputError, RunError
from sim_bridge.roads.netconvert import get_sumo_executable

_SUMO_OPTIONS = {
    "--step-method.ballistic": "true",
    # With teleports, a vehicle that stands still for long enough would arrive.
    "--time-to-teleport": "-1",
    # SUMO misses some collisions, so the bridge detects them with its rectangle overlap test.
    "--collision.action": "none",
    "--random": "false",
    "--no-step-log": "true",
    "--no-warnings": "true",
    "--xml-validation": "never",
}
_GUI_OPTIONS = {
    "--start": "true",
    "--quit-on-end": "true",
    "--delay": "333",  # Milliseconds per simulated second.
    "--window-size": "1000,900",
}
_GROUP_COLOURS = ((230, 159, 0), (86, 180, 233), (0, 158, 115), (204, 121, 167))
_CONNECT_TIMEOUT_S = 30.0
_CONNECT_INTERVAL_S = 0.05
# Serialises access to libsumo's single simulation and the choice of a free port among threads.
# Reentrant, because garbage collection may close one session while the same thread loads another.
_LIFECYCLE_LOCK = threading.RLock()


class SumoSession:
    """Runs SUMO in this process through libsumo, or else in a subprocess through a TraCI socket.

    The subprocess is used for `gui`, and when libsumo is already in use: it holds one simulation
    per process, and starting a second would silently replace the first.
    """

    def __init__(self, gui: bool) -> None:
        if gui and sys.platform == "linux" and not os.environ.get("DISPLAY"):
            raise InputError("--gui needs a display for sumo-gui, and DISPLAY is not set")
        self.sumo: Any = None  # The libsumo module or a TraCI connection, once loaded.
        self._gui = gui
        self._process: subprocess.Popen[bytes] | None = None
        self._error_types: tuple[type[Exception], ...] = ()

    def load_network(
        self, network_file: Path, step_s: float, additional_file: Path | None = None
    ) -> None:
        """Start an empty simulation of `network_file`, and start SUMO if it is not running."""
        options = {"--net-file": str(network_file), "--step-length": str(step_s), **_SUMO_OPTIONS}
        if additional_file:
            options["--additional-files"] = str(additional_file)
        if self._gui:
            options |= _GUI_OPTIONS
        arguments = [argument for option in options.items() for argument in option]
        with _LIFECYCLE_LOCK, self.use_traci() as sumo:
            if sumo is not None:
                sumo.load(arguments)
            elif self._gui or _import_libsumo().isLoaded():
                self._start_subprocess(arguments)
            else:
                self._start_libsumo(arguments)

    @contextmanager
    def use_traci(self) -> Iterator[Any]:
        """Yield the TraCI API, and convert its exceptions, which are unpicklable, to RunError."""
        try:
            yield self.sumo
        except self._error_types as error:
            raise RunError(f"{'sumo-gui' if self._gui else 'SUMO'} stopped: {error}") from None

    def set_group_colour(self, sumo_id: str, group: int) -> None:
        """Colour a vehicle by its preference group in sumo-gui. Without a GUI, do nothing."""
        if self._gui:
            self.sumo.vehicle.setColor(sumo_id, _GROUP_COLOURS[group % len(_GROUP_COLOURS)])

    def close(self) -> None:
        if self.sumo is not None:
            # The connection is already broken if the user has closed the sumo-gui window.
            with _LIFECYCLE_LOCK, suppress(*self._error_types):
                if self._process is None:
                    self.sumo.close()
                else:
                    self.sumo.close(wait=False)
        if self._process is not None:
            self._process.kill()
            self._process.wait()
        self.sumo = self._process = None

    def _start_libsumo(self, arguments: list[str]) -> None:
        libsumo = _import_libsumo()
        self._error_types = (libsumo.TraCIException, libsumo.FatalTraCIError)
        libsumo.start(["sumo", *arguments])
        self.sumo = libsumo

    def _start_subprocess(self, arguments: list[str]) -> None:
        import traci

        self._error_types = (traci.TraCIException, traci.FatalTraCIError, ConnectionError)
        port = traci.getFreeSocketPort()
        executable = get_sumo_executable("sumo-gui" if self._gui else "sumo")
        command = [executable, *arguments, "--remote-port", str(port)]
        # A new session keeps the terminal's SIGINT from SUMO, so that `close` decides when it ends.
        self._process = subprocess.Popen(command, stdout=subprocess.DEVNULL, start_new_session=True)
        deadline = time.monotonic() + _CONNECT_TIMEOUT_S
        while self.sumo is None:
            try:
                # traci's built-in retries print to stdout, which all threads of the process share.
                self.sumo = traci.connect(port, numRetries=0, host="127.0.0.1", proc=self._process)
            except traci.FatalTraCIError:
                if time.monotonic() > deadline:
                    raise ConnectionError(
                        f"no TraCI connection on port {port} within {_CONNECT_TIMEOUT_S:g} s"
                    ) from None
                time.sleep(_CONNECT_INTERVAL_S)


def _import_libsumo() -> Any:
    # libsumo prints import warnings to stdout. A redirection would affect every other thread.
    is_single_threaded = threading.active_count() == 1
    try:
        with redirect_stdout(sys.stderr) if is_single_threaded else nullcontext():
            import libsumo
    except ImportError as error:
        raise RunError(
            f"libsumo cannot be loaded: {error}. On Debian or Ubuntu it needs the packages "
            f"libgl1 libx11-6 libxext6 libxrender1 libatomic1"
        ) from None
    return libsumo
