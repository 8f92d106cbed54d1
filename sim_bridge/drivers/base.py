"""The interface of a rule-based driver that has state, settings or random numbers."""

from abc import ABC, abstractmethod

from sim_bridge.arrays import Bools, Floats, Records
from sim_bridge.component import StatefulComponent


class StatefulDriver(StatefulComponent, ABC):
    @abstractmethod
    def target_speeds(self, vehicles: Records, own: Bools) -> Floats:
        """Return a finite target speed in m/s for each vehicle that the mask `own` selects.

        `vehicles` are all on the road and sorted by world. The bridge clips each target to the
        speeds that the vehicle can reach in one decision. It skips the call if `own` selects no
        vehicle in any world, so advance state by `self.clock` and not by the number of calls.
        """
