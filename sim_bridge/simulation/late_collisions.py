"""Corrects a finished episode for collisions that the simulator reported after their decision."""

import numpy as np

from sim_bridge.arrays import Floats, Records
from sim_bridge.backends.base import Backend, LateCollisionSource
from sim_bridge.rewards import Happenings
from sim_bridge.task import Task
from sim_bridge.vehicles import Status


def apply_late_collisions(backend: Backend, task: Task, vehicles: Records, returns: Floats) -> None:
    """Update one episode's `vehicles` and (n, C) component `returns` in place.

    The reward of the previous outcome is replaced by that of a collision. Rewards accumulated
    between the contact and that outcome are kept.
    """
    if not isinstance(backend, LateCollisionSource):
        return
    for vehicle_id, step in backend.pop_late_collisions().items():
        row = int(np.searchsorted(vehicles["id"], vehicle_id))
        vehicle = vehicles[row : row + 1]
        returns[row] -= _compute_outcome_reward(task, vehicle)
        vehicle["status"] = Status.COLLISION.value
        vehicle["off_road"] = False
        vehicle["finished_step"] = step
        returns[row] += _compute_outcome_reward(task, vehicle)


def _compute_outcome_reward(task: Task, vehicle: Records) -> Floats:
    """Return the (C,) components of a decision of zero duration that ends in `vehicle`'s status."""
    components = np.zeros((1, len(task.rewards.component_names)))
    events = Happenings(vehicle, np.zeros(1), np.zeros(1), task.roads)
    task.rewards.compute_rewards(events, components, np.zeros(1, dtype=np.int64))
    return components.ravel()
