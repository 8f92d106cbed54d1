"""A Q-table over the joint state and the joint action of one or more agents."""

import math
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from sim_bridge.arrays import Floats

# The memory of a row apart from its values: the key, the array header and the dict entry.
_ROW_OVERHEAD_BYTES = 400


def encode_observation(observation: Any) -> Hashable:
    """Convert arrays, mappings and lists, at any depth, to hashable tuples of Python values."""
    if isinstance(observation, np.ndarray | np.generic):
        observation = observation.tolist()
    if isinstance(observation, Mapping):
        return tuple((key, encode_observation(observation[key])) for key in sorted(observation))
    if isinstance(observation, list | tuple):
        return tuple(map(encode_observation, observation))
    return observation


class QTable:
    """`rows` maps a joint state to an array with one Q-value for each joint action.

    A joint action is the row-major index of the agents' actions in an array of shape
    `action_counts`. A state without a row has all values zero. Ties select the lowest index.
    """

    def __init__(self, action_count_by_agent: Mapping[str, int]) -> None:
        self.agents = list(action_count_by_agent)
        self.action_counts = tuple(action_count_by_agent.values())
        self.joint_action_count = math.prod(self.action_counts)
        self.row_bytes = 8 * self.joint_action_count + _ROW_OVERHEAD_BYTES
        self.rows: dict[Hashable, Floats] = {}

    def get_joint_state(self, encoded_observations: Mapping[str, Hashable]) -> Hashable:
        return tuple(encoded_observations[agent] for agent in self.agents)

    def encode_joint_action(self, actions: Sequence[int]) -> int:
        """Return the index in a row for `actions`, which are in the order of `agents`."""
        index = 0
        for action, action_count in zip(actions, self.action_counts, strict=True):
            index = index * action_count + action
        return index

    def compute_marginals(self, row: Floats) -> list[Floats]:
        """Return, for each agent, the mean Q of each action over the other agents' actions."""
        marginals = []
        leading_count = 1  # The number of joint actions of the preceding agents.
        for action_count in self.action_counts:
            sums = row.reshape(leading_count, action_count, -1).sum(axis=(0, 2))
            marginals.append(sums * (action_count / self.joint_action_count))
            leading_count *= action_count
        return marginals

    def select_greedy_actions(self, state: Hashable, action_rule: str) -> list[int]:
        """Return each agent's action under `action_rule`, `marginal` or `joint_argmax`."""
        row = self.rows.get(state)
        if row is None:
            return [0] * len(self.agents)
        if action_rule == "joint_argmax":
            return list(map(int, np.unravel_index(row.argmax(), self.action_counts)))
        return [int(marginal.argmax()) for marginal in self.compute_marginals(row)]

    def update_value(
        self,
        state: Hashable,
        joint_action: int,
        reward: float,
        next_state: Hashable,
        *,
        alpha: float,
        discount: float,
    ) -> None:
        """Apply Q(s, a) += alpha (reward + discount max_a' Q(s', a') - Q(s, a)).

        Pass a `discount` of zero if `next_state` is terminal.
        """
        next_row = self.rows.get(next_state)
        next_value = 0.0 if next_row is None else next_row.max()
        row = self.rows.get(state)
        if row is None:
            row = self.rows[state] = np.zeros(self.joint_action_count)
        row[joint_action] += alpha * (reward + discount * next_value - row[joint_action])
