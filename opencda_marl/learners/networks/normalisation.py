"""Running statistics. They are module buffers, so checkpoints include them."""

import torch
from torch import Tensor, nn

_DEFAULT_WINDOW = 300_000  # In samples: several episodes of every world.
_MIN_VARIANCE = 1e-4


class RunningMean(nn.Module):
    """The arithmetic mean of the first `window` samples, then an exponential moving average."""

    mean: Tensor
    count: Tensor

    def __init__(self, dim: int, initial_value: float = 0.0, window: int = _DEFAULT_WINDOW) -> None:
        super().__init__()
        self._window = window
        self.register_buffer("mean", torch.full((dim,), initial_value))
        self.register_buffer("count", torch.zeros(()))

    def update_mean(self, samples: Tensor) -> None:
        """Include the (n, dim) `samples`."""
        self.count.add_(len(samples)).clamp_(max=max(self._window, len(samples)))
        self.mean.lerp_(samples.to(self.mean).mean(dim=0), len(samples) / self.count)


class ValueNormaliser(nn.Module):
    """Standardises (n, dim) returns by their running moments; the identity unless `enabled`."""

    def __init__(self, dim: int, enabled: bool) -> None:
        super().__init__()
        self._enabled = enabled
        self.first = RunningMean(dim)  # The first moment, E[x].
        self.second = RunningMean(dim, initial_value=1.0)  # The second moment, E[x^2].

    def update_moments(self, returns: Tensor) -> None:
        if self._enabled:
            self.first.update_mean(returns)
            self.second.update_mean(returns.square())

    def normalise_values(self, values: Tensor) -> Tensor:
        return (values - self.first.mean) / self._compute_std()

    def denormalise_values(self, normalised: Tensor) -> Tensor:
        return normalised * self._compute_std() + self.first.mean

    def _compute_std(self) -> Tensor:
        variance = self.second.mean - self.first.mean.square()
        return torch.sqrt(variance.clamp(min=_MIN_VARIANCE))
