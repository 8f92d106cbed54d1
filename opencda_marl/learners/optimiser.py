"""The optimiser of every neural learner."""

from collections.abc import Iterable

import torch
from torch import Tensor


class Adam(torch.optim.Adam):
    """torch's fused Adam, with the learning rate and the state exposed for checkpoints."""

    def __init__(self, parameters: Iterable[Tensor], learning_rate: float) -> None:
        self.parameters = list(parameters)
        super().__init__(self.parameters, lr=learning_rate, fused=True)
        # torch creates this state lazily. A checkpoint needs the same keys before the first step.
        for parameter in self.parameters:
            self.state[parameter] = {
                "exp_avg": torch.zeros_like(parameter),
                "exp_avg_sq": torch.zeros_like(parameter),
                "step": parameter.new_zeros(()),
            }

    @property
    def rate(self) -> float:
        """The learning rate."""
        return self.param_groups[0]["lr"]

    @rate.setter
    def rate(self, learning_rate: float) -> None:
        self.param_groups[0]["lr"] = learning_rate

    def get_state_tensors(self) -> dict[str, Tensor]:
        """Return the state tensors by checkpoint key. Copy into them to restore the state."""
        return {
            f"{index}.{name}": tensor
            for index, parameter in enumerate(self.parameters)
            for name, tensor in self.state[parameter].items()
        }
