"""The output of `inspect --json` for each source of demand."""

import json
from pathlib import Path

import pytest

from opencda_marl import cli
from tests.networks import build_star

FLOW_XML = '<flow id="f" from="n_in" to="s_out" begin="0" end="100" period="10" {}/>'
INPUT_FILES = {
    "cars.rou.xml": f"<routes>{FLOW_XML.format('')}</routes>",
    "bus.add.xml": f"""<additional><vType id="bus" vClass="bus"/>{FLOW_XML.format('type="bus"')}
        <trip id="t" depart="0" from="n_in" to="n_in"/></additional>""",
    "bus.sumocfg": """<configuration><net-file>old%20town.net.xml</net-file>
        <additional-files value="bus.add.xml"/></configuration>""",
    "counts.csv": "from,to,count,begin,end,type\n"
    "north,south,90,7:00,7:15,car\nnorth,south,30,7:15,8:00,bus\n",
    "recording.csv": "format_version,episode,depart_s,entry,exit,entry_lane,exit_lane,arrivals_s\n"
    "1,0,0,north,south,0,0,60\n1,0,9,north,south,0,0,60\n1,1,0,north,south,0,0,60\n",
    "mix.yaml": "mix: [{network: bus.sumocfg}, {network: old town.net.xml, demand_vph: 1080}]",
}


@pytest.fixture
def inspect_json(tmp_path, monkeypatch, capfd):
    """A function that runs the command in a directory with `INPUT_FILES`, and parses stdout."""
    monkeypatch.chdir(tmp_path)
    build_star(tmp_path / "old town.net.xml")
    for name, text in INPUT_FILES.items():
        Path(name).write_text(text)

    def run_command(*arguments):
        assert cli.main(["inspect", *arguments, "--json"]) == 0
        return json.loads(capfd.readouterr().out)

    return run_command


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["intersection"], [None, 4.8, 3600]),
        (["old town.net.xml", "--routes=cars.rou.xml"], [10, 4.8, 360]),
        (["bus.sumocfg"], [10, 12, 360]),
        (["intersection", "--routes=counts.csv"], [120, (90 * 4.8 + 30 * 12) / 120, 120]),
        (["intersection", "--set=scenario.replay=recording.csv"], [3, 4.8, 90]),
        (["mix.yaml"], [None, (12 + 3 * 4.8) / 4, 720]),
    ],
)
def test_summary_has_count_mean_length_and_rate_and_no_image(inspect_json, arguments, expected):
    summary = inspect_json(*arguments)
    assert list(summary) == ["vehicle_count", "mean_length_m", "mean_demand_vph", "ignored"]
    assert list(summary.values())[:3] == pytest.approx(expected)
    assert not list(Path().glob("*.png"))


def test_summary_lists_ignored_input(inspect_json):
    assert inspect_json("bus.sumocfg")["ignored"] == [
        "1 vehicle(s) that do not cross the junction from arm to arm"
    ]
    ignored = inspect_json("bus.sumocfg", "--set=scenario.demand_vph=9")["ignored"]
    assert [note.split()[:2] for note in ignored] == [
        ["1", "<vType>"],
        ["1", "<flow>"],
        ["1", "<trip>"],
    ]


def test_out_option_writes_an_image(inspect_json):
    assert inspect_json("single_lane", "--out=roads.svg")["ignored"] == []
    assert "<svg" in Path("roads.svg").read_text()
