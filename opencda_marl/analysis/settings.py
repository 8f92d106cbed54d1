"""Normalises stored profiles, so that they can be compared without loading their plug-ins."""

import json
import re
from collections.abc import Iterator, Mapping
from functools import cache
from pathlib import PureWindowsPath
from typing import Any

from opencda_marl.api.learners import LEARNERS
from opencda_marl.config.component_blocks import is_in_unselected_block
from opencda_marl.config.migrations import find_removed_overrides, migrate_settings
from opencda_marl.config.schema import Profile, build_profile_model
from opencda_marl.runs.traffic_inputs import is_task_setting
from sim_bridge.settings import JunctionSettings, ScenarioSettings

FlatSettings = dict[str, Any]  # Values by dotted key. Keys whose value is None are omitted.

DIGEST_SUFFIX = "_sha256"
FRONT_KEYS = ("evaluation.front", "evaluation.front_steps", "evaluation.reference_point")
# An override replaces each of these mappings as a whole, so they are not flattened.
_ATOMIC_MAPPINGS = ("population", "arm_shares")
_NAME_KEY_PATTERN = re.compile(
    r"scenario(\.mix\.\d+)?\.(name|network|routes|replay)|training\.init_from"
)
# `name` is recorded separately, plug-ins are compared by digest, and the rest affect no result.
_IGNORED_KEYS = (
    "name",
    "plugins",
    "description",
    "gui",
    "evaluation.report",
    "training.table_limit_mb",
)


def flatten_settings(profile_data: dict[str, Any]) -> FlatSettings:
    """Flatten the result of `Profile.to_stored_dict`, with scenario paths reduced to file names.

    A key that was added after `profile_data` was stored gets its former value or its default. A
    removed key is kept unless it has its former default. The blocks of unselected observation
    models, action filters and drivers are left out.
    """
    profile_data = migrate_settings(profile_data, kept_keys=find_removed_overrides(profile_data))
    settings = dict(_build_defaults(build_profile_model(), profile_data["MARL"]["algorithm"]))
    junction_defaults = JunctionSettings.model_construct().model_dump(mode="json")
    for index in range(len(profile_data.get("scenario", {}).get("mix", ()))):
        settings.update(_iter_settings(junction_defaults, f"scenario.mix.{index}."))
    settings.update(_iter_settings(profile_data))
    return {
        key: value
        for key, value in settings.items()
        if value is not None
        and key not in _IGNORED_KEYS
        and not is_in_unselected_block(key, settings)
    }


@cache
def _build_defaults(model: type[Profile], algorithm: str) -> FlatSettings:
    """Return the schema's default settings, without the blocks of the other algorithms."""
    required_fields: dict[str, Any] = {"name": "", "scenario": ScenarioSettings.model_construct()}
    profile = model.model_construct(**required_fields)
    data = profile.to_stored_dict()
    other_algorithms = set(LEARNERS) - {algorithm}
    data["MARL"] = profile.MARL.model_dump(mode="json", exclude=other_algorithms)
    data["pursuit"] = profile.pursuit.model_dump(mode="json")
    return dict(_iter_settings(data))


