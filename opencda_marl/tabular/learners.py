"""Independent Q-learning (IQL), centralised Q-learning (CQL), and a per-team mix of the two.

They use the same update, and differ only in which agents share a Q-table.
"""

import math
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from opencda_marl.config.schema import TrainingSettings
from opencda_marl.config.tabular import TabularSettings
from opencda_marl.tabular.table import QTable, encode_observation
from sim_bridge.errors import DivergenceError, InputError, RunError, TableFullError

Teams = Mapping[str, Sequence[str]]

_DEFAULT_LIMIT_MB = TrainingSettings.model_fields["table_limit_mb"].default
# A table is rejected at construction if the memory limit cannot hold this many of its rows.
_MIN_ROW_COUNT = 1000
_TRAINING_STREAM = 0
_EVALUATION_STREAM = 1


class EpisodeResult(NamedTuple):
    returns: dict[str, float]  # Undiscounted, by agent.
    step_count: int


class MixedTrainer:
    """Tabular Q-learning in a PettingZoo `ParallelEnv`.

    The environment must have `Discrete` actions, and all of its agents must finish together.

    Args:
        teams: The agents of each team, by team name. An agent in no team acts at random.
        algorithms: By team name, `iql` for one table per agent or `cql` for one per team.
        limit_mb: The memory limit for all tables together.
        params: Fields of `TabularSettings`, such as `alpha` and `gamma`.
    """

    def __init__(
        self,
        env: Any,
        teams: Teams,
        algorithms: Mapping[str, str],
        *,
        seed: int = 0,
        limit_mb: float = _DEFAULT_LIMIT_MB,
        **params: Any,
    ) -> None:
        self.env = env
        self.seed = seed
        self.settings = TabularSettings(**params)
        self.episodes_trained = 0
        self._limit_mb = limit_mb
        action_spaces = _get_discrete_action_spaces(env)
        self._action_counts = {agent: int(space.n) for agent, space in action_spaces.items()}
        # Tables number the actions from 0, and the environment from `Discrete.start`.
        self._action_offsets = {agent: int(space.start) for agent, space in action_spaces.items()}
        _check_teams(teams, algorithms, list(action_spaces))
        self.tables = {
            name: QTable({agent: self._action_counts[agent] for agent in agents})
            for name, agents in _assign_agents_to_tables(teams, algorithms).items()
        }
        self._check_row_sizes()

    @property
    def epsilon(self) -> float:
        """Each agent's probability of a random action in the next training episode."""
        settings = self.settings
        decayed = settings.epsilon * settings.epsilon_decay**self.episodes_trained
        return max(decayed, min(settings.min_epsilon, settings.epsilon))

    def train(self, episodes: int | None = None) -> list[dict[str, float]]:
        """Train for `episodes` more episodes (default: `settings.episodes`).

        Return the agents' returns in each episode.
        """
        episode_count = self.settings.episodes if episodes is None else episodes
        returns = []
        for _ in range(episode_count):
            observations, rng = self._reset_env(_TRAINING_STREAM, self.episodes_trained)
            returns.append(self.run_episode(observations, rng, learn=True).returns)
        return returns

    def evaluate(self, episodes: int) -> list[dict[str, float]]:
        """Return the agents' returns in `episodes` greedy episodes, without updating the tables."""
        returns = []
        for episode_index in range(episodes):
            observations, rng = self._reset_env(_EVALUATION_STREAM, episode_index)
            returns.append(self.run_episode(observations, rng, learn=False).returns)
        return returns

    def select_actions(self, observations: Mapping[str, Any]) -> dict[str, int]:
        """Return the greedy action of each agent that has a table."""
        return self._to_env_actions(self._select_greedy_actions(self._get_states(observations)))

    def run_episode(
        self, observations: Mapping[str, Any], rng: np.random.Generator, learn: bool
    ) -> EpisodeResult:
        """Run one episode from the `observations` that a reset of `env` has just returned.

        With `learn`, act epsilon-greedily and update the tables; otherwise act greedily.
        """
        epsilon = self.epsilon if learn else 0.0
        returns = dict.fromkeys(self._action_counts, 0.0)
        step_count = 0
        states = self._get_states(observations)
        while self.env.agents:
            actions = self._select_epsilon_greedy_actions(states, epsilon, rng)
            observations, rewards, terminated, _, _ = self.env.step(self._to_env_actions(actions))
            next_states = self._get_states(observations)
            if learn:
                self._update_tables(states, actions, rewards, next_states, terminated)
                self._check_memory_limit()
            for agent in returns:
                returns[agent] += float(rewards[agent])
            states = next_states
            step_count += 1
        if learn:
            self.episodes_trained += 1
        return EpisodeResult(returns, step_count)

    def _update_tables(
        self,
        states: list[Hashable],
        actions: Mapping[str, int],
        rewards: Mapping[str, Any],
        next_states: list[Hashable],
        terminated: Mapping[str, bool],
    ) -> None:
        """Apply one Q-learning update to each table, with the summed reward of its agents."""
        alpha, gamma = self.settings.alpha, self.settings.gamma
        for table, state, next_state in zip(self.tables.values(), states, next_states, strict=True):
            reward = sum(float(rewards[agent]) for agent in table.agents)
            if not math.isfinite(reward):
                agent_names = ", ".join(table.agents)
                raise DivergenceError(f"the reward of {agent_names} is {reward}; it must be finite")
            action = table.encode_joint_action([actions[agent] for agent in table.agents])
            # A truncated episode still bootstraps.
            discount = 0.0 if all(terminated[agent] for agent in table.agents) else gamma
            table.update_value(state, action, reward, next_state, alpha=alpha, discount=discount)

    def _select_epsilon_greedy_actions(
        self, states: list[Hashable], epsilon: float, rng: np.random.Generator
    ) -> dict[str, int]:
        """Each agent explores independently. An agent without a table always acts at random."""
        actions = self._select_greedy_actions(states)
        uniform_samples = rng.random((len(self._action_counts), 2)).tolist()
        for agent, (explore_sample, action_sample) in zip(
            self._action_counts, uniform_samples, strict=True
        ):
            if explore_sample < epsilon or agent not in actions:
                actions[agent] = int(action_sample * self._action_counts[agent])
        return actions

    def _select_greedy_actions(self, states: list[Hashable]) -> dict[str, int]:
        actions: dict[str, int] = {}
        for table, state in zip(self.tables.values(), states, strict=True):
            table_actions = table.select_greedy_actions(state, self.settings.action_rule)
            actions.update(zip(table.agents, table_actions, strict=True))
        return actions

    def _to_env_actions(self, actions: Mapping[str, int]) -> dict[str, int]:
        return {agent: action + self._action_offsets[agent] for agent, action in actions.items()}

    def _get_states(self, observations: Mapping[str, Any]) -> list[Hashable]:
        """Return each table's joint state, in the order of `tables`."""
        present_agents = self.env.agents or observations  # `env.agents` is empty at the last step.
        for agent in self._action_counts:
            if agent not in present_agents or agent not in observations:
                raise RunError(
                    f"agent {agent} is absent before the end of the episode; tabular learners "
                    f"require all of env.possible_agents at every step"
                )
        encoded = {agent: encode_observation(value) for agent, value in observations.items()}
        return [table.get_joint_state(encoded) for table in self.tables.values()]

    def _reset_env(
        self, stream: int, episode_index: int
    ) -> tuple[dict[str, Any], np.random.Generator]:
        """Return the first observations, and the generator for the episode's random actions."""
        seed_sequence = np.random.SeedSequence(self.seed, spawn_key=(stream, episode_index))
        rng = np.random.default_rng(seed_sequence)
        observations, _ = self.env.reset(seed=int(rng.integers(2**31)))
        return observations, rng

    def _check_row_sizes(self) -> None:
        for name, table in self.tables.items():
            if table.row_bytes * _MIN_ROW_COUNT > self._limit_mb * 1e6:
                raise InputError(
                    f"table '{name}' has {table.joint_action_count:,} joint actions per state, so "
                    f"{_MIN_ROW_COUNT:,} states exceed training.table_limit_mb, "
                    f"{self._limit_mb:g} MB; use smaller teams or iql"
                )

    def _check_memory_limit(self) -> None:
        tables = self.tables.values()
        if sum(len(table.rows) * table.row_bytes for table in tables) > self._limit_mb * 1e6:
            raise TableFullError(
                f"the Q-tables exceed training.table_limit_mb, {self._limit_mb:g} MB, at "
                f"{sum(len(table.rows) for table in tables):,} states"
            )


