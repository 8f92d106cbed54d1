"""A sweep's child processes, when the sweep is killed and when another sweep shares its cells."""

import json
import os
import subprocess
import sys
import threading
from pathlib import Path

import psutil

from opencda_marl.config.loader import load_profile
from opencda_marl.sweeps.child import try_lock_cell
from opencda_marl.sweeps.job import CellJob, run_cell
from opencda_marl.sweeps.planning import plan_cells
from tests.opencda_marl.sweeps.support import (
    PURSUIT_PROFILE,
    SMALL_SETTINGS,
    read_result_rows,
    run_sweep_command,
    wait_until,
)
from tests.support import SHORT_RUN_OVERRIDES, build_command

LONG_RUN_SETTINGS = SMALL_SETTINGS | {"MARL.iql.episodes": 4000, "training.validations": 10}


def is_running(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_killed_sweep_leaves_checkpoint_but_no_process_or_temporary_file(tmp_path):
    sweep_directory = tmp_path / "sweep"
    temporary_directory = tmp_path / "tmp"
    temporary_directory.mkdir()
    settings = SHORT_RUN_OVERRIDES | {
        "training.workers": 1,
        "training.decisions": 10**7,
        "training.worlds": 2,
    }
    arguments = "--profiles", "marl/intersection/mappo", "--out", sweep_directory
    command = build_command("sweep.py", *arguments, settings=settings)

    def has_logged_episode():
        files = sweep_directory.glob("cells/*/metrics/episodes.jsonl")
        return any(file.stat().st_size for file in files)

    with subprocess.Popen(command, env=os.environ | {"TMPDIR": str(temporary_directory)}) as sweep:
        try:
            wait_until(has_logged_episode)
            descendants = psutil.Process(sweep.pid).children(recursive=True)
        finally:
            sweep.kill()
    try:
        wait_until(lambda: not any(map(is_running, descendants)), timeout_s=60)
    finally:
        for process in filter(is_running, descendants):
            process.kill()
    assert len(descendants) >= 2
    (state_file,) = sweep_directory.glob("cells/*/checkpoints/last/state.json")
    assert json.loads(state_file.read_text())["stopped"]
    assert [path for path in temporary_directory.rglob("*") if path.is_file()] == []
    assert {path.name for path in sweep_directory.rglob(".*")} <= {".lock", ".cell.lock"}


def test_sweep_resumes_immediately_after_kill(tmp_path):
    arguments = "--profiles", PURSUIT_PROFILE
    command = build_command("sweep.py", *arguments, "--out", tmp_path, settings=LONG_RUN_SETTINGS)
    with subprocess.Popen(command) as sweep:
        try:
            wait_until(lambda: list(tmp_path.glob("cells/*/checkpoints/best/state.json")))
        finally:
            sweep.kill()
    partial_file = tmp_path / f".{sweep.pid}.0a1b2c3d.results.csv"
    partial_file.touch()
    assert run_sweep_command(tmp_path, *arguments, settings=LONG_RUN_SETTINGS) == 0
    (row,) = read_result_rows(tmp_path)
    (resume,) = json.loads((tmp_path / row["folder"] / "run.json").read_text())["resumes"]
    assert row["status"] == "done"
    assert resume["after_signal"]
    assert not partial_file.exists()


def test_concurrent_sweeps_run_each_cell_once(tmp_path):
    arguments = "--profiles", PURSUIT_PROFILE, "--out", tmp_path, "--seeds"
    sweeps = [
        subprocess.Popen(build_command("sweep.py", *arguments, *seeds, settings=SMALL_SETTINGS))
        for seeds in ((0, 1), (1, 0, 2))
    ]
    assert [sweep.wait() for sweep in sweeps] == [0, 0]
    statuses = [(row["seed"], row["status"]) for row in read_result_rows(tmp_path)]
    assert statuses == [("0", "done"), ("1", "done"), ("2", "done")]
    # A run prints its directory on a line of its own each time that it starts.
    start_counts = [
        log.read_text().count(f": {log.parent}\n") for log in tmp_path.glob("cells/*/log.txt")
    ]
    assert start_counts == [1, 1, 1]


def test_child_exits_as_busy_without_starting_locked_cell(tmp_path):
    job = CellJob(load_profile(PURSUIT_PROFILE, SMALL_SETTINGS).to_dict(), evaluations=[])
    lock = try_lock_cell(tmp_path)
    status = run_cell(job, tmp_path, timeout_s=None)
    lock.release()
    assert status.name == "busy"
    assert not (tmp_path / "run.json").exists()


def test_stop_event_checkpoints_cell_without_sending_signal(tmp_path, monkeypatch):
    # This emulates Windows, where any signal terminates the process immediately.
    monkeypatch.setattr(subprocess.Popen, "send_signal", lambda self, _: os.kill(self.pid, 9))
    (cell,) = plan_cells([PURSUIT_PROFILE], [0], {}, LONG_RUN_SETTINGS, tmp_path)
    checkpoints_directory = cell.run_directory.checkpoints_directory
    stop_event = threading.Event()

    def stop_after_first_validation():
        try:
            wait_until((checkpoints_directory / "best/state.json").is_file)
        finally:
            stop_event.set()

    threading.Thread(target=stop_after_first_validation).start()
    job = CellJob(cell.profile.to_dict(), cell.evaluations)
    status = run_cell(job, cell.run_directory.path, timeout_s=None, stop_event=stop_event)
    assert status.name == "stopped"
    assert json.loads((checkpoints_directory / "last/state.json").read_text())["stopped"]


def test_guarded_directory_is_removed_after_owner_process_tree_is_killed():
    program = (
        "from opencda_marl.sweeps.guarded_directory import create_guarded_directory\n"
        "with create_guarded_directory() as directory:\n"
        "    print(directory, flush=True)\n"
        "    input()\n"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", program], text=True, **pipes) as owner:
        directory = Path(owner.stdout.readline().strip())
        assert directory.name.startswith("pcma-cell-")
        assert directory.is_dir()
        for process in (*psutil.Process(owner.pid).children(recursive=True), owner):
            process.kill()
    wait_until(lambda: not directory.exists(), timeout_s=30)
