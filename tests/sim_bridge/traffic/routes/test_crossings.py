"""Tests of how the elements of route files become trips through the junction."""

import time

import numpy as np
import pytest

from sim_bridge.dynamics.vehicle_types import VehicleType
from sim_bridge.io import progress
from sim_bridge.traffic.routes import duarouter
from sim_bridge.traffic.schedule import Stream
from tests.networks import build_two_junctions


def get_first_schedule(demand):
    return demand.get_fixed_schedules(Stream.TRAINING)[0]


@pytest.mark.parametrize(
    ("attributes", "expected_s"),
    [
        ('begin="57600" end="57660" vehsPerHour="180"', [0, 20, 40]),
        ('begin="16:00:00" end="16:01:00" number="2"', [0, 30]),
        ('begin="0" period="7" number="3"', [0, 6.8, 14]),  # Rounded down to a decision of 0.4 s.
    ],
)
def test_deterministic_flow_gives_exact_departures(load_route_demand, attributes, expected_s):
    demand = load_route_demand(f'<flow id="f" from="in0" to="out2" {attributes}/>')
    assert get_first_schedule(demand).depart_s.tolist() == expected_s


@pytest.mark.parametrize("rate", ['probability="0.5"', 'period="exp(0.5)"'])
def test_random_flow_gives_expected_vehicle_count(load_route_demand, rate):
    demand = load_route_demand(f'<flow id="f" from="in0" to="out2" begin="0" end="120" {rate}/>')
    assert 40 < len(get_first_schedule(demand)) < 80


def test_vehicles_and_trips_keep_their_route_type_and_lane(load_route_demand):
    demand = load_route_demand("""
        <vType id="coach" vClass="bus" speedFactor="2"><carFollowing-Krauss accel="1"/></vType>
        <vType id="bike" vClass="bicycle"/>
        <route id="left" edges="in0 out1"/>
        <trip id="t" depart="1012.0" from="in3" to="out1" departLane="2" type="coach"/>
        <vehicle id="v" depart="1000" route="left"><stop lane="out1_0"/></vehicle>
        <vehicle id="w" depart="1004"><route edges="in2 out0"/></vehicle>
        <trip id="b" depart="1001" from="in3" to="out1" type="bike"/>
        <trip id="single_edge" depart="1001" from="in3" to="in3"/>
        <person id="p" depart="0"/>""")
    assert get_first_schedule(demand).to_trips() == [
        (0, "north", "east", 2, 2, None),
        (4, "south", "north", 0, 0, None),
        (12, "west", "east", 2, 2, VehicleType(12, 2.5, 1, 4, 27.78)),
    ]
    assert sorted(demand.ignored) == [
        "1 <person> element(s)",
        "1 intermediate stop(s)",
        "1 vehicle(s) of the class bicycle",
        "1 vehicle(s) that do not cross the junction from arm to arm",
        "Attributes without effect: speedFactor above 1, since the speed limit applies",
    ]


def test_type_and_route_distributions_follow_their_probabilities(load_route_demand):
    demand = load_route_demand("""
        <vTypeDistribution id="mix"><vType id="a" probability="3"/><vType id="b" length="9"/>
        </vTypeDistribution>
        <routeDistribution id="any"><route edges="in0 out1" probability="0.1"/>
          <route edges="in0 out2" probability="0.9"/></routeDistribution>
        <interval begin="0" end="3000"><flow id="f" type="mix" route="any" period="1"/>
        </interval>""")
    trips = [
        trip
        for stream in Stream
        for schedule in demand.get_fixed_schedules(stream)
        for trip in schedule.to_trips()
    ]
    assert len(trips) == 3000
    long_share = np.mean([trip.vehicle_type.length_m == 9 for trip in trips])
    assert long_share == pytest.approx(0.25, abs=0.03)
    assert np.mean([trip.exit == "east" for trip in trips]) == pytest.approx(0.1, abs=0.02)


def test_unused_types_are_neither_listed_nor_range_checked(load_route_demand):
    lengths_m = [4 + index / 100 for index in range(50)]
    typed_trips = "".join(
        f'<vType id="t{index}" length="{length_m}"/>'
        f'<trip id="{index}" type="t{index}" depart="{index}" from="in0" to="out2"/>'
        for index, length_m in enumerate(lengths_m)
    )
    demand = load_route_demand(typed_trips + '<vType id="unused" length="30"/>')
    assert [vehicle_type.length_m for vehicle_type in demand.vehicle_types] == lengths_m


def test_arrival_time_includes_travel_time_to_entry_arm(load_route_demand, tmp_path):
    network_file = build_two_junctions(tmp_path / "town.net.xml")
    demand = load_route_demand(
        """<trip id="a" depart="0" from="w_in" to="up_out"/>
        <trip id="b" depart="0" from="up_in" to="n_out"/>""",
        {"scenario.network": str(network_file), "scenario.junction": "e"},
    )
    first, second = get_first_schedule(demand).to_trips()
    assert (first.depart_s, first.entry, first.exit) == (0, "north", "west")
    assert (second.entry, second.exit) == ("west", "north")
    assert second.depart_s == pytest.approx(290 / 13.89, abs=0.5)


def test_loading_reports_progress_and_caches_by_file_content(
    load_route_demand, load_scenario_demand, route_file, monkeypatch, capsys
):
    prepare_command = duarouter._prepare_command
    captured_outputs = []  # One per duarouter run.

    def prepare_after_progress_message(*arguments):
        deadline = time.monotonic() + 30
        output = capsys.readouterr()
        while not output.err and time.monotonic() < deadline:
            time.sleep(0.01)
            output = capsys.readouterr()
        captured_outputs.append(output)
        return prepare_command(*arguments)

    monkeypatch.setattr(progress, "FIRST_MESSAGE_DELAY_S", 0)
    monkeypatch.setattr(duarouter, "_prepare_command", prepare_after_progress_message)
    load_route_demand('<trip id="cached" depart="0" from="in0" to="out2"/>')
    assert captured_outputs[0].err.startswith("demand.rou.xml: ")
    assert not captured_outputs[0].out

    moved_file = route_file.rename(route_file.with_name("moved.rou.xml"))
    demand = load_scenario_demand({"scenario.routes": str(moved_file)})
    assert len(get_first_schedule(demand)) == 1
    assert len(captured_outputs) == 1
