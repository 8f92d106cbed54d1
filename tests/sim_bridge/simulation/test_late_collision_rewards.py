"""The reward correction for a collision that the backend reports after the vehicle's outcome."""

from types import SimpleNamespace

import numpy as np

from sim_bridge.simulation.late_collisions import apply_late_collisions
from sim_bridge.vehicles import Status
from tests.support import make_vehicles


def test_late_collision_replaces_outcome_and_outcome_reward(task):
    vehicles = make_vehicles((0, 200.0, 10.0), (0, 200.0, 10.0))
    vehicles["id"] = 7, 8
    vehicles["status"] = Status.SUCCESS
    vehicles["finished_step"] = 300
    component_names = task.rewards.component_names
    columns = [component_names.index(name) for name in ("success", "collision", "progress")]
    returns = np.zeros((2, len(component_names)))
    returns[:, columns] = 300, 0, 15
    backend = SimpleNamespace(pop_late_collisions=lambda: {8: 290})

    apply_late_collisions(backend, task, vehicles, returns)

    assert vehicles["status"].tolist() == [Status.SUCCESS, Status.COLLISION]
    assert vehicles["finished_step"].tolist() == [300, 290]
    assert returns[:, columns].tolist() == [[300, 0, 15], [0, -400, 15]]
