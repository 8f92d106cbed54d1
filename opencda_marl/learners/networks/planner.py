"""The preference planner of `pcma`, and the diversity of its preferences."""

from torch import Tensor, nn
from torch.distributions import Dirichlet
from torch.nn import functional

from opencda_marl.learners.networks.layers import create_mlp
from opencda_marl.learners.storage.frames import FrameLinks


class Planner(nn.Module):
    """Maps (n, input_dim) features to a Dirichlet distribution of (n, K) preferences.

    The diversity bonus also rewards sampling noise, so without `min_concentration` it would drive
    the parameters to zero and the samples to the corners of the simplex.
    """

    def __init__(
        self, input_dim: int, hidden_dim: int, objective_count: int, min_concentration: float
    ) -> None:
        super().__init__()
        self._min_concentration = min_concentration
        self.network = create_mlp(input_dim, hidden_dim, objective_count)

    def forward(self, features: Tensor) -> Dirichlet:
        concentrations = self._min_concentration + functional.softplus(self.network(features))
        return Dirichlet(concentrations, validate_args=False)


def compute_frame_means(values: Tensor, links: FrameLinks) -> Tensor:
    """Return, for each row of (n, D) `values`, the mean over the rows of its frame."""
    return links.compute_frame_sums(values) / links.frame_sizes[:, None]


def compute_expected_diversity(distribution: Dirichlet, links: FrameLinks) -> Tensor:
    """Return the mean over the rows of E[D], for independent samples p in a frame of N rows.

        D    = sum over i and j of |p_i - p_j|^2 / (2 N^2)
        E[D] = mean over i of (|m_i - mean(m)|^2 + v_i (N - 1) / N)

    Here m_i is the mean of p_i, and v_i is the sum of the variances of its weights.
    """
    means, sizes = distribution.mean, links.frame_sizes
    squared_distances = (means - compute_frame_means(means, links)).square().sum(dim=1)
    return (squared_distances + distribution.variance.sum(dim=1) * (sizes - 1) / sizes).mean()
