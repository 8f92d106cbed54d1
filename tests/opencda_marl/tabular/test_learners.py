"""IQL, CQL and MixedTrainer on small Markov games."""

from itertools import product

import numpy as np
import pytest
from gymnasium import spaces

from opencda_marl.tabular import CQL, IQL, MixedTrainer
from sim_bridge.errors import DivergenceError, InputError, RunError, TableFullError


class MarkovGameEnv:
    """A minimal ParallelEnv that starts in state 0, and in which all agents observe the state.

    `transition(state, actions)` returns the next state and the agents' rewards. A next state of
    None terminates the episode; otherwise it is truncated after `max_steps`.
    """

    def __init__(self, transition, agents="ab", action_space=None, max_steps=1):
        self.possible_agents = list(agents)
        self.action_history = []
        self._transition = transition
        self._action_space = action_space or spaces.Discrete(2)
        self._max_steps = max_steps

    def action_space(self, agent):
        return self._action_space

    def reset(self, seed=None):
        self.agents = list(self.possible_agents)
        self._state = 0
        self._step_count = 0
        return self._get_observations(), {}

    def step(self, actions):
        agents = self.possible_agents
        joint_action = tuple(actions[agent] for agent in agents)
        self.action_history.append(joint_action)
        self._state, rewards = self._transition(self._state, joint_action)
        self._step_count += 1
        is_terminated = self._state is None
        is_truncated = not is_terminated and self._step_count == self._max_steps
        if is_terminated or is_truncated:
            self.agents = []
        return (
            self._get_observations(),
            dict(zip(agents, rewards, strict=True)),
            dict.fromkeys(agents, is_terminated),
            dict.fromkeys(agents, is_truncated),
            {},
        )

    def _get_observations(self):
        return {agent: np.array([self._state or 0]) for agent in self.possible_agents}


def advance_state(state, actions):
    """A transition function that visits a new state at every step, with zero rewards."""
    return state + 1, [0.0] * len(actions)


def test_cql_converges_to_the_result_of_value_iteration():
    terminal_state, gamma = 3, 0.8
    rng = np.random.default_rng(3)
    next_states = rng.integers(0, 4, (3, 2, 2))  # By state and by each agent's action.
    rewards = rng.normal(size=(3, 2, 2, 2))  # The last axis is the agent.
    # Make every state reachable.
    next_states[0, 0] = (1, 2)
    next_states[1, 1, 1] = terminal_state
    expected_q = np.zeros((4, 2, 2))
    for _ in range(300):
        expected_q[:3] = rewards.sum(axis=3) + gamma * expected_q.max(axis=(1, 2))[next_states]

    def compute_transition(state, actions):
        next_state = int(next_states[state][actions])
        return None if next_state == terminal_state else next_state, rewards[state][actions]

    env = MarkovGameEnv(compute_transition, max_steps=6)
    learner = CQL(env, alpha=0.5, gamma=gamma, min_epsilon=1.0)
    learner.train(3000)
    rows = learner.tables["all"].rows
    for state in range(3):
        assert rows[(state,), (state,)] == pytest.approx(expected_q[state].ravel(), abs=1e-6)


@pytest.mark.parametrize(("next_state", "expected_q"), [(None, 1.0), (0, 1 + 0.5 + 0.25)])
def test_truncation_bootstraps_and_termination_does_not(next_state, expected_q):
    env = MarkovGameEnv(lambda state, actions: (next_state, [1.0]), agents="a")
    learner = IQL(env, alpha=1.0, gamma=0.5, epsilon=0.0)
    learner.train(3)
    assert learner.tables["a"].rows[((0,),)].tolist() == [expected_q, 0]


GO, WAIT = 0, 1


@pytest.mark.parametrize(
    ("settings", "expected_actions"),
    [({}, {"a": WAIT, "b": WAIT}), ({"action_rule": "joint_argmax"}, {"a": GO, "b": WAIT})],
    ids=["default_marginal", "joint_argmax"],
)
def test_marginal_rule_deadlocks_where_joint_argmax_does_not(settings, expected_actions):
    payoffs = {(GO, GO): -50.0, (GO, WAIT): 5.0, (WAIT, GO): 4.0, (WAIT, WAIT): -1.0}
    env = MarkovGameEnv(lambda state, actions: (None, [payoffs[actions], 0.0]))
    learner = CQL(env, alpha=1.0, **settings)
    learner.train(100)
    assert learner.tables["all"].rows[(0,), (0,)].tolist() == list(payoffs.values())
    observations, _ = env.reset()
    assert learner.select_actions(observations) == expected_actions


