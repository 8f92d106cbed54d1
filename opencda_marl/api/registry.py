"""The `Registry` class. Entries may be import strings, so that they load only on first use."""

import re
from collections.abc import Iterable
from difflib import get_close_matches
from pkgutil import resolve_name
from typing import Any, TypeVar

from sim_bridge.errors import InputError

T = TypeVar("T")

# Names appear in settings keys, TensorBoard tags and CSV cells, so they must need no escaping.
NAME_PATTERN = r"[A-Za-z][A-Za-z0-9_]*"


class Registry(dict[str, T]):
    """Entries by name. `kind`, such as "learner", is what error messages call an entry."""

    def __init__(self, kind: str, entries: dict[str, T]) -> None:
        super().__init__(entries)
        self.kind = kind

    def register(self, name: str, entry: T) -> None:
        if not re.fullmatch(NAME_PATTERN, name):
            raise InputError(
                f"'{name}' is not a valid {self.kind} name: it must start with a letter and "
                f"contain only letters, digits and _"
            )
        if name in self:
            raise InputError(f"the {self.kind} '{name}' is already registered")
        self[name] = entry

    def describe_unknown_name(self, name: str) -> str:
        """Return the error message for an unregistered `name`."""
        return f"there is no {self.kind} '{name}'; choose from {', '.join(self)}"


def load_implementation(implementation: object) -> Any:
    """Import the object that a string `package.module:name` names; return a non-string as is."""
    if not isinstance(implementation, str):
        return implementation
    try:
        return resolve_name(implementation)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(f"cannot load '{implementation}': {error}") from error


class LazyClass:
    """A required dataclass field that accepts a class or its import string, and imports on read."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __set__(self, instance: object, value: type | str) -> None:
        vars(instance)[self._name] = value

    def __get__(self, instance: object, owner: type) -> Any:
        if instance is None:
            raise AttributeError(self._name)  # Tells `dataclass` that there is no default.
        return load_implementation(vars(instance)[self._name])


def find_closest_match(word: str, choices: Iterable[str]) -> str:
    """Return the element of `choices` that is most similar to `word`, ignoring case."""
    choices_by_lowercase = {choice.lower(): choice for choice in choices}
    matches = get_close_matches(word.lower(), choices_by_lowercase, n=1, cutoff=0)
    return choices_by_lowercase[matches[0]]
