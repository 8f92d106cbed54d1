"""Tests of the filtering and validation of route files before duarouter runs."""

import pytest

from sim_bridge.errors import InputError
from sim_bridge.roads.sumocfg import SumoInputs
from sim_bridge.traffic.routes import duarouter
from sim_bridge.traffic.routes.preprocessing import RouteInput
from sim_bridge.traffic.schedule import Stream
from tests.networks import build_network, make_star_parts

TRIP = '<trip id="t" depart="0" from="in0" to="out2"/>'
# Each level lists the previous one ten times, so level n expands to 10**n members.
NESTED_DISTRIBUTIONS = '<vType id="t0"/>' + "".join(
    f'<vTypeDistribution id="t{level + 1}" vTypes="{f"t{level} " * 10}"/>' for level in range(10)
)


def test_unsupported_attributes_and_elements_are_reported(load_route_demand):
    demand = load_route_demand("""
        <vType id="car" lenght="9" carFollowModel="CC" lcSublane="2"/>
        <trip id="t" type="car" depart="0" from="in0" to="out2" departSpeed="3" departLane="free"/>
        <calibrator id="c" edge="in0"><flow begin="0" end="9" vehsPerHour="900"/></calibrator>""")
    assert demand.ignored == [
        "1 <calibrator> element(s), with their flows",
        "Attributes without effect: carFollowModel=CC; departLane=free; departSpeed; lcSublane; "
        "lenght",
    ]


def test_file_paths_in_user_input_are_not_passed_to_duarouter(
    load_scenario_demand, tmp_path, monkeypatch
):
    external_file = tmp_path / "external.xml"
    build_network(tmp_path / "a.net.xml", *make_star_parts())
    (tmp_path / "a.add.xml").write_text(f"""<additional
        xmlns:xsi="http://www.w3.org/2001/XMLSchema-instance"
        xsi:noNamespaceSchemaLocation="{external_file}">
        <inductionLoop id="d" lane="n_in_0" pos="5" period="1" file="{external_file}"/>
        <busStop id="s" lane="s_out_0"><param key="file" value="{external_file}"/></busStop>
        <vType id="custom" emissionClass="PHEMlight/{external_file}" imgFile="{external_file}"
          osgFile="{external_file}"><param key="device.ssm.file" value="{external_file}"/></vType>
        <trip id="t" type="custom" depart="0" from="n_in" to="s_out">
          <param key="device.toc.file" value="{external_file}"/></trip></additional>""")
    (tmp_path / "a.sumocfg").write_text(f"""<configuration><net-file value="a.net.xml"/>
        <additional-files value="a.add.xml"/><log value="{external_file}"/></configuration>""")
    prepare_command = duarouter._prepare_command
    duarouter_inputs = []

    def record_input(route_input, network, directory):
        command = prepare_command(route_input, network, directory)
        duarouter_inputs.extend([*command, *(file.read_text() for file in directory.iterdir())])
        return command

    monkeypatch.setattr(duarouter, "_prepare_command", record_input)
    demand = load_scenario_demand({"scenario.network": str(tmp_path / "a.sumocfg")})
    assert len(demand.get_fixed_schedules(Stream.TRAINING)[0]) == 1
    assert "3 <param> element(s)" in demand.ignored
    input_text = "".join(duarouter_inputs)
    assert 'id="custom"' in input_text
    assert external_file.name not in input_text
    assert not external_file.exists()


def test_route_color_is_removed_from_duarouter_input(route_file):
    """A route's `color` corrupts duarouter's heap, which aborts it only for some inputs."""
    route_file.write_text("""<routes>
        <route id="r" edges="in0 out2" color="yellow"/><flow id="f" route="r" number="9"/>
        </routes>""")
    document = RouteInput([route_file], SumoInputs(route_file)).build_document()
    assert document.find("route").attrib == {"id": "r", "edges": "in0 out2"}


def test_external_entity_is_rejected(load_scenario_demand, route_file, tmp_path):
    external_file = tmp_path / "external.xml"
    external_file.write_text(TRIP)
    doctype = f'<!DOCTYPE routes [<!ENTITY external SYSTEM "{external_file.as_uri()}">]>'
    route_file.write_text(f"{doctype}<routes>&external;</routes>")
    with pytest.raises(InputError, match=r"demand\.rou\.xml.*undefined entity"):
        load_scenario_demand({"scenario.routes": str(route_file)})


@pytest.mark.parametrize(
    ("routes_xml", "expected"),
    [
        ('<vehicle id="v" depart="0" route="r"/>', "the route 'r' is not defined"),
        ('<trip id="t" depart="soon" from="in0" to="out1"/>', "'soon' is not a time"),
        (
            '<vType id="a" length="300"/><trip id="t" type="a" depart="0" from="in0" to="out1"/>',
            "vType 'a': length_m is 300",
        ),
        ('<route id="r" edges="in0 out1" repeat="999999999"/>', "limit of 10,000"),
        ('<vType id="DEFAULT_VEHTYPE" scale="1e12"/>' + TRIP, "limit of 1,000,000"),
        ('<flow id="f" from="in0" to="out1" period="exp(1e300)"/>', "limit of 1,000,000"),
        ('<flow id="f" from="in0" to="out1" period="0"/>', "period must be above 0"),
        ('<flow id="f" from="in0" to="out1" end="1e12" probability="1e-9"/>', "2,000,000,000 s"),
        (TRIP.replace('depart="0"', 'depart="1e300"'), "'1e300' is past the limit"),
        ("<a>" * 30 + TRIP + "</a>" * 30, "deeper than the limit of 20"),
        ('<include href="other.rou.xml"/>', "includes other.rou.xml"),
        (NESTED_DISTRIBUTIONS + TRIP, "vTypeDistribution 't6': .* limit of 1,000,000"),
        ('<flow id="f" from="in0" to="out1" end="1e9" period="0.001"/>', "limit of 1,000,000"),
        ("<trip", "is cut short"),
    ],
)
def test_invalid_route_file_error_names_file_and_cause(load_route_demand, routes_xml, expected):
    with pytest.raises(InputError, match=rf"demand\.rou\.xml.*{expected}"):
        load_route_demand(routes_xml)
