"""The batches that the bridge passes to a policy. Importing this module loads no simulator."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from sim_bridge.arrays import Bools, Floats, Ints

NO_ROW = -1

# What changes the order of precedence: nothing, the first preference weight, or yield requests.
Precedence = Literal["entry_order", "preference", "learned"]


class Observation(NamedTuple):
    """A batch with one row for each learning vehicle on the road, sorted by world."""

    ids: Ints
    state: Floats  # (n, state_width)
    context: Floats  # (n, neighbour_count, context_width), zero beyond each row's length.
    lengths: Ints  # The number of valid context rows.
    preferences: Floats  # (n, K), for K objectives.
    groups: Ints  # The index of the preference group.
    team_sizes: Ints  # Learning vehicles in the same world, including those that wait to enter.
    decisions_left: Floats  # Until the end of the path, alone and at full throttle.
    worlds: Ints
    # The number of `Bridge.step` calls so far. Rows with equal world and step are simultaneous.
    steps: Ints
    # (n, neighbour_count): for each context row, the neighbour's row in this batch. It is NO_ROW
    # for padding and for a neighbour outside the batch, such as a rule-based vehicle.
    neighbour_rows: Ints
    # The row of the vehicle ahead in the lane; NO_ROW if there is none or it is outside the batch.
    leader_rows: Ints

    def select_rows(self, rows: Ints) -> "Observation":
        """Return a batch of `rows`, with `neighbour_rows` and `leader_rows` renumbered."""
        columns: list[Any] = [column[rows] for column in self]
        return Observation(*columns)._replace(
            neighbour_rows=select_neighbour_rows(self.neighbour_rows, rows),
            leader_rows=select_neighbour_rows(self.leader_rows, rows),
        )

    @classmethod
    def from_batches(cls, batches: Sequence["Observation"]) -> "Observation":
        """Concatenate `batches`, with `neighbour_rows` and `leader_rows` renumbered."""
        combined = cls(*map(np.concatenate, zip(*batches, strict=True)))
        sizes = np.array([len(batch.ids) for batch in batches])
        offsets = np.repeat(np.cumsum(sizes) - sizes, sizes)
        return combined._replace(
            neighbour_rows=_offset_rows(combined.neighbour_rows, offsets[:, None]),
            leader_rows=_offset_rows(combined.leader_rows, offsets),
        )


class PathOptions(NamedTuple):
    """A batch with one row for each learning vehicle that departs now and selects its path."""

    ids: Ints
    features: Floats  # (n, candidate_count, len(PATH_FEATURES))
    mask: Bools  # (n, candidate_count): True for the candidates that exist.
    preferences: Floats  # (n, K)
    team_sizes: Ints
    suggested: Ints  # The candidate that the task's path rule selects.

    def select_rows(self, rows: Ints) -> "PathOptions":
        columns: list[Any] = [column[rows] for column in self]
        return PathOptions(*columns)

    @classmethod
    def from_batches(cls, batches: Sequence["PathOptions"]) -> "PathOptions":
        return cls(*map(np.concatenate, zip(*batches, strict=True)))


def select_neighbour_rows(neighbour_rows: Ints, rows: Ints) -> Ints:
    """Return `neighbour_rows[rows]`, renumbered for a batch that contains only `rows`."""
    new_rows = np.full(len(neighbour_rows) + 1, NO_ROW)  # NO_ROW indexes the extra last item.
    new_rows[rows] = np.arange(len(rows))
    return new_rows[neighbour_rows[rows]]


def _offset_rows(rows: Ints, offsets: Ints) -> Ints:
    return np.where(rows == NO_ROW, NO_ROW, rows + offsets)
