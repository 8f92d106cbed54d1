"""A predator-prey grid world, as a PettingZoo ParallelEnv."""

from itertools import product
from typing import Any

import numpy as np
from gymnasium import spaces

from opencda_marl.config.tabular import PursuitSettings
from opencda_marl.envs.spaces import SharedSpacesEnv
from sim_bridge.arrays import Ints

AgentDict = dict[str, Any]
Position = tuple[int, int]

# The (dx, dy) of each action, in the order of the action indices.
MOVES = {"stay": (0, 0), "north": (0, 1), "east": (1, 0), "south": (0, -1), "west": (-1, 0)}
_PREDATOR_STEP_REWARD = -1.0
_PREDATOR_CAPTURE_REWARD = 10.0
_PREY_CAPTURE_REWARD = -5.0


class Pursuit(SharedSpacesEnv):
    """All agents move simultaneously. A predator and a prey in one cell terminate the episode.

    An agent observes the (dx, dy) to its nearest opponent, each clipped to [-sight, sight].
    """

    # PettingZoo prescribes a mutable class attribute.
    metadata = {"name": "pursuit_v0", "render_modes": []}  # noqa: RUF012

    def __init__(self, settings: PursuitSettings | None = None) -> None:
        self.settings = settings = settings or PursuitSettings()
        predators = [f"predator_{index}" for index in range(settings.predators)]
        prey = [f"prey_{index}" for index in range(settings.prey)]
        agents = predators + prey
        sight = settings.sight
        observation_space = spaces.MultiDiscrete([2 * sight + 1] * 2, start=[-sight] * 2)
        state_space = spaces.MultiDiscrete([settings.size] * 2 * len(agents))
        super().__init__(agents, observation_space, spaces.Discrete(len(MOVES)), state_space)
        # One space object for each agent, so that seeding one does not seed the others.
        self.action_spaces = {agent: spaces.Discrete(len(MOVES)) for agent in agents}
        self.teams = {"predators": predators, "prey": prey}
        self._opponents = dict.fromkeys(predators, prey) | dict.fromkeys(prey, predators)
        self._next_positions = _build_transition_table(settings)
        self._rng = np.random.default_rng()

    def reset(
        self, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[AgentDict, AgentDict]:
        """Put the agents in distinct random cells."""
        if seed is not None:
            self._rng = np.random.default_rng(seed)
        self.agents = list(self.possible_agents)
        self.step_count = 0
        self.captured = False
        free_cells = list(self._next_positions)
        indices = self._rng.choice(len(free_cells), len(self.agents), replace=False)
        self.positions = {
            agent: free_cells[index] for agent, index in zip(self.agents, indices, strict=True)
        }
        return self._compute_observations(), {agent: {} for agent in self.agents}

    def step(
        self, actions: AgentDict
    ) -> tuple[AgentDict, AgentDict, AgentDict, AgentDict, AgentDict]:
        agents = self.possible_agents
        self.positions = positions = {
            agent: self._next_positions[self.positions[agent]][actions[agent]] for agent in agents
        }
        self.step_count += 1
        agents_in_capture = {
            agent
            for agent in agents
            if any(positions[agent] == positions[other] for other in self._opponents[agent])
        }

        rewards = {}
        for agent in self.teams["predators"]:
            capture_reward = _PREDATOR_CAPTURE_REWARD if agent in agents_in_capture else 0.0
            rewards[agent] = _PREDATOR_STEP_REWARD + capture_reward
        for agent in self.teams["prey"]:
            rewards[agent] = _PREY_CAPTURE_REWARD if agent in agents_in_capture else 0.0

        self.captured = bool(agents_in_capture)
        is_truncated = not self.captured and self.step_count >= self.settings.max_steps
        if self.captured or is_truncated:
            self.agents = []
        terminations = dict.fromkeys(agents, self.captured)
        truncations = dict.fromkeys(agents, is_truncated)
        infos: AgentDict = {agent: {} for agent in agents}
        return self._compute_observations(), rewards, terminations, truncations, infos

    def state(self) -> Ints:
        """Return the x and y of each of `possible_agents`, flat."""
        return np.ravel([self.positions[agent] for agent in self.possible_agents])

    def _compute_observations(self) -> AgentDict:
        """The nearest opponent is that with the smallest Manhattan distance."""
        sight, positions = self.settings.sight, self.positions
        observations = {}
        for agent, (x, y) in positions.items():
            offsets = [
                (positions[other][0] - x, positions[other][1] - y)
                for other in self._opponents[agent]
            ]
            nearest = min(offsets, key=lambda offset: abs(offset[0]) + abs(offset[1]))
            observations[agent] = np.array([max(-sight, min(delta, sight)) for delta in nearest])
        return observations


def _build_transition_table(settings: PursuitSettings) -> dict[Position, list[Position]]:
    """Return the next position by free cell and action. A blocked move leaves it unchanged."""
    obstacles = {(x, y) for x, y in settings.obstacles}
    free_cells = set(product(range(settings.size), range(settings.size))) - obstacles
    return {
        (x, y): [
            (x + dx, y + dy) if (x + dx, y + dy) in free_cells else (x, y)
            for dx, dy in MOVES.values()
        ]
        for x, y in sorted(free_cells)
    }
