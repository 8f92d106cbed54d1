"""The exploration parameters of a learner that `--init-from` initialises."""

import math

import pytest

from opencda_marl.config.loader import load_profile
from opencda_marl.learners.factory import build_learner
from opencda_marl.runs.checkpoints import Checkpoint
from opencda_marl.runs.learner_checkpoints import save_learner_checkpoint
from opencda_marl.training.neural_session import NeuralSession


def test_init_from_loads_ppo_weights_but_takes_std_from_the_new_profile(tmp_path):
    trained = build_learner(load_profile("marl/intersection/mappo"))
    trained.policy.log_std.data.fill_(-4.0)
    trained.policy.head.bias.data.fill_(0.125)
    checkpoint = Checkpoint(tmp_path)
    save_learner_checkpoint(checkpoint, trained, {}, resumable=False)

    profile = load_profile("marl/intersection/mappo", {"MARL.mappo.initial_std": 0.3})
    session = NeuralSession(profile, pool=None)
    session.initialise_learner(checkpoint)

    assert session.learner.policy.log_std.item() == pytest.approx(math.log(0.3))
    assert session.learner.policy.head.bias.item() == 0.125