def _iter_settings(block: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield the dotted key and the normalised value of each setting in `block`."""
    for name, value in block.items():
        key = f"{prefix}{name}"
        if key == "scenario.mix":
            for index, junction in enumerate(value):
                yield from _iter_settings({str(index): junction}, f"{key}.")
        elif name in _ATOMIC_MAPPINGS and isinstance(value, dict):
            yield key, _normalise_shares(value)
        elif isinstance(value, dict):
            yield from _iter_settings(value, f"{key}.")
        elif value and key.startswith("scenario.") and is_path_or_label_key(key):
            # PureWindowsPath splits at both separators, so it parses paths from any system.
            paths = value if isinstance(value, list) else [value]
            yield key, ",".join(PureWindowsPath(path).name for path in paths)
        else:
            yield key, _normalise_number(value)


def _normalise_shares(shares: Mapping[str, Any]) -> dict[str, Any]:
    return {
        name: _normalise_number(share)
        for name, share in sorted(shares.items())
        if share is not None
    }


def _normalise_number(value: Any) -> Any:
    """Convert an integral float to int, so that 2.0 and 2 have the same JSON text."""
    return int(value) if isinstance(value, float) and value.is_integer() else value


def is_path_or_label_key(key: str) -> bool:
    """Return whether the value of `key` is a path or a label, whose text affects no result."""
    return _NAME_KEY_PATTERN.fullmatch(key) is not None


def is_task_key(key: str) -> bool:
    """Return whether `key` belongs to the definition of the task, and not of the method."""
    return is_task_setting(key) or key.partition(".")[0] in ("task", "backend", "carla", "pursuit")


def drop_inactive_settings(settings: FlatSettings, learns: bool) -> FlatSettings:
    """Return `settings` without the keys that have no effect under the values of the others."""
    inactive_prefixes: tuple[str, ...] = ()
    if not learns:
        inactive_prefixes += ("training.", f"MARL.{settings['MARL.algorithm']}.")
    if settings["backend"] == "sumo":
        inactive_prefixes += ("carla.",)
    if not settings["evaluation.front"]:
        inactive_prefixes += FRONT_KEYS
    return {key: value for key, value in settings.items() if not key.startswith(inactive_prefixes)}


def mask_paths(settings: FlatSettings) -> FlatSettings:
    """Replace each path by True and drop scenario names, so that only digests identify files."""
    return {
        key: True if is_path_or_label_key(key) else value
        for key, value in settings.items()
        if not (is_path_or_label_key(key) and key.endswith(".name"))
    }


def select_file_digests(settings: FlatSettings, hashes: Mapping[str, Any]) -> FlatSettings:
    """Return the digests of the user's network and demand files, as settings.

    `hashes` is a result of `compute_input_hashes`. The digest of a generated network is omitted,
    because `settings` already determine that network.
    """
    file_kinds = {key.rpartition(".")[2] for key in settings if is_path_or_label_key(key)}
    digests = {}
    if "network" in file_kinds:
        digests[f"scenario.network{DIGEST_SUFFIX}"] = hashes["network"]
    if file_kinds & {"network", "routes", "replay"} and hashes["routes"]:
        demand_kind = "replay" if "replay" in file_kinds else "routes"
        digests[f"scenario.{demand_kind}{DIGEST_SUFFIX}"] = hashes["routes"]
    return digests


def get_plugin_digests(plugin_hashes: Mapping[str, str]) -> FlatSettings:
    return {f"plugins.{name}{DIGEST_SUFFIX}": digest for name, digest in plugin_hashes.items()}


def get_evaluation_digests(
    settings: FlatSettings,
    task: str,
    run_hashes: Mapping[str, Any] | None,
    changed_inputs: list[str],
) -> FlatSettings:
    """Return digests that identify the network and demand files that an evaluation read.

    `changed_inputs` lists the keys of `run_hashes` that differ for this evaluation. A summary
    stores no file hashes, so if a file changed or `run_hashes` is None, the hash is taken from
    `task`, a label of the form `description (hash)`.
    """
    digests = select_file_digests(settings, run_hashes or {"network": None, "routes": None})
    has_files = any(
        is_path_or_label_key(key) and key.startswith("scenario.") for key in mask_paths(settings)
    )
    network_changed = "network" in changed_inputs and f"scenario.network{DIGEST_SUFFIX}" in digests
    if has_files and (run_hashes is None or network_changed or "routes" in changed_inputs):
        return {"task_hash": split_task_name(task)[1]}
    return digests


def split_task_name(task: str) -> tuple[str, str]:
    """Return the description and the hash of a task name of the form `description (hash)`."""
    description, _, task_hash = task.removesuffix(")").rpartition(" (")
    return description, task_hash


def to_canonical_json(value: Any) -> str:
    return json.dumps(value, sort_keys=True)