def test_each_table_sums_only_the_rewards_of_its_agents():
    env = MarkovGameEnv(lambda state, actions: (None, [1.0, 10.0, 100.0, 1000.0]), agents="abcd")
    teams = {"first": "ab", "second": "cd"}
    learner = MixedTrainer(env, teams, {"first": "cql", "second": "iql"}, alpha=1.0, epsilon=0.0)
    learner.train(1)
    rows_by_table = {
        name: {state: row.tolist() for state, row in table.rows.items()}
        for name, table in learner.tables.items()
    }
    assert rows_by_table == {
        "first": {((0,), (0,)): [11, 0, 0, 0]},
        "c": {((0,),): [100, 0]},
        "d": {((0,),): [1000, 0]},
    }


def test_agents_explore_independently_and_epsilon_decays_per_episode():
    step_count = 8000
    env = MarkovGameEnv(lambda state, actions: (0, [0.0, 0.0]), max_steps=step_count)
    learner = CQL(env, epsilon=0.5)
    learner.train(1)
    # The greedy action is 0, so each agent selects action 1 with probability 1/4.
    joint_actions = product((0, 1), repeat=2)
    frequencies = [env.action_history.count(action) / step_count for action in joint_actions]
    assert frequencies == pytest.approx([9 / 16, 3 / 16, 3 / 16, 1 / 16], abs=0.02)
    assert learner.epsilon == pytest.approx(0.5 * 0.995)
    learner.episodes_trained = 500
    assert learner.epsilon == 0.05


def test_evaluation_is_greedy_and_does_not_train():
    # Each agent's reward is its action, from 4 to 6.
    env = MarkovGameEnv(
        lambda state, actions: (state + 1, actions),
        action_space=spaces.Discrete(3, start=4),
        max_steps=5,
    )
    learner = IQL(env)
    learner.tables["a"].rows[((2,),)] = np.array([0.0, 0, 1])
    assert learner.evaluate(2) == [{"a": 22.0, "b": 20.0}] * 2
    assert [len(table.rows) for table in learner.tables.values()] == [1, 0]
    assert learner.epsilon == 1


@pytest.mark.parametrize(
    ("teams", "algorithms", "expected_message"),
    [
        ({"team": "ab"}, {"team": "sarsa"}, "'team' has the algorithm 'sarsa'"),
        ({"team": "ax"}, {"team": "iql"}, "unknown agent x; valid agents are a, b"),
        ({"team": "aa"}, {"team": "iql"}, "agent a more than once"),
        ({"b": "a", "team": "b"}, {"b": "cql", "team": "iql"}, "'b' names both a cql team"),
    ],
)
def test_invalid_teams_are_rejected(teams, algorithms, expected_message):
    with pytest.raises(InputError, match=expected_message):
        MixedTrainer(MarkovGameEnv(advance_state), teams, algorithms)


def test_continuous_action_space_is_rejected():
    with pytest.raises(InputError, match="needs Discrete actions"):
        IQL(MarkovGameEnv(advance_state, action_space=spaces.Box(0, 1)))


def test_table_with_too_many_joint_actions_is_rejected():
    env = MarkovGameEnv(advance_state, agents="abcdefghij", action_space=spaces.Discrete(5))
    with pytest.raises(InputError, match="9,765,625 joint actions"):
        CQL(env)


def test_training_raises_when_tables_exceed_the_memory_limit():
    learner = CQL(MarkovGameEnv(advance_state, max_steps=10_000), limit_mb=1)
    with pytest.raises(TableFullError, match="1 MB, at 2,315 states"):
        learner.train(1)


def test_training_raises_on_a_nan_reward():
    learner = IQL(MarkovGameEnv(lambda state, actions: (None, [0.0, np.nan])))
    with pytest.raises(DivergenceError, match="reward of b is nan"):
        learner.train(1)


def test_training_raises_if_an_agent_finishes_before_the_others():
    def remove_agent(state, actions):
        env.agents = ["a"]
        return advance_state(state, actions)

    env = MarkovGameEnv(remove_agent, max_steps=5)
    with pytest.raises(RunError, match="b is absent"):
        IQL(env).train(1)
