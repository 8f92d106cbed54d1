"""Differential tests that compare the output of `VehicleReader` with a sumo simulation."""

import math
from collections import Counter
from contextlib import contextmanager

import libsumo
import pytest

from sim_bridge.dynamics.driver_types import build_vehicle_type
from sim_bridge.dynamics.vehicle_types import CLASS_DEFAULTS
from sim_bridge.errors import InputError
from sim_bridge.io.progress import Progress
from sim_bridge.roads.importing import SourceNetwork
from sim_bridge.roads.sumocfg import read_sumo_inputs
from sim_bridge.traffic.routes.preprocessing import RouteInput
from sim_bridge.traffic.routes.routed_vehicles import VehicleReader
from tests.networks import build_network, make_star_parts

NORTH_SOUTH = 'from="n_in" to="s_out"'
ROUTES = '<route id="r" edges="n_in s_out"/><route id="q" edges="w_in n_out"/>'
TYPES = '<vType id="car" length="4"/><vType id="truck" vClass="truck" probability="3"/>'
LONG_ROUTE = '<route id="long" edges="source w_in e_out sink"/>'
LOCATIONS = """<busStop id="stop" lane="s_out_0" startPos="10" endPos="30"/>
    <taz id="north" edges="n_in"/>
    <taz id="south"><tazSink id="s_out" weight="1"/></taz>"""
LARGE_FLOW = 'begin="0" end="600" number="600"'


def make_flow(attributes, children=""):
    return f'<flow id="f" {attributes}>{children}</flow>'


def make_trip(attributes, children="", depart="3"):
    return f'<trip id="t" depart="{depart}" {attributes}>{children}</trip>'


def make_vehicle(attributes, children=""):
    return f'<vehicle id="v" depart="1.25" {attributes}>{children}</vehicle>'


def make_typed_trip(attributes, children=""):
    return f'<vType id="custom" {attributes}>{children}</vType>' + make_trip(
        f'type="custom" {NORTH_SOUTH}'
    )


def make_type_distribution_flow(attributes, children=""):
    distribution = f'<vTypeDistribution id="mix" {attributes}>{children}</vTypeDistribution>'
    return distribution + make_flow(f'type="mix" {NORTH_SOUTH} {LARGE_FLOW}')


def make_route_distribution_flow(attributes, children=""):
    distribution = f'<routeDistribution id="any" {attributes}>{children}</routeDistribution>'
    return ROUTES + distribution + make_flow(f'route="any" {LARGE_FLOW}')


