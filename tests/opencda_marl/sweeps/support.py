"""Helpers for the sweep tests."""

import csv
import time

from opencda_marl import cli

# The pursuit task needs no simulator, so its cells are the fastest to run.
PURSUIT_PROFILE = "tabular/pursuit/iql"
SMALL_SETTINGS = {
    "MARL.iql.episodes": 20,
    "training.validations": 1,
    "training.validation_episodes": 2,
    "evaluation.episodes": 5,
    "evaluation.report": False,
}


def read_result_rows(sweep_directory, file_name="results.csv"):
    with (sweep_directory / file_name).open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def run_sweep_command(sweep_directory, *arguments, settings=SMALL_SETTINGS):
    """Run the `sweep` command in this process, and return its exit code."""
    overrides = [f"--set={key}={value}" for key, value in settings.items()]
    return cli.main(["sweep", f"--out={sweep_directory}", *map(str, arguments), *overrides])


def list_statuses(capsys, sweep_directory, *arguments, settings=SMALL_SETTINGS):
    """Return the status that `--dry-run` prints for each cell."""
    capsys.readouterr()
    assert run_sweep_command(sweep_directory, *arguments, "--dry-run", settings=settings) == 0
    return [line.split()[0] for line in capsys.readouterr().out.splitlines()]


def read_files(directory, pattern="*"):
    return {file: file.read_bytes() for file in directory.rglob(pattern) if file.is_file()}


def wait_until(predicate, timeout_s=120):
    deadline = time.monotonic() + timeout_s
    while not predicate():
        assert time.monotonic() < deadline, f"predicate is still false after {timeout_s} s"
        time.sleep(0.02)
