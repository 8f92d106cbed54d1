"""Loads a profile by name or path, applies overrides, and returns a validated `Profile`."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from opencda_marl.api.plugins import load_plugin
from opencda_marl.config.catalogue import list_shipped_files, locate_file
from opencda_marl.config.checks import Violation, find_first_violation
from opencda_marl.config.experiment import translate_experiment_blocks
from opencda_marl.config.layers import (
    Layer,
    build_override_layer,
    find_source_layer,
    is_stored_file,
    merge_layers,
    read_profile_layers,
)
from opencda_marl.config.messages import describe_validation_error, iter_schema_fields
from opencda_marl.config.migrations import migrate_settings
from opencda_marl.config.scenarios import resolve_scenario_layers
from opencda_marl.config.schema import Profile, build_profile_model
from opencda_marl.config.yaml_files import parse_yaml
from sim_bridge.errors import InputError

_MAX_REPORTED_VIOLATIONS = 5
# `--set` takes these values verbatim: YAML would read the id 007 as 7, and end a path at " #".
_VERBATIM_KEYS = (
    "scenario.junction",
    "scenario.network",
    "scenario.routes",
    "scenario.replay",
    "scenario.count_site",
    "scenario.count_date",
)
# null, a list or a quoted string, which is parsed as YAML even under a verbatim key.
_EXPLICIT_YAML_PATTERN = r"""\s*(null$|[\['"])"""


def load_profile(
    name_or_file: str | Path,
    overrides: Mapping[str, Any] | None = None,
    *,
    trust_plugins: bool = True,
) -> Profile:
    """Load and validate a shipped profile or a YAML file, and execute its plug-ins.

    `overrides` maps dotted keys, such as `scenario.demand_vph`, to values. Without `trust_plugins`,
    a profile that lists plug-ins raises `InputError`, unless `overrides` sets `plugins`.
    """
    file = locate_file("profile", str(name_or_file), Path())
    layers = read_profile_layers(file)
    shipped_names = {path: name for name, path in list_shipped_files("profile").items()}
    layers[-1].data.setdefault("name", shipped_names.get(file.resolve(), file.stem))
    return _build_profile(layers, overrides or {}, trust_plugins)


def load_profile_dict(
    data: dict[str, Any], overrides: Mapping[str, Any] | None = None, file: Path | None = None
) -> Profile:
    """Load the output of `Profile.to_dict`. `file` is the file in which a run stored it, if any."""
    if file:
        layer = Layer(data, str(file), file.parent, is_stored=True)
    else:
        layer = Layer(data, data["name"], Path())
    return _build_profile([layer], overrides or {}, trust_plugins=True)


def is_stored_profile(name_or_file: str | Path) -> bool:
    """Return whether `name_or_file` is the `profile.yaml` of a run or of an evaluation."""
    return is_stored_file(locate_file("profile", str(name_or_file), Path()))


def parse_assignments(assignments: Iterable[str]) -> dict[str, Any]:
    """Convert `KEY=VALUE` strings, whose values are YAML, to overrides by dotted key."""
    overrides = {}
    for assignment in assignments:
        key, separator, value = assignment.partition("=")
        key = key.strip()
        if not separator or not key or not value.strip():
            raise InputError(f"--set needs KEY=VALUE, not '{assignment}'")
        if key in _VERBATIM_KEYS and not re.match(_EXPLICIT_YAML_PATTERN, value):
            overrides[key] = value.strip()
        else:
            overrides[key] = parse_yaml(value, f"--set {key}")
    return overrides


def _build_profile(
    profile_layers: list[Layer], overrides: Mapping[str, Any], trust_plugins: bool
) -> Profile:
    layers = [*profile_layers, build_override_layer(overrides)]
    # Plug-ins execute first, because the learners that they register extend the schema.
    _load_plugins(layers, trust_plugins)
    schema = build_profile_model()
    for layer in layers:
        if layer.is_stored:  # A plug-in may define a key that the built-in learners have lost.
            layer.data = migrate_settings(layer.data, kept_keys=dict(iter_schema_fields(schema)))
    translate_experiment_blocks(layers)
    layers = resolve_scenario_layers(layers)
    data = merge_layers(layers)
    try:
        profile = schema.model_validate(data)
    except ValidationError as error:
        violations = [describe_validation_error(item, schema, data) for item in error.errors()]
        raise _build_error(layers, *violations) from None
    if violation := find_first_violation(profile):
        raise _build_error(layers, violation)
    if overrides.get("carla.servers") and not profile.uses_carla:
        message = (
            f"the backend {profile.backend} uses no server; add --backend carla or --backend cosim"
        )
        raise _build_error(layers, ("carla.servers", message))
    return profile


def _load_plugins(layers: list[Layer], trust_plugins: bool) -> None:
    plugins = merge_layers(layers).get("plugins")
    if not isinstance(plugins, list):  # Validation reports a value of another type.
        return
    is_overridden = "plugins" in layers[-1].data
    if plugins and not trust_plugins and not is_overridden:
        names = ", ".join(repr(str(plugin)) for plugin in plugins)
        message = f"this run would execute {names}; read that code, then add --trust-plugins"
        raise _build_error(layers, ("plugins", message))
    for plugin in plugins:
        try:
            load_plugin(str(plugin))
        except InputError as error:
            raise _build_error(layers, ("plugins", str(error))) from error.__cause__


def _build_error(layers: list[Layer], *violations: Violation) -> InputError:
    """Return an error with one line for each violation: `source: key: message`."""
    profile_layer = layers[-2]  # The last layer holds the overrides.
    lines = []
    for key, message in violations[:_MAX_REPORTED_VIOLATIONS]:
        layer = find_source_layer(layers, key) or profile_layer
        lines.append(f"{layer.source}: {layer.original_keys.get(key, key)}: {message}")
    return InputError("\n".join(lines))
