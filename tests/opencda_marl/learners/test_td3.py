import torch

from tests.opencda_marl.learners.toy_tasks import (
    make_learner,
    make_scalar_batch,
    set_constant_output,
)


def test_target_uses_the_minimum_twin_at_an_action_with_clipped_noise(monkeypatch):
    learner = make_learner("itd3", target_noise=1e6, target_noise_clip=0.25)
    set_constant_output(learner.target_policy.head, [0.0])
    # The twins are Q = 4 + 8a and Q = 5. Their minimum is 2 at a = -0.25, and 5 at a = 0.25.
    twins = torch.tensor([[4.0, 8, 0], [5, 0, 0]])[:, None, :, None].expand(2, 8, 3, 1)
    monkeypatch.setattr(learner.target_critic, "forward", lambda *_: twins)
    (targets,) = learner.targets(make_scalar_batch(row_count=8))
    assert set(targets.flatten().tolist()) == {1 + 0.5 * 2, 1 + 0.5 * 5}


def test_actor_receives_a_gradient_in_every_second_update():
    learner = make_learner("itd3")
    has_gradient = []
    for _ in range(4):
        learner.zero_grad()
        learner.loss(learner.attach_targets(make_scalar_batch()), metrics={}).backward()
        has_gradient.append(learner.policy.head.weight.grad is not None)
    assert has_gradient == [False, True, False, True]
