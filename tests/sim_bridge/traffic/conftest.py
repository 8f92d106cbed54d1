"""Fixtures for tests of demand from files.

The default roads have the arms north, east, south and west, with edges in0 to in3 and out0 to out3.
"""

import pytest

from opencda_marl.rollout.assembly import build_task, build_traffic
from sim_bridge.roads.layout import Layout
from sim_bridge.traffic.sources import load_demand
from tests.support import load_flagship


@pytest.fixture
def build_manager():
    def build_from_overrides(overrides):
        """Return the `TrafficManager` of the flagship profile with `overrides`."""
        profile = load_flagship(overrides)
        return build_traffic(profile, build_task(profile).roads)

    return build_from_overrides


@pytest.fixture
def load_scenario_demand():
    def load_from_overrides(overrides):
        """Return the `Demand` of the flagship profile with `overrides`."""
        scenario = load_flagship(overrides).scenario
        return load_demand(Layout(scenario, scenario), scenario)

    return load_from_overrides


@pytest.fixture
def route_file(tmp_path):
    return tmp_path / "demand.rou.xml"


@pytest.fixture
def load_route_demand(route_file, load_scenario_demand):
    def load_from_xml(routes_xml, overrides=None):
        """Write `routes_xml` into the root element of `route_file`, and return its `Demand`."""
        route_file.write_text(f"<routes>{routes_xml}</routes>")
        return load_scenario_demand({"scenario.routes": str(route_file)} | (overrides or {}))

    return load_from_xml
