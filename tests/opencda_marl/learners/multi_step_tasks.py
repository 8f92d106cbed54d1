"""Two-vehicle tasks of several steps with known optimal policies, and a loop that trains on them.

The tasks replace only the bridge: their steps pass through `RolloutBuilder`.
"""

import numpy as np

from opencda_marl.api.learners import LEARNERS
from opencda_marl.api.registry import load_implementation
from opencda_marl.learners.factory import seed_torch
from opencda_marl.learners.types import Problem
from opencda_marl.rollout.builder import RolloutBuilder
from sim_bridge.simulation.bridge import StepResult
from sim_bridge.types import NO_ROW, Observation
from sim_bridge.vehicles import Status

OBJECTIVE_COUNT = 2
GAMMA = 0.8
# With larger inputs, the networks need fewer updates to distinguish one-hot states.
_INPUT_SCALE = 4


class BootstrapTask:
    """Independent vehicles in Markov chains, which time out after two steps.

    A state is a one-hot node and a stored action. Rewards at `GAMMA` = 0.8 and action a:

    - LOW_EXIT, HIGH_EXIT: with probability (1 + a) / 2, terminate with the node's exit reward.
      Otherwise receive 1 and stay. Staying is worth 1 / (1 - 0.8) = 5.
    - INVEST: receive a, store it, and move to WAIT, which leads to PAYOFF.
    - PAYOFF: terminate with -4 times the stored action, so a = -1 is worth -1 + 0.64 * 4 = 1.56
      at INVEST. A vehicle from INVEST times out on reaching PAYOFF; only those that start there,
      with a random stored action, receive the reward.
    """

    LOW_EXIT, HIGH_EXIT, INVEST, PAYOFF, WAIT = range(5)
    NEXT_NODES = np.array([LOW_EXIT, HIGH_EXIT, WAIT, PAYOFF, PAYOFF])
    EXIT_REWARDS = np.array([2.5, 7.5, 0, 0, 0])
    horizon = 2
    state_dim = 6

    def encode_states(self, nodes, stored_actions):
        return np.concatenate([np.eye(5)[nodes], stored_actions[..., None]], axis=-1)

    def sample_initial_states(self, rng, world_count):
        nodes = rng.integers(self.WAIT, size=(world_count, 2))
        return self.encode_states(nodes, rng.uniform(-1, 1, nodes.shape) * (nodes == self.PAYOFF))

    def find_observers(self, states):
        return np.ones(states.shape[:2], dtype=bool)

    def simulate_step(self, rng, states, actions):
        nodes, stored_actions = states[..., :-1].argmax(axis=-1), states[..., -1]
        is_loop = nodes <= self.HIGH_EXIT
        is_exit = is_loop & (rng.random(nodes.shape) < (1 + actions) / 2)
        rewards = np.select(
            [is_exit, is_loop, nodes == self.INVEST, nodes == self.PAYOFF],
            [self.EXIT_REWARDS[nodes], 1.0, actions, -4 * stored_actions],
        )
        stored_actions = np.where(nodes == self.INVEST, actions, stored_actions)
        next_states = self.encode_states(self.NEXT_NODES[nodes], stored_actions)
        return next_states, rewards, is_exit | (nodes == self.PAYOFF)


class YieldTask:
    """One vehicle can yield at its own cost, and the other receives a benefit three steps later.

    At the first step, action a yields the fraction x = (1 - a) / 2 and costs x. The discounted
    benefit is x times the world's entry of `BENEFIT_RATIOS`. Only the beneficiary has the other
    vehicle as a neighbour, so credit in the wrong direction has no effect.

    A state is the one-hot step, the one-hot ratio of a vehicle that decides now, a flag for the
    beneficiary, and the benefit that is due to it.
    """

    BENEFIT_RATIOS = np.array([1.6, 0.6])
    horizon = 4
    state_dim = 8
    _RATIO, _IS_BENEFICIARY, _BENEFIT = slice(4, 6), 6, 7

    def build_initial_states(self, ratio_indices, yielding_slots):
        states = np.zeros((len(ratio_indices), 2, self.state_dim))
        is_yielding = np.eye(2)[yielding_slots]
        states[..., 0] = 1
        states[..., self._RATIO] = np.eye(2)[ratio_indices, None] * is_yielding[..., None]
        states[..., self._IS_BENEFICIARY] = 1 - is_yielding
        return states

    def sample_initial_states(self, rng, world_count):
        return self.build_initial_states(*rng.integers(2, size=(2, world_count)))

    def find_observers(self, states):
        return states[..., self._IS_BENEFICIARY] == 1

    def simulate_step(self, rng, states, actions):
        step = states[0, 0, : self.horizon].argmax()
        ratios = states[..., self._RATIO] @ self.BENEFIT_RATIOS
        costs = (ratios > 0) * (1 - actions) / 2
        next_states = states.copy()
        next_states[..., : self.horizon] = np.roll(states[..., : self.horizon], 1, axis=-1)
        next_states[..., self._RATIO] = 0
        next_states[..., self._BENEFIT] += (ratios * costs)[:, ::-1]
        is_last_step = step == self.horizon - 1
        rewards = is_last_step * states[..., self._BENEFIT] / GAMMA**step - costs
        return next_states, rewards, np.full(actions.shape, is_last_step)


