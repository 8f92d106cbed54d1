"""The registry of action filters, which `agents.action_filter` selects from."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from opencda_marl.api.registry import Registry
from sim_bridge.filters.shield_settings import ShieldSettings
from sim_bridge.settings import Settings


@dataclass(frozen=True)
class ActionFilterEntry:
    implementation: object  # A subclass of `sim_bridge.filters.base.ActionFilter`.
    settings: type[Settings] | None = None  # The block `agents.action_filter_settings.<name>`.
    allows_sumo_drivers: bool = True  # False if the filter must command every vehicle.
    # The default of `training.reward_shaping` under this filter, with the standard rewards.
    reward_shaping: Mapping[str, float] = field(default_factory=dict)


ACTION_FILTERS = Registry[ActionFilterEntry](
    "action filter",
    {
        "none": ActionFilterEntry(None),
        "shield": ActionFilterEntry(
            "sim_bridge.filters.shield:Shield",
            ShieldSettings,
            allows_sumo_drivers=False,
            # With collisions prevented, nothing else teaches a policy to yield early. The time
            # loss keeps it from yielding more than it must.
            reward_shaping={"collision_course": -100.0, "time_loss": -60.0},
        ),
    },
)
