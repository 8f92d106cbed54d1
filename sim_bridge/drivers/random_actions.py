"""A driver that samples its actions, as a lower reference and as a stress test of a filter."""

import numpy as np

from sim_bridge.arrays import Bools, Floats, Records
from sim_bridge.drivers.base import StatefulDriver
from sim_bridge.dynamics.kinematics import compute_speed_ranges


class RandomActions(StatefulDriver):
    """An action that is uniform in [-1, 1] is a speed that is uniform in the reachable range."""

    def target_speeds(self, vehicles: Records, own: Bools) -> Floats:
        min_mps, max_mps = compute_speed_ranges(vehicles, self.roads.tables, self.roads.dynamics)
        # Each world draws from its own generator, so its actions do not depend on other worlds.
        counts = np.bincount(vehicles["world"][own]).tolist()
        draws = [self.rngs[world].random(count) for world, count in enumerate(counts) if count]
        return min_mps[own] + np.concatenate(draws) * (max_mps - min_mps)[own]