def build_observation(task, states, is_active=None, step=0):
    """Return a row for each active vehicle of (world_count, 2, state_dim) `states`.

    A vehicle of `task.find_observers` has one context row: the other vehicle's state.
    """
    if is_active is None:
        is_active = np.ones(states.shape[:2], dtype=bool)
    worlds, slots = np.nonzero(is_active)
    row_count = len(worlds)
    has_neighbour = (task.find_observers(states) & is_active[:, ::-1])[is_active]
    neighbour_rows = np.where(has_neighbour, np.arange(row_count) + 1 - 2 * slots, NO_ROW)
    context = states[worlds, 1 - slots] * has_neighbour[:, None]
    return Observation(
        ids=2 * worlds + slots,
        state=_INPUT_SCALE * states[is_active].astype(np.float32),
        context=context[:, None].astype(np.float32),
        lengths=has_neighbour.astype(np.int64),
        preferences=np.full((row_count, OBJECTIVE_COUNT), 1 / OBJECTIVE_COUNT, dtype=np.float32),
        groups=np.zeros(row_count, dtype=np.int64),
        team_sizes=is_active.sum(axis=1)[worlds],
        decisions_left=np.zeros(row_count, dtype=np.float32),
        worlds=worlds,
        steps=np.full(row_count, step),
        neighbour_rows=neighbour_rows[:, None],
        leader_rows=np.full(row_count, NO_ROW),
    )


def collect_episodes(task, policy, rng, world_count, team_mean):
    """Return a rollout of one episode in each world."""
    builder = RolloutBuilder(team_mean, GAMMA)
    states = task.sample_initial_states(rng, world_count)
    is_active = np.ones((world_count, 2), dtype=bool)
    observation = build_observation(task, states, is_active)
    for step in range(1, task.horizon + 1):
        actions, log_probs, extras = policy.compute_outputs(observation, explore=True)
        actions_by_slot = np.zeros(is_active.shape)
        actions_by_slot[is_active] = actions.clip(-1, 1)
        states, rewards, is_terminal = task.simulate_step(rng, states, actions_by_slot)
        has_acted, is_active = is_active, is_active & ~is_terminal
        next_observation, final_observation = build_observation(task, states, is_active, step), None
        active_status = Status.DRIVING
        if step == task.horizon:
            final_observation = next_observation if is_active.any() else None
            next_observation = next_observation.select_rows(np.arange(0))
            active_status = Status.TIMEOUT
        result = StepResult(
            observation=next_observation,
            executed_actions=actions_by_slot[has_acted].astype(np.float32),
            ids=observation.ids,
            worlds=observation.worlds,
            status=np.where(is_terminal[has_acted], Status.SUCCESS, active_status),
            rewards=rewards[has_acted, None].repeat(OBJECTIVE_COUNT, axis=1).astype(np.float32),
            acted_rows=np.arange(len(actions)),
            final_observation=final_observation,
            finished_episodes={},
        )
        builder.add_step(observation, actions, log_probs, result, extras)
        observation = next_observation
    return builder.pop_rollout(observation)


def train_policy(task, algorithm, settings, team_mean, rollout_count, world_count):
    problem = Problem(
        state_dim=task.state_dim,
        context_dim=task.state_dim,
        objectives=OBJECTIVE_COUNT,
        vector_rewards=settings.has_vector_critic,
        team_mean=team_mean,
        initial_action=0.0,
    )
    seed_torch(0)
    rng = np.random.default_rng(0)
    learner = load_implementation(LEARNERS[algorithm].implementation)(problem, settings)
    for index in range(rollout_count):
        rollout = collect_episodes(task, learner.policy, rng, world_count, team_mean)
        learner.learn(rollout, progress=index / rollout_count)
    return learner.policy
