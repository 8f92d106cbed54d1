"""Starts a cell's child process and waits for it, on this machine or on a cluster node."""

import json
import math
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from opencda_marl.sweeps.child import BUSY_EXIT_CODE, ERROR_PREFIX, STOP_TIMEOUT_S
from opencda_marl.sweeps.identity import PlannedEvaluation
from opencda_marl.sweeps.stored_cells import CellStatus

LOG_FILE = "log.txt"
_POLL_INTERVAL_S = 0.05


class CellJob(NamedTuple):
    """The input of a child process, which receives it as JSON."""

    profile_data: dict[str, Any]  # The result of `Profile.to_dict`.
    evaluations: list[PlannedEvaluation]


def run_cell(
    job: CellJob,
    directory: Path,
    timeout_s: float | None,
    stop_event: threading.Event | None = None,
) -> CellStatus:
    """Start or resume `job` in `directory`, and return its status after the process has exited.

    The process is stopped, with a checkpoint, after `timeout_s` or when `stop_event` is set.
    """
    directory.mkdir(parents=True, exist_ok=True)
    stop_event = stop_event or threading.Event()
    deadline = time.monotonic() + (timeout_s or math.inf)
    command = [sys.executable, "-m", "opencda_marl.sweeps.child", str(directory.absolute())]
    with (directory / LOG_FILE).open("a+b") as log:
        start_offset = log.tell()  # The output of earlier attempts precedes this offset.
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=log, stderr=log) as child:
            try:
                _send_job(child, job)
                while child.poll() is None and time.monotonic() < deadline:
                    if stop_event.wait(_POLL_INTERVAL_S):
                        break
                was_running = child.poll() is None
            finally:
                _stop_child(child)
        log.seek(start_offset)
        output = log.read().decode(errors="replace")
    if child.returncode == 0:
        return CellStatus("done")
    if child.returncode == BUSY_EXIT_CODE:
        return CellStatus("busy")
    if stop_event.is_set():
        return CellStatus("stopped")
    if was_running:
        return CellStatus("overdue", f"exceeded --cell-timeout of {timeout_s:g} s")
    for line in output.splitlines():
        if line.startswith(ERROR_PREFIX):
            return CellStatus("failed", line.removeprefix(ERROR_PREFIX))
    return CellStatus("failed", f"the process exited with status {child.returncode}")


def _send_job(child: subprocess.Popen[bytes], job: CellJob) -> None:
    assert child.stdin is not None
    with suppress(OSError):  # The child has already exited, and `run_cell` reports its exit code.
        child.stdin.write(json.dumps(job).encode() + b"\n")
        child.stdin.flush()


def _stop_child(child: subprocess.Popen[bytes]) -> None:
    """Close the child's stdin, which makes it checkpoint and exit. Kill it after a timeout."""
    try:
        child.communicate(timeout=STOP_TIMEOUT_S)
    except subprocess.TimeoutExpired:
        child.kill()
