import pytest
import torch

from opencda_marl.learners.networks.normalisation import ValueNormaliser


@pytest.mark.parametrize(("enabled", "expected"), [(True, [[-1], [1]]), (False, [[100], [300]])])
def test_value_normaliser_standardises_if_enabled_and_is_invertible(enabled, expected):
    returns = torch.tensor([[100.0], [300.0]])
    normaliser = ValueNormaliser(1, enabled)
    normaliser.update_moments(returns)
    normalised = normaliser.normalise_values(returns)
    assert normalised.tolist() == expected
    assert normaliser.denormalise_values(normalised).tolist() == returns.tolist()
