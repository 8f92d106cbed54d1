"""The base class of a task's stateful parts: observation models, action filters and drivers."""

from typing import Any

import numpy as np

from sim_bridge.arrays import Floats, Ints
from sim_bridge.roads.roadmap import RoadMap


class Clock:
    """The simulation time of each world, counted from the start of its current episode."""

    def __init__(self, step_s: float, world_count: int) -> None:
        self.step_s = step_s
        self.steps: Ints = np.zeros(world_count, dtype=np.int64)  # Simulator steps, by world.

    @property
    def times_s(self) -> Floats:
        """(world_count,) seconds. Index it with `vehicles["world"]` for a time per vehicle."""
        return self.steps * self.step_s


class StatefulComponent:
    """One instance serves all worlds of a bridge, so it must keep its state by world.

    `settings` is an instance of the settings class in the component's registry entry, or None.
    """

    def __init__(self, roads: RoadMap, clock: Clock, settings: Any) -> None:
        self.roads = roads
        self.clock = clock
        self.settings = settings
        self.rngs: dict[int, np.random.Generator] = {}

    def reset(self, world: int, rng: np.random.Generator) -> None:
        """Start an episode in `world`. An override clears that world's state and calls this.

        `rng` is seeded by the run's seed and the episode. Draws from `self.rngs[world]` therefore
        repeat however the episodes are distributed over workers and worlds.
        """
        self.rngs[world] = rng
