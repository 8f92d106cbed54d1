"""Expands dotted keys, such as `scenario.demand_vph`, into nested mappings."""

from collections.abc import Iterator, Mapping
from typing import Any

from sim_bridge.errors import InputError

_KeyPath = tuple[str, ...]


def expand_dotted_keys(data: Mapping[str, Any], source: str) -> dict[str, Any]:
    """Return a nested copy of the settings in `data`, in which no key contains a dot.

    Raise `InputError`, naming `source`, if a setting is assigned twice. A spelling is the sequence
    of keys as written: `a.b: 1` and `a: {b: 1}` are two spellings of the path `("a", "b")`.
    """
    expanded: dict[str, Any] = {}
    leaf_spellings: dict[_KeyPath, _KeyPath] = {}
    block_spellings: dict[_KeyPath, _KeyPath] = {}
    for spelling, value in _iter_leaves(data, ()):
        dotted_key = ".".join(spelling)
        path = tuple(part.strip() for part in dotted_key.split("."))
        if not all(path):
            raise InputError(f"{source}: the key '{dotted_key}' has an empty part")
        if path == ("scenario",) and isinstance(value, str):  # Short for `scenario.name`.
            path = ("scenario", "name")
        is_block = isinstance(value, dict)
        block_depth = len(path) if is_block else len(path) - 1
        block_paths = [path[:depth] for depth in range(1, block_depth + 1)]
        conflicts = [(prefix, leaf_spellings.get(prefix)) for prefix in (*block_paths, path)]
        if not is_block:
            conflicts.append((path, block_spellings.get(path)))
        for conflict_path, other_spelling in conflicts:
            if other_spelling:
                raise InputError(
                    f"{source}: {'.'.join(conflict_path)} is given twice, as "
                    f"`{': '.join(other_spelling)}` and as `{': '.join(spelling)}`; remove one"
                )
        block = expanded
        for block_path in block_paths:
            block_spellings.setdefault(block_path, spelling)
            block = block.setdefault(block_path[-1], {})
        if not is_block:
            leaf_spellings[path] = spelling
            block[path[-1]] = value
    return expanded


def _iter_leaves(data: Mapping[str, Any], prefix: _KeyPath) -> Iterator[tuple[_KeyPath, Any]]:
    """Yield each value that is not a non-empty mapping, with its spelling."""
    for key, value in data.items():
        if isinstance(value, dict) and value:
            yield from _iter_leaves(value, (*prefix, str(key)))
        else:
            yield (*prefix, str(key)), value
