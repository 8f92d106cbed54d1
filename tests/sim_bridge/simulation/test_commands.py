from dataclasses import replace

import numpy as np
import pytest

from sim_bridge.component import Clock
from sim_bridge.drivers.full_throttle import FullThrottle
from sim_bridge.errors import RunError
from sim_bridge.filters.base import ActionFilter
from sim_bridge.simulation.commands import SpeedCommands
from sim_bridge.vehicles import FIRST_RULE_BASED, LEARNING, SIMULATOR
from tests.standard_junction import SOUTHBOUND
from tests.support import make_vehicles, simulate_trips


def compute_filtered_commands(task, controllers, actions, change_speeds):
    """Each vehicle drives at 8 m/s, so it can reach 6.2 to 9.04 m/s in one decision."""

    class FunctionFilter(ActionFilter):
        def filter_speeds(self, vehicles, target_speeds_mps):
            return change_speeds(target_speeds_mps)

    task = replace(
        task,
        action_filter=lambda roads, clock: FunctionFilter(roads, clock, None),
        drivers=[lambda roads, clock: FullThrottle(roads)],
    )
    vehicles = make_vehicles(*[(0, 5.0, 8.0)] * len(controllers))
    vehicles["controller"] = controllers
    return SpeedCommands(task, Clock(0.1, 1)).compute_commands(vehicles, np.array(actions))


def test_nan_action_is_rejected():
    with pytest.raises(RunError, match="NaN"):
        simulate_trips((0.0, *SOUTHBOUND), driver=lambda observation, time_s: np.array([np.nan]))


def test_intervention_is_a_changed_target_of_a_commanded_vehicle(task):
    controllers = [SIMULATOR, LEARNING, FIRST_RULE_BASED, LEARNING, LEARNING, LEARNING]
    # The fifth change is clipped back to the requested maximum, and the sixth to the minimum.
    changes_mps = np.array([1, 0, -1, -0.71, 5, -50])
    commands = compute_filtered_commands(
        task, controllers, [0.0, 1.0, 1.5, 0.0], lambda speeds_mps: speeds_mps + changes_mps
    )
    assert commands.target_speeds_mps[1:] == pytest.approx([7.62, 8.04, 8.33, 9.04, 6.2])
    assert commands.executed_actions == pytest.approx([0, 0.5, 1.5, -1])
    assert commands.filter_counts.T.tolist() == [[0, 1, 1, 1, 1, 1], [0, 0, 1, 1, 0, 1]]


def test_filter_that_modifies_its_argument_is_counted(task):
    commands = compute_filtered_commands(
        task, [LEARNING], [1], lambda speeds_mps: np.minimum(speeds_mps, 7.62, out=speeds_mps)
    )
    assert commands.filter_counts.tolist() == [[1, 1]]
    assert commands.executed_actions == pytest.approx([0])


@pytest.mark.parametrize(
    ("speeds_mps", "message"), [([np.nan], "NaN or infinite"), ([7, 7], r"shape \(2,\)")]
)
def test_invalid_filter_result_is_rejected(task, speeds_mps, message):
    with pytest.raises(RunError, match=message):
        compute_filtered_commands(task, [LEARNING], [0.0], lambda _: speeds_mps)
