"""Reads and writes YAML, with size limits and without the surprising conversions of YAML 1.1.

Unlike in PyYAML's default loader, `1e-3` is a float, `010` is ten, and a duplicate key is an error.
"""

import re
from pathlib import Path
from typing import Any

import yaml

from sim_bridge.errors import InputError

MAX_BYTES = 256_000
MAX_DEPTH = 20
MAX_VALUES = 20_000

_TAG_PREFIX = "tag:yaml.org,2002:"
_NULL_TAG = _TAG_PREFIX + "null"
_MERGE_TAG = _TAG_PREFIX + "merge"
# The values of these keys are strings: YAML would read the id 007 as 7, and 12_0 as 120.
_IDENTIFIER_KEYS = ("junction", "count_site", "count_date")
# Maps a substring of a PyYAML error message to a hint for the user.
_SYNTAX_HINTS = {
    r"'\t'": "YAML allows no tabs here: use spaces",
    "character '`'": "remove the Markdown code fence",
    "double-quoted scalar": "write a Windows path between single quotes",
    "mapping values are not allowed": "check the indentation, and quote text that contains ': '",
    "could not find expected ':'": "write `key: value`, with a space after the colon",
}


class _Loader(yaml.SafeLoader):
    """Enforces `MAX_DEPTH` and `MAX_VALUES`, with aliases expanded, and validates mapping keys."""

    def __init__(self, stream: bytes | str) -> None:
        super().__init__(stream)
        self._depth = 0
        self._value_count = 0
        self._size_by_node_id: dict[int, int] = {}

    def compose_node(self, parent: Any, index: Any) -> Any:
        mark = self.peek_event().start_mark
        previous_value_count = self._value_count
        is_alias = self.check_event(yaml.AliasEvent)
        self._depth += 1
        if self._depth > MAX_DEPTH:
            raise _build_yaml_error(f"nested more than {MAX_DEPTH} levels deep", mark)
        node = super().compose_node(parent, index)
        self._depth -= 1
        # An alias to a node without a recorded size is recursive, so it exceeds the limit.
        self._value_count += self._size_by_node_id.get(id(node), MAX_VALUES) if is_alias else 1
        self._size_by_node_id.setdefault(id(node), self._value_count - previous_value_count)
        if self._value_count > MAX_VALUES:
            raise _build_yaml_error(f"more than {MAX_VALUES:,} values, with aliases expanded", mark)
        return node

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node = super().compose_mapping_node(anchor)
        key_names = set()
        for index, (key, value) in enumerate(node.value):
            if not isinstance(key, yaml.ScalarNode):
                raise _build_yaml_error(
                    "a key must be a name, not a list or a mapping", key.start_mark
                )
            if "\xa0" in key.value:
                raise _build_yaml_error(f"the key {key.value!r} is invalid", key.start_mark)
            if key.value in key_names:
                raise _build_yaml_error(f"the key '{key.value}' is given twice", key.start_mark)
            key_names.add(key.value)
            is_identifier = key.value.rpartition(".")[2] in _IDENTIFIER_KEYS
            if is_identifier and isinstance(value, yaml.ScalarNode) and value.tag != _NULL_TAG:
                value = _copy_as_string(value)
            if key.tag != _MERGE_TAG:  # Without this, the key `on` would become True.
                key = _copy_as_string(key)
            node.value[index] = (key, value)
        return node


def _copy_as_string(node: yaml.ScalarNode) -> yaml.ScalarNode:
    return yaml.ScalarNode(_TAG_PREFIX + "str", node.value, node.start_mark, node.end_mark)


class _Dumper(yaml.SafeDumper):
    """Quotes any string that `_Loader` would read as a number."""


_EXPONENT_PATTERN = re.compile(r"^[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+$")
for _yaml_class in (_Loader, _Dumper):
    _yaml_class.add_implicit_resolver(_TAG_PREFIX + "float", _EXPONENT_PATTERN, "-+.0123456789")
    _yaml_class.add_implicit_resolver(_TAG_PREFIX + "int", re.compile(r"^0\d+$"), "0")


def _construct_string(loader: _Loader, node: Any) -> str:
    return loader.construct_scalar(node)


def _construct_integer(loader: _Loader, node: Any) -> int | str:
    """Accept decimal notation only: YAML 1.1 reads 010 as 8, and 1:30 as 90."""
    text = loader.construct_scalar(node)
    return int(text) if re.fullmatch(r"[-+]?\d+(_\d+)*", text) else text


def _construct_float(loader: _Loader, node: Any) -> float | str:
    """Keep base-60 notation as a string: YAML 1.1 reads 1:30.5 as 90.5."""
    text = loader.construct_scalar(node)
    return text if ":" in text or not text else loader.construct_yaml_float(node)


_Loader.add_constructor(_TAG_PREFIX + "int", _construct_integer)
_Loader.add_constructor(_TAG_PREFIX + "float", _construct_float)
_Loader.add_constructor(_TAG_PREFIX + "timestamp", _construct_string)


def _build_yaml_error(problem: str, mark: Any) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=problem, problem_mark=mark)


def _get_hint(problem: str, mark: Any) -> str:
    """Return a hint in parentheses for a syntax error at `mark`, or an empty string."""
    if mark and mark.buffer:
        # A missing separator is reported on the following line.
        nearby_lines = mark.buffer.splitlines()[max(mark.line - 1, 0) : mark.line + 1]
        if "\xa0" in "".join(nearby_lines):
            return " (replace the no-break spaces with ordinary ones)"
    return next((f" ({hint})" for text, hint in _SYNTAX_HINTS.items() if text in problem), "")


def parse_yaml(text: bytes | str, source: str) -> Any:
    """Parse one YAML document, or raise `InputError` with a message that names `source`."""
    try:
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        line = f", line {mark.line + 1}" if mark else ""
        problem = ", ".join(part for part in (error.context, error.problem) if part)
        raise InputError(f"{source}{line}: {problem}{_get_hint(problem, mark)}") from None
    except yaml.reader.ReaderError as error:
        raise InputError(
            f"{source} is not UTF-8 text: {error.reason} at position {error.position}"
        ) from None
    except (ValueError, KeyError) as error:
        raise InputError(f"{source}: a value is invalid for its YAML tag: {error}") from None


def dump_yaml(data: dict[str, Any]) -> str:
    return yaml.dump(data, Dumper=_Dumper, sort_keys=False, allow_unicode=True)


def read_mapping(file: Path) -> dict[str, Any]:
    """Parse a YAML file of at most `MAX_BYTES` whose top level is a mapping."""
    try:
        with file.open("rb") as stream:
            content = stream.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"cannot read {file}: {error.strerror}") from None
    if len(content) > MAX_BYTES:
        raise InputError(f"{file} is larger than the limit of {MAX_BYTES:,} bytes")
    data = parse_yaml(content, str(file))
    if not isinstance(data, dict):
        found = "is empty" if data is None else f"contains a value of type {type(data).__name__}"
        raise InputError(f"{file} should contain `key: value` settings, but {found}")
    return data
