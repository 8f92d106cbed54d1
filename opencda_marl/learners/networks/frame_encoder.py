"""The input layer of a centralised critic."""

import torch
from torch import Tensor, nn

from opencda_marl.learners.storage.frames import FrameLinks

_EMBEDDING_DIM = 32


class FrameEncoder(nn.Module):
    """Summarises the other rows of each row's frame, whatever their number and order.

    With e_j the embedding of row j's input, the summary of row i has three parts:

    - the mean of e_j over all other rows of the frame;
    - the sum over i's neighbours j of a layer on e_j and on j's context row, which says how the
      two vehicles conflict;
    - the logarithm of the frame's size.
    """

    output_dim = 2 * _EMBEDDING_DIM + 1

    def __init__(self, input_dim: int, context_dim: int) -> None:
        super().__init__()
        self.embed = nn.Linear(input_dim, _EMBEDDING_DIM)
        self.neighbour = nn.Linear(_EMBEDDING_DIM, _EMBEDDING_DIM, bias=False)
        self.context = nn.Linear(context_dim, _EMBEDDING_DIM)

    def forward(self, inputs: Tensor, context: Tensor, links: FrameLinks) -> Tensor:
        """Return (n, output_dim) summaries. That of a row does not depend on its own `inputs`."""
        embeddings = self.embed(inputs).relu()
        sizes = links.frame_sizes[:, None]
        means = (links.compute_frame_sums(embeddings) - embeddings) / (sizes - 1).clamp(min=1)

        ego_rows, slots = links.neighbour_offsets.nonzero(as_tuple=True)
        neighbour_rows = ego_rows + links.neighbour_offsets[ego_rows, slots]
        pairs = self.neighbour(embeddings).index_select(0, neighbour_rows)
        pairs = (pairs + self.context(context[ego_rows, slots])).relu()
        neighbour_sums = torch.zeros_like(embeddings).index_add(0, ego_rows, pairs)
        return torch.cat([means, neighbour_sums, sizes.log()], dim=1)
