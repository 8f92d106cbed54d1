import pytest
import torch

from opencda_marl.learners.networks.action_effect import ActionEffect


def test_effect_has_its_full_size_despite_noise_and_a_confounding_state():
    torch.manual_seed(0)
    effect = ActionEffect(feature_dim=1, action_dim=1, target_dim=1)
    optimiser = torch.optim.Adam(effect.parameters(), lr=0.05)
    for _ in range(400):
        # The state raises both the action and the target. The action's own slope is -0.1.
        states = torch.randint(2, (2000, 1)).float()
        actions = 0.5 * states + torch.rand(2000, 1) - 0.5
        targets = 0.2 * states - 0.1 * actions + 0.1 * torch.randn(2000, 1)
        optimiser.zero_grad()
        effect.compute_loss(states, actions, targets).backward()
        optimiser.step()

    effects, _ = effect(torch.ones(3, 1), torch.tensor([[0.2], [0.5], [0.8]]))
    assert effects[:, 0].tolist() == pytest.approx([0.03, 0, -0.03], abs=0.008)
