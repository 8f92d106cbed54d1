"""Complete runs on user-supplied networks and route files, and on a scenario mix."""

import json

import pytest

from opencda_marl import cli
from opencda_marl.config.loader import load_profile, load_profile_dict, parse_assignments
from opencda_marl.jobs.evaluate import evaluate_run
from opencda_marl.jobs.record import record_traffic
from opencda_marl.jobs.train import run_profile
from opencda_marl.runs.directory import RunDirectory
from opencda_marl.runs.traffic_inputs import load_traffic_inputs
from sim_bridge.errors import InputError
from tests.networks import NETWORK_BUILDERS, build_network_overrides
from tests.support import SHORT_RUN_OVERRIDES, load_flagship

ONE_WORKER = {"training.workers": 1}
MINIMAL_RUN_OVERRIDES = (
    SHORT_RUN_OVERRIDES | ONE_WORKER | {"training.decisions": 3000, "training.validations": 1}
)
RANDOM_FLOWS = """<routes><vType id="bus" vClass="bus"/>
    <flow id="a" from="n_in" to="s_out" begin="9000" end="9400" probability="0.2"/>
    <flow id="b" from="w_in" to="n_out" begin="9000" end="9400" probability="0.1" type="bus"/>
</routes>"""


def test_run_on_user_files_tracks_held_out_traffic_and_input_changes(tmp_path):
    NETWORK_BUILDERS["large coordinates"](tmp_path / "study.net.xml")
    route_file = tmp_path / "study.rou.xml"
    route_file.write_text(RANDOM_FLOWS)
    profile_file = tmp_path / "study.yaml"
    profile_file.write_text(
        "extends: momarl/intersection/learn_path_pcmappo\n"
        "scenario: {network: study.net.xml, routes: study.rou.xml}"
    )
    profile = load_profile(profile_file, MINIMAL_RUN_OVERRIDES)
    run_directory = tmp_path / "run"
    assert run_profile(profile, run_directory)["traffic_seen_in_training"] is False
    manifest = RunDirectory(run_directory).read_manifest()
    assert load_traffic_inputs(profile).is_seen_in_training(manifest) is False

    # Windows of another duration were not held out by this run, or by one that starts from it.
    other_windows = {"scenario.time.arrivals_s": 50}
    assert evaluate_run(run_directory, ONE_WORKER | other_windows)["traffic_seen_in_training"]
    inputs = load_traffic_inputs(load_profile_dict(profile.to_dict(), other_windows))
    assert inputs.is_seen_in_training(inputs.build_manifest_fields({})) is False
    assert inputs.is_seen_in_training(inputs.build_manifest_fields(manifest)) is True

    # A recording of training episodes keeps the bus's parameters, and is recognised as seen.
    recording_file = tmp_path / "training.csv"
    record_traffic(profile, recording_file, 2, "training")
    assert "12.0,2.5,1.2,4.0,27.78" in recording_file.read_text()
    summary = evaluate_run(run_directory, ONE_WORKER | {"scenario.replay": str(recording_file)})
    assert summary["episodes"] == 2
    assert summary["traffic_seen_in_training"] is True

    # The checkpoint can be evaluated on another network.
    other_network = build_network_overrides("five arms", tmp_path)
    summary = evaluate_run(run_directory, ONE_WORKER | other_network, tmp_path / "five_arms")
    assert "network has changed" in summary["changed_settings"]
    assert "south2" in (tmp_path / "five_arms/vehicles.csv").read_text()

    # Resuming accepts a moved route file, and rejects a modified one.
    moved_file = route_file.rename(tmp_path / "moved.rou.xml")
    profile = load_profile_dict(profile.to_dict(), {"scenario.routes": str(moved_file)})
    run_profile(profile, run_directory, resume=True)
    assert "moved.rou.xml" in (run_directory / "profile.yaml").read_text()
    moved_file.write_text(RANDOM_FLOWS.replace("0.2", "0.3"))
    with pytest.raises(InputError, match="changed since it began: routes"):
        run_profile(profile, run_directory, resume=True)