class _SingleTeamTrainer(MixedTrainer):
    """A `MixedTrainer` with one team, `all`, of `agents` (default: `env.possible_agents`)."""

    algorithm: str

    def __init__(self, env: Any, agents: Sequence[str] | None = None, **options: Any) -> None:
        team = env.possible_agents if agents is None else agents
        super().__init__(env, {"all": team}, {"all": self.algorithm}, **options)


class IQL(_SingleTeamTrainer):
    """Independent Q-learning: one table for each agent."""

    algorithm = "iql"


class CQL(_SingleTeamTrainer):
    """Centralised Q-learning: one table over the joint state and action of all agents."""

    algorithm = "cql"


def _get_discrete_action_spaces(env: Any) -> dict[str, spaces.Discrete]:
    action_spaces = {agent: env.action_space(agent) for agent in env.possible_agents}
    for agent, space in action_spaces.items():
        if not isinstance(space, spaces.Discrete):
            raise InputError(
                f"the action space of agent {agent} is {space}; a Q-table needs Discrete actions"
            )
    return action_spaces


def _check_teams(teams: Teams, algorithms: Mapping[str, str], possible_agents: list[str]) -> None:
    members = [agent for team in teams.values() for agent in team]
    for agent in members:
        if agent not in possible_agents:
            raise InputError(
                f"teams lists the unknown agent {agent}; "
                f"valid agents are {', '.join(map(str, possible_agents))}"
            )
        if members.count(agent) > 1:
            raise InputError(f"teams lists the agent {agent} more than once")
    for name in [*teams, *algorithms]:
        if name not in teams or algorithms.get(name) not in ("iql", "cql"):
            raise InputError(
                f"team '{name}' has the algorithm {algorithms.get(name)!r}; algorithms must map "
                f"exactly the teams {', '.join(teams)} to iql or cql"
            )


def _assign_agents_to_tables(teams: Teams, algorithms: Mapping[str, str]) -> Teams:
    """Return the agents by table name: the team's name under `cql`, the agent's under `iql`."""
    agents_by_table: dict[str, Sequence[str]] = {}
    for name, members in teams.items():
        is_centralised = algorithms[name] == "cql"
        new_tables = {name: members} if is_centralised else {agent: [agent] for agent in members}
        if duplicate_names := new_tables.keys() & agents_by_table.keys():
            raise InputError(
                f"'{duplicate_names.pop()}' names both a cql team and an agent of an iql team; "
                f"rename the team, because table names must be unique"
            )
        agents_by_table |= new_tables
    return agents_by_table
