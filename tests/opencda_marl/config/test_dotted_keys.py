"""Dotted keys in profile and scenario files, and the error messages for invalid YAML."""

import pytest

from opencda_marl.config.loader import load_profile, parse_assignments
from sim_bridge.errors import InputError
from tests.support import FLAGSHIP, ROOT, load_flagship


@pytest.fixture
def load_text(write_file):
    """A function that loads a profile file which extends the flagship by the given YAML text."""
    return lambda text: load_profile(write_file(f"extends: {FLAGSHIP}\nname: custom\n{text}\n"))


@pytest.mark.parametrize(
    ("text", "assignments"),
    [
        ("scenario.demand_vph: 1800", ["scenario.demand_vph=1800"]),
        ("scenario: {roads.lanes: 2}", ["scenario.roads.lanes=2"]),
        (
            "scenario.roads: {lanes: 2}\nscenario: {roads: {arm_length_m: 80}}",
            ["scenario={roads.lanes: 2, roads.arm_length_m: 80}"],
        ),
        (
            "scenario: t_junction\nscenario.demand_vph: 900",
            ["scenario.name=t_junction", "scenario.demand_vph=900"],
        ),
        (
            "scenario: {name: t_junction, demand_vph: 900}",
            ["scenario=t_junction", "scenario.demand_vph=900"],
        ),
        (
            "agents.population.sumo: 0.25\nagents.population.learning: 0.75",
            ["agents.population={sumo: 0.25, learning: 0.75}"],
        ),
        (
            "scenario.mix: [{name: t_junction, roads.lanes: 1}]",
            ["scenario.mix=[{name: t_junction, roads: {lanes: 1}}]"],
        ),
        (
            "scenario.network: /a.net.xml\nscenario.junction: 012_0",
            ["scenario.network=/a.net.xml", "scenario.junction=012_0"],
        ),
    ],
)
def test_dotted_keys_in_a_file_equal_assignments(load_text, text, assignments):
    metadata = {"name": "custom", "description": ""}
    expected = load_flagship(parse_assignments(assignments) | metadata)
    assert expected != load_flagship(metadata)
    assert load_text(text) == expected


def test_path_under_dotted_key_is_relative_to_its_file(load_text, tmp_path):
    assert load_text("scenario.routes: a.csv").scenario.routes == [str(tmp_path / "a.csv")]


def test_experiment_block_accepts_dotted_keys(write_file):
    file = write_file("experiment.algorithm.name: iql\nexperiment.algorithm.params.seed: 7")
    profile = load_profile(file)
    assert (profile.task, profile.MARL.algorithm, profile.seed) == ("pursuit", "iql", 7)


@pytest.mark.parametrize("prefix", ["", "scenario."])
def test_scenario_file_accepts_dotted_keys(load_text, write_file, prefix):
    text = (ROOT / "scenarios/intersection.yaml").read_text()
    write_file(f"{text}{prefix}vehicle.length_m: 12", "buses.yaml")
    assert load_text("scenario: buses.yaml").scenario.vehicle.length_m == 12


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            "scenario.demand_vph: 1\nscenario: {demand_vph: 2}",
            "demand_vph is given twice, as `scenario.demand_vph` and as `scenario: demand_vph`",
        ),
        ("scenario.roads: null\nscenario.roads.lanes: 2", "scenario.roads is given twice"),
        ("scenario.roads.lanes: 2\nscenario.roads: null", "scenario.roads is given twice"),
        ("scenario: t_junction\nscenario.name: roundabout", "scenario.name is given twice"),
        (
            "vehicle.length: 4",
            "vehicle.length: unknown key; the nearest valid key is scenario.vehicle.length_m",
        ),
        ("senario.demand_vph: 4", "the nearest valid key is scenario.demand_vph"),
        (
            "scenario.mix: [{name: t_junction, roads.lane: 2}]",
            "the nearest valid key is scenario.mix.roads.lanes",
        ),
        ("scenario..demand_vph: 4", "the key 'scenario..demand_vph' has an empty part"),
        ("seed.value: 4", "seed: should be an integer"),
        ("training: {1: 2}", "training.1: unknown key"),
        ("on: true", "on: unknown key"),
        ("[a, b]: 1", "line 3: a key must be a name"),
        ("seed: !!int [1]", "line 3: expected a scalar node"),
        ("scenario.time.arrivals_s: 1:30.0", "should be a number, not '1:30.0'"),
        ("scenario.routes: [{file: a.csv}]", "scenario.routes: should be a string"),
        ("scenario.network: ''", "a file path is empty"),
        (r'scenario.network: "C:\new\0.net.xml"', "use single quotes"),
        (r'scenario.network: "C:\Users\a.net.xml"', "write a Windows path between single quotes"),
        ("scenario:\n\xa0\xa0demand_vph: 4", "replace the no-break spaces"),
        ("seed:\xa04", "replace the no-break spaces"),
        ("```", "remove the Markdown code fence"),
    ],
)
def test_invalid_profile_error_names_the_file_and_the_cause(load_text, tmp_path, text, expected):
    with pytest.raises(InputError) as error:
        load_text(text)
    assert str(error.value).startswith(str(tmp_path / "custom.yaml"))
    assert expected in str(error.value)
