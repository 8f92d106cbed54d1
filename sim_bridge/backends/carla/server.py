"""The connection to one CARLA server: compatibility checks, map loading, ticks and cleanup."""

import logging
import re
import secrets
import time
from typing import Any

from sim_bridge.backends.carla.client import import_carla
from sim_bridge.backends.carla.opendrive import has_same_roads
from sim_bridge.backends.carla.settings import CarlaSettings, split_address
from sim_bridge.errors import InputError, RunError

ROLE_NAME = "pcma-traffic"  # The `role_name` attribute of every actor that this package spawns.

_SUPPORTED_VERSIONS = ("0.9.15", "0.9.16")
_SUBSTEP_S = 0.01
_MAX_SUBSTEP_COUNT = 10
# Ticks after a map load, while the server builds the road's collision mesh in the background.
_WARM_UP_TICK_COUNT = 20
_MAX_LOAD_ATTEMPTS = 4
_MAX_LOAD_BACKOFF_MS = 1000
_MAP_PARSE_ERROR = "failed to generate map"
_CLIENT_THREAD_COUNT = 2
_CLEANUP_TIMEOUT_S = 5.0

logger = logging.getLogger(__name__)


class ServerConnection:
    """Exclusive use of a CARLA server in synchronous mode, from `open_world` until `close`.

    CARLA's client reports every failure, including a dead server, as a plain RuntimeError.
    """

    def __init__(self, address: str, settings: CarlaSettings, opendrive: str, render: bool) -> None:
        self.address = address
        self.server_version = ""  # Empty until the server has responded.
        self.world: Any = None
        self._carla = import_carla()
        self._settings = settings
        self._opendrive = opendrive
        self._render = render
        self._client: Any = None
        self._world_id: int | None = None  # The server assigns a new one at every map load.
        self._original_world_settings: Any = None  # Restored by `close`.
        self._last_frame: int | None = None
        self._new_actor_ids: list[int] = []  # Spawned since the last tick.

    def open_world(self, take_over: bool) -> None:
        """Connect, load the map and enable synchronous mode. Call it again after a server failure.

        Raise InputError if another client appears to be using the server, unless `take_over`.
        """
        world = self._connect_client(self._settings.timeout_s)
        if world.id != self._world_id:
            # If the check raises, `close` must not modify the other client's world.
            self._original_world_settings = None
            if not take_over:
                self._check_server_unused(world)
            self._original_world_settings = self._get_settings_to_restore(world)
        self._world_id = world.id
        self._client.set_timeout(self._settings.load_timeout_s)
        self._load_map()
        self._enable_synchronous_mode()
        for _ in range(_WARM_UP_TICK_COUNT):
            self._last_frame = self.world.tick()
        self._client.set_timeout(self._settings.timeout_s)

    def apply_batch(self, commands: list[Any]) -> list[Any]:
        """Execute `commands` in one blocking call, and return one response for each."""
        # The `do_tick` option of `apply_batch_sync` can deadlock when sensors are in use.
        return self._client.apply_batch_sync(commands) if commands else []

    def spawn_actors(self, spawn_commands: list[Any]) -> list[Any]:
        """Execute `spawn_commands` in one batch, and return one response for each."""
        responses = self.apply_batch(spawn_commands)
        self._new_actor_ids += [response.actor_id for response in responses if not response.error]
        return responses

    def destroy_actors(self, actor_ids: list[int]) -> None:
        self.apply_batch([self._carla.command.DestroyActor(actor_id) for actor_id in actor_ids])

    def step_world(self) -> Any:
        """Tick the server and return the snapshot. Raise RunError if another client interferes."""
        self.world.tick()
        snapshot = self.world.get_snapshot()
        new_actor_ids, self._new_actor_ids = self._new_actor_ids, []
        if snapshot.id != self._world_id:
            self.destroy_actors(new_actor_ids)  # They may be in the other client's world.
            raise RunError(f"another client has loaded a world on the server at {self.address}")
        if snapshot.frame - 1 != self._last_frame:
            raise RunError(f"another client is advancing the CARLA server at {self.address}")
        self._last_frame = snapshot.frame
        return snapshot

    def close(self) -> None:
        """Destroy the spawned actors and restore the settings, unless the world was replaced."""
        world_settings, self._original_world_settings = self._original_world_settings, None
        try:
            if world_settings is not None:
                self._restore_server(world_settings)
        except RuntimeError as error:
            logger.warning(
                "Cleanup of the CARLA server at %s failed (%s). If it is still running, it remains "
                "in synchronous mode, and the next command needs --take-over",
                self.address,
                error,
            )
        self._client = self.world = None

    def _connect_client(self, timeout_s: float) -> Any:
        """Return the server's world through a new client: an existing one never reconnects."""
        self.world = None
        self._client = self._carla.Client(*split_address(self.address), _CLIENT_THREAD_COUNT)
        self._client.set_timeout(timeout_s)
        # Any other call to a server of another version aborts this process.
        self._check_versions(self._client.get_client_version(), self._client.get_server_version())
        self.world = self._client.get_world()
        return self.world

    def _check_versions(self, client_version: str, server_version: str) -> None:
        """Raise InputError unless the release numbers are equal and supported.

        A build from source reports either a release number with a suffix, or a commit hash. A hash
        cannot be compared, so it only causes a warning.
        """
        versions = client_version, server_version
        matches = [re.match(r"\d+\.\d+\.\d+", version) for version in versions]
        releases = {match[0] for match in matches if match}
        if len(releases) > 1 or not releases.issubset(_SUPPORTED_VERSIONS):
            raise InputError(
                f"the CARLA server at {self.address} is version {server_version} and the installed "
                f"client is {client_version}; they must be the same, and one of "
                f"{', '.join(_SUPPORTED_VERSIONS)}"
            )
        if not all(matches) and server_version not in (client_version, self.server_version):
            logger.warning(
                "The CARLA server at %s is version %s and the client is %s. A commit hash cannot "
                "be checked for compatibility; if the client aborts, install the client that was "
                "built with the server",
                self.address,
                server_version,
                client_version,
            )
        self.server_version = server_version

    def _check_server_unused(self, world: Any) -> None:
        if world.get_settings().synchronous_mode:
            reason = "is already in synchronous mode"
        elif vehicle_count := len(world.get_actors().filter("vehicle.*")):
            reason = f"already has {vehicle_count} vehicle(s)"
        else:
            return
        raise InputError(
            f"the CARLA server at {self.address} {reason}, so another client may be using it; "
            f"add --take-over to use it anyway and replace its world"
        )

    def _get_settings_to_restore(self, world: Any) -> Any:
        """Return the current settings of `world`, or asynchronous ones if a killed run set them.

        Restoring a killed run's synchronous mode would leave the server waiting for a tick.
        """
        world_settings = world.get_settings()
        matches_run_settings = (
            world_settings.no_rendering_mode
            and world_settings.fixed_delta_seconds == self._settings.step_s
        )
        if world_settings.synchronous_mode and (matches_run_settings or _find_role_actors(world)):
            world_settings.synchronous_mode = False
            world_settings.no_rendering_mode = False
            world_settings.fixed_delta_seconds = None
        return world_settings

    def _load_map(self) -> None:
        """Load the OpenDRIVE map, and retry if the server loaded a different one.

        All servers of one installation share a map file, so they can overwrite each other's map.
        """
        mesh_parameters = self._carla.OpendriveGenerationParameters(
            vertex_distance=1.0,
            wall_height=0.0,  # Each direction is a separate road, so walls would block the lanes.
            additional_width=2.0,
            enable_pedestrian_navigation=False,
        )
        for attempt in range(_MAX_LOAD_ATTEMPTS):
            # The backoff is random, so that two clients do not keep overwriting each other's map.
            time.sleep(attempt * secrets.randbelow(_MAX_LOAD_BACKOFF_MS) / 1000)
            self.world = self._client.generate_opendrive_world(self._opendrive, mesh_parameters)
            self._world_id = self.world.id
            if self._is_requested_map_loaded():
                return
            logger.warning(
                "The CARLA server at %s loaded a different map from the one sent", self.address
            )
        raise RunError(
            f"the CARLA server at {self.address} loaded a different map from the one sent, "
            f"{_MAX_LOAD_ATTEMPTS} times. Servers of one installation share OpenDriveMap.xodr: "
            f"start runs on different networks one at a time, or install CARLA once per server"
        )

    def _is_requested_map_loaded(self) -> bool:
        try:
            return has_same_roads(self._opendrive, self.world.get_map().to_opendrive())
        except RuntimeError as error:
            if _MAP_PARSE_ERROR not in str(error):
                raise
            return False  # Another server is still writing the file.

    def _enable_synchronous_mode(self) -> None:
        world_settings = self.world.get_settings()
        world_settings.synchronous_mode = True
        world_settings.fixed_delta_seconds = self._settings.step_s
        world_settings.no_rendering_mode = not self._render
        world_settings.substepping = True
        world_settings.max_substep_delta_time = _SUBSTEP_S
        world_settings.max_substeps = _MAX_SUBSTEP_COUNT
        self.world.apply_settings(world_settings)

    def _restore_server(self, world_settings: Any) -> None:
        # The previous client may be disconnected, or may hold a world that has been replaced.
        world = self._connect_client(min(self._settings.timeout_s, _CLEANUP_TIMEOUT_S))
        if world.id != self._world_id:
            return
        if world.get_settings().synchronous_mode:
            world.tick()
            # Search by role: an interrupt between a spawn and its response loses the actor's id.
            self.destroy_actors(_find_role_actors(world))
            world.tick()
        world.apply_settings(world_settings)


def _find_role_actors(world: Any) -> list[int]:
    """Return the ids of the actors whose `role_name` is `ROLE_NAME`."""
    actors = world.get_actors()
    return [actor.id for actor in actors if actor.attributes.get("role_name") == ROLE_NAME]
