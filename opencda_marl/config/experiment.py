"""The `experiment:` block, an alternative syntax for the settings of a tabular learner."""

from typing import Any

from opencda_marl.api.learners import LEARNERS
from opencda_marl.config.layers import Layer
from sim_bridge.errors import InputError

_NAME_KEY = "experiment.algorithm.name"
_PARAMS_KEY = "experiment.algorithm.params"


def translate_experiment_blocks(layers: list[Layer]) -> None:
    """Replace the `experiment` block of each layer with the equivalent canonical keys.

    `name` becomes `MARL.algorithm`, `params.seed` becomes `seed`, and the other `params` move to
    `MARL.<algorithm>`. If the lowest layer has such a block and no scenario, `task` defaults to
    `pursuit`.
    """
    base_data = layers[0].data
    if "experiment" in base_data and "scenario" not in base_data:
        base_data.setdefault("task", "pursuit")
    params_by_layer = [_pop_experiment_block(layer) for layer in layers]
    algorithms = [layer.get_block("MARL").get("algorithm") for layer in layers]
    algorithm = next(filter(None, reversed(algorithms)), None)
    for layer, params in zip(layers, params_by_layer, strict=True):
        if "seed" in params:
            layer.set_value("seed", params.pop("seed"), original_key=f"{_PARAMS_KEY}.seed")
        if not params:
            continue
        if not isinstance(algorithm, str):
            raise InputError(f"{layer.source}: {_NAME_KEY}: is missing; choose iql, cql or mixed")
        if algorithm in LEARNERS:  # Validation reports an unknown algorithm.
            for key, value in params.items():
                layer.set_value(f"MARL.{algorithm}.{key}", value, f"{_PARAMS_KEY}.{key}")


def _pop_experiment_block(layer: Layer) -> dict[str, Any]:
    """Remove the block from `layer`, set `MARL.algorithm` from it, and return its `params`."""
    experiment = layer.data.pop("experiment", {})
    _check_block(layer, "experiment", experiment, {"algorithm"})
    algorithm = experiment.get("algorithm", {})
    _check_block(layer, "experiment.algorithm", algorithm, {"name", "params"})
    if "name" in algorithm:
        layer.set_value("MARL.algorithm", algorithm["name"], original_key=_NAME_KEY)
    params = algorithm.get("params") or {}
    _check_block(layer, _PARAMS_KEY, params)
    return dict(params)


def _check_block(layer: Layer, key: str, block: object, valid_keys: set[str] | None = None) -> None:
    """Raise `InputError` unless `block` is a mapping whose keys are all in `valid_keys`, if set."""
    if not isinstance(block, dict):
        raise InputError(f"{layer.source}: {key}: should be a block of `key: value` settings")
    for name in block:
        if valid_keys and name not in valid_keys:
            choices = ", ".join(sorted(valid_keys))
            raise InputError(f"{layer.source}: {key}.{name}: unknown key; valid keys: {choices}")
