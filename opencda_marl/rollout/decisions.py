"""Runs a policy on a bridge's observation, including the inputs of the task's precedence."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from opencda_marl.learners.contract import Policy, Views
from opencda_marl.learners.networks.paths import choose_categories
from opencda_marl.learners.networks.precedence import NO_REQUEST
from opencda_marl.learners.storage.rollout import Extra, Extras
from sim_bridge.arrays import Floats, Ints
from sim_bridge.features import NEGOTIATION_CONTEXT_FEATURES
from sim_bridge.simulation.bridge import Bridge
from sim_bridge.types import NO_ROW

_TIME_GAINED_COLUMN = NEGOTIATION_CONTEXT_FEATURES.index("time_gained")


class Decisions(NamedTuple):
    """Every array has one row for each row of the observation."""

    actions: Floats
    log_probs: Floats
    extras: Extras  # For `Rollout.extras`.
    # For `Bridge.step`.
    precedence_scores: Floats | None = None
    yield_requests: Ints | None = None


@torch.inference_mode()
def compute_decisions(policy: Policy, bridge: Bridge, explore: bool) -> Decisions:
    decisions = Decisions(*policy.compute_outputs(bridge.observation, explore))
    if bridge.task.precedence == "entry_order" or len(decisions.actions) == 0:
        return decisions
    if bridge.task.precedence == "preference":
        return decisions._replace(
            precedence_scores=_compute_scores(policy, bridge, decisions.extras)
        )
    requests, extras = _choose_yield_requests(policy, bridge, explore)
    return decisions._replace(extras=decisions.extras | extras, yield_requests=requests)


def _compute_scores(policy: Policy, bridge: Bridge, extras: Extras) -> Floats | None:
    """Return the first weights of the planned or shifted preferences, if the policy has any."""
    if Extra.PLANNED_PREFERENCES in extras:
        return extras[Extra.PLANNED_PREFERENCES][:, 0]
    is_entering, _ = bridge.find_recent_entries()
    if not is_entering.any():
        return None
    views = Views.from_observation(bridge.observation.select_rows(np.flatnonzero(is_entering)))
    preferences = policy.compute_effective_preferences(views)
    if preferences is None:
        return None
    scores = np.zeros(len(is_entering))
    scores[is_entering] = preferences[:, 0].clamp(0, 1).numpy()  # Rounding can exceed the bounds.
    return scores


def _choose_yield_requests(policy: Policy, bridge: Bridge, explore: bool) -> tuple[Ints, Extras]:
    assert policy.precedence is not None
    neighbour_rows = bridge.observation.neighbour_rows
    _, is_recent = bridge.find_recent_entries()
    # Only a first decision has a gain. A request without one could only delay the neighbour.
    mask = bridge.observation.context[:, :, _TIME_GAINED_COLUMN] > 0
    mask &= (neighbour_rows != NO_ROW) & is_recent[neighbour_rows]
    choices, log_probs = np.full(len(mask), NO_REQUEST), np.zeros(len(mask), np.float32)
    if len(rows := np.flatnonzero(mask.any(axis=1))):
        views = Views.from_observation(bridge.observation.select_rows(rows))
        all_log_probs, _ = policy.precedence(views, torch.from_numpy(mask[rows]))
        choices[rows], log_probs[rows] = map(
            Tensor.numpy, choose_categories(all_log_probs, explore)
        )
    requested_rows = neighbour_rows[np.arange(len(mask)), choices - 1]
    return np.where(choices == NO_REQUEST, NO_ROW, requested_rows), {
        Extra.REQUEST_MASK: mask,
        Extra.REQUEST_CHOICES: choices,
        Extra.REQUEST_LOG_PROBS: log_probs,
        Extra.IS_RECENT_ENTRY: is_recent,
    }
