"""Helpers that the tests of signals share."""

from sim_bridge.traffic.scenario import load_scenario
from tests.support import load_flagship

CONTROLS = ("fixed_signal", "actuated_signal", "max_pressure_signal")


def load_signalised_roads(overrides=None, control="fixed_signal"):
    profile = load_flagship({"scenario.control": control} | (overrides or {}))
    return load_scenario(profile.scenario).roads


def load_plan(overrides=None, control="fixed_signal"):
    return load_signalised_roads(overrides, control).layouts[0].signal_plan
