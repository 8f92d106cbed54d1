"""The batch of transitions that a collector passes to a learner."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sim_bridge.arrays import Floats, Ints
from sim_bridge.types import Observation, PathOptions

# The index that stands for "no next row" and "no next transition".
TERMINAL = -1
# A transition is stationary if it changes `decisions_left` by less than this.
_STATIONARY_TOLERANCE = 0.05

# Further arrays by name, each with one row for each action.
Extras = dict[str, NDArray[Any]]


class Extra:
    """The keys of the built-in `Extras`."""

    PLANNED_PREFERENCES = "planned_preferences"  # (T, K) They replace the assigned ones.
    PLANNER_SAMPLES = "planner_samples"  # (T, K)
    PLANNER_LOG_PROBS = "planner_log_probs"
    REQUEST_MASK = "request_mask"  # (T, neighbour_count): the neighbours that can yield.
    REQUEST_CHOICES = "request_choices"  # See `PrecedenceHead`.
    REQUEST_LOG_PROBS = "request_log_probs"
    IS_RECENT_ENTRY = "is_recent_entry"  # Whether the vehicle entered within `max_head_start_s`.


@dataclass(frozen=True)
class PathTransitions:
    """m path choices. Each spans the time from its vehicle's scheduled departure to its entry."""

    options: PathOptions
    choices: Ints  # (m,) candidate indices.
    log_probs: Floats  # (m,)
    reward_shares: Floats  # (m, 2, K): discounted sums of the own and team rewards while waiting.
    wait_decisions: Ints  # (m,) Zero for a vehicle that entered immediately.
    successor: Ints  # (m,) The row of the first observation; TERMINAL after a timeout in the queue.


@dataclass(frozen=True)
class Rollout:
    """T transitions of many vehicles, interleaved.

    Transition t goes from row `source[t]` of `observations` to row `successor[t]`. After a success
    or a collision, the successor is TERMINAL. After a timeout, and at the end of the rollout, it is
    a row that is the source of no transition, and the learner bootstraps from that row's value.
    """

    observations: Observation
    source: Ints  # (T,)
    successor: Ints  # (T,)
    actions: Floats  # (T,) As sampled by the policy, so they match `log_probs`.
    executed_actions: Floats = field(kw_only=True)  # (T,) With the action filter's changes.
    log_probs: Floats  # (T,)
    own_rewards: Floats  # (T, K) The vehicle's reward; under `team_mean`, divided by the team size.
    team_rewards: Floats  # (T, K) The rest of the team mean; zero under `per_agent`.
    paths: PathTransitions | None = None
    # The source rows of the transitions that ended in a collision.
    crashed: Ints = field(default_factory=lambda: np.zeros(0, np.int64))
    extras: Extras = field(default_factory=dict)  # From `Policy.compute_outputs` and the collector.

    def __len__(self) -> int:
        return len(self.source)

    @property
    def decision_count(self) -> int:
        """The number of speed and path decisions."""
        return len(self) + (0 if self.paths is None else len(self.paths.choices))

    def find_next_transitions(self) -> Ints:
        """Return the (T,) index of each vehicle's next transition, or TERMINAL if it has none."""
        # A successor of TERMINAL (-1) indexes the extra last element.
        transition_by_row = np.full(len(self.observations.ids) + 1, TERMINAL)
        transition_by_row[self.source] = np.arange(len(self))
        return transition_by_row[self.successor]

    def find_entry_rows(self) -> Ints:
        """Return the first rows of the vehicles that entered after the rollout's first step."""
        steps, worlds = self.observations.steps, self.observations.worlds
        first_steps = np.full(worlds.max() + 1, steps.max())
        np.minimum.at(first_steps, worlds, steps)
        is_entry = steps > first_steps[worlds]
        is_entry[self.successor[self.successor != TERMINAL]] = False
        return np.flatnonzero(is_entry)

    def find_stationary_rows(self) -> Ints:
        """Return the source rows of the transitions that leave `decisions_left` unchanged.

        Most belong to stopped vehicles. In the rest, braking exactly offsets the distance covered.
        """
        decisions_left = self.observations.decisions_left
        change = np.abs(decisions_left[self.source] - decisions_left[self.successor])
        return self.source[(change < _STATIONARY_TOLERANCE) & (self.successor != TERMINAL)]

    def find_pre_collision_rows(self, decision_count: int) -> Ints:
        """Return the source rows of the last `decision_count` transitions before each collision."""
        has_successor = self.successor != TERMINAL
        previous_row = np.full(len(self.observations.ids), TERMINAL)
        previous_row[self.successor[has_successor]] = self.source[has_successor]
        rows_by_lag = [self.crashed]
        for _ in range(decision_count - 1):
            earlier_rows = previous_row[rows_by_lag[-1]]
            rows_by_lag.append(earlier_rows[earlier_rows != TERMINAL])
        return np.concatenate(rows_by_lag)


def merge_rollouts(rollouts: Sequence[Rollout]) -> Rollout:
    """Concatenate `rollouts` in order, and renumber their row indices to match."""
    offsets = np.cumsum([0] + [len(rollout.observations.ids) for rollout in rollouts[:-1]])
    parts = list(map(_shift_row_indices, rollouts, offsets.tolist()))
    path_parts = [part.paths for part in parts if part.paths is not None]
    return Rollout(
        observations=Observation.from_batches([part.observations for part in parts]),
        source=np.concatenate([part.source for part in parts]),
        successor=np.concatenate([part.successor for part in parts]),
        actions=np.concatenate([part.actions for part in parts]),
        executed_actions=np.concatenate([part.executed_actions for part in parts]),
        log_probs=np.concatenate([part.log_probs for part in parts]),
        own_rewards=np.concatenate([part.own_rewards for part in parts]),
        team_rewards=np.concatenate([part.team_rewards for part in parts]),
        paths=_concatenate_path_transitions(path_parts) if path_parts else None,
        crashed=np.concatenate([part.crashed for part in parts]),
        extras=concatenate_extras([part.extras for part in parts]),
    )


def concatenate_extras(parts: Sequence[Extras]) -> Extras:
    """Concatenate each array over `parts`, which have equal keys unless they have no rows."""
    parts = [part for part in parts if part]
    keys = parts[0] if parts else ()
    return {key: np.concatenate([part[key] for part in parts]) for key in keys}


def _concatenate_path_transitions(parts: Sequence[PathTransitions]) -> PathTransitions:
    return PathTransitions(
        options=PathOptions.from_batches([part.options for part in parts]),
        choices=np.concatenate([part.choices for part in parts]),
        log_probs=np.concatenate([part.log_probs for part in parts]),
        reward_shares=np.concatenate([part.reward_shares for part in parts]),
        wait_decisions=np.concatenate([part.wait_decisions for part in parts]),
        successor=np.concatenate([part.successor for part in parts]),
    )


def _shift_row_indices(rollout: Rollout, offset: int) -> Rollout:
    """Return `rollout` with `offset` added to every row index other than TERMINAL."""

    def shift_rows(rows: Ints) -> Ints:
        return np.where(rows == TERMINAL, TERMINAL, rows + offset)

    paths = rollout.paths
    if paths is not None:
        paths = replace(paths, successor=shift_rows(paths.successor))
    return replace(
        rollout,
        source=rollout.source + offset,
        successor=shift_rows(rollout.successor),
        paths=paths,
        crashed=rollout.crashed + offset,
    )
