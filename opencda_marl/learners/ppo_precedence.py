"""PPO for yield requests, which an entering vehicle makes at its first decision."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from opencda_marl.config.learners import PpoSettings
from opencda_marl.learners.networks.paths import compute_entropy
from opencda_marl.learners.networks.precedence import NO_REQUEST, PrecedenceHead
from opencda_marl.learners.storage.rollout import Extra, Rollout
from opencda_marl.learners.surrogate import Samples, compute_surrogate_loss, standardise_advantages
from opencda_marl.learners.types import Tensors, Views
from sim_bridge.arrays import Floats, Ints


def compute_precedence_returns(rollout: Rollout, td_errors: Floats, transitions: Ints) -> Floats:
    """Return the (m,) returns of the choices at `transitions`, from (T, K) own `td_errors`.

    A request immediately changes `time_to_gap`, and so the value, of the vehicles that it
    reorders. The return is therefore the sum of that step's TD errors in the world, weighted by the
    choosing vehicle's preference. Vehicles that entered more than `max_head_start_s` earlier keep
    their plans, and are omitted because they would add only variance.
    """
    observations, source = rollout.observations, rollout.source
    worlds, steps = observations.worlds[source], observations.steps[source]
    _, frames = np.unique(steps * (worlds.max() + 1) + worlds, return_inverse=True)
    errors = td_errors * rollout.extras[Extra.IS_RECENT_ENTRY][:, None]
    sums = np.column_stack([np.bincount(frames, column) for column in errors.T])
    returns = sums[frames[transitions]] * observations.preferences[source[transitions]]
    return returns.sum(axis=1).astype(np.float32)


def iter_precedence_losses(
    head: PrecedenceHead,
    rollout: Rollout,
    td_errors: Floats | None,
    advantages: Tensor,
    settings: PpoSettings,
    progress: float,
    metrics: Tensors,
) -> Iterator[Tensor]:
    """Yield one loss for each epoch, and fill `metrics`. Update `head` after each loss.

    The returns come from the team credit's `td_errors`, or without them from the (T,) `advantages`.
    """
    transitions = np.flatnonzero(rollout.extras[Extra.REQUEST_MASK].any(axis=1))
    if len(transitions) < 2:  # One return cannot be standardised.
        return
    device = str(advantages.device)
    observations = rollout.observations.select_rows(rollout.source[transitions])
    views = Views.from_observation(observations, device)
    if td_errors is None:
        returns = advantages[torch.tensor(transitions, device=device)]
    else:
        team_returns = compute_precedence_returns(rollout, td_errors, transitions)
        returns = torch.tensor(team_returns, device=device)
    returns = standardise_advantages(returns)
    mask, choices, old_log_probs = (
        torch.tensor(rollout.extras[key][transitions], device=device)
        for key in (Extra.REQUEST_MASK, Extra.REQUEST_CHOICES, Extra.REQUEST_LOG_PROBS)
    )
    with torch.no_grad():
        _, baselines = head(views, mask)
    samples = Samples(choices, old_log_probs, advantages=returns - baselines, targets=returns)
    metrics["PPO/precedence_request_rate"] = (choices != NO_REQUEST).float().mean()

    entropy_coef = settings.precedence_entropy_coef * max(1 - progress, 0.0)
    for _ in range(settings.precedence_epochs):
        all_log_probs, baselines = head(views, mask)
        log_probs = all_log_probs.gather(1, choices[:, None])[:, 0]
        entropy = compute_entropy(all_log_probs).mean()
        actor_loss = compute_surrogate_loss(log_probs, samples, settings.clip_range)
        value_loss = (baselines - samples.targets).square().mean()
        metrics["Loss/precedence_actor"] = actor_loss
        metrics["Loss/precedence_value"] = value_loss
        metrics["PPO/precedence_entropy"] = entropy
        yield actor_loss - entropy_coef * entropy + settings.value_coef * value_loss
