"""Fixed-capacity replay buffers for speed transitions and for path transitions."""

import math
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from opencda_marl.learners.storage.frames import FrameLinks, list_frame_rows
from opencda_marl.learners.storage.ring_buffer import RingBuffer
from opencda_marl.learners.storage.rollout import TERMINAL, PathTransitions
from opencda_marl.learners.types import PathCandidates, Tensors, Views
from sim_bridge.arrays import Floats, Ints
from sim_bridge.types import Observation


class NextFrames(NamedTuple):
    """The whole frames that contain the next observations of a batch."""

    views: Views
    links: FrameLinks
    rows: Tensor  # (B,) For each transition, the row of its next observation.


class Batch(NamedTuple):
    """A batch of n-step speed transitions."""

    views: Views
    actions: Tensor  # (B, 1): the executed actions.
    returns: Tensor  # (B, 2, value_dim): discounted n-step sums of own reward and team term.
    discounts: Tensor  # (B, 1): the factor on the value of `next_views`; zero if terminal.
    next_views: Views
    weights: Tensor  # (B, 1): importance weights, which undo the priorities in a critic's loss.
    targets: tuple[Tensor, ...] = ()  # The result of `OffPolicyLearner.targets`.
    # These two are set for a centralised critic. `views` then consists of whole frames.
    links: FrameLinks | None = None
    next_frames: NextFrames | None = None

    def iter_minibatches(self, minibatch_count: int) -> Iterator["Batch"]:
        """Yield consecutive slices with equal numbers of rows, or with `links` of frames."""
        row_count = len(self.actions)
        starts = range(row_count) if self.links is None else self.links.find_first_rows().tolist()
        bounds = [*starts[:: len(starts) // minibatch_count], row_count]
        for start, end in pairwise(bounds):
            rows = slice(start, end)
            yield Batch(
                views=Views(*(column[rows] for column in self.views)),
                actions=self.actions[rows],
                returns=self.returns[rows],
                discounts=self.discounts[rows],
                next_views=Views(*(column[rows] for column in self.next_views)),
                weights=self.weights[rows],
                targets=tuple(column[rows] for column in self.targets),
                links=self.links and FrameLinks(*(column[rows] for column in self.links)),
            )


class ReplayBuffer(RingBuffer):
    """Stores each observation once, in one row with the transition that starts from it.

    The column `rows_ahead` is the offset to the transition's next observation. That row is newer,
    so it is never overwritten before the transition. A row without a transition has priority 0.
    """

    # Each row index, repeated as often as its priority. None after rows have been appended.
    _sampling_pool: Tensor | None = None

    def add_transitions(
        self,
        observations: Observation,
        *,
        source_rows: Ints,
        next_rows: Ints,
        actions: Floats,
        returns: Floats,
        discounts: Floats,
        priorities: Ints,
    ) -> None:
        """Store all `observations`, and T transitions from `source_rows` to `next_rows`.

        A transition is sampled in proportion to its priority, an integer from 0 to 255.
        """
        columns = Views.from_observation(observations)._asdict()
        transition_columns = {
            "priorities": priorities.astype(np.uint8),
            "rows_ahead": next_rows - source_rows,
            "actions": actions[:, None].astype(np.float32),
            "returns": returns,
            "discounts": discounts[:, None].astype(np.float32),
        }
        for name, values in transition_columns.items():
            column = np.zeros((len(observations.ids), *values.shape[1:]), dtype=values.dtype)
            column[source_rows] = values
            columns[name] = torch.from_numpy(column)
        self.append_rows(self._extend_columns(columns, observations))

    def append_rows(self, columns: Tensors) -> None:
        super().append_rows(columns)
        self._sampling_pool = None

    def sample_batch(self, batch_size: int, minibatch_count: int = 1) -> Batch:
        """Sample `minibatch_count * batch_size` rows with replacement, by their priorities."""
        rows = self._sample_rows(minibatch_count * batch_size)
        return self._gather_batch(rows, 1 / self.columns["priorities"][rows])

    def _extend_columns(self, columns: Tensors, observations: Observation) -> Tensors:
        return columns

    def _sample_rows(self, row_count: int) -> Tensor:
        if self._sampling_pool is None:
            priorities = self.columns["priorities"][: self.row_count]
            self._sampling_pool = torch.repeat_interleave(priorities.long())
        pool_indices = torch.randint(len(self._sampling_pool), (row_count,), device=self.device)
        return self._sampling_pool[pool_indices]

    def _get_next_rows(self, rows: Tensor) -> Tensor:
        return (rows + self.columns["rows_ahead"][rows]) % self.capacity

    def _gather_batch(self, rows: Tensor, weights: Tensor) -> Batch:
        actions, returns, discounts = self.gather_columns(("actions", "returns", "discounts"), rows)
        views = Views(*self.gather_columns(Views._fields, rows))
        next_views = Views(*self.gather_columns(Views._fields, self._get_next_rows(rows)))
        return Batch(views, actions, returns, discounts, next_views, weights[:, None])


class FrameReplayBuffer(ReplayBuffer):
    """Samples whole frames, for a centralised critic.

    A frame has the highest priority of its transitions, stored in its first row. That row is the
    first to be overwritten, so an incomplete frame is never sampled.
    """

    def sample_batch(self, batch_size: int, minibatch_count: int = 1) -> Batch:
        """Sample equally many frames for each minibatch, with about `batch_size` rows in all."""
        sizes, indices = self.columns["frame_sizes"], self.columns["indices_in_frame"]
        mean_size = sizes[self._sample_rows(batch_size)].float().mean().item()
        first_rows = self._sample_rows(minibatch_count * math.ceil(batch_size / mean_size))
        rows = list_frame_rows(first_rows, sizes[first_rows]) % self.capacity
        batch = self._gather_batch(rows, self.columns["weights"][rows])

        next_rows = self._get_next_rows(rows)
        next_indices = indices[next_rows]
        first_rows, frames = (next_rows - next_indices).unique(return_inverse=True)
        next_sizes = sizes[first_rows]
        frame_rows = list_frame_rows(first_rows, next_sizes) % self.capacity
        next_frames = NextFrames(
            views=Views(*self.gather_columns(Views._fields, frame_rows)),
            links=FrameLinks(*self.gather_columns(FrameLinks._fields, frame_rows)),
            rows=(next_sizes.cumsum(0) - next_sizes)[frames] + next_indices,
        )
        links = FrameLinks(*self.gather_columns(FrameLinks._fields, rows))
        return batch._replace(links=links, next_frames=next_frames)

    def _extend_columns(self, columns: Tensors, observations: Observation) -> Tensors:
        links, priorities = FrameLinks.from_observation(observations), columns["priorities"].long()
        first_rows = torch.arange(len(priorities)) - links.indices_in_frame
        maxima = torch.zeros_like(priorities).scatter_reduce(0, first_rows, priorities, "amax")
        weights = (priorities > 0) / maxima[first_rows].clamp(min=1)
        return columns | links._asdict() | {"priorities": maxima.byte(), "weights": weights}


class PathBatch(NamedTuple):
    """A batch of path transitions."""

    candidates: PathCandidates
    choices: Tensor  # (B,) candidate indices.
    returns: Tensor  # (B, value_dim): discounted reward sums over the wait to enter.
    discounts: Tensor  # (B, 1): the factor on the value of `next_views`; zero if terminal.
    next_views: Views  # The vehicle's first observation on the road.


class PathReplayBuffer(RingBuffer):
    """Stores one path transition in each row, including its next observation."""

    _NEXT_VIEW_COLUMNS = tuple(f"next_{name}" for name in Views._fields)

    def add_transitions(
        self, paths: PathTransitions, observations: Observation, returns: Floats, gamma: float
    ) -> None:
        """Store `paths`, whose `successor` indexes `observations`, with their `returns`."""
        discounts = gamma**paths.wait_decisions * (paths.successor != TERMINAL)
        next_views = Views.from_observation(observations.select_rows(paths.successor))
        self.append_rows(
            {
                **PathCandidates.from_options(paths.options)._asdict(),
                **dict(zip(self._NEXT_VIEW_COLUMNS, next_views, strict=True)),
                "choices": torch.tensor(paths.choices),
                "returns": torch.tensor(returns),
                "discounts": torch.tensor(discounts[:, None], dtype=torch.float32),
            }
        )

    def sample_batch(self, batch_size: int) -> PathBatch:
        """Sample uniformly, with replacement."""
        rows = torch.randint(self.row_count, (batch_size,), device=self.device)
        candidates = PathCandidates(*self.gather_columns(PathCandidates._fields, rows))
        choices, returns, discounts = self.gather_columns(("choices", "returns", "discounts"), rows)
        next_views = Views(*self.gather_columns(self._NEXT_VIEW_COLUMNS, rows))
        return PathBatch(candidates, choices, returns, discounts, next_views)