# Each case holds the arguments of `write_configuration`: the content of a route file, and
# optionally the `.sumocfg` options and the content of an additional file.
DETERMINISTIC_CASES = {
    "embedded route": [make_vehicle("", '<route edges="n_in s_out"/>')],
    "named route": [ROUTES + make_vehicle('route="q"')],
    "route that is not the fastest": [make_vehicle("", '<route edges="source bypass sink"/>')],
    "repeated route": [make_vehicle("", '<route edges="n_in n_out" repeat="2"/>')],
    "departEdge": [LONG_ROUTE + make_vehicle('route="long" departEdge="2"')],
    "arrivalEdge": [LONG_ROUTE + make_flow('route="long" arrivalEdge="1" end="9" number="2"')],
    "departEdge of a trip": [make_trip('from="source" to="s_out" departEdge="1"')],
    "clock time": [make_trip(NORTH_SOUTH, depart="0:01:02.5")],
    "depart at begin": [make_trip(NORTH_SOUTH, depart="begin"), {"begin": 50}],
    "fastest route": [make_trip('from="source" to="sink"')],
    "route restricted by class": [
        '<vType id="bus" vClass="bus"/>' + make_trip('type="bus" from="source" to="sink"')
    ],
    "route of a slow vehicle": [
        '<vType id="slow" maxSpeed="5"/>' + make_trip('type="slow" from="source" to="sink"')
    ],
    "routing option": [make_trip('from="source" to="sink"'), {"weights.minor-penalty": 99}],
    "via": [make_trip('from="n_in" via="e_out" to="s_out"')],
    "zones": [make_trip('fromTaz="north" toTaz="south"'), {}, LOCATIONS],
    "junctions": [make_trip('fromJunction="n" toJunction="s"'), {"junction-taz": True}],
    "junctions as zones": [make_trip('fromTaz="n" toTaz="s"'), {"junction-taz": True}],
    "via junctions": [
        make_trip('fromJunction="n" viaJunctions="e" toJunction="s"'),
        {"junction-taz": True},
    ],
    "coordinates": [make_trip('fromXY="-1.6,60" toXY="-1.6,-60"')],
    "destination from a stop": [
        make_trip('from="n_in"', '<stop busStop="stop" duration="1"/>'),
        {},
        LOCATIONS,
    ],
    "stop as a waypoint": [make_trip(NORTH_SOUTH, '<stop edge="e_out" duration="1"/>')],
    "stop on a named route": [
        '<route id="r" edges="n_in s_out"><stop edge="s_out" duration="1"/></route>'
        + make_vehicle('route="r"')
    ],
    "vehsPerHour": [make_flow(f'{NORTH_SOUTH} begin="5" end="100" vehsPerHour="170"')],
    "perHour": [make_flow(f'{NORTH_SOUTH} end="60" perHour="180"')],
    "period": [make_flow(f'{NORTH_SOUTH} end="60" period="0:00:15"')],
    "number and end": [make_flow(f'{NORTH_SOUTH} begin="10" end="30" number="3"')],
    "flow without a duration": [
        make_trip(NORTH_SOUTH) + make_flow(f'{NORTH_SOUTH} begin="5" end="5" period="3"')
    ],
    "number without a duration": [make_flow(f'{NORTH_SOUTH} begin="5" end="5" number="2"')],
    "probability of 1": [make_flow(f'{NORTH_SOUTH} begin="5" end="9" probability="1"')],
    "number and period": [make_flow(f'{NORTH_SOUTH} begin="0" period="7" number="3"')],
    "flow with an embedded route": [make_flow('end="9" number="2"', '<route edges="e_in n_out"/>')],
    "public transport line": [ROUTES + make_flow('route="r" end="60" period="20" line="7"')],
    "routes with a color": [
        '<route id="r" edges="n_in s_out" color="yellow"/>'
        '<flow id="named" route="r" begin="0" end="400" period="20"/>'
        + make_flow('begin="1" end="101" number="10"', '<route edges="w_in e_out" color="cyan"/>')
    ],
    "flow bounded by the options": [
        make_flow(f'{NORTH_SOUTH} number="4"'),
        {"begin": 20, "end": 100},
    ],
    "flow truncated by the options": [
        make_flow(f'{NORTH_SOUTH} begin="0" end="1e7" period="7"'),
        {"begin": 20, "end": 60},
    ],
    "interval": [
        f'<interval begin="10" end="50"><flow id="f" {NORTH_SOUTH} number="4"/></interval>'
    ],
    "interval that truncates a number": [
        f"""<interval begin="10" end="25">
        <flow id="f" {NORTH_SOUTH} number="4" period="10"/></interval>"""
    ],
    "nested flows": [
        f"""<flows><interval begin="0" end="40">
        <flow id="a" {NORTH_SOUTH} number="3"/></interval></flows>
        <flow id="b" from="e_in" to="w_out" begin="1" end="70" number="2"/>"""
    ],
    "unknown enclosing element": [f"<morning>{make_trip(NORTH_SOUTH)}</morning>"],
    "flow in an additional file": ["", {}, ROUTES + make_flow('route="r" end="30" period="10"')],
    "type in an additional file": [make_trip(f'type="truck" {NORTH_SOUTH}'), {}, TYPES],
    "scaled flow": [make_flow(f'{NORTH_SOUTH} end="40" period="10"'), {"scale": 2}],
    "scaled number": [make_flow(f'{NORTH_SOUTH} end="40" number="4"'), {"scale": 0.5}],
    "scaled type": [make_typed_trip('scale="2"')],
    "explicit dimensions": [
        make_typed_trip('length="7.25" width="2" accel="1" decel="3" maxSpeed="20"')
    ],
    "deprecated class name": [make_typed_trip('vClass="public_transport"')],
    "nested car-following model": [make_typed_trip("", '<carFollowing-IDM accel="1.5"/>')],
    "type that extends another": [TYPES + make_typed_trip('refId="truck" width="2"')],
    "redefined default type": ['<vType id="DEFAULT_VEHTYPE" length="7"/>' + make_trip(NORTH_SOUTH)],
    "built-in type": [make_trip(f'type="DEFAULT_TAXITYPE" {NORTH_SOUTH}')],
    "defaults of every class": [
        "".join(f'<vType id="{name}" vClass="{name}"/>' for name in CLASS_DEFAULTS)
        + "".join(
            f'<trip id="{name}" type="{name}" depart="0" {NORTH_SOUTH}/>' for name in CLASS_DEFAULTS
        )
    ],
}
RANDOM_CASES = {
    "probability": [make_flow(f'{NORTH_SOUTH} end="1200" probability="0.5"')],
    "exponential period": [make_flow(f'{NORTH_SOUTH} end="1200" period="exp(0.5)"')],
    "probability and number": [make_flow(f'{NORTH_SOUTH} probability="0.9" number="600"')],
    "scaled probability": [make_flow(f'{NORTH_SOUTH} end="1200" probability="0.25"'), {"scale": 2}],
    "embedded types": [make_type_distribution_flow("", TYPES)],
    "listed types": [TYPES + make_type_distribution_flow('vTypes="car truck"')],
    "listed types with probabilities": [
        TYPES + make_type_distribution_flow('vTypes="car truck" probabilities="9 1"')
    ],
    "referenced types": [
        TYPES
        + make_type_distribution_flow(
            "", '<vType refId="car" probability=".8"/><vType refId="truck" probability=".2"/>'
        )
    ],
    "nested type distribution": [
        f'<vTypeDistribution id="inner">{TYPES}</vTypeDistribution><vType id="long" length="9"/>'
        + make_type_distribution_flow('vTypes="inner long" probabilities="3 1"')
    ],
    "deterministic type distribution": [make_type_distribution_flow('deterministic="20"', TYPES)],
    "distribution as the default type": [
        f'<vTypeDistribution id="DEFAULT_VEHTYPE">{TYPES}</vTypeDistribution>'
        + make_flow(f"{NORTH_SOUTH} {LARGE_FLOW}")
    ],
    "embedded routes": [
        make_route_distribution_flow(
            "",
            '<route id="a" edges="n_in s_out" probability="9"/><route id="b" edges="n_in e_out"/>',
        )
    ],
    "listed routes": [make_route_distribution_flow('routes="r q" probabilities="1 4"')],
    "referenced routes": [
        make_route_distribution_flow(
            "", '<route refId="r" probability="4"/><route refId="q" probability="1"/>'
        )
    ],
    "route distribution of each vehicle": [
        "".join(
            f"""<vehicle id="v{index}" depart="{index}"><routeDistribution last="1">
            <route edges="n_in s_out" probability="0.8"/>
            <route edges="n_in e_out" probability="0.2"/>
            </routeDistribution></vehicle>"""
            for index in range(600)
        )
    ],
}
INVALID_CASES = {
    "unknown edge": [make_trip('from="n_in" to="nowhere"')],
    "unknown edge despite the option": [
        make_trip('from="nowhere" to="s_out"'),
        {"ignore-route-errors": True},
    ],
    "unknown zone": [make_trip('fromTaz="nowhere" to="s_out"')],
    "unknown type": [make_trip(f'type="none" {NORTH_SOUTH}'), {"ignore-route-errors": True}],
    "departEdge beyond the route": [LONG_ROUTE + make_vehicle('route="long" departEdge="9"')],
    "unroutable trip": [make_trip('from="sink" to="s_out"')],
    "disconnected route": [make_vehicle("", '<route edges="source e_out"/>')],
    "disconnected distribution member": [
        make_route_distribution_flow("", '<route id="a" edges="source e_out"/>')
    ],
    "duplicate id": [make_trip(NORTH_SOUTH) * 2],
    "two rates": [make_flow(f'{NORTH_SOUTH} end="9" period="1" probability="0.1"')],
    "negative length": [make_typed_trip('length="-1"')],
    "invalid driver parameter": [make_typed_trip('tau="long"')],
}


