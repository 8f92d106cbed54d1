"""The interface of an action filter."""

from abc import ABC, abstractmethod

from sim_bridge.arrays import Floats, Records
from sim_bridge.component import StatefulComponent


class ActionFilter(StatefulComponent, ABC):
    @abstractmethod
    def filter_speeds(self, vehicles: Records, target_speeds_mps: Floats) -> Floats:
        """Return the (n,) target speeds to execute in place of `target_speeds_mps`.

        `vehicles` are all on the road and sorted by world, so the targets come from the policy and
        from rule-based drivers. The bridge clips each result to the speeds that the vehicle can
        reach in one decision, and ignores it for a vehicle that the simulator drives.
        """

    def limit_entry_speeds(self, vehicles: Records, entry_speeds_mps: Floats) -> Floats:
        """Return the (n,) speeds at which `vehicles` enter the road now, with -1 for the others.

        `vehicles` are the waiting and driving vehicles, sorted by world. An override may lower an
        item of `entry_speeds_mps`, or replace it with -1 to keep that vehicle in its entry queue.
        """
        return entry_speeds_mps
