"""The episode history of a route-file run that the first release stored is still valid."""

from opencda_marl.config.loader import load_profile
from opencda_marl.runs.traffic_inputs import load_traffic_inputs
from tests.stored_runs import load_json, read_csv_rows, run_cli

SCHEDULE_COLUMNS = ("episode", "vehicle", "entry", "exit", "entry_lane", "scheduled_s")


def read_schedule(directory):
    rows = read_csv_rows(directory / "vehicles.csv")
    return [[row[column] for column in SCHEDULE_COLUMNS] for row in rows]


def test_evaluation_and_resume_use_stored_episodes(version_1_directory):
    run_directory = version_1_directory / "route_file"
    output_directory = version_1_directory / "new"
    option = f"--set=scenario.routes={version_1_directory / 'demand.rou.xml'}"
    assert run_cli("evaluate", run_directory, "--out", output_directory, option) == 0
    stored_summary = load_json(run_directory / "evaluation/summary.json")
    summary = load_json(output_directory / "summary.json")
    assert summary["task"] == stored_summary["task"]
    assert summary["traffic_seen_in_training"] is False
    assert read_schedule(output_directory) == read_schedule(run_directory / "evaluation")
    hashes = load_json(run_directory / "run.json")["hashes"]
    assert run_cli("run", "--resume", "--out", run_directory, option) == 0
    assert load_json(run_directory / "run.json")["hashes"]["routes"] == hashes["routes"]


def test_episodes_not_held_out_count_as_seen_in_training(version_1_directory):
    overrides = {"scenario.routes": str(version_1_directory / "demand.rou.xml")}
    traffic = load_traffic_inputs(
        load_profile(version_1_directory / "route_file/profile.yaml", overrides)
    )
    manifest = load_json(version_1_directory / "route_file/run.json")
    assert traffic.build_manifest_fields({}).items() <= manifest.items()
    assert not traffic.is_seen_in_training(manifest)

    # For a file that the first release parsed differently, it stored other fingerprints.
    (file_hash,) = manifest["held_out_episodes"]
    other_manifest = {"replayed_episodes": ["0" * 16], "held_out_episodes": {file_hash: ["1" * 16]}}
    assert traffic.is_seen_in_training(other_manifest)
