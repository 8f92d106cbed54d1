import pytest
import torch

from opencda_marl.learners.optimiser import Adam


def apply_unit_gradient(optimiser, parameter):
    optimiser.zero_grad()
    parameter.sum().backward()
    optimiser.step()


def test_rate_sets_the_size_of_the_next_step():
    parameter = torch.zeros(1, requires_grad=True)
    optimiser = Adam([parameter], 0.01)
    optimiser.rate = 0.5
    apply_unit_gradient(optimiser, parameter)
    assert parameter.item() == pytest.approx(-0.5)


def test_state_tensors_exist_before_the_first_step_and_are_updated_in_place():
    used, unused = torch.zeros(1, requires_grad=True), torch.zeros(1, requires_grad=True)
    optimiser = Adam([used, unused], 0.01)
    tensors = optimiser.get_state_tensors()
    apply_unit_gradient(optimiser, used)
    # After one gradient of 1, the moments are 1 - beta1 and 1 - beta2.
    expected = {"0.exp_avg": 0.1, "0.exp_avg_sq": 0.001, "0.step": 1}
    expected |= {"1.exp_avg": 0, "1.exp_avg_sq": 0, "1.step": 0}
    assert {key: tensor.item() for key, tensor in tensors.items()} == pytest.approx(expected, 1e-4)
