"""Tests of `Schedule`."""

import pytest

from sim_bridge.dynamics.vehicle_types import VehicleType
from sim_bridge.traffic.schedule import Schedule, Trip

DEFAULT_TRIP = Trip(0.4, "north", "south", 1, 1)
BUS_TRIP = Trip(12.0, "east", "south", 2, 0, VehicleType(12.0, 2.5, 1.2, 4.0, 27.78))


@pytest.mark.parametrize(
    ("trips", "expected"),
    [
        ([], "4f53cda18c2baa0c"),
        ([DEFAULT_TRIP], "df2555c00d896c8b"),
        ([DEFAULT_TRIP, BUS_TRIP], "826d712bb32d4db7"),
    ],
)
def test_fingerprint_matches_version_1_manifests(trips, expected):
    """Stored manifests hold these hashes to detect evaluation on training traffic."""
    assert Schedule.from_trips(trips, 120.0).compute_fingerprint() == expected
