"""Adds the scenario file to a profile's layers, and removes the keys that it supersedes."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from opencda_marl.config.catalogue import locate_file
from opencda_marl.config.layers import Layer, merge_layers
from opencda_marl.config.yaml_files import read_mapping
from sim_bridge.errors import InputError
from sim_bridge.settings import OMITTED_WHEN_UNSET, JunctionSettings, ScenarioSettings

# These keys define a baseline's controller, so a run keeps them when it changes scenario.
_CONTROL_KEYS = ("control", "signal")
_ROAD_AND_DEMAND_KEYS = (*JunctionSettings.model_fields, "mix", "replay")
# A scenario block with all of these keys is complete, as in a run's stored profile.
_RESOLVED_KEYS = {"name", "roads", "turn_shares", "vehicle", "time", "signal"}
# Setting a key on the left removes the keys on the right from the lower layers.
_EXCLUSIVE_KEYS = {
    "routes": ("demand_vph", "replay"),
    "demand_vph": ("routes",),
    "replay": ("routes",),
}


def resolve_scenario_layers(layers: list[Layer]) -> list[Layer]:
    """Return `layers`, preceded by the selected scenario's file if it is needed.

    The highest layer that sets `scenario.name`, `scenario.network` or `scenario.mix` selects the
    scenario. The layers are modified in place.
    """
    selecting_layers = [layer for layer in layers if _is_scenario_selected(layer)]
    if selecting_layers:
        selecting_layer = selecting_layers[-1]
        lower_layers = layers[: layers.index(selecting_layer)]
    else:
        default_name = ScenarioSettings.model_fields["name"].default
        selecting_layer = Layer({"scenario": default_name}, "", Path())
        lower_layers = []
    selection = selecting_layer.scenario
    has_network = isinstance(selection.get("network"), str)
    for layer in lower_layers:
        _remove_superseded_keys(layer, is_network_selected=has_network)
    if has_network:
        selection.setdefault("name", Path(selection["network"]).name)
    elif selection.get("mix") and "name" not in selection:
        selection["name"] = "mix"
    elif not _has_resolved_scenario(selecting_layer):
        layers = [_read_scenario_layer(selection["name"], selecting_layer), *layers]
    _remove_exclusive_keys(layers)
    for layer in layers:
        members = layer.scenario.get("mix")
        if isinstance(members, list):
            layer.scenario["mix"] = [_resolve_mix_member(member, layer) for member in members]
    return layers


def _is_scenario_selected(layer: Layer) -> bool:
    is_named = any(isinstance(layer.scenario.get(key), str) for key in ("name", "network"))
    return is_named or bool(layer.scenario.get("mix"))


def _has_resolved_scenario(layer: Layer) -> bool:
    """Return whether the scenario block is complete, so that it loads without a scenario file."""
    return layer.scenario.keys() >= _RESOLVED_KEYS


def _remove_superseded_keys(layer: Layer, *, is_network_selected: bool) -> None:
    """Remove the keys of `layer` that do not apply to the scenario that a higher layer selects."""
    if _has_resolved_scenario(layer):
        if is_network_selected:
            _remove_keys(layer, _ROAD_AND_DEMAND_KEYS)
        else:
            _remove_keys(layer, layer.scenario.keys() - _CONTROL_KEYS)
    elif is_network_selected:
        _remove_keys(layer, ("roads", "mix", "arm_shares"))
    elif layer.scenario.get("network"):
        _remove_keys(layer, ("network", "junction", "driving_side"))


def _remove_exclusive_keys(layers: list[Layer]) -> None:
    for index, layer in enumerate(layers):
        for key, excluded_keys in _EXCLUSIVE_KEYS.items():
            if layer.scenario.get(key):
                for lower_layer in layers[:index]:
                    _remove_keys(lower_layer, excluded_keys)


def _remove_keys(layer: Layer, scenario_keys: Iterable[str]) -> None:
    for key in scenario_keys:
        layer.scenario.pop(key, None)


def _read_scenario_layer(name_or_path: str, selecting_layer: Layer) -> Layer:
    try:
        file = locate_file("scenario", name_or_path, selecting_layer.base_directory)
    except InputError as error:
        raise InputError(f"{selecting_layer.source}: scenario.name: {error}") from None
    # The prefix `scenario.` is optional in a scenario file.
    data = read_mapping(file)
    unprefixed = {key: data.pop(key) for key in list(data) if key.split(".")[0] != "scenario"}
    if "scenario" in data and unprefixed:
        raise InputError(
            f"{file}: {next(iter(unprefixed))} is outside the block `scenario`; a scenario file "
            f"holds only the keys of that block"
        )
    data.setdefault("scenario", unprefixed)
    return Layer(data, str(file), file.parent)


def _resolve_mix_member(member: Any, parent_layer: Layer) -> Any:
    """Return the complete settings of one element of `scenario.mix`.

    `member` is a scenario's name, a block with a `name` and overrides, or a block with a `network`.
    Any other value is left for validation to reject.
    """
    layer = Layer({"scenario": member}, parent_layer.source, parent_layer.base_directory)
    scenario = layer.scenario
    is_resolved = scenario.keys() >= JunctionSettings.model_fields.keys() - OMITTED_WHEN_UNSET
    if "mix" in scenario or not _is_scenario_selected(layer) or is_resolved:
        return layer.data["scenario"]
    if isinstance(scenario.get("network"), str):
        return {"name": Path(scenario["network"]).name} | scenario
    layers = [_read_scenario_layer(scenario["name"], parent_layer), layer]
    _remove_exclusive_keys(layers)
    return merge_layers(layers)["scenario"]
