"""Keeps a planner's per-vehicle values from one decision to the next."""

import numpy as np

from sim_bridge.arrays import Floats, Ints, Records

_NO_ID = np.array([np.iinfo(np.int64).max])


class VehicleMemory:
    """A row of floats for each vehicle on the road. Vehicle ids are unique within a bridge."""

    def __init__(self, *defaults: float) -> None:
        # The last row belongs to no vehicle, and holds the defaults.
        self._ids: Ints = _NO_ID
        self._rows: Floats = np.array([defaults])

    def align_rows(self, vehicles: Records) -> Floats:
        """Return a writable row for each of `vehicles`, and forget all other vehicles.

        The row of a vehicle that was absent from the previous call holds the defaults.
        """
        ids = np.concatenate([vehicles["id"], _NO_ID])
        sorter = self._ids.argsort()
        rows = sorter[self._ids.searchsorted(ids, sorter=sorter)]
        rows[self._ids[rows] != ids] = -1
        self._ids, self._rows = ids, self._rows.take(rows, axis=0)
        return self._rows[:-1]