def test_scenario_has_the_same_metrics_in_a_mix_and_alone(tmp_path):
    mix_overrides = MINIMAL_RUN_OVERRIDES | {
        "agents.population": {"reservation": 1},
        "scenario.mix": ["t_junction", "roundabout"],
        "evaluation.episodes": 2,
    }
    run_directory = tmp_path / "mix"
    mix_summary = run_profile(load_flagship(mix_overrides), run_directory)
    assert list(mix_summary["scenarios"]) == ["1_t_junction", "2_roundabout"]
    assert mix_summary["overall"]["success_rate"] == 1
    single_overrides = ONE_WORKER | {
        "scenario.name": "t_junction",
        "scenario.time.arrivals_s": 20,
        "evaluation.episodes": 1,
    }
    single_metrics = evaluate_run(run_directory, single_overrides)["overall"]
    assert single_metrics.items() >= mix_summary["scenarios"]["1_t_junction"].items()
    assert json.loads((run_directory / "run.json").read_text())["hashes"]["network"]


def test_network_override_keeps_the_routes_of_a_profile_file(tmp_path):
    profile_file = tmp_path / "study.yaml"
    profile_file.write_text("scenario: {network: a.net.xml, routes: counts.csv}")
    assert load_profile(profile_file, {"scenario.network": "b.net.xml"}).scenario.routes


def test_network_override_resets_stored_roads_and_demand_but_not_the_vehicle():
    profile = load_flagship({"scenario.name": "rush_hour", "scenario.vehicle.length_m": 6})
    scenario = load_profile_dict(profile.to_dict(), {"scenario.network": "user.net.xml"}).scenario
    assert scenario.name == "user.net.xml"
    assert scenario.roads is None
    assert scenario.demand_vph is None
    assert scenario.arm_shares == {}
    assert scenario.vehicle.length_m == 6


def test_overriding_routes_or_demand_vph_unsets_the_other():
    profile = load_flagship({"scenario.routes": "user.rou.xml"})
    assert profile.scenario.demand_vph is None
    assert load_profile_dict(profile.to_dict(), {"scenario.demand_vph": 90}).scenario.routes is None


def test_numeric_junction_id_is_parsed_as_a_string():
    assert parse_assignments(["scenario.junction=007"]) == {"scenario.junction": "007"}


@pytest.mark.parametrize(
    ("assignments", "expected_message"),
    [
        ("scenario.routes=a.csv scenario.demand_vph=9", "give one of them"),
        ("scenario.junction=c", "network is not set"),
        ("scenario.name=mixed scenario.demand_vph=9", "demand_vph has no effect on a mix"),
        ("scenario.network=absent.net.xml", "absent.net.xml: No such file"),
        ("scenario.arm_shares.up=1", "'up' is none of north"),
        ("scenario.demand_vph=50000 scenario.time.arrivals_s=80000", "the limit is 200,000"),
    ],
)
def test_invalid_scenario_exits_with_2_and_creates_no_run_directory(
    assignments, expected_message, tmp_path, capsys
):
    run_directory = tmp_path / "run"
    arguments = ["run", "--profile=baselines/intersection/vanilla", f"--out={run_directory}"]
    arguments += [f"--set={item}" for item in (*assignments.split(), "training.workers=1")]
    assert cli.main(arguments) == 2
    assert expected_message in capsys.readouterr().err
    assert not run_directory.exists()


@pytest.mark.parametrize(
    ("fixed_trip", "expected"),
    [("", False), ('<trip id="t" depart="0" from="in1" to="out3"/>', True)],
)
def test_one_window_route_file_is_seen_in_training_only_with_fixed_departures(
    tmp_path, fixed_trip, expected
):
    random_flow = '<flow id="f" from="in0" to="out2" end="60" probability="0.3"/>'
    route_file = tmp_path / "user.rou.xml"
    route_file.write_text(f"<routes>{fixed_trip}{random_flow}</routes>")
    inputs = load_traffic_inputs(load_flagship({"scenario.routes": str(route_file)}))
    assert inputs.is_seen_in_training(inputs.build_manifest_fields({})) is expected
