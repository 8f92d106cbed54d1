"""Estimates which part of a noisy quantity is caused by a vehicle's own action."""

import torch
from torch import Tensor, nn

# True effects are small, and a small factor reduces the noise that Adam's steps add to them.
_EFFECT_SCALE = 0.05


class ActionEffect(nn.Module):
    """Fits y = b(s) + c(s) . (phi(a) - E[phi(a) | s]), for the monomials phi(a) = (a, a^2).

    The second term is the effect. It has zero mean over the policy's actions in every state, so an
    error in the baseline b does not bias it.
    """

    def __init__(self, feature_dim: int, action_dim: int, target_dim: int) -> None:
        super().__init__()
        self.baseline = nn.Linear(feature_dim, target_dim)
        self.mean_monomials = nn.Linear(feature_dim, 2 * action_dim)
        self.coefficients = nn.Linear(feature_dim, 2 * action_dim * target_dim)
        for parameter in (*self.baseline.parameters(), *self.coefficients.parameters()):
            nn.init.zeros_(parameter)

    def forward(self, features: Tensor, actions: Tensor) -> tuple[Tensor, Tensor]:
        """Return the (n, target_dim) effects, and the centred monomials of the `actions`."""
        deviations = torch.cat([actions, actions.square()], dim=1) - self.mean_monomials(features)
        coefficients = self.coefficients(features).unflatten(1, (deviations.shape[1], -1))
        effects = _EFFECT_SCALE * (coefficients * deviations.detach()[:, :, None]).sum(dim=1)
        return effects, deviations

    def compute_loss(self, features: Tensor, actions: Tensor, targets: Tensor) -> Tensor:
        effects, deviations = self(features, actions)
        errors = _EFFECT_SCALE * self.baseline(features) + effects - targets
        return errors.square().mean() + _EFFECT_SCALE**2 * deviations.square().mean()
