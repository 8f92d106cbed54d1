"""The fixed-capacity table that the replay buffers store their rows in."""

import torch
from torch import Tensor

from opencda_marl.learners.types import Tensors

_WRITTEN_COUNT_KEY = "written"


class RingBuffer:
    """A table of named tensor columns. When it is full, new rows overwrite the oldest.

    The column names are checkpoint keys.
    """

    def __init__(self, capacity: int, device: str) -> None:
        self.capacity = capacity
        self.device = device
        self.columns: Tensors = {}  # Allocated by the first `append`.
        self._written_count = 0  # Includes the rows that have been overwritten.

    @property
    def row_count(self) -> int:
        return min(self._written_count, self.capacity)

    def append_rows(self, columns: Tensors) -> None:
        """Append `columns` of equal length. If that exceeds the capacity, keep the last rows."""
        if not self.columns:
            self.columns = self._allocate_columns(columns)
        new_count = len(next(iter(columns.values())))
        dropped_count = max(new_count - self.capacity, 0)
        start = (self._written_count + dropped_count) % self.capacity
        for name, values in columns.items():
            kept = values[dropped_count:]
            before_wrap, after_wrap = kept[: self.capacity - start], kept[self.capacity - start :]
            self.columns[name][start : start + len(before_wrap)] = before_wrap
            self.columns[name][: len(after_wrap)] = after_wrap
        self._written_count += new_count

    def gather_columns(self, names: tuple[str, ...], rows: Tensor) -> list[Tensor]:
        return [self.columns[name].index_select(0, rows) for name in names]

    def state_dict(self) -> Tensors:
        """Return the filled part of each column, and the total number of rows written."""
        columns = {name: column[: self.row_count] for name, column in self.columns.items()}
        return columns | {_WRITTEN_COUNT_KEY: torch.tensor(self._written_count)}

    def load_state_dict(self, state: Tensors) -> None:
        columns = {name: column for name, column in state.items() if name != _WRITTEN_COUNT_KEY}
        self._written_count = 0
        if columns:
            self.append_rows(columns)
        self._written_count = int(state[_WRITTEN_COUNT_KEY])

    def _allocate_columns(self, examples: Tensors) -> Tensors:
        """Return uninitialised columns with the dtypes and row shapes of `examples`."""
        try:
            return {
                name: values.new_empty((self.capacity, *values.shape[1:]), device=self.device)
                for name, values in examples.items()
            }
        except RuntimeError as error:  # torch raises this type when an allocation fails.
            row_bytes = sum(
                values.shape[1:].numel() * values.element_size() for values in examples.values()
            )
            raise MemoryError(
                f"a replay buffer of {self.capacity:,} rows needs "
                f"{self.capacity * row_bytes / 1e9:.1f} GB on device {self.device}; "
                f"free that much memory, or start a new run with a lower replay_capacity"
            ) from error
