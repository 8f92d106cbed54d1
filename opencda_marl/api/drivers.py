"""The registry of rule-based drivers for `agents.population`, and the path selection rules."""

from dataclasses import dataclass

from opencda_marl.api.registry import Registry
from sim_bridge.drivers.scheduler_settings import SchedulerSettings
from sim_bridge.settings import Settings


@dataclass(frozen=True)
class DriverEntry:
    # A `StatefulDriver` subclass, or a `sim_bridge.task.Driver` that is built as `cls(roads)`.
    implementation: object
    settings: type[Settings] | None = None  # The block `agents.driver_settings.<name>`.


class _DriverRegistry(Registry[DriverEntry]):
    def register(self, name: str, entry: object) -> None:
        """Register a `DriverEntry`, or the implementation of a driver without settings."""
        super().register(name, entry if isinstance(entry, DriverEntry) else DriverEntry(entry))


DRIVERS = _DriverRegistry(
    "driver",
    {
        "full_throttle": DriverEntry("sim_bridge.drivers.full_throttle:FullThrottle"),
        "random": DriverEntry("sim_bridge.drivers.random_actions:RandomActions"),
        "vanilla": DriverEntry("sim_bridge.drivers.vanilla:Vanilla"),
        "reservation": DriverEntry("sim_bridge.drivers.reservation:Reservation"),
        "scheduler": DriverEntry("sim_bridge.drivers.scheduler:Scheduler", SchedulerSettings),
    },
)

# Maps `agents.path_action` to the function that selects a vehicle's path. Under `learn_path`, that
# function gives only a default, which the policy's action replaces.
PATH_RULES = {
    "speed_only": None,
    "keep_current_path": "sim_bridge.drivers.path_rules:select_scheduled_path",
    "random_legal_path": "sim_bridge.drivers.path_rules:select_random_path",
    "rule_path": "sim_bridge.drivers.path_rules:select_least_crowded_path",
    "learn_path": "sim_bridge.drivers.path_rules:select_scheduled_path",
}
