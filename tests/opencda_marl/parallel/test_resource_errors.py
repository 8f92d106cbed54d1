"""Out-of-memory exceptions become a RunError with a one-line message."""

import pytest
import torch

from opencda_marl.learners.storage.ring_buffer import RingBuffer
from opencda_marl.parallel.resource_errors import convert_resource_errors
from sim_bridge.errors import RunError


def test_oversized_replay_buffer_error_names_size_and_setting():
    expected = r"needs 4000000000\.0 GB .* lower replay_capacity"
    with pytest.raises(RunError, match=expected), convert_resource_errors():
        RingBuffer(10**17, "cpu").append_rows({"state": torch.zeros(2, 10)})


def test_only_allocation_failures_of_torch_are_converted():
    with pytest.raises(RunError, match="out of memory"), convert_resource_errors():
        torch.empty(10**18)
    with pytest.raises(RunError, match="out of GPU memory"), convert_resource_errors():
        raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB")
    with pytest.raises(RuntimeError, match="shape"), convert_resource_errors():
        torch.zeros(3).view(2)
