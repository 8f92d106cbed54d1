"""Layers that condition on the preference, and the two-layer trunk that uses them.

Each conditioning layer maps (n, hidden_dim) features and (n, K) preferences to (n, hidden_dim).
"""

import torch
from torch import Tensor, nn

from opencda_marl.config.learners import LearnerSettings, PreferenceSettings
from opencda_marl.learners.networks.preference_shift import Preferences, ShiftHead


class EncoderFusionLayer(nn.Module):
    """A linear layer over the features and a learned encoding of the preference."""

    def __init__(self, hidden_dim: int, objective_count: int, encoding_dim: int) -> None:
        super().__init__()
        self.encode = nn.Linear(objective_count, encoding_dim)
        self.fuse = nn.Linear(hidden_dim + encoding_dim, hidden_dim)

    def forward(self, features: Tensor, preferences: Tensor) -> Tensor:
        return self.fuse(torch.cat([features, self.encode(preferences).relu()], dim=1))


class ConcatLayer(nn.Module):
    """A linear layer over the features and the unencoded preference."""

    def __init__(self, hidden_dim: int, objective_count: int) -> None:
        super().__init__()
        self.fuse = nn.Linear(hidden_dim + objective_count, hidden_dim)

    def forward(self, features: Tensor, preferences: Tensor) -> Tensor:
        return self.fuse(torch.cat([features, preferences], dim=1))


class FilmLayer(nn.Module):
    """Feature-wise linear modulation: the preference sets a gain and an offset for each unit."""

    def __init__(self, hidden_dim: int, objective_count: int, encoding_dim: int) -> None:
        super().__init__()
        self.layer = nn.Linear(hidden_dim, hidden_dim)
        self.encode = nn.Linear(objective_count, encoding_dim)
        self.modulate = nn.Linear(encoding_dim, 2 * hidden_dim)

    def forward(self, features: Tensor, preferences: Tensor) -> Tensor:
        gain, offset = self.modulate(self.encode(preferences).relu()).chunk(2, dim=1)
        return torch.addcmul(offset, 1 + gain, self.layer(features))


class UnconditionedLayer(nn.Linear):
    """A linear layer that ignores the preference, for learners without preference conditioning."""

    def forward(self, features: Tensor, preferences: Tensor) -> Tensor:  # type: ignore[override]
        return super().forward(features)


class Trunk(nn.Module):
    """Two hidden layers. The first feeds the shift head, and the preference conditions the second.

    Only an actor's trunk can have a shift head; a critic's is conditioned on the raw preference.
    """

    def __init__(
        self, input_dim: int, objective_count: int, settings: LearnerSettings, *, is_actor: bool
    ) -> None:
        super().__init__()
        self.first = nn.Linear(input_dim, settings.hidden_dim)
        self.second = _create_conditioning_layer(objective_count, settings, is_actor)
        self.shift: ShiftHead | None = None
        if is_actor and isinstance(settings, PreferenceSettings) and settings.has_shift_head:
            self.shift = ShiftHead(settings.hidden_dim, objective_count, settings)

    def forward(self, inputs: Tensor, raw_preferences: Tensor) -> tuple[Tensor, Preferences]:
        """Return the (n, hidden_dim) activations, and the preferences that conditioned them."""
        hidden = self.first(inputs).relu()
        if self.shift is None:
            preferences = Preferences.from_raw(raw_preferences)
        else:
            preferences = self.shift(hidden, raw_preferences)
        return self.second(hidden, preferences.effective).relu(), preferences


def _create_conditioning_layer(
    objective_count: int, settings: LearnerSettings, is_actor: bool
) -> nn.Module:
    hidden_dim = settings.hidden_dim
    if not isinstance(settings, PreferenceSettings):
        return UnconditionedLayer(hidden_dim, hidden_dim)
    match settings.get_conditioning(is_actor):
        case "pref_encoder_fusion":
            return EncoderFusionLayer(hidden_dim, objective_count, settings.pref_hidden_dim)
        case "concat":
            return ConcatLayer(hidden_dim, objective_count)
        case "film":
            return FilmLayer(hidden_dim, objective_count, settings.pref_hidden_dim)
