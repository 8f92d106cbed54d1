"""Critics under `MARL.preference.injection: none`, where the state lacks the preference."""

import pytest
import torch

from opencda_marl.config.loader import load_profile
from opencda_marl.learners.factory import build_learner
from opencda_marl.learners.ppo import Ppo
from tests.opencda_marl.learners.toy_tasks import make_views
from tests.support import FLAGSHIP

pytestmark = pytest.mark.parametrize(
    "profile_name", [FLAGSHIP, "marl/intersection/itd3", "marl/intersection/ippo"]
)

NO_INJECTION = {"MARL.preference.injection": "none", "MARL.state_dim": None}
ROW_COUNT = 8


def compute_values(learner, preference):
    """Return the critic's output for fixed features. The preference is its only varying input."""
    torch.manual_seed(0)
    features = torch.randn(ROW_COUNT, learner.policy.encoder.output_dim)
    preferences = torch.tensor([preference] * ROW_COUNT)
    views = make_views(ROW_COUNT)._replace(preferences=preferences)
    if isinstance(learner, Ppo):
        return learner.values(features, views, None)
    # Omit the constant coefficient: it includes the free-flow value, which always depends on the
    # preference.
    return learner.critic(features, views, None, None)[:, :, 1:]


def test_critic_output_depends_on_the_preference(profile_name):
    learner = build_learner(load_profile(profile_name, NO_INJECTION))
    first_values = compute_values(learner, [0.9, 0.1])
    second_values = compute_values(learner, [0.1, 0.9])
    assert not torch.allclose(first_values, second_values)
