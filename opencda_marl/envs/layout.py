"""Converts between the bridge's arrays and the flat observations and actions of an environment."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from opencda_marl.api.observations import OBSERVATIONS
from opencda_marl.config.schema import Profile
from sim_bridge.arrays import Floats, Ints
from sim_bridge.features import PATH_FEATURES
from sim_bridge.types import Observation, PathOptions


class SpaceLayout:
    """The layout of one agent's observation and action.

    Attributes:
        parts: Maps the name of each part of an observation to its slice. A part that does not
            apply to an agent in a step is zero.
        width: The length of an observation.
        has_path_action: Whether an action is a dict of `speed` and `path`, instead of a speed.
    """

    def __init__(self, profile: Profile, candidate_count: int) -> None:
        marl = profile.MARL
        self.has_path_action = profile.agents.path_action == "learn_path"
        self._candidate_count = candidate_count
        part_widths = {
            "state": marl.state_width,
            "context": marl.neighbours * OBSERVATIONS[marl.observation].context_features,
            "context_length": 1,
            "on_road": 1,
        }
        if self.has_path_action:
            part_widths["path_features"] = candidate_count * len(PATH_FEATURES)
            part_widths["path_mask"] = candidate_count
            part_widths["path_preference"] = len(marl.objective_groups)
        self.parts: dict[str, slice] = {}
        self.width = 0
        for name, part_width in part_widths.items():
            self.parts[name] = slice(self.width, self.width + part_width)
            self.width += part_width

    def build_observation_space(self) -> spaces.Box:
        return spaces.Box(-np.inf, np.inf, (self.width,), np.float32)

    def build_action_space(self) -> spaces.Space[Any]:
        speed_space = spaces.Box(-1, 1, (1,), np.float32)
        if self.has_path_action:
            return spaces.Dict(speed=speed_space, path=spaces.Discrete(self._candidate_count))
        return speed_space

    def encode_observations(self, observation: Observation) -> Floats:
        """Return the (n, width) observations of n vehicles that are on the road."""
        row_count = len(observation.ids)
        values = {
            "state": observation.state,
            "context": observation.context,
            "context_length": observation.lengths,
            "on_road": np.ones(row_count),
        }
        return self._build_rows(row_count, values)

    def encode_path_options(self, options: PathOptions) -> Floats:
        """Return the (n, width) observations of n vehicles that must select a path."""
        values = {
            "path_features": options.features,
            "path_mask": options.mask,
            "path_preference": options.preferences,
        }
        return self._build_rows(len(options.ids), values)

    def decode_speed_actions(self, actions: list[Any]) -> Floats:
        """Return the (n,) speed actions in the actions of n agents."""
        speeds = [action["speed"] for action in actions] if self.has_path_action else actions
        return np.array(speeds, dtype=np.float64).reshape(len(actions))

    def decode_path_actions(self, actions: list[Any], options: PathOptions) -> Ints:
        """Return (n,) candidate indices, with the scheduled path in place of a masked action."""
        indices = np.array([action["path"] for action in actions], dtype=np.int64).reshape(-1)
        if ((indices < 0) | (indices >= self._candidate_count)).any():
            raise ValueError(
                f"a path action must be from 0 to {self._candidate_count - 1}, but the actions "
                f"are {indices.tolist()}"
            )
        is_valid = options.mask[np.arange(len(indices)), indices]
        return np.where(is_valid, indices, options.suggested)

    def _build_rows(self, row_count: int, values_by_part: Mapping[str, Any]) -> Floats:
        rows = np.zeros((row_count, self.width), dtype=np.float32)
        for name, values in values_by_part.items():
            part = self.parts[name]
            rows[:, part] = values.reshape(row_count, part.stop - part.start)
        return rows
