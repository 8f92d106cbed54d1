"""Reward shaping changes the rewards that a learner trains on, and no reported return."""

from contextlib import closing

import numpy as np
import pytest

from opencda_marl.learners.factory import build_policy
from opencda_marl.rollout.collector import Collector, export_weights
from sim_bridge.errors import InputError
from tests.support import load_flagship

SHIELD = {"agents.action_filter": "shield"}


def collect_episode(shaping_weights, weights):
    overrides = {"training.reward_shaping": shaping_weights, "scenario.time.arrivals_s": 5}
    profile = load_flagship(SHIELD | overrides)
    with closing(Collector(profile.to_dict(), 0)) as collector:
        collector.start_training_episodes(weights, [0], 1, 0)
        return collector.collect_rollout(weights, 10**6, None)


def test_shaping_is_added_to_own_share_of_each_objective_only():
    weights = export_weights(build_policy(load_flagship()))
    plain, shaped = (collect_episode(shaping, weights) for shaping in ({}, {"step_penalty": -5}))
    differences = shaped.rollout.own_rewards - plain.rollout.own_rewards
    differences *= shaped.rollout.observations.team_sizes[shaped.rollout.source, None]
    np.testing.assert_array_equal(shaped.rollout.team_rewards, plain.rollout.team_rewards)
    # A whole decision lasts 0.4 s, and the last one of a trip may be shorter.
    assert np.median(differences, axis=0) == pytest.approx([-2, -2])
    np.testing.assert_array_equal(
        shaped.episodes[0].objective_returns, plain.episodes[0].objective_returns
    )


def test_default_shaping_is_that_of_action_filter():
    assert load_flagship().shaping_weights == {}
    assert list(load_flagship(SHIELD).shaping_weights) == ["collision_course", "time_loss"]
    assert load_flagship(SHIELD | {"MARL.reward_weights.progress": 1}).shaping_weights == {}
    assert load_flagship(SHIELD | {"training.reward_shaping": {}}).shaping_weights == {}


def test_unknown_component_is_rejected():
    with pytest.raises(InputError, match=r"training\.reward_shaping\.progres"):
        load_flagship({"training.reward_shaping": {"progres": 1}})