@pytest.fixture(scope="module")
def network_file(tmp_path_factory):
    """A crossroads with three routes from `source` to `sink`: direct, `bypass` and `busway`."""
    nodes, edges = make_star_parts(edge_attributes='numLanes="1"')
    nodes += ['<node id="a" x="-300" y="0"/><node id="b" x="300" y="0"/>']
    edges += [
        '<edge id="source" from="a" to="w"/><edge id="sink" from="e" to="b"/>',
        '<edge id="bypass" from="w" to="e" speed="20" shape="-100,0 -100,-150 100,-150 100,0"/>',
        '<edge id="busway" from="w" to="e" speed="27" allow="bus" shape="-100,0 0,20 100,0"/>',
    ]
    return build_network(tmp_path_factory.mktemp("network") / "test.net.xml", nodes, edges)


@pytest.fixture
def write_configuration(network_file, tmp_path):
    def write_files(routes, options=None, additional=""):
        """Write a route file, an additional file and a `.sumocfg`. Return the last one's path."""
        (tmp_path / "test.rou.xml").write_text(f"<routes>{routes}</routes>")
        (tmp_path / "test.add.xml").write_text(f"<additional>{additional}</additional>")
        files = {"n": network_file, "r": "test.rou.xml", "a": "test.add.xml"}
        elements = (
            f'<{name} value="{value}"/>' for name, value in (files | (options or {})).items()
        )
        (tmp_path / "test.sumocfg").write_text(
            f"<configuration>{''.join(elements)}</configuration>"
        )
        return tmp_path / "test.sumocfg"

    return write_files


