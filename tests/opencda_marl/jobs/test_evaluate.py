"""The `evaluate` command, on a short flagship run."""

import shutil
import subprocess
import sys

import pytest

from tests.opencda_marl.jobs.flagship_runs import read_results
from tests.stored_runs import load_json, read_csv_rows, run_cli
from tests.support import build_command, run_script


def test_repeated_evaluation_matches_stored_results_and_adds_trajectories(finished_run, tmp_path):
    arguments = [finished_run, "--out", tmp_path, "--trajectories"]
    assert run_script("evaluate.py", *arguments, settings={"training.workers": 1}).returncode == 0
    for name in ("vehicles.csv", "episodes.jsonl"):
        assert (tmp_path / name).read_text() == (finished_run / "evaluation" / name).read_text()
    last_pose_times_s = {
        (row["episode"], row["vehicle"]): float(row["time_s"])
        for row in read_csv_rows(tmp_path / "trajectories.csv")
    }
    finish_times_s = {
        (row["episode"], row["vehicle"]): float(row["finished_s"])
        for row in read_csv_rows(tmp_path / "vehicles.csv")
        if row["entered_s"]
    }
    assert last_pose_times_s == finish_times_s
    assert run_cli("evaluate", *arguments) == 2  # The output directory now has a result.


def test_output_directory_with_conflicting_file_is_rejected(finished_run):
    # `metrics/` contains `episodes.jsonl`, which an evaluation also writes.
    assert run_cli("evaluate", finished_run, "--out", finished_run / "metrics") == 2


def test_evaluation_with_changed_settings_overwrites_no_result(finished_run):
    results_before = read_results(finished_run)
    overrides = {"evaluation.episodes": "null", "evaluation.vehicles": 100}
    assert run_script("evaluate.py", finished_run, "--seed=1", settings=overrides).returncode == 0
    summary = load_json(finished_run / "evaluations/best/summary.json")
    assert summary["seed"] == 1
    assert 100 <= summary["overall"]["vehicles"] < 140
    assert read_results(finished_run) == results_before


def test_error_names_truncated_tensor_file(finished_run, tmp_path):
    run_directory = shutil.copytree(finished_run, tmp_path / "copy")
    (tensor_file,) = (run_directory / "checkpoints/best").glob("*.safetensors")
    tensor_file.write_bytes(tensor_file.read_bytes()[:500])
    result = run_script("evaluate.py", run_directory)
    assert result.returncode == 2
    assert f"{tensor_file} is damaged" in result.stderr


@pytest.mark.skipif(sys.platform != "linux" or not shutil.which("xvfb-run"), reason="needs Xvfb")
def test_sumo_gui_does_not_change_outcomes(finished_run, tmp_path):
    def read_outcomes(directory_name):
        """Return the first nine columns: the schedule, the outcome and the delay."""
        rows = read_csv_rows(tmp_path / directory_name / "vehicles.csv")
        return [list(row.values())[:9] for row in rows]

    arguments = ["evaluate.py", finished_run, "--episodes=1"]
    overrides = {"scenario.time.arrivals_s": 8, "scenario.time.timeout_s": 20}
    gui_command = build_command(*arguments, "--gui", "--out", tmp_path / "gui", settings=overrides)
    subprocess.run(["xvfb-run", "--auto-servernum", *gui_command], check=True, timeout=120)
    run_script(*arguments, "--out", tmp_path / "headless", settings=overrides)
    assert len(read_outcomes("gui")) >= 3
    assert read_outcomes("gui") == read_outcomes("headless")
