"""Return and advantage estimates along each vehicle's trajectory in a rollout."""

from typing import NamedTuple

import numpy as np

from opencda_marl.learners.storage.rollout import TERMINAL, Rollout
from sim_bridge.arrays import Floats, Ints


class NStepReturns(NamedTuple):
    """The terms of the target `reward_sums + discounts * V(bootstrap_rows)`, by transition."""

    reward_sums: Floats  # (T, D)
    bootstrap_rows: Ints  # (T,) observation rows. After a terminal state, the source row.
    discounts: Floats  # (T,) gamma^m for m summed rewards, or zero after a terminal state.


def compute_n_step_returns(
    rollout: Rollout, rewards: Floats, gamma: float, n_step: int
) -> NStepReturns:
    """Sum the discounted (T, D) `rewards` over up to `n_step` transitions of the same vehicle."""
    next_transitions = rollout.find_next_transitions()
    last_summed = np.arange(len(rollout))
    reward_sums = rewards.copy()
    discounts = np.full(len(rollout), gamma)
    for _ in range(n_step - 1):
        continuing = np.flatnonzero(next_transitions[last_summed] != TERMINAL)
        last_summed[continuing] = next_transitions[last_summed[continuing]]
        reward_sums[continuing] += discounts[continuing, None] * rewards[last_summed[continuing]]
        discounts[continuing] *= gamma
    successors = rollout.successor[last_summed]
    is_terminal = successors == TERMINAL
    bootstrap_rows = np.where(is_terminal, rollout.source, successors)
    return NStepReturns(reward_sums, bootstrap_rows, discounts * ~is_terminal)


def get_next_values(values: Floats, successor: Ints) -> Floats:
    """Return `values[successor]`, with zeros where `successor` is TERMINAL."""
    next_values = values[successor]
    next_values[successor == TERMINAL] = 0
    return next_values


def compute_gae(
    rollout: Rollout, rewards: Floats, values: Floats, gamma: float, gae_lambda: float
) -> Floats:
    """Return (T, D) generalised advantage estimates.

        delta_t = r_t + gamma V(s_t+1) - V(s_t)
        A_t     = delta_t + gamma lambda A_t+1

    Here t+1 is the same vehicle's next transition. `rewards` is (T, D), and `values` has one row
    for each observation row.
    """
    next_values = get_next_values(values, rollout.successor)
    advantages = rewards + gamma * next_values - values[rollout.source]
    # Pointer jumping: each pass doubles the number of terms that an advantage includes, so a
    # trajectory of length L takes log2(L) vectorised passes.
    next_indices = rollout.find_next_transitions()
    decay = gamma * gae_lambda
    while decay > 0:
        continuing = np.flatnonzero(next_indices != TERMINAL)
        if len(continuing) == 0:
            break
        advantages[continuing] += decay * advantages[next_indices[continuing]]
        next_indices[continuing] = next_indices[next_indices[continuing]]
        decay *= decay
    return advantages
