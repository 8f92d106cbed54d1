"""Generic layers: the context LSTM, MLPs and the output layer."""

import math
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

_LSTM_BATCH_MULTIPLE = 16
_OUTPUT_WEIGHT_SCALE = 0.1


class ContextLstm(nn.Module):
    """The default context encoder: an LSTM's output at each vehicle's last valid context row."""

    def __init__(self, row_dim: int, hidden_dim: int) -> None:
        super().__init__()
        self.lstm = nn.LSTM(row_dim, hidden_dim)

    def forward(self, context: Tensor, lengths: Tensor) -> Tensor:
        """Encode (n, neighbour_count, row_dim) to (n, hidden_dim); zero where `lengths` is 0."""
        encoding = context.new_zeros(len(context), self.lstm.hidden_size)
        # About half of all vehicles have no neighbours, so the LSTM runs only on the others.
        indices = lengths.nonzero()[:, 0]
        if len(indices) == 0:
            return encoding
        # The CPU backend builds a kernel for each distinct batch size. Padding limits their number.
        padded_indices = functional.pad(indices, (0, -len(indices) % _LSTM_BATCH_MULTIPLE))
        outputs, _ = self.lstm(context.index_select(0, padded_indices).transpose(0, 1))
        # `outputs` is (neighbour_count, padded batch, hidden_dim), and is indexed flat below.
        batch_indices = torch.arange(len(indices), device=indices.device)
        last_indices = (lengths[indices] - 1) * len(padded_indices) + batch_indices
        return encoding.index_copy(0, indices, outputs.flatten(0, 1).index_select(0, last_indices))


class ContextPooling(nn.Module):
    """A context encoder that applies one MLP to each valid row, and takes the maximum by unit."""

    def __init__(self, row_dim: int, hidden_dim: int) -> None:
        super().__init__()
        self.first = nn.Linear(row_dim, hidden_dim)
        self.second = nn.Linear(hidden_dim, hidden_dim)

    def forward(self, context: Tensor, lengths: Tensor) -> Tensor:
        """Encode (n, neighbour_count, row_dim) to (n, hidden_dim); zero where `lengths` is 0."""
        indices = lengths.nonzero()[:, 0]
        is_valid = torch.arange(context.shape[1], device=context.device) < lengths[indices, None]
        hidden = self.second(self.first(context.index_select(0, indices)).relu_())
        maxima, _ = (hidden * is_valid[:, :, None]).max(dim=1)
        encoding = context.new_zeros(len(context), self.second.out_features)
        return encoding.index_copy(0, indices, maxima.relu())


class _EnsembleLinear(nn.Module):
    """`member_count` independent linear layers, initialised like `nn.Linear`."""

    def __init__(self, member_count: int, input_dim: int, output_dim: int) -> None:
        super().__init__()
        bound = 1 / math.sqrt(input_dim)
        weight = torch.empty(member_count, input_dim, output_dim).uniform_(-bound, bound)
        bias = torch.empty(member_count, 1, output_dim).uniform_(-bound, bound)
        self.weight = nn.Parameter(weight)
        self.bias = nn.Parameter(bias)

    def forward(self, inputs: Tensor) -> Tensor:
        return torch.baddbmm(self.bias, inputs.expand(len(self.bias), -1, -1), self.weight)


class MlpEnsemble(nn.Sequential):
    """Independent MLPs of equal shape, evaluated in one batched pass.

    Maps (n, layer_dims[0]) to (member_count, n, layer_dims[-1]).
    """

    def __init__(self, member_count: int, layer_dims: list[int], layer_norm: bool) -> None:
        layers: list[nn.Module] = []
        for input_dim, output_dim in pairwise(layer_dims):
            activation: nn.Module = nn.ReLU(inplace=True)
            if layer_norm:
                # Nested, so that the linear layers' state_dict keys do not depend on `layer_norm`.
                norm = nn.LayerNorm(output_dim, elementwise_affine=False)
                activation = nn.Sequential(norm, activation)
            layers += [_EnsembleLinear(member_count, input_dim, output_dim), activation]
        super().__init__(*layers[:-1])  # The output layer has no activation.


def create_output_layer(input_dim: int, bias: list[float]) -> nn.Linear:
    """Return a linear layer with small weights, so that its initial output is close to `bias`."""
    layer = nn.Linear(input_dim, len(bias))
    with torch.no_grad():
        layer.weight.mul_(_OUTPUT_WEIGHT_SCALE)
        layer.bias.copy_(torch.tensor(bias))
    return layer


def create_mlp(input_dim: int, hidden_dim: int, output_dim: int) -> nn.Sequential:
    """Return an MLP with two hidden layers whose initial output is close to zero."""
    return nn.Sequential(
        nn.Linear(input_dim, hidden_dim),
        nn.ReLU(),
        nn.Linear(hidden_dim, hidden_dim),
        nn.ReLU(),
        create_output_layer(hidden_dim, [0.0] * output_dim),
    )
