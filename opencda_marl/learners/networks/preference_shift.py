"""The learned preference shift and its regularisers.

A linear head h adjusts the raw preference, the vehicle's given weights on the objectives:

    delta     = clip(tanh(h(features)), -limit, limit)
    shifted   = project(raw + delta)
    effective = project((1 - mix) raw + mix shifted)

`project` is `project_to_simplex`. The actor is conditioned on the effective preference.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from opencda_marl.config.learners import PreferenceSettings

_MAX_HINGE_SAMPLES = 256


def project_to_simplex(points: Tensor) -> Tensor:
    """Return the Euclidean projection of (..., K) `points` onto {w : w >= 0, sum(w) = 1}."""
    descending = points.sort(dim=-1, descending=True).values
    counts = torch.arange(1, points.shape[-1] + 1, device=points.device)
    # The projection is max(point - threshold, 0). If the j largest entries stay positive, the
    # threshold is (their sum - 1) / j, and the correct j maximises this expression.
    threshold = ((descending.cumsum(dim=-1) - 1) / counts).amax(dim=-1, keepdim=True)
    return (points - threshold).clamp(min=0)


def compute_separation_hinge(
    preferences: Tensor, groups: Tensor, margin: float
) -> tuple[Tensor, Tensor]:
    """Return the sum of max(0, margin - distance) over cross-group pairs, and the pair count.

    Only the first `_MAX_HINGE_SAMPLES` rows of the (n, K) `preferences` and (n,) `groups` are used.
    """
    preferences = preferences[:_MAX_HINGE_SAMPLES]
    groups = groups[:_MAX_HINGE_SAMPLES]
    is_cross_group = torch.pdist(groups[:, None].float(), p=1) > 0
    hinges = functional.relu(margin - torch.pdist(preferences))
    return (hinges * is_cross_group).sum(), is_cross_group.sum()


class Preferences(NamedTuple):
    """The (n, K) terms of the shift formula in the module docstring."""

    raw: Tensor
    delta: Tensor
    shifted: Tensor
    effective: Tensor

    @classmethod
    def from_raw(cls, raw: Tensor) -> "Preferences":
        """Return the terms for a zero shift."""
        return cls(raw=raw, delta=torch.zeros_like(raw), shifted=raw, effective=raw)


class Regularisers(NamedTuple):
    """Scalar regularisation terms. The last two are None unless `pref_mode` is internalpref_sep."""

    loss: Tensor  # The total that is added to the actor loss.
    shift_l2: Tensor  # The mean of |delta|^2, without `pref_shift_l2_coef`.
    separation_loss: Tensor | None = None  # The hinge sum times `pref_sep_coef`.
    cross_group_pair_count: Tensor | None = None


class ShiftHead(nn.Module):
    """Computes the preference shift. It is initialised to a zero shift."""

    def __init__(
        self, feature_dim: int, objective_count: int, settings: PreferenceSettings
    ) -> None:
        super().__init__()
        self._settings = settings
        self.head = nn.Linear(feature_dim, objective_count)
        nn.init.zeros_(self.head.weight)
        nn.init.zeros_(self.head.bias)

    def forward(self, features: Tensor, raw_preferences: Tensor) -> Preferences:
        limit = self._settings.shift_limit
        # The gradient through the shift is much larger than that through the action, and would
        # dominate the shared features if they were not detached.
        delta = self.head(features.detach()).tanh().clamp(-limit, limit)
        shifted = project_to_simplex(raw_preferences + delta)
        effective = project_to_simplex(raw_preferences.lerp(shifted, self._settings.pref_shift_mix))
        return Preferences(raw_preferences, delta, shifted, effective)

    def compute_regularisers(self, preferences: Preferences, groups: Tensor) -> Regularisers:
        settings = self._settings
        shift_l2 = preferences.delta.square().sum(dim=1).mean()
        shift_loss = settings.pref_shift_l2_coef * shift_l2
        if settings.pref_mode != "internalpref_sep":
            return Regularisers(shift_loss, shift_l2)

        use_effective = settings.separates_effective_preferences
        points = preferences.effective if use_effective else preferences.shifted
        hinge, pair_count = compute_separation_hinge(points, groups, settings.pref_sep_margin)
        separation_loss = settings.pref_sep_coef * hinge
        return Regularisers(shift_loss + separation_loss, shift_l2, separation_loss, pair_count)
