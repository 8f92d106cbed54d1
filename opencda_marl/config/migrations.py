"""Converts the settings that an earlier release stored. Stored files are never rewritten.

Stored settings list every key of their release. A key that is absent or unknown therefore shows
what has changed since, and no format version is needed.
"""

import copy
from collections.abc import Container, Mapping
from typing import Any, NamedTuple

from opencda_marl.config.layers import iter_dotted_items


class RemovedSetting(NamedTuple):
    former_default: Any
    reason: str  # Part of the error for a profile that still sets the key.


_FULL_TEAM_GRADIENT = "team_mean now counts the effect on other vehicles at full weight"

# The keys that were removed from the learners' blocks, `MARL.<algorithm>`, by name.
REMOVED_LEARNER_SETTINGS = {
    "team_slope_penalty": RemovedSetting(5.0, _FULL_TEAM_GRADIENT),
    "team_advantage_weight": RemovedSetting(0.05, _FULL_TEAM_GRADIENT),
    "team_gae_lambda": RemovedSetting(0.0, _FULL_TEAM_GRADIENT),
}
# The added keys whose default differs from the earlier behaviour, with the value that keeps it.
_FORMER_VALUES = {
    "MARL.mappo.critic_input": "local",
    "MARL.masac.critic_input": "local",
    "MARL.matd3.critic_input": "local",
}


def migrate_settings(stored: dict[str, Any], kept_keys: Container[str] = ()) -> dict[str, Any]:
    """Return a copy of the nested `stored` settings in the current schema.

    Removed keys are deleted, except the dotted `kept_keys`.
    """
    settings = copy.deepcopy(stored)
    for key, _ in iter_dotted_items(stored):
        if get_removed_setting(key) and key not in kept_keys:
            _, algorithm, name = key.split(".")
            del settings["MARL"][algorithm][name]
    for key, value in _FORMER_VALUES.items():
        *block_names, name = key.split(".")
        block: Any = settings
        for block_name in block_names:
            block = block.get(block_name) if isinstance(block, dict) else None
        if isinstance(block, dict):
            block.setdefault(name, value)
    return settings


def get_removed_setting(key: str) -> RemovedSetting | None:
    """Return the entry of the dotted `key`. It applies to a plug-in learner's block too."""
    parts = key.split(".")
    is_learner_key = len(parts) == 3 and parts[0] == "MARL"
    return REMOVED_LEARNER_SETTINGS.get(parts[2]) if is_learner_key else None


def find_removed_overrides(stored: Mapping[str, Any]) -> dict[str, Any]:
    """Return the removed keys of `stored` that do not have their former default, with their values.

    They distinguish a stored run from one with the defaults, so a comparison must keep them.
    """
    return {
        key: value
        for key, value in iter_dotted_items(stored)
        if (removed := get_removed_setting(key)) and value != removed.former_default
    }
