"""Tests of how a scenario selects its demand files."""

import pytest

from sim_bridge.errors import InputError
from sim_bridge.traffic.schedule import Stream
from tests.networks import build_network, make_star_parts


def test_sumocfg_supplies_route_files_types_and_period(build_manager, tmp_path, monkeypatch):
    study_directory = tmp_path / "my study"
    study_directory.mkdir()
    build_network(study_directory / "a.net.xml", *make_star_parts())
    types_xml = '<vTypes><vType id="big" vClass="truck"/></vTypes>'
    (study_directory / "types.add.xml").write_text(types_xml)
    (study_directory / "a.sumocfg").write_text("""<configuration>
        <input><net-file value="a.net.xml"/><route-files value=".\\demand.rou.xml"/>
        <additional-files value="types.add.xml"/></input>
        <begin value="100"/><end value="130"/><time-to-teleport value="1"/></configuration>""")
    monkeypatch.chdir(tmp_path)
    overrides = {"scenario.network": "my study/a.sumocfg"}

    # The missing route file is an error only if the demand comes from it.
    with pytest.raises(InputError, match=r"a\.sumocfg refers to .*demand\.rou\.xml, which does"):
        build_manager(overrides)
    (rate_demand,) = build_manager(overrides | {"scenario.demand_vph": 50}).demands
    assert rate_demand.get_rate_range_vph() == (50, 50)

    flow = '<flow id="f" from="n_in" to="s_out" type="big" begin="0" end="999" period="10"/>'
    (study_directory / "demand.rou.xml").write_text(f"<routes>{flow}</routes>")
    vehicles = build_manager(overrides).generate_episode(Stream.TRAINING, 0).vehicles
    assert vehicles[["due_step", "length_m", "max_accel_mps2"]].tolist() == [
        (step, 7.1, 1.3) for step in (0, 100, 200)
    ]
