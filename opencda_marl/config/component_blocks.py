"""The settings blocks of observation models, action filters and rule-based drivers.

A profile has a block for each registered component with settings, and a run stores all of them,
because an evaluation may select another component. Only the selected components' blocks affect
a result.
"""

from collections.abc import Mapping
from operator import attrgetter
from typing import Any, NamedTuple

from opencda_marl.api.drivers import DRIVERS
from opencda_marl.api.filters import ACTION_FILTERS
from opencda_marl.api.observations import OBSERVATIONS
from opencda_marl.api.registry import Registry
from sim_bridge.settings import Settings


class ComponentKind(NamedTuple):
    registry: Registry[Any]  # Each entry has the attribute `settings`, a class or None.
    selector_key: str  # Its value is a name, or a mapping from names to shares.
    blocks_key: str  # The block of a component is `<blocks_key>.<name>`.

    def get_settings(self, profile: Settings, name: str) -> Settings | None:
        """Return the block of component `name`, or None if it has no settings class."""
        if self.registry[name].settings is None:
            return None
        block: Settings | None = attrgetter(f"{self.blocks_key}.{name}")(profile)
        return block

    def list_selected_names(self, profile: Settings) -> list[str]:
        """Return the names of the registered components that `profile` uses."""
        selection = attrgetter(self.selector_key)(profile)
        return [name for name in self.registry if _is_name_selected(name, selection)]


OBSERVATION_KIND = ComponentKind(OBSERVATIONS, "MARL.observation", "MARL.observation_settings")
FILTER_KIND = ComponentKind(ACTION_FILTERS, "agents.action_filter", "agents.action_filter_settings")
DRIVER_KIND = ComponentKind(DRIVERS, "agents.population", "agents.driver_settings")
COMPONENT_KINDS = (OBSERVATION_KIND, FILTER_KIND, DRIVER_KIND)


def get_selector_key(key: str) -> str | None:
    """Return the key that selects the block of `key`, or None if `key` is in no such block."""
    for kind in COMPONENT_KINDS:
        if key.startswith(f"{kind.blocks_key}."):
            return kind.selector_key
    return None


def is_in_unselected_block(key: str, selections: Mapping[str, Any]) -> bool:
    """Return whether `key` is in an unused component's block. `selections` is by selector key."""
    selector_key = get_selector_key(key)
    if selector_key is None:
        return False
    return not _is_name_selected(key.split(".")[2], selections[selector_key])


def get_selections(profile: Settings) -> dict[str, Any]:
    """Return the value of each selector key in `profile`."""
    return {kind.selector_key: attrgetter(kind.selector_key)(profile) for kind in COMPONENT_KINDS}


def _is_name_selected(name: str, selection: str | Mapping[str, float]) -> bool:
    return name == selection if isinstance(selection, str) else bool(selection.get(name))
