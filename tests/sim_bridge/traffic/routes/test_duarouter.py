"""Tests of the duarouter subprocess: its limits, its errors and geographic coordinates."""

import pytest

from sim_bridge.errors import InputError
from sim_bridge.traffic.routes import duarouter
from sim_bridge.traffic.schedule import Stream
from tests.networks import build_network, make_star_parts


@pytest.mark.parametrize(
    ("limit_name", "limit", "expected"),
    [("TIMEOUT_S", 0, "routing exceeds the limit of 0 s"), ("MAX_OUTPUT_BYTES", 999, "999 bytes")],
)
def test_process_is_killed_at_time_or_output_limit(
    load_route_demand, monkeypatch, limit_name, limit, expected
):
    monkeypatch.setattr(duarouter, limit_name, limit)
    with pytest.raises(InputError, match=rf"demand\.rou\.xml: .*{expected}"):
        load_route_demand('<flow id="f" from="in0" to="out2" period="1"/>')


@pytest.mark.parametrize(
    ("routes_xml", "expected"),
    [
        ('<trip id="t" depart="0" from="in0" to="nowhere"/>', "trip 't': .*'nowhere'.* not known"),
        (
            '<trip id="t" depart="0" from="out0" to="out1"/>',
            "trip 't': No connection between edge 'out0' and edge 'out1'",
        ),
        (
            '<vehicle id="v" depart="0"><route edges="in0 in1"/></vehicle>',
            "vehicle 'v': Edge 'in0' not connected to edge 'in1'",
        ),
    ],
)
def test_routing_error_names_file_and_element(load_route_demand, routes_xml, expected):
    with pytest.raises(InputError, match=rf"demand\.rou\.xml.*{expected}"):
        load_route_demand(routes_xml)


def test_trip_is_routed_from_longitude_and_latitude(load_route_demand, tmp_path):
    points = {"c": (13.4, 52.5), "n": (13.4, 52.501), "s": (13.4, 52.499), "e": (13.402, 52.5)}
    nodes = [f'<node id="{name}" x="{lon}" y="{lat}"/>' for name, (lon, lat) in points.items()]
    _, edges = make_star_parts(dict.fromkeys("nse", 0))
    network_file = build_network(tmp_path / "geo.net.xml", nodes, edges, "--proj.utm")
    trip = '<trip id="t" depart="0" fromLonLat="13.39997,52.5005" toLonLat="13.401,52.49998"/>'
    demand = load_route_demand(trip, {"scenario.network": str(network_file)})
    (schedule,) = demand.get_fixed_schedules(Stream.TRAINING)
    assert (schedule.entry, schedule.exit) == (["north"], ["east"])
