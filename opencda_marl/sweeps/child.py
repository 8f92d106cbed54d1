"""The entry point of a cell's process: `python -m opencda_marl.sweeps.child CELL_DIRECTORY`.

The parent writes a `CellJob` to stdin as one line of JSON, and keeps the pipe open. End of file is
the request to stop. Unlike a signal, it works on every system, and also when the parent is killed.

Worker processes import this module again, so the job's dependencies are imported lazily.
"""

import _thread
import json
import os
import signal
import sys
import threading
import time
from pathlib import Path
from typing import Any, BinaryIO

from filelock import BaseFileLock, FileLock, Timeout

from opencda_marl.parallel.resource_errors import convert_resource_errors
from opencda_marl.parallel.stop_signals import StoppedBySignal
from sim_bridge.errors import InputError, RunError

BUSY_EXIT_CODE = 75  # Another process holds the cell's lock.
ERROR_PREFIX = "error: "  # Marks the line of the log that the parent reports as the cause.
# The time that a stopped run has to write its checkpoint and to release its CARLA server.
STOP_TIMEOUT_S = 240.0
CELL_LOCK_FILE = ".cell.lock"


def try_lock_cell(directory: Path) -> BaseFileLock | None:
    """Return the acquired lock, or None if another process is running the cell."""
    lock = FileLock(directory / CELL_LOCK_FILE)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        return None
    return lock


def _detach_stdin() -> BinaryIO:
    """Return the parent's pipe on a new descriptor, and point descriptor 0 at the null device.

    On Windows, a pending read on stdin blocks the loading of libraries and the start of processes.
    """
    pipe = os.fdopen(os.dup(0), "rb", buffering=0)
    with Path(os.devnull).open("rb") as null_device:
        os.dup2(null_device.fileno(), 0)
    return pipe


def _stop_at_end_of_file(pipe: BinaryIO, stop_event: threading.Event) -> None:
    pipe.read()
    stop_event.set()
    _thread.interrupt_main(signal.SIGTERM)
    time.sleep(STOP_TIMEOUT_S)
    os._exit(1)  # The parent may be dead, and so unable to kill this process. Workers exit with it.


def _install_stop_handlers() -> None:
    """Make SIGTERM and SIGINT raise StoppedBySignal. An inherited ignore of SIGINT is kept.

    While a run trains, it replaces these handlers with its own, which write a checkpoint.
    """
    if signal.getsignal(signal.SIGINT) != signal.SIG_IGN:
        signal.signal(signal.SIGINT, _handle_stop_signal)
    signal.signal(signal.SIGTERM, _handle_stop_signal)


def _handle_stop_signal(signal_number: int, _frame: object) -> None:
    # After Ctrl-C the parent also closes the pipe. That second request must not abort the cleanup.
    for stop_signal in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop_signal, lambda *_: None)
    raise StoppedBySignal(signal_number)


def _run_job(job_fields: list[Any], directory: Path, stop_event: threading.Event) -> None:
    """Finish the run in `directory`, and then each missing evaluation of the decoded `CellJob`."""
    from opencda_marl.analysis.evaluations import is_finished
    from opencda_marl.config.loader import load_profile_dict
    from opencda_marl.display import Display
    from opencda_marl.jobs.evaluate import evaluate_run
    from opencda_marl.jobs.train import run_profile
    from opencda_marl.runs.directory import RunDirectory
    from opencda_marl.sweeps.identity import PlannedEvaluation, list_missing_evaluations
    from opencda_marl.sweeps.stored_cells import STATUS_FILE
    from sim_bridge.settings import OMITTED_WHEN_UNSET

    profile_data, evaluation_fields = job_fields
    profile = load_profile_dict(profile_data)
    run = RunDirectory(directory)
    display = Display()
    (directory / STATUS_FILE).unlink(missing_ok=True)
    if not is_finished(run.evaluation_directory):
        # The sweep has checked the cell's symlinks, and `run_profile` loads no stored plug-in.
        run_profile(profile, directory, resume=True, trust_plugins=True, display=display)
    planned_evaluations = [PlannedEvaluation(*fields) for fields in evaluation_fields]
    for evaluation in list_missing_evaluations(planned_evaluations, directory):
        if stop_event.is_set():
            raise StoppedBySignal(signal.SIGTERM)
        # The overrides replace every stored setting, because input files may have moved, and only
        # the plug-ins of the profile on the command line may be executed.
        overrides: dict[str, Any] = evaluation.profile_data | {"evaluation.report": False}
        del overrides["training"]["init_from"]
        if "scenario" in overrides:
            overrides["scenario"] = dict.fromkeys(OMITTED_WHEN_UNSET) | overrides["scenario"]
        if profile.uses_carla:
            overrides["carla"] = profile_data["carla"]
        overrides["training.workers"] = profile.training.workers
        output_directory = run.extra_evaluations_directory / evaluation.directory_name
        evaluate_run(directory, overrides, output_directory, display=display)


def main(directory: Path) -> int:
    """Run the job on stdin in the cell `directory`, and return the exit code."""
    pipe = _detach_stdin()
    job_line = pipe.readline()
    if not job_line.endswith(b"\n"):  # The parent was killed while writing.
        return 1
    lock = try_lock_cell(directory)
    if lock is None:
        return BUSY_EXIT_CODE
    stop_event = threading.Event()
    try:
        _install_stop_handlers()
        threading.Thread(target=_stop_at_end_of_file, args=(pipe, stop_event), daemon=True).start()
        with convert_resource_errors():
            _run_job(json.loads(job_line), directory, stop_event)
    except (InputError, RunError, OSError) as error:
        print(f"{ERROR_PREFIX}{error}", file=sys.stderr)
        return 1
    except StoppedBySignal as stop:
        print(f"Stopped by {stop}", file=sys.stderr)
        return stop.exit_code
    finally:
        lock.release()
    return 0


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
