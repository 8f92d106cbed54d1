"""How a scenario file is merged with the profile that selects it."""

import pytest

from opencda_marl.config.loader import load_profile, load_profile_dict
from opencda_marl.config.yaml_files import read_mapping
from sim_bridge.errors import InputError
from tests.support import ROOT, load_flagship

LOW_DEMAND_SCENARIO = (ROOT / "scenarios/intersection.yaml").read_text().replace("3600", "900")


def test_profile_overrides_scenario_file_and_reloads_without_it(write_file):
    scenario_file = write_file(LOW_DEMAND_SCENARIO, "low_demand.yaml")
    profile = load_profile(write_file("scenario: {name: low_demand.yaml, roads: {lanes: 1}}"))
    assert (profile.scenario.demand_vph, profile.scenario.roads.lanes) == (900, 1)
    scenario_file.unlink()
    assert load_profile_dict(profile.to_dict()) == profile


def test_selecting_another_scenario_keeps_only_the_junction_control(write_file):
    write_file(LOW_DEMAND_SCENARIO + "vehicle: {length_m: 12}", "buses.yaml")
    file = write_file("extends: baselines/intersection/fixed_signal\nscenario: buses.yaml")
    overrides = {"scenario.name": "intersection"}
    from_file = load_profile(file, overrides)
    from_stored_dict = load_profile_dict(load_profile(file).to_dict(), overrides)
    for scenario in (from_file.scenario, from_stored_dict.scenario):
        assert (scenario.demand_vph, scenario.vehicle.length_m) == (3600, 4.8)
        assert scenario.control == "fixed_signal"


def test_incomplete_scenario_file_is_rejected(write_file):
    scenario_file = write_file(LOW_DEMAND_SCENARIO.replace("  lanes: 3", ""), "incomplete.yaml")
    with pytest.raises(InputError, match="lanes: is missing"):
        load_flagship({"scenario.name": str(scenario_file)})


def test_version_1_scenarios_serialise_unchanged(version_1_directory):
    stored_scenarios = [
        read_mapping(file)["scenario"] for file in version_1_directory.rglob("profile.yaml")
    ]
    assert len(stored_scenarios) > 20
    for stored_scenario in stored_scenarios:
        profile = load_profile_dict({"name": "stored", "scenario": stored_scenario})
        serialised = profile.to_stored_dict()["scenario"]
        # An unused signal has no effect, and is not part of the task's hash.
        assert list(serialised.items()) == list((stored_scenario | {"signal": {}}).items())


def test_stored_mix_reloads_without_its_scenario_files(write_file):
    member_file = write_file((ROOT / "scenarios/t_junction.yaml").read_text(), "member.yaml")
    profile = load_profile(
        write_file("scenario.mix: [member.yaml, {name: roundabout, count_site: 007}]")
    )
    member_file.unlink()
    first_member, second_member = profile.to_dict()["scenario"]["mix"]
    assert "count_site" not in first_member
    assert second_member["count_site"] == "007"
    assert load_profile_dict(profile.to_dict()) == profile
