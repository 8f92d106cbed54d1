"""The registry of simulator backends, which `--backend` selects from."""

from dataclasses import dataclass

from opencda_marl.api.registry import Registry


@dataclass(frozen=True)
class BackendEntry:
    implementation: object
    uses_carla: bool = False  # If true, each worker has one CARLA server and one world.
    has_sumo_drivers: bool = True  # Whether `agents.population` may contain `sumo`.


BACKENDS = Registry[BackendEntry](
    "backend",
    {
        "sumo": BackendEntry("sim_bridge.backends.sumo.backend:SumoBackend"),
        "carla": BackendEntry(
            "sim_bridge.backends.carla.backend:CarlaBackend",
            uses_carla=True,
            has_sumo_drivers=False,
        ),
        "cosim": BackendEntry("sim_bridge.backends.carla.cosim:CosimBackend", uses_carla=True),
    },
)
