"""Reads the settings that a run was trained with, and compares other settings with them."""

from collections.abc import Iterator
from copy import deepcopy
from pathlib import Path
from typing import Any, NamedTuple

from opencda_marl.config.component_blocks import get_selections, is_in_unselected_block
from opencda_marl.config.layers import iter_dotted_items
from opencda_marl.config.loader import load_profile_dict
from opencda_marl.config.schema import Profile
from opencda_marl.config.yaml_files import read_mapping
from opencda_marl.runs.directory import RunDirectory, hash_profile

UNKNOWN_EDIT_MESSAGE = "profile.yaml was edited after training, and its earlier values are unknown"
# These keys affect no result.
_IGNORED_KEYS = (
    "name",
    "description",
    "training.table_limit_mb",
    "evaluation.front",
    "evaluation.report",
)
_SCENARIO_FILE_KEYS = ("network", "routes", "replay")


class SettingChange(NamedTuple):
    """`old` or `new` is None if the setting is null or does not exist in that profile."""

    key: str
    old: Any
    new: Any

    def __str__(self) -> str:
        return f"{self.key} was {self.old!r} and is now {self.new!r}"


def read_trained_settings(run_directory: RunDirectory) -> dict[str, Any] | None:
    """Return the stored settings that match `hashes.profile`, or None if no copy does."""
    if not run_directory.manifest_file.is_file():
        return read_mapping(run_directory.profile_file)
    manifest = run_directory.read_manifest()
    for settings in _iter_settings_copies(run_directory, manifest):
        if hash_profile(settings) == manifest["hashes"]["profile"]:
            return settings
    return None


def load_trained_profile(run_directory: RunDirectory, plugins: list[str]) -> Profile | None:
    """Return the trained settings as a profile, or None if they are unknown.

    `plugins` replaces the stored list of plug-ins, so that no stored plug-in is executed.
    """
    settings = read_trained_settings(run_directory)
    if settings is None:
        return None
    return load_profile_dict(deepcopy(settings), {"plugins": plugins}, run_directory.manifest_file)


def compare_settings(old: Profile, new: Profile, allow_moves: bool = False) -> list[SettingChange]:
    """Return every setting that differs and can affect a result.

    With `allow_moves`, the paths of the scenario's files may differ. The caller must then compare
    the files' contents.
    """
    old_prefix = f"MARL.{old.MARL.algorithm}."
    new_prefix = f"MARL.{new.MARL.algorithm}."
    old_values = _flatten_settings(old, allow_moves)
    new_values = {}
    for key, value in _flatten_settings(new, allow_moves).items():
        # If the algorithms differ, a field that both have is compared under the old key.
        old_key = old_prefix + key.removeprefix(new_prefix)
        is_shared_field = key.startswith(new_prefix) and old_key in old_values
        new_values[old_key if is_shared_field else key] = value
    all_selections = (get_selections(old), get_selections(new))
    changes = [
        SettingChange(key, old_values.get(key), new_values.get(key))
        for key in old_values | new_values
        if old_values.get(key) != new_values.get(key)
        and key not in _IGNORED_KEYS
        and not all(is_in_unselected_block(key, selections) for selections in all_selections)
    ]
    # The flattened values show neither the order of the objectives nor one that is set to null.
    old_objectives = list(old.MARL.objective_groups)
    new_objectives = list(new.MARL.objective_groups)
    is_reported = any(change.key.startswith("MARL.objective") for change in changes)
    if old_objectives != new_objectives and not is_reported:
        changes.append(SettingChange("MARL.objectives", old_objectives, new_objectives))
    return changes


def _iter_settings_copies(
    run_directory: RunDirectory, manifest: dict[str, Any]
) -> Iterator[dict[str, Any]]:
    """Yield `manifest["settings"]`, which the first release lacks, and then each `profile.yaml`."""
    if "settings" in manifest:
        yield manifest["settings"]
    directories = (
        run_directory.path,
        run_directory.evaluation_directory,
        run_directory.evaluation_before_directory,
        *sorted(run_directory.extra_evaluations_directory.glob("*")),
    )
    for directory in directories:
        if (file := directory / run_directory.profile_file.name).is_file():
            yield read_mapping(file)


def _flatten_settings(profile: Profile, mask_paths: bool) -> dict[str, Any]:
    """Return the settings by dotted key. `mask_paths` hides where the scenario's files are."""
    settings = profile.to_stored_dict()
    if mask_paths and (scenario := settings.get("scenario")):
        for junction in (scenario, *scenario["mix"]):
            junction["name"] = Path(junction["name"]).name
            junction.update({key: "a file" for key in _SCENARIO_FILE_KEYS if junction.get(key)})
    return dict(iter_dotted_items(settings))
