"""Every registered neural learner must find the optimal policies of `multi_step_tasks.py`."""

import itertools

import numpy as np
import pytest

from opencda_marl.api.learners import LEARNERS
from opencda_marl.config.learners import OffPolicySettings
from opencda_marl.learners import team_credit
from tests.opencda_marl.learners.multi_step_tasks import (
    GAMMA,
    BootstrapTask,
    YieldTask,
    build_observation,
    train_policy,
)

# Each learner receives those that its settings class has.
FAST_SETTINGS = {
    "gamma": GAMMA,
    "reward_scale": 0.1,
    "learning_rate": 5e-3,
    "final_learning_rate_share": 0.3,
    "hidden_dim": 32,
    "lstm_hidden_dim": 4,
    "epochs": 2,
    "minibatch_size": 256,
    "replay_capacity": 3000,
    "batch_size": 128,
    "decisions_per_update": 64,
    "n_step": 1,
    "policy_delay": 1,
    "saturation_penalty": 2e-3,
    "tau": 0.1,
    "random_action_rate": 1.0,
    "final_random_action_rate": 0.6,
}
VARIED_SETTINGS = {"critic_input": ("local", "centralised"), "critic_mode": ("scalar", "vector")}


def list_variants():
    """Return each learner with its defaults, and with each other value of `VARIED_SETTINGS`.

    Variants with the same class and settings, such as `ippo` and a local `mappo`, are listed once.
    """
    entries = {name: entry for name, entry in LEARNERS.items() if not entry.tabular}
    changes = [{}] + [{key: value} for key, values in VARIED_SETTINGS.items() for value in values]
    variants = {}
    for change, (algorithm, entry) in itertools.product(changes, entries.items()):
        fields = entry.settings.model_fields
        if change.keys() <= fields.keys():
            values = {key: value for key, value in FAST_SETTINGS.items() if key in fields}
            settings = entry.settings(**values, **change)
            variant = pytest.param(algorithm, settings, id="-".join([algorithm, *change.values()]))
            variants.setdefault((entry.implementation, settings.model_dump_json()), variant)
    return list(variants.values())


pytestmark = pytest.mark.parametrize(("algorithm", "settings"), list_variants())


def compute_first_actions(policy, task, states):
    """Return the deterministic action of each world's first vehicle."""
    actions, _ = policy.compute_actions(build_observation(task, states), explore=False)
    return actions[::2]


def compute_bootstrap_actions(algorithm, settings):
    task = BootstrapTask()
    policy = train_policy(
        task, algorithm, settings, team_mean=False, rollout_count=32, world_count=150
    )
    nodes = np.array([[task.LOW_EXIT] * 2, [task.HIGH_EXIT] * 2, [task.INVEST] * 2])
    return compute_first_actions(policy, task, task.encode_states(nodes, np.zeros(nodes.shape)))


def compute_yield_actions(algorithm, settings, team_mean, rollout_count):
    """Return the yielding vehicle's action for each of `YieldTask.BENEFIT_RATIOS`."""
    task = YieldTask()
    policy = train_policy(task, algorithm, settings, team_mean, rollout_count, world_count=64)
    return compute_first_actions(policy, task, task.build_initial_states([0, 1], [0, 0]))


def test_bootstraps_at_timeouts_and_not_at_terminal_states(algorithm, settings):
    low_exit_action, high_exit_action, invest_action = compute_bootstrap_actions(
        algorithm, settings
    )
    # Exiting for 2.5 beats staying only if a timeout is terminal, or if an exit bootstraps.
    assert low_exit_action < -0.5
    assert high_exit_action > 0.5
    # The payoff reaches this action only through the value of the timeout's final observation.
    assert invest_action < -0.5


def test_team_mean_yields_only_if_the_benefit_exceeds_the_cost(algorithm, settings, monkeypatch):
    # At the default size, each of these small rollouts would update the team credit only once.
    is_off_policy = isinstance(settings, OffPolicySettings)
    monkeypatch.setattr(team_credit, "_MINIBATCH_SIZE", 64 if is_off_policy else 256)
    high_benefit_action, low_benefit_action = compute_yield_actions(
        algorithm, settings, team_mean=True, rollout_count=48 if is_off_policy else 20
    )
    # Together, these bound the weight of the other vehicle's reward between 1 / 1.6 and 1 / 0.6.
    assert high_benefit_action < -0.5
    assert low_benefit_action > 0.5


def test_per_agent_does_not_yield(algorithm, settings):
    assert compute_yield_actions(algorithm, settings, team_mean=False, rollout_count=14).min() > 0.5
