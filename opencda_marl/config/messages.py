"""Converts pydantic's validation errors to messages that name the dotted key."""

import reprlib
from collections.abc import Iterator
from typing import Any, get_args

from pydantic import BaseModel
from pydantic.fields import FieldInfo
from pydantic_core import ErrorDetails

from opencda_marl.api.registry import find_closest_match
from opencda_marl.config.checks import Violation
from opencda_marl.config.layers import iter_dotted_items
from opencda_marl.config.marl import MarlSettings
from opencda_marl.config.migrations import get_removed_setting
from sim_bridge.settings import JunctionSettings


def describe_validation_error(
    error: ErrorDetails, schema: type[BaseModel], data: dict[str, Any]
) -> Violation:
    """Return the dotted key and the message for one `error` from validating `data`."""
    key = ".".join(part for part in error["loc"] if isinstance(part, str))
    received = reprlib.repr(error["input"])
    match error["type"]:
        case "extra_forbidden" if removed := get_removed_setting(key):
            return key, (
                f"was removed, because {removed.reason}; delete the key "
                f"(see Upgrade steps in CHANGELOG.md)"
            )
        case "extra_forbidden":
            return _describe_unknown_key(key, error["input"], schema, data)
        case "missing":
            return key, "is missing"
        case "value_error":
            return key, str(error["ctx"]["error"])
        case "model_type":
            return key, f"should be a block of `key: value` settings, not {received}"
    # pydantic's messages have the form "Input should be a valid number".
    expected = error["msg"].removeprefix("Input ")
    expected = expected.replace("a valid integer", "an integer").replace("a valid ", "a ")
    return key, f"{expected}, not {received}"


def iter_schema_fields(
    schema: type[BaseModel], prefix: str = ""
) -> Iterator[tuple[str, FieldInfo]]:
    """Yield each field of `schema` with its dotted key, including blocks and their fields.

    The fields of the elements of `mix` are omitted, because they repeat those of `scenario`.
    """
    for name, field in schema.model_fields.items():
        yield prefix + name, field
        for field_type in (field.annotation, *get_args(field.annotation)):
            if isinstance(field_type, type) and issubclass(field_type, BaseModel) and name != "mix":
                yield from iter_schema_fields(field_type, f"{prefix}{name}.")


def _describe_unknown_key(
    key: str, value: Any, schema: type[BaseModel], data: dict[str, Any]
) -> Violation:
    """Report the unknown `key` and suggest the nearest valid one.

    If `value` is a chain of single-key mappings, both keys are extended down to its leaf.
    """
    valid_keys = [*dict(iter_schema_fields(schema)), "extends"]
    if ".mix." in key:
        valid_keys += dict(iter_schema_fields(JunctionSettings, "scenario.mix."))
    suggestion = _find_nearest_key(key, valid_keys, data)
    while isinstance(value, dict) and len(value) == 1:
        name, value = next(iter(value.items()))
        key = f"{key}.{name}"
        if child_keys := _get_child_keys(suggestion, valid_keys):
            suggestion = child_keys[find_closest_match(str(name), child_keys)]
    return key, f"unknown key; the nearest valid key is {suggestion}"


def _get_child_keys(block: str, valid_keys: list[str]) -> dict[str, str]:
    """Map the name of each key directly in `block` to its dotted key."""
    return {key.rpartition(".")[2]: key for key in valid_keys if key.rpartition(".")[0] == block}


def _find_nearest_key(key: str, valid_keys: list[str], data: dict[str, Any]) -> str:
    """Return the same name in another block if there is one, or else the most similar sibling."""
    block, _, name = key.rpartition(".")
    default_algorithm = MarlSettings.model_fields["algorithm"].default
    algorithm = dict(iter_dotted_items(data)).get("MARL.algorithm", default_algorithm)
    # Prefer the selected learner's block: another learner's may have the key too, without effect.
    learner_keys = _get_child_keys(f"MARL.{algorithm}", valid_keys)
    if name in learner_keys:
        return learner_keys[name]
    if same_name_keys := [other for other in valid_keys if other.rpartition(".")[2] == name]:
        return find_closest_match(key, same_name_keys)
    sibling_keys = (learner_keys if block == "MARL" else {}) | _get_child_keys(block, valid_keys)
    if sibling_keys:
        return sibling_keys[find_closest_match(name, sibling_keys)]
    return find_closest_match(key, valid_keys)
