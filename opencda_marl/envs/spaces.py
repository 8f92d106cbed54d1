"""The base class of the project's PettingZoo environments."""

from typing import Any

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv


class SharedSpacesEnv(ParallelEnv[str, Any, Any]):
    """A `ParallelEnv` whose agents all have the same observation, action and reward spaces.

    `reward_space` and `reward_spaces` follow the API of MOMAland.
    """

    def __init__(
        self,
        agent_names: list[str],
        observation_space: spaces.Space[Any],
        action_space: spaces.Space[Any],
        state_space: spaces.Space[Any],
        reward_shape: tuple[int, ...] = (),
    ) -> None:
        self.possible_agents = agent_names
        self.agents: list[str] = []
        self.render_mode = None
        self.observation_spaces = dict.fromkeys(agent_names, observation_space)
        self.action_spaces = dict.fromkeys(agent_names, action_space)
        self.state_space = state_space
        reward_space = spaces.Box(-np.inf, np.inf, reward_shape, np.float32)
        self.reward_spaces = dict.fromkeys(agent_names, reward_space)

    def observation_space(self, agent: str) -> spaces.Space[Any]:
        return self.observation_spaces[agent]

    def action_space(self, agent: str) -> spaces.Space[Any]:
        return self.action_spaces[agent]

    def reward_space(self, agent: str) -> spaces.Box:
        return self.reward_spaces[agent]
