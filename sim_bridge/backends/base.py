"""The interface between the bridge and a simulator."""

from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np

from sim_bridge.arrays import Bools, Floats, Ints, Records
from sim_bridge.roads.roadmap import RoadMap


class Motion(NamedTuple):
    """The states of n vehicles after each simulator step of one decision."""

    poses: Floats  # (steps, n, 3): x and y of the centre, and the heading in radians.
    distances_m: Floats  # (steps, n): position of the front bumper along the path.
    speeds_mps: Floats  # (steps, n)
    paths: Ints  # (n,): the path index of `distances_m`. A simulator's driver may change path.
    off_road: Bools  # (steps, n): the vehicle has fallen, disappeared or left its path.
    # (k, 2): step index and vehicle row of each collision that the simulator's sensors reported.
    contacts: Ints = np.zeros((0, 2), dtype=np.int64)


class Backend(Protocol):
    """A simulator that hosts independent worlds, each in the scenario's coordinates.

    A backend only moves vehicles; the bridge handles insertion, collisions and outcomes. The
    backend must therefore report on a vehicle until `remove_vehicles` is called for it, even after
    the vehicle has passed the end of its path.
    """

    roads: RoadMap  # Adapted to this simulator's step and vehicle size. The task must use it.

    def get_metadata(self) -> dict[str, Any]:
        """Return the simulator details that are stored with the results, such as its version."""

    def reset(self, world_count: int) -> None:
        """Remove all vehicles and create `world_count` empty worlds."""

    def add_vehicles(self, vehicles: Records) -> Bools:
        """Insert `vehicles` immediately, at their `path`, `distance_m` and `speed_mps`.

        Return an (n,) mask that is False where the simulator rejected the insertion.
        """

    def remove_vehicles(self, vehicles: Records) -> None:
        """Remove `vehicles` from the simulation immediately."""

    def simulate_decision(self, vehicles: Records, target_speeds_mps: Floats) -> Motion:
        """Simulate one decision, in which each of the n `vehicles` approaches its target speed.

        `vehicles` holds every vehicle on the road. `target_speeds_mps`, (n,), is ignored for the
        vehicles whose controller is `SIMULATOR`.
        """

    def pop_event_counts(self) -> dict[str, int]:
        """Return and reset the counts of simulator events. Called at the end of an episode."""

    def close(self) -> None:
        """Release the simulator. This method is idempotent."""


@runtime_checkable
class LateCollisionSource(Protocol):
    """A backend whose collision events can arrive after the decision in which they occurred."""

    def pop_late_collisions(self) -> dict[int, int]:
        """Return the episode step of each late collision, by vehicle id.

        Call this after `pop_event_counts`, which collects them.
        """
