"""`NamingEntry`, the mutable state of one evaluation that the naming steps share."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from typing import Any, TypeVar

from opencda_marl.analysis.evaluations import StoredEvaluation
from opencda_marl.analysis.settings import FlatSettings, to_canonical_json
from opencda_marl.evaluation.formats import format_assignments

T = TypeVar("T")


@dataclass(eq=False)
class NamingEntry:
    evaluation: StoredEvaluation
    profile_name: str
    task: str
    condition: FlatSettings
    settings: FlatSettings  # The settings that identify the method. They exclude `seed`.
    varied: dict[str, Any] = field(default_factory=dict)  # The method's values of `--vary`.
    variant: FlatSettings = field(default_factory=dict)  # The settings in the method's name.

    @property
    def seed(self) -> int:
        return self.evaluation.summary["seed"]

    @property
    def sample_key(self) -> Hashable:
        """The task, condition and seed. A method has at most one result for each such key."""
        return self.task, to_canonical_json(self.condition), self.seed

    @property
    def method_key(self) -> Hashable:
        return self.profile_name, to_canonical_json(self.variant)

    def format_method_name(self) -> str:
        """Return the profile's name followed by `key=value` for each setting of the variant.

        If the evaluation changed a key, the variant holds the value from training. That is marked
        with "trained at", unless the key is varied or part of the condition.
        """
        transfer_keys = set(self.evaluation.changed_keys) - {*self.varied, *self.condition}
        has_checkpoint = "checkpoint" in self.settings
        labelled_settings = {}
        for key, value in self.variant.items():
            if value is not None or key in self.varied:
                label = f"trained at {key}" if has_checkpoint and key in transfer_keys else key
                labelled_settings[label] = value
        return " ".join([self.profile_name, *format_assignments(labelled_settings)])


def group_by(items: Iterable[T], get_key: Callable[[T], Hashable]) -> list[list[T]]:
    """Return the groups of items with equal keys, in order of first appearance."""
    groups = defaultdict(list)
    for item in items:
        groups[get_key(item)].append(item)
    return list(groups.values())


def has_distinct_values(values: Iterable[Any]) -> bool:
    """Return whether any two of `values` differ. They need not be hashable."""
    iterator = iter(values)
    first = next(iterator, None)
    return any(value != first for value in iterator)