def read_vehicles(configuration_file):
    """Return each vehicle's (depart_s, edges, vehicle type), and the counts of ignored input."""
    inputs = read_sumo_inputs(configuration_file)
    route_input = RouteInput([*inputs.additional, *inputs.routes], inputs)
    reader = VehicleReader(route_input, SourceNetwork(inputs.network), seed=1)
    vehicles = []
    for vehicle in reader.read_vehicles(Progress("")):
        vehicle_type = build_vehicle_type(reader.type_attributes[vehicle.type_id])
        vehicles.append((round(vehicle.depart_s, 3), vehicle.edges, tuple(vehicle_type)))
    ignored = {reason: count for reason, count in reader.ignored.items() if count > 0}
    return sorted(vehicles), ignored


@contextmanager
def open_sumo(configuration_file):
    options = ["--insertion-checks=none", "--collision.action=none", "--no-warnings", "-X", "never"]
    try:
        libsumo.start(["sumo", "-c", str(configuration_file), *options])
        yield libsumo.simulation, libsumo.vehicle
    finally:
        libsumo.close()


def run_sumo(configuration_file, drive_to_end=True):
    """Return each vehicle's (depart_s, driven edges, vehicle type) in a sumo simulation.

    Without `drive_to_end`, vehicles are removed on departure, and report their planned edges.
    """
    departures = {}
    last_edge_indices = {}
    with open_sumo(configuration_file) as (simulation, vehicle):
        type_getters = (
            vehicle.getLength,
            vehicle.getWidth,
            vehicle.getAccel,
            vehicle.getDecel,
            vehicle.getMaxSpeed,
        )
        end_s = simulation.getEndTime() if simulation.getEndTime() > 0 else math.inf
        while simulation.getMinExpectedNumber() and simulation.getTime() < end_s + 60:
            simulation.step()
            for vehicle_id in simulation.getDepartedIDList():
                delay_s = vehicle.getDepartDelay(vehicle_id)
                depart_s = round(vehicle.getDeparture(vehicle_id) - delay_s, 3)
                if depart_s < end_s:
                    route = vehicle.getRoute(vehicle_id)
                    first_index = vehicle.getRouteIndex(vehicle_id)
                    vehicle_type = tuple(round(getter(vehicle_id), 2) for getter in type_getters)
                    departures[vehicle_id] = depart_s, route, first_index, vehicle_type
                    last_edge_indices[vehicle_id] = len(route)
                if not drive_to_end or depart_s >= end_s:
                    vehicle.remove(vehicle_id)
            for vehicle_id in vehicle.getIDList():
                last_edge_indices[vehicle_id] = vehicle.getRouteIndex(vehicle_id)
    return sorted(
        (depart_s, route[first_index : last_edge_indices[vehicle_id] + 1], vehicle_type)
        for vehicle_id, (depart_s, route, first_index, vehicle_type) in departures.items()
    )


