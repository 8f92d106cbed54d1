"""The interface of an observation model."""

from abc import ABC, abstractmethod
from typing import NamedTuple

from sim_bridge.arrays import Floats, Ints, Records
from sim_bridge.component import StatefulComponent


class ObservationArrays(NamedTuple):
    """One row for each vehicle that was passed to `ObservationModel.observe`."""

    state: Floats  # (n, state_width)
    context: Floats  # (n, neighbour_count, context_width): valid rows first, then zeros.
    lengths: Ints  # (n,): the number of valid context rows.
    neighbour_rows: Ints  # (n, neighbour_count): each neighbour's index in `vehicles`, or NO_ROW.
    # (n,): each leader's index in `vehicles`, or NO_ROW. If it is None, the bridge finds them.
    leader_rows: Ints | None = None


class ObservationModel(StatefulComponent, ABC):
    @abstractmethod
    def observe(self, vehicles: Records, neighbour_count: int) -> ObservationArrays:
        """Return the observations of `vehicles`, which are all on the road and sorted by world.

        The bridge calls this once per decision. Worlds in which a vehicle has timed out get one
        more call at the same clock time, so advance any state by `self.clock` and not by call.
        """
