"""Frames: the contiguous rows of one world at one step, which a centralised critic reads."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from sim_bridge.types import NO_ROW, Observation


class FrameLinks(NamedTuple):
    """Relates each row to the other rows of its frame.

    All indices are relative to the row, so they stay valid in any sequence of whole frames.
    """

    indices_in_frame: Tensor  # (n,) The row's index within its frame.
    frame_sizes: Tensor  # (n,) The number of rows in its frame.
    neighbour_offsets: Tensor  # (n, neighbour_count): `neighbour_rows` minus the row; 0 for none.

    @classmethod
    def from_observation(cls, observation: Observation, device: str = "cpu") -> "FrameLinks":
        rows = np.arange(len(observation.ids))
        is_first = np.ones(len(rows), dtype=bool)
        is_first[1:] = (np.diff(observation.worlds) != 0) | (np.diff(observation.steps) != 0)
        frames = is_first.cumsum() - 1
        neighbour_rows = observation.neighbour_rows
        arrays = (
            rows - rows[is_first][frames],
            np.bincount(frames)[frames],
            np.where(neighbour_rows == NO_ROW, 0, neighbour_rows - rows[:, None]),
        )
        return cls(*(torch.tensor(array, device=device) for array in arrays))

    def select_rows(self, indices: Tensor) -> "FrameLinks":
        """`indices` must list whole frames, each in its original order."""
        return FrameLinks(*(column.index_select(0, indices) for column in self))

    def find_first_rows(self) -> Tensor:
        return (self.indices_in_frame == 0).nonzero()[:, 0]

    def compute_frame_sums(self, values: Tensor) -> Tensor:
        """Return, for each row of (n, D) `values`, the sum over the rows of its frame."""
        first_rows = torch.arange(len(values), device=values.device) - self.indices_in_frame
        return torch.zeros_like(values).index_add(0, first_rows, values).index_select(0, first_rows)

    def split_rows(self, first_rows: Tensor, part_count: int) -> list[Tensor]:
        """Return the rows of the frames starting at `first_rows`, in up to `part_count` parts."""
        parts = first_rows.tensor_split(min(part_count, len(first_rows)))
        return [list_frame_rows(part, self.frame_sizes[part]) for part in parts]


def list_frame_rows(first_rows: Tensor, sizes: Tensor) -> Tensor:
    """Concatenate `range(first_row, first_row + size)` over all frames."""
    shifts = (first_rows - (sizes.cumsum(0) - sizes)).repeat_interleave(sizes)
    return shifts + torch.arange(len(shifts), device=shifts.device)
