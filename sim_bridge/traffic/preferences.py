"""Rules that assign a preference vector and a preference group to each scheduled vehicle."""

import copy
from collections.abc import Mapping, Sequence
from typing import Protocol

import numpy as np

from sim_bridge.arrays import Floats, Ints

Weights = Sequence[float]


class PreferenceRule(Protocol):
    group_names: list[str]

    def assign_preferences(
        self, directions: list[str], rng: np.random.Generator
    ) -> tuple[Floats, Ints]:
        """Return raw preferences, (vehicle_count, objective_count), and indices into `group_names`.

        `directions` holds the compass direction of each vehicle's entry arm, in schedule order.
        """


class _PreferenceTable:
    """A fixed table with one preference per row. Equal rows belong to the same group."""

    def __init__(self, weights: Sequence[Weights], objectives: Sequence[str]) -> None:
        self._weights: Floats = np.array(weights, dtype=np.float64)
        row_names = [
            "_".join(f"{name}{weight:.9g}" for name, weight in zip(objectives, row, strict=True))
            for row in weights
        ]
        self.group_names = list(dict.fromkeys(row_names))
        self._groups = np.array([self.group_names.index(name) for name in row_names])

    def _select_rows(self, rows: Ints) -> tuple[Floats, Ints]:
        return self._weights[rows], self._groups[rows]


class RoundRobinPreferences(_PreferenceTable):
    """Assigns `weights[i % len(weights)]` to vehicle `i`."""

    def assign_preferences(
        self, directions: list[str], rng: np.random.Generator
    ) -> tuple[Floats, Ints]:
        return self._select_rows(np.arange(len(directions)) % len(self._weights))


class DirectionPreferences(_PreferenceTable):
    """Assigns each vehicle the preference that `table` lists for its entry direction."""

    def __init__(self, table: Mapping[str, Weights], objectives: Sequence[str]) -> None:
        super().__init__(list(table.values()), objectives)
        self._row_by_direction = {direction: row for row, direction in enumerate(table)}

    def build_swapped_rules(self) -> list["DirectionPreferences"]:
        """Return a rule for each non-zero cyclic shift of the preference groups.

        Together with this rule, they assign every preference to every direction exactly once.
        """
        group_count = len(self.group_names)
        _, first_row_by_group = np.unique(self._groups, return_index=True)
        rules = []
        for shift in range(1, group_count):
            rows = first_row_by_group[(self._groups + shift) % group_count]
            rule = copy.copy(self)
            rule._weights, rule._groups = self._select_rows(rows)
            rules.append(rule)
        return rules

    def assign_preferences(
        self, directions: list[str], rng: np.random.Generator
    ) -> tuple[Floats, Ints]:
        rows = [self._row_by_direction[direction] for direction in directions]
        return self._select_rows(np.array(rows, dtype=np.int64))


class DirichletPreferences:
    """Samples preferences from a symmetric Dirichlet distribution, and groups them by argmax."""

    def __init__(self, concentration: float, objectives: Sequence[str]) -> None:
        self._alpha = np.full(len(objectives), concentration)
        self.group_names = [f"mostly_{name}" for name in objectives]

    def assign_preferences(
        self, directions: list[str], rng: np.random.Generator
    ) -> tuple[Floats, Ints]:
        weights = rng.dirichlet(self._alpha, len(directions))
        return weights, weights.argmax(axis=1)