@pytest.mark.parametrize("case_name", DETERMINISTIC_CASES)
def test_deterministic_demand_matches_sumo(case_name, write_configuration):
    file = write_configuration(*DETERMINISTIC_CASES[case_name])
    expected = run_sumo(file)
    assert expected
    vehicles, _ = read_vehicles(file)
    assert vehicles == expected


@pytest.mark.parametrize("case_name", RANDOM_CASES)
def test_random_demand_matches_sumo_in_distribution(case_name, write_configuration):
    file = write_configuration(*RANDOM_CASES[case_name])
    expected = Counter(vehicle[1:] for vehicle in run_sumo(file, drive_to_end=False))
    actual = Counter(vehicle[1:] for vehicle in read_vehicles(file)[0])
    assert actual.keys() == expected.keys()
    for key, count in expected.items():  # Three standard deviations of a Poisson difference.
        assert abs(actual[key] - count) < 3 * math.sqrt(actual[key] + count)


@pytest.mark.parametrize("case_name", INVALID_CASES)
def test_input_rejected_by_sumo_is_rejected(case_name, write_configuration):
    file = write_configuration(*INVALID_CASES[case_name])
    with pytest.raises((libsumo.TraCIException, libsumo.FatalTraCIError)):
        run_sumo(file)
    with pytest.raises(InputError, match=r"test\.rou\.xml"):
        read_vehicles(file)


def test_every_vehicle_is_read_or_counted_as_ignored(write_configuration):
    routes = f"""<flow id="cars" {NORTH_SOUTH} begin="0" end="100" period="10"/>
        <flow id="bikes" type="DEFAULT_BIKETYPE" {NORTH_SOUTH} begin="20" end="60" number="3"/>
        <flow id="unroutable" from="sink" to="s_out" begin="20" end="60" number="2"/>
        <trip id="taxi" depart="triggered" {NORTH_SOUTH}/>
        <trip id="late" depart="60" {NORTH_SOUTH}/>"""
    file = write_configuration(routes, {"begin": 20, "end": 60, "ignore-route-errors": True})
    vehicles, ignored = read_vehicles(file)
    assert [vehicle[0] for vehicle in vehicles] == [20, 30, 40, 50]
    assert ignored == {
        "vehicle(s) outside the configuration's period": 2 + 4 + 1,
        "vehicle(s) of the class bicycle": 3,
        "vehicle(s) without a valid route": 2,
        "trip(s) that wait for a passenger or a load to depart": 1,
    }
