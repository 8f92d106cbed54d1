"""Interrupts the `run` command with signals, and resumes it.

No test reads the files of a running process: the process is suspended or has exited first.
"""

import os
import signal
import subprocess
import time
from pathlib import Path
from typing import NamedTuple

import psutil
import pytest

from tests.opencda_marl.jobs.flagship_runs import (
    DECISION_BUDGET,
    RUN_OVERRIDES,
    read_results,
    train_flagship,
)
from tests.stored_runs import load_json, open_checkpoint
from tests.support import FLAGSHIP, build_command, load_json_lines, run_script

pytestmark = pytest.mark.skipif(os.name != "posix", reason="sends POSIX signals")

EPISODES_FILE = "metrics/episodes.jsonl"
POLL_INTERVAL_S = 0.02


class SuspendedRun(NamedTuple):
    directory: Path
    process: subprocess.Popen
    children: list[psutil.Process]


def suspend_process(process):
    """Send SIGSTOP, and wait until it has taken effect."""
    process.send_signal(signal.SIGSTOP)
    _, status = os.waitpid(process.pid, os.WUNTRACED)
    assert os.WIFSTOPPED(status)


def has_episodes_after_checkpoint(run_directory):
    """Return whether the last checkpoint includes some logged episodes, but not all of them."""
    progress = open_checkpoint(run_directory).read_state()["progress"]
    size = (run_directory / EPISODES_FILE).stat().st_size
    return 0 < progress["archive_lengths"]["Episode"] < size


def assert_processes_exit(processes):
    deadline = time.monotonic() + 20
    for process in processes:
        try:
            while process.status() != psutil.STATUS_ZOMBIE:
                assert time.monotonic() < deadline, f"{process.cmdline()} is still running"
                time.sleep(POLL_INTERVAL_S)
        except psutil.NoSuchProcess:
            continue


@pytest.fixture
def suspended_run(tmp_path):
    """A run in a new process group. Its main process is suspended between two checkpoints."""
    directory = tmp_path / "run"
    arguments = ["--profile", FLAGSHIP, "--out", directory]
    command = build_command("run.py", *arguments, settings=RUN_OVERRIDES)
    process = subprocess.Popen(command, stderr=subprocess.PIPE, text=True, start_new_session=True)
    with process:
        try:
            deadline = time.monotonic() + 120
            while True:
                assert process.poll() is None
                assert time.monotonic() < deadline
                if open_checkpoint(directory, "best").exists():
                    suspend_process(process)
                    if has_episodes_after_checkpoint(directory):
                        break
                    process.send_signal(signal.SIGCONT)
                time.sleep(POLL_INTERVAL_S)
            children = psutil.Process(process.pid).children(recursive=True)
            yield SuspendedRun(directory, process, children)
        finally:
            process.kill()


def test_killed_run_resumes_to_identical_results(finished_run, suspended_run):
    directory, process, children = suspended_run
    process.kill()
    process.wait()
    assert_processes_exit(children)
    assert open_checkpoint(directory).read_arrays("experience/")
    assert train_flagship(directory, "--resume").returncode == 0
    assert read_results(directory) == read_results(finished_run)


@pytest.mark.parametrize("stop_signal", [signal.SIGINT, signal.SIGTERM])
def test_stop_signal_saves_checkpoint_and_ends_all_processes(suspended_run, stop_signal):
    directory, process, children = suspended_run
    # Counts newlines and parses nothing, as the process may be suspended within a line.
    logged_episode_count = (directory / EPISODES_FILE).read_bytes().count(b"\n")
    os.killpg(process.pid, stop_signal)
    process.send_signal(signal.SIGCONT)
    _, stderr = process.communicate(timeout=60)
    assert process.returncode == 128 + stop_signal
    assert "--resume" in stderr
    assert "Traceback" not in stderr
    assert_processes_exit(children)
    assert open_checkpoint(directory).read_state()["progress"]["episodes"] >= logged_episode_count

    assert run_script("run.py", "--resume", "--out", directory).returncode == 0
    episodes = load_json_lines(directory / EPISODES_FILE)
    assert [episode["episode"] for episode in episodes] == list(range(len(episodes)))
    assert len({episode["schedule"] for episode in episodes}) == len(episodes)
    assert open_checkpoint(directory).read_state()["decisions"] >= DECISION_BUDGET
    (resume_entry,) = load_json(directory / "run.json")["resumes"]
    assert resume_entry["after_signal"]


def test_killed_worker_stops_run_and_reports_signal(suspended_run):
    directory, process, children = suspended_run
    worker = next(child for child in children if "spawn_main" in " ".join(child.cmdline()))
    worker.kill()
    process.send_signal(signal.SIGCONT)
    _, stderr = process.communicate(timeout=60)
    assert process.returncode == 1
    assert "was killed by SIGKILL" in stderr
    assert_processes_exit(children)
    assert open_checkpoint(directory).read_arrays("")


def test_resume_rejects_locked_run_directory(suspended_run):
    result = train_flagship(suspended_run.directory, "--resume")
    assert result.returncode == 2
    assert "another process is running" in result.stderr
