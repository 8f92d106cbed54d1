"""SUMO's own drivers under each value of `scenario.control`."""

import libsumo
import numpy as np
import pytest

from tests.sim_bridge.drivers.baselines import evaluate_baseline
from tests.standard_junction import SOUTHBOUND, WESTBOUND
from tests.support import simulate_trips


def measure_min_speeds_mps(control):
    """Return the minimum speeds of a southbound and a westbound vehicle that do not interact."""
    overrides = {"agents.population": {"sumo": 1}, "scenario.control": control}
    record = simulate_trips((0.0, *SOUTHBOUND), (30.0, *WESTBOUND), overrides=overrides)
    vehicle_ids, speeds_mps = record.trajectory[:, [1, 5]].T
    return [speeds_mps[vehicle_ids == vehicle_id].min() for vehicle_id in (0, 1)]


def test_priority_control_slows_only_the_minor_road():
    major_road_mps, minor_road_mps = measure_min_speeds_mps("priority")
    assert minor_road_mps < major_road_mps == 10


def test_allway_stop_stops_both_roads():
    assert max(measure_min_speeds_mps("allway_stop")) < 0.2


@pytest.mark.parametrize(
    ("control", "is_variable"), [("fixed_signal", False), ("actuated_signal", True)]
)
def test_green_duration_varies_only_for_actuated_signal(control, is_variable):
    is_green = []  # One item per decision of 0.4 s.

    def record_phase(observation, time_s):
        is_green.append(libsumo.trafficlight.getPhase("0.signal") == 0)
        return np.zeros(0)

    scenario = {"signal": {"green_s": 12, "max_green_s": 20}, "time": {"arrivals_s": 300}}
    evaluate_baseline(control, {"scenario": scenario}, episode_count=1, driver=record_phase)
    phase_changes = np.flatnonzero(np.diff(is_green, prepend=False))
    green_durations_s = 0.4 * np.diff(phase_changes)[::2]
    assert len(green_durations_s) > 3
    assert (np.ptp(green_durations_s) > 2) == is_variable
