"""Runs that the first release stored, in format version 1, can be evaluated and resumed."""

import pytest

from opencda_marl.runs.provenance import get_code_version
from tests.stored_runs import load_json, read_csv_rows, read_tree, run_cli
from tests.support import load_json_lines, run_script

RELEASE_COMMIT = "696e666122a33c74e30790671cc7fbf811611e5c"
FINISHED_RUNS = ["sac", "ppo_paths", "tabular", "plugin"]
SCHEDULE_COLUMNS = ("episode", "vehicle", "group", "entry", "exit", "scheduled_s", "free_flow_s")
# In episode 0 of the neural runs, two vehicles overlap only between two simulator steps. The first
# release did not detect that collision, so its results differ from that time on.
MISSED_COLLISION_TIME_S = 20.6
MISSED_COLLISION_OUTCOMES = {"9": "collision", "10": "collision"}


def get_plugin_options(name, directory):
    """Override the stored plug-in path, which is in the directory where the archive was written."""
    return [f"--set=plugins={directory / 'comfort_plugin.py'}"] if name == "plugin" else []


def run_command(name, *arguments):
    """Return the exit status. A plug-in run uses a subprocess, as registrations are permanent."""
    if name != "plugin":
        return run_cli(*arguments)
    return run_script(*arguments).returncode


@pytest.mark.parametrize("name", FINISHED_RUNS)
def test_evaluation_reproduces_stored_results(name, version_1_directory):
    run_directory = version_1_directory / name
    files_before = read_tree(run_directory)
    options = [*get_plugin_options(name, version_1_directory), "--set=evaluation.report=false"]
    assert run_command(name, "evaluate", run_directory, *options) == 0
    assert read_tree(run_directory).items() >= files_before.items()

    output_directory = run_directory / "evaluations" / ("best-2" if name == "sac" else "best")
    summary = load_json(output_directory / "summary.json")
    assert summary["changed_settings"] == []
    assert summary["code_version"] == get_code_version()
    assert summary["training_code_versions"] == [RELEASE_COMMIT]
    stored_summary = load_json(run_directory / "evaluation/summary.json")
    assert summary["task"] == stored_summary["task"]
    assert summary["checkpoint_decisions"] == stored_summary["checkpoint_decisions"]

    expected_rows = read_csv_rows(run_directory / "evaluation/vehicles.csv")
    actual_rows = read_csv_rows(output_directory / "vehicles.csv")
    changed_outcomes = {}
    for expected, actual in zip(expected_rows, actual_rows, strict=True):
        is_affected = name != "tabular" and expected["episode"] == "0"
        is_affected &= float(expected["finished_s"]) >= MISSED_COLLISION_TIME_S
        columns = SCHEDULE_COLUMNS if is_affected else expected
        assert [actual[column] for column in columns] == [expected[column] for column in columns]
        if actual["outcome"] != expected["outcome"]:
            changed_outcomes[actual["vehicle"]] = actual["outcome"]
    assert changed_outcomes == ({} if name == "tabular" else MISSED_COLLISION_OUTCOMES)


@pytest.mark.parametrize("name", FINISHED_RUNS)
def test_resume_and_report_keep_stored_results(name, version_1_directory):
    run_directory = version_1_directory / name
    files_before = read_tree(run_directory)
    options = get_plugin_options(name, version_1_directory)
    assert run_command(name, "run", "--resume", "--out", run_directory, *options) == 0
    files_after = read_tree(run_directory)
    assert files_after.keys() == files_before.keys()
    changed_files = {file for file in files_before if files_before[file] != files_after[file]}
    assert changed_files == ({"profile.yaml", "run.json"} if options else set())

    assert run_cli("report", run_directory) == 0
    profile_name = load_json(run_directory / "run.json")["profile"]
    assert profile_name in (run_directory / "report.html").read_text(encoding="utf-8")
    files_after.pop("report.html", None)
    assert read_tree(run_directory).items() >= files_after.items()


def test_stored_plugin_requires_trust(version_1_directory, capsys):
    assert run_cli("evaluate", version_1_directory / "plugin") == 2
    message = capsys.readouterr().err
    assert "comfort_plugin.py" in message
    assert "add --trust-plugins" in message


def test_interrupted_run_resumes_and_completes_budget(version_1_directory):
    run_directory = version_1_directory / "interrupted"
    files_before = read_tree(run_directory)
    stored_manifest = load_json(run_directory / "run.json")
    assert run_cli("run", "--resume", "--out", run_directory) == 0
    files_after = read_tree(run_directory)
    manifest = load_json(run_directory / "run.json")
    assert files_after["profile.yaml"] == files_before["profile.yaml"]
    for name in ("metrics/episodes.jsonl", "metrics/validation.jsonl"):
        assert len(files_after[name]) > len(files_before[name])
        assert files_after[name].startswith(files_before[name])
    assert manifest["hashes"] == stored_manifest["hashes"]
    assert manifest["decisions"] >= 30_000
    assert [entry["decisions"] for entry in manifest["resumes"]] == [stored_manifest["decisions"]]

    def get_sort_key(validation):
        overall = validation["overall"]
        return overall["timeout_rate"] + 10 * overall["collision_rate"], -overall[
            "scalarised_return"
        ]

    best = min(load_json_lines(run_directory / "metrics/validation.jsonl"), key=get_sort_key)
    summary = load_json(run_directory / "evaluation/summary.json")
    assert summary["checkpoint_decisions"] == best["decisions"]
    assert summary["changed_settings"] == []
    assert summary["training_code_versions"] == [RELEASE_COMMIT, get_code_version()]
    assert run_cli("report", run_directory) == 0


def test_stored_tables_are_exported(version_1_directory):
    assert run_cli("export-tables", version_1_directory / "tabular") == 0
    tables = read_tree(version_1_directory / "tabular/tables/best")
    assert len(tables) == 3
    assert all(content.count(b"\n") > 1 for content in tables.values())
