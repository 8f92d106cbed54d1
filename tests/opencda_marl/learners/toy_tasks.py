"""Synthetic observations, rollouts and one-step tasks for testing learners without a simulator."""

import numpy as np
import torch

from opencda_marl.config.loader import load_profile
from opencda_marl.learners.factory import build_learner
from opencda_marl.learners.storage.replay import Batch
from opencda_marl.learners.storage.rollout import TERMINAL, Rollout
from opencda_marl.learners.types import Views
from sim_bridge.features import CONTEXT_FEATURES, PATH_FEATURES, STATE_FEATURES
from sim_bridge.types import NO_ROW, Observation, PathOptions
from tests.support import FLAGSHIP

NEIGHBOUR_COUNT = 6
ROLLOUT_SIZE = 4096
# The preference of each of the two groups.
MILD_PREFERENCES = ((0.6, 0.4), (0.4, 0.6))
OPPOSED_PREFERENCES = ((0.9, 0.1), (0.1, 0.9))


def make_learner(algorithm="pcmasac", marl_overrides=None, path_action="speed_only", **settings):
    """Build a learner on the flagship profile. `settings` go into the block `MARL.<algorithm>`."""
    # The tests use few transitions, so they need more updates per transition than the defaults.
    is_on_policy = algorithm.endswith("ppo") or algorithm == "pcma"
    defaults = {"epochs": 2} if is_on_policy else {"decisions_per_update": 100}
    # A one-step task ends far from the goal, so centring would add a large offset to its rewards.
    marl = {"algorithm": algorithm, algorithm: defaults | settings, "centre_team_share": False}
    overrides = {
        "MARL": marl | (marl_overrides or {}),
        "agents.path_action": path_action,
    }
    return build_learner(load_profile(FLAGSHIP, overrides))


def make_observations(rng, row_count, group_preferences=MILD_PREFERENCES):
    """Return random observations with 1 to 3 context rows. Each state ends with the preference."""
    groups = rng.integers(2, size=row_count)
    preferences = np.array(group_preferences, dtype=np.float32)[groups]
    state = np.column_stack([rng.normal(size=(row_count, len(STATE_FEATURES))), preferences])
    lengths = rng.integers(1, 4, size=row_count)
    context = rng.normal(size=(row_count, NEIGHBOUR_COUNT, len(CONTEXT_FEATURES)))
    context[np.arange(NEIGHBOUR_COUNT) >= lengths[:, None]] = 0
    return Observation(
        ids=np.arange(row_count),
        state=state.astype(np.float32),
        context=context.astype(np.float32),
        lengths=lengths,
        preferences=preferences,
        groups=groups,
        team_sizes=np.ones(row_count, dtype=np.int64),
        # The free-flow value is close to zero at this distance from the goal.
        decisions_left=np.full(row_count, 37.0, dtype=np.float32),
        worlds=np.arange(row_count),
        steps=np.zeros(row_count, dtype=np.int64),
        neighbour_rows=np.full((row_count, NEIGHBOUR_COUNT), NO_ROW),
        leader_rows=np.full(row_count, NO_ROW),
    )


def make_views(row_count):
    return Views.from_observation(make_observations(np.random.default_rng(0), row_count))


def make_path_options(rng, row_count):
    """Return random options with four candidates, of which the last one or two are masked."""
    return PathOptions(
        ids=np.arange(row_count),
        features=rng.normal(size=(row_count, 4, len(PATH_FEATURES))).astype(np.float32),
        mask=np.arange(4) < rng.integers(2, 4, size=(row_count, 1)),
        preferences=np.full((row_count, 2), 0.5, dtype=np.float32),
        team_sizes=np.ones(row_count, dtype=np.int64),
        suggested=np.zeros(row_count, dtype=np.int64),
    )


def make_scalar_batch(row_count=8):
    """Return transitions for a scalar critic, with action 0, return 1 and discount 0.5."""
    views = make_views(row_count)
    return Batch(
        views=views,
        actions=torch.zeros(row_count, 1),
        returns=torch.tensor([[0.75], [0.25]]).expand(row_count, 2, 1),
        discounts=torch.full((row_count, 1), 0.5),
        next_views=views,
        weights=torch.ones(row_count, 1),
    )


def make_q_coefficients():
    """Return coefficients for two equal rows and two objectives.

    At action 0.5, the twins' Q are (2, -2) and (1, -1).
    """
    twins = torch.tensor([[[1.0, -2], [1, 0], [2, 0]], [[1, -2], [0, 2], [0, 0]]])
    return twins[:, None].expand(2, 2, 3, 2)


def make_rollout(successors):
    """Return a rollout in which transition t leads from row t to row `successors[t]`.

    Its actions and rewards are zero.
    """
    transition_count = len(successors)
    row_count = max(max(successors) + 1, transition_count)
    return Rollout(
        observations=make_observations(np.random.default_rng(0), row_count),
        source=np.arange(transition_count),
        successor=np.array(successors),
        actions=np.zeros(transition_count),
        executed_actions=np.zeros(transition_count),
        log_probs=np.zeros(transition_count),
        own_rewards=np.zeros((transition_count, 2)),
        team_rewards=np.zeros((transition_count, 2)),
    )


def make_two_vehicle_rollout():
    """One vehicle visits rows 0, 2 and 4, and terminates. The other visits rows 1, 3 and 5.

    Row 5 is the source of no transition, so the second trajectory is truncated.
    """
    return make_rollout([2, 3, 4, 5, TERMINAL])


def collect_one_step_rollout(policy, observations, reward_function):
    """Return a rollout in which every trajectory terminates after one exploring action.

    `reward_function(observations, actions)` returns (n, 2) rewards.
    """
    actions, log_probs, extras = policy.compute_outputs(observations, explore=True)
    rewards = reward_function(observations, actions.clip(-1, 1))
    return Rollout(
        observations=observations,
        source=np.arange(len(actions)),
        successor=np.full(len(actions), TERMINAL),
        actions=actions,
        executed_actions=actions,
        log_probs=log_probs,
        own_rewards=rewards,
        team_rewards=np.zeros_like(rewards),
        extras=extras,
    )


def get_context_sign(observations):
    """Return the sign of the first context feature, which only the context encoder receives."""
    return np.sign(observations.context[:, 0, 0])


def compute_sign_rewards(observations, actions):
    """Reward, on both objectives, an action with the sign of `get_context_sign`."""
    rewards = 50 * actions * get_context_sign(observations)
    return np.column_stack([rewards, rewards])


def train_learner(
    learner,
    reward_function,
    rollout_count,
    group_preferences=MILD_PREFERENCES,
):
    """Train on `rollout_count` one-step rollouts, and return the metrics of the last."""
    rng = np.random.default_rng(0)
    for index in range(rollout_count):
        observations = make_observations(rng, ROLLOUT_SIZE, group_preferences)
        rollout = collect_one_step_rollout(learner.policy, observations, reward_function)
        metrics = learner.learn(rollout, progress=index / rollout_count)
    return metrics


def set_constant_output(layer, outputs):
    """Make the linear `layer` return `outputs` for any input."""
    layer.weight.data.zero_()
    layer.bias.data = torch.tensor(outputs).view_as(layer.bias)
