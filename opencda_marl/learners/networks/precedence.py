"""The network of a learned precedence: it selects the neighbour that a vehicle asks to yield."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from opencda_marl.learners.networks.layers import create_mlp
from opencda_marl.learners.networks.paths import MASKED_LOGIT
from opencda_marl.learners.types import Problem, Views

NO_REQUEST = 0  # The choice k + 1 is a request to the neighbour in context row k.
_HIDDEN_DIM = 64
# An untrained policy makes few requests, since a random one increases the total delay.
_INITIAL_SCORE = -1.5


class PrecedenceHead(nn.Module):
    """Scores each neighbour with one network. The scores are logits, and `NO_REQUEST` has 0.

    It shares no layer with the speed policy, whose 40 times more frequent losses would dominate.
    """

    def __init__(self, problem: Problem) -> None:
        super().__init__()
        self.network = create_mlp(problem.state_dim + problem.context_dim, _HIDDEN_DIM, 2)

    def forward(self, views: Views, mask: Tensor) -> tuple[Tensor, Tensor]:
        """Return (n, 1 + neighbour_count) log-probabilities, and (n,) baselines of the return.

        `mask` (n, neighbour_count) selects the neighbours that can be asked.
        """
        states = views.state[:, None].expand(-1, mask.shape[1], -1)
        scores, baselines = self.network(torch.cat([states, views.context], dim=2)).unbind(dim=2)
        logits = functional.pad((scores + _INITIAL_SCORE).masked_fill(~mask, MASKED_LOGIT), (1, 0))
        return logits.log_softmax(dim=1), (baselines * mask).sum(dim=1)
