"""Layers of settings, and how they merge.

A layer holds the settings from one source: a scenario file, a profile file or the command line.
Lists of layers are ordered from the lowest precedence to the highest.
"""

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from opencda_marl.api.plugins import is_plugin_file
from opencda_marl.config.catalogue import locate_file
from opencda_marl.config.dotted_keys import expand_dotted_keys
from opencda_marl.config.yaml_files import read_mapping
from sim_bridge.errors import InputError

_COMMAND_LINE_SOURCE = "the command line"
_MAX_EXTENDS_DEPTH = 20
_PATH_KEYS = (("scenario", "replay"), ("scenario", "network"), ("training", "init_from"))
# Two names of one setting. Setting either one removes the other from the lower layers.
_SYNONYMS = {"pref_shift_clip": "pref_shift_max_abs", "pref_shift_max_abs": "pref_shift_clip"}
# The values of these mappings sum to 1, so a higher layer replaces the whole mapping.
_SHARE_KEYS = ("population", "arm_shares")


def iter_dotted_items(data: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield the dotted key and the value of each leaf of the nested mapping `data`."""
    for key, value in data.items():
        if isinstance(value, dict):
            yield from iter_dotted_items(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


@dataclass(eq=False)
class Layer:
    """The settings from one `source`, which error messages name.

    On construction, dotted keys are expanded and paths are resolved against `base_directory`.
    """

    data: dict[str, Any]
    source: str
    base_directory: Path
    # Maps a canonical dotted key to the key that the user wrote, where the two differ.
    original_keys: dict[str, str] = field(default_factory=dict)
    is_stored: bool = False  # Whether a run wrote `data`, possibly in an earlier release.

    def __post_init__(self) -> None:
        self.data = expand_dotted_keys(self.data, self.source)
        for block_name, key in _PATH_KEYS:
            block = self.get_block(block_name)
            if isinstance(block.get(key), str):
                block[key] = self._resolve_path(block[key])
        self._resolve_route_paths()
        self._resolve_plugin_paths()

    @property
    def scenario(self) -> dict[str, Any]:
        return self.get_block("scenario")

    def get_block(self, name: str) -> dict[str, Any]:
        """Return the top-level block `name`, or an empty dict if it is absent or no mapping."""
        block = self.data.get(name)
        return block if isinstance(block, dict) else {}

    def set_value(self, key: str, value: Any, original_key: str) -> None:
        """Set the dotted `key`, which the user wrote as `original_key`.

        Raise `InputError` if this layer already has a different value for `key`.
        """
        if dict(iter_dotted_items(self.data)).get(key, value) != value:
            raise InputError(
                f"{self.source}: {original_key} and {key} are one setting; remove one of them"
            )
        _merge_into(self.data, expand_dotted_keys({key: value}, self.source), is_same_layer=True)
        self.original_keys[key] = original_key

    def _resolve_route_paths(self) -> None:
        routes = self.scenario.get("routes")
        if isinstance(routes, str):
            routes = routes.split(",")
        if isinstance(routes, list):
            self.scenario["routes"] = [
                self._resolve_path(file.strip()) if isinstance(file, str) else file
                for file in routes
            ]

    def _resolve_plugin_paths(self) -> None:
        plugins = self.data.get("plugins")
        if isinstance(plugins, str):
            plugins = [plugins]
        if isinstance(plugins, list):
            self.data["plugins"] = [
                self._resolve_path(plugin)
                if isinstance(plugin, str) and is_plugin_file(plugin)
                else plugin
                for plugin in plugins
            ]

    def _resolve_path(self, path: str) -> str:
        if not path.strip():
            raise InputError(f"{self.source}: a file path is empty; use null to unset a path")
        if re.search(r"[\x00-\x1f\ud800-\udc7f]", path):
            raise InputError(
                f"{self.source}: the path {path!r} contains a control character; a backslash "
                f"starts an escape between double quotes, so use single quotes"
            )
        path = path.replace("\\", "/")  # Forward slashes work on every platform.
        path = os.path.expanduser(path)  # noqa: PTH111 - pathlib raises for an unknown user name
        return str((self.base_directory / path).resolve())


def read_profile_layers(file: Path, depth: int = 0) -> list[Layer]:
    """Return the layers of the profiles that `file` extends, followed by the layer of `file`."""
    data = read_mapping(file)
    if depth >= _MAX_EXTENDS_DEPTH:
        raise InputError(
            f"{file}: `extends` is circular, or chains more than {_MAX_EXTENDS_DEPTH} profiles"
        )
    parent_layers: list[Layer] = []
    parent = data.pop("extends", None)
    if parent is not None:
        if not isinstance(parent, str):
            raise InputError(f"{file}: extends: should be one profile's name or path, not {parent}")
        try:
            parent_file = locate_file("profile", parent, file.parent)
        except InputError as error:
            raise InputError(f"{file}: extends: {error}") from None
        parent_layers = read_profile_layers(parent_file, depth + 1)
        for uninherited_key in ("name", "description"):
            parent_layers[-1].data.pop(uninherited_key, None)
    return [*parent_layers, Layer(data, str(file), file.parent, is_stored=is_stored_file(file))]


def is_stored_file(file: Path) -> bool:
    """Return whether `file` is the `profile.yaml` of a run or of an evaluation."""
    has_results = any(file.with_name(name).exists() for name in ("run.json", "summary.json"))
    return file.name == "profile.yaml" and has_results


def build_override_layer(overrides: Mapping[str, Any]) -> Layer:
    """Return the layer for `overrides`, which maps dotted keys to values as `--set` does."""
    data: dict[str, Any] = {}
    for key, value in overrides.items():
        override = expand_dotted_keys({key: value}, _COMMAND_LINE_SOURCE)
        _merge_into(data, override, is_same_layer=True)
    if "extends" in data:
        raise InputError(f"{_COMMAND_LINE_SOURCE}: extends: is only valid in a profile file")
    return Layer(data, _COMMAND_LINE_SOURCE, Path())


def merge_layers(layers: list[Layer]) -> dict[str, Any]:
    """Return the nested settings of all `layers`, where a later layer overrides an earlier one."""
    data: dict[str, Any] = {}
    for layer in layers:
        _merge_into(data, layer.data, is_same_layer=False)
    return data


def find_source_layer(layers: list[Layer], key: str) -> Layer | None:
    """Return the highest layer that sets `key`, or else any key of its nearest enclosing block."""
    while key:
        for layer in reversed(layers):
            layer_keys = (layer_key for layer_key, _ in iter_dotted_items(layer.data))
            if any(f"{layer_key}.".startswith(f"{key}.") for layer_key in layer_keys):
                return layer
        key = key.rpartition(".")[0]
    return None


def _merge_into(target: dict[str, Any], update: Mapping[str, Any], *, is_same_layer: bool) -> None:
    """Merge `update` into `target` recursively.

    `_SYNONYMS` and `_SHARE_KEYS` apply only between layers, so they are ignored if `is_same_layer`.
    """
    for key, value in update.items():
        if not is_same_layer and key in _SYNONYMS and _SYNONYMS[key] not in update:
            target.pop(_SYNONYMS[key], None)
        if isinstance(value, dict):
            replaces_block = not is_same_layer and key in _SHARE_KEYS
            if replaces_block or not isinstance(target.get(key), dict):
                target[key] = {}
            _merge_into(target[key], value, is_same_layer=is_same_layer)
        else:
            target[key] = value
