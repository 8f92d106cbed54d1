"""Networks for the path action.

One network is applied to each candidate path, so the number of candidates may vary.
"""

from torch import Tensor, nn

from opencda_marl.learners.networks.layers import create_mlp
from opencda_marl.learners.types import PathCandidates
from sim_bridge.features import PATH_FEATURES

# Not -inf: for a masked candidate, p log p in the entropy must be zero and not NaN.
MASKED_LOGIT = -1e9


def get_candidate_input_dim(objective_count: int) -> int:
    """Return the last dimension of `PathCandidates.build_inputs()` without extra inputs."""
    return len(PATH_FEATURES) + objective_count


class PathHead(nn.Module):
    """The path policy: a categorical distribution over the valid candidates."""

    def __init__(self, objective_count: int, hidden_dim: int) -> None:
        super().__init__()
        input_dim = get_candidate_input_dim(objective_count)
        self.score = create_mlp(input_dim, hidden_dim, output_dim=1)

    def forward(self, candidates: PathCandidates) -> Tensor:
        """Return (n, candidate_count) log-probabilities."""
        logits = self.score(candidates.build_inputs())[:, :, 0]
        return logits.masked_fill(~candidates.mask, MASKED_LOGIT).log_softmax(dim=1)

    def choose_paths(self, candidates: PathCandidates, explore: bool) -> tuple[Tensor, Tensor]:
        """Return (n,) indices and their log-probabilities: a sample if `explore`, else the mode."""
        return choose_categories(self(candidates), explore)


def choose_categories(log_probs: Tensor, explore: bool) -> tuple[Tensor, Tensor]:
    """Return a sample or the mode of each row of (n, classes) `log_probs`, and its own value."""
    choices = log_probs.exp().multinomial(1) if explore else log_probs.argmax(1, keepdim=True)
    return choices[:, 0], log_probs.gather(1, choices)[:, 0]


def compute_entropy(log_probs: Tensor) -> Tensor:
    """Return the (n,) entropies of categorical distributions with (n, classes) `log_probs`."""
    return -(log_probs.exp() * log_probs).sum(dim=1)
