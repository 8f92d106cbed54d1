"""Yellow and all-red times, against numbers worked out from the formulas and the geometry."""

import pytest

from sim_bridge.dynamics.vehicle_types import VehicleType
from sim_bridge.roads.signals.clearance import (
    compute_clearing_s,
    compute_entering_s,
    compute_yellow_s,
)
from tests.networks import build_network, format_node
from tests.signal_plans import load_plan

CAR = VehicleType(4.8, 1.9, 2.6, 4.5, 55.0)


@pytest.mark.parametrize(
    ("speed_mps", "decel_mps2", "expected_s"),
    [
        (13.89, 4.5, 3.4),  # 1 + 13.89 / 6 = 3.315
        (18.0, 4.5, 4.0),  # 1 + 18 / 6
        (13.89, 2.0, 4.5),  # 1 + 13.89 / 4 = 4.47, for brakes below the comfortable 3 m/s^2.
        (8.0, 4.5, 3.0),  # 2.33 is below the minimum.
    ],
)
def test_yellow_time(speed_mps, decel_mps2, expected_s):
    assert compute_yellow_s(speed_mps, decel_mps2) == expected_s


def test_clearing_time_is_that_of_the_slower_of_a_moving_and_a_starting_vehicle():
    assert compute_clearing_s(30, 10, accel_mps2=2.5, yellow_s=3) == 3
    # From rest at 0.5 m/s^2, 25 m take 10 s.
    assert compute_clearing_s(25, 10, accel_mps2=0.5, yellow_s=3) == 7
    # 8 s to reach 4 m/s after 16 m, and 2 s for the other 8 m.
    assert compute_clearing_s(24, 4, accel_mps2=0.5, yellow_s=3) == 7


def test_entering_time_is_that_of_the_fastest_flying_start():
    def simulate_entry_s(speed_mps):
        distance_m = 14.2 + speed_mps**2 / (2 * 4.5)
        return ((speed_mps**2 + 2 * 2.6 * distance_m) ** 0.5 - speed_mps) / 2.6

    assert compute_entering_s(14.2, 30, CAR) == pytest.approx(2)
    assert min(simulate_entry_s(step / 10) for step in range(200)) == pytest.approx(2, abs=1e-3)
    assert compute_entering_s(100, 10, CAR) == 10


@pytest.mark.parametrize(("length_m", "expected_s"), [(4.8, 1.03), (12.0, 2.23)])
def test_all_red_time_between_two_crossing_one_way_roads(length_m, expected_s, tmp_path):
    """The stop lines are 10 m from the crossing point, and the vehicles are 1.9 m wide.

    The last vehicle clears after (10 + 0.95 + length) / 6 s: 2.625 s, or 3.825 s. The first one
    arrives after sqrt(2 * (10 - 0.95) / 7.1) = 1.597 s at the earliest.
    """
    positions = {"w": (-100, 0), "e": (100, 0), "s": (0, -100), "n": (0, 100)}
    nodes = [format_node(name, position) for name, position in positions.items()]
    nodes.append(format_node("c", (0, 0), 'radius="8.4"'))  # Plus half of a 3.2 m lane.
    edges = [
        f'<edge id="{start}{end}" from="{start}" to="{end}" speed="6" spreadType="center"/>'
        for start, end in ("wc", "ce", "sc", "cn")
    ]
    connections = ['<connection from="wc" to="ce"/>', '<connection from="sc" to="cn"/>']
    file = build_network(tmp_path / "cross.net.xml", nodes, edges, connections=connections)
    plan = load_plan({"scenario.network": str(file), "scenario.vehicle.length_m": length_m})
    assert len(plan.intergreens) == 2
    for yellow_s, all_red_s in plan.intergreens.values():
        assert yellow_s == 3
        # Conflict zones are padded by one sample, and the result is rounded up to 0.1 s.
        assert expected_s <= all_red_s <= expected_s + 0.25
