"""`--init-from` a run with another aggregation or another `critic_input`."""

import numpy as np
import pytest
import torch

from opencda_marl.learners.storage.frames import FrameLinks
from opencda_marl.learners.types import Views
from opencda_marl.runs.checkpoints import Checkpoint
from opencda_marl.runs.learner_checkpoints import load_initial_weights, save_learner_checkpoint
from sim_bridge.errors import InputError
from tests.opencda_marl.learners.toy_tasks import make_learner, make_observations

TEAM_MEAN = {"reward_aggregation": "team_mean"}


def transfer_weights(source, target, directory):
    with torch.no_grad():  # Both learners have the same seed, and so some equal weights.
        for parameter in source.parameters():
            parameter.add_(0.1 * torch.randn_like(parameter))
    save_learner_checkpoint(Checkpoint(directory), source, {}, resumable=False)
    load_initial_weights(Checkpoint(directory), target)


def compute_critic_outputs(learner):
    observation = make_observations(np.random.default_rng(0), 12)
    observation = observation._replace(worlds=np.arange(12) // 4)
    views, links = Views.from_observation(observation), FrameLinks.from_observation(observation)
    features = learner.policy.encoder(views)
    if hasattr(learner, "values"):
        return learner.values(features, views, links)
    return learner.critic(features, views, torch.ones(12, 1), links)


@pytest.mark.parametrize("family", ["ppo", "sac", "td3"])
def test_centralised_critic_starts_with_the_values_of_the_local_one(family, tmp_path):
    source, target = make_learner(f"i{family}"), make_learner(f"ma{family}")
    transfer_weights(source, target, tmp_path)
    torch.testing.assert_close(compute_critic_outputs(target), compute_critic_outputs(source))


@pytest.mark.parametrize(
    ("source_arguments", "target_arguments"),
    [
        (("mappo",), ("ippo",)),
        (("masac", TEAM_MEAN), ("isac",)),
        (("ippo",), ("ippo", TEAM_MEAN)),
        (("isac", TEAM_MEAN), ("isac", TEAM_MEAN)),
    ],
)
def test_networks_that_both_learners_have_are_transferred(
    source_arguments, target_arguments, tmp_path
):
    source, target = make_learner(*source_arguments), make_learner(*target_arguments)
    fresh_weights = {key: tensor.clone() for key, tensor in target.state_dict().items()}
    transfer_weights(source, target, tmp_path)
    expected_weights = fresh_weights | source.state_dict()
    for key, tensor in target.state_dict().items():
        # A local critic's inputs are the first ones of a centralised critic.
        assert tensor.equal(expected_weights[key][tuple(map(slice, tensor.shape))]), key


def test_other_differences_between_the_networks_are_rejected(tmp_path):
    source, target = make_learner("ippo"), make_learner("mappo", hidden_dim=16)
    with pytest.raises(InputError, match=r"do not fit .* is \(1, 32\) in the checkpoint"):
        transfer_weights(source, target, tmp_path)
