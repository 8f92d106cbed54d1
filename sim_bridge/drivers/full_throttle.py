"""A baseline driver that ignores other vehicles, to measure collisions without coordination."""

import numpy as np

from sim_bridge.arrays import Bools, Floats, Records
from sim_bridge.roads.roadmap import RoadMap


class FullThrottle:
    def __init__(self, roads: RoadMap) -> None:
        self._max_speed_mps = roads.tables.allowed_speed_mps.max()

    def target_speeds(self, vehicles: Records, own: Bools) -> Floats:
        return np.full(own.sum(), self._max_speed_mps)
