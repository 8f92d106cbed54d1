"""Measures the wall time of whole commands, on small and large inputs."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

from cases import FLAGSHIP, SCRIPTS_DIRECTORY

from sim_bridge.roads.netconvert import get_sumo_executable

_VANILLA = "baselines/intersection/vanilla"
_NO_REPORT = "--set=evaluation.report=false"


def time_command(*arguments: object, until: tuple[str, ...] = ()) -> float:
    """Return the seconds until the command exits, or prints a line with a prefix in `until`."""
    command = [sys.executable, "-m", "opencda_marl", *map(str, arguments)]
    start_s, stderr = time.perf_counter(), subprocess.DEVNULL if until else None
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=stderr, text=True) as run:
        assert run.stdout is not None
        if any(line.strip().startswith(until) for line in run.stdout):
            elapsed_s = time.perf_counter() - start_s
            run.terminate()
            run.communicate()
            return elapsed_s
    if until or run.returncode:
        sys.exit(f"{' '.join(command)} ended with {run.returncode}")
    return time.perf_counter() - start_s


def time_short_commands() -> dict[str, float]:
    """Return the median of five wall times of each command, run through `scripts/run.py`."""

    def measure_median_s(*arguments: str) -> float:
        times_s = []
        for _ in range(5):
            start_s = time.perf_counter()
            subprocess.run(
                [sys.executable, SCRIPTS_DIRECTORY / "run.py", *arguments],
                capture_output=True,
                check=False,
            )
            times_s.append(time.perf_counter() - start_s)
        return sorted(times_s)[2]

    misspelt_key = f"--profile={FLAGSHIP}", "--set=MARL.pcmasac.gama=0.9"
    return {
        "`--help`": measure_median_s("--help"),
        "`--list`": measure_median_s("--list"),
        "A profile error": measure_median_s(*misspelt_key),
    }


def time_long_commands() -> dict[str, float]:
    with tempfile.TemporaryDirectory() as temporary_directory:
        root, times_s = Path(temporary_directory), {}
        for vehicles in (500, 5000, 50_000):
            arguments = f"--out={root / str(vehicles)}", f"--set=evaluation.vehicles={vehicles}"
            times_s[f"Evaluate {vehicles:,} vehicles, twice"] = time_command(
                "evaluate", "pretrained", *arguments, _NO_REPORT
            )
            times_s[f"Report on {vehicles:,} vehicles"] = time_command(
                "report", root / str(vehicles)
            )
        times_s |= (
            _time_resume(root / "run") | _time_sweeps(root / "sweep") | _time_inspection(root)
        )
    return times_s


def _time_resume(output_directory: Path) -> dict[str, float]:
    """Stop a run at its first validation, when its replay buffer is nearly full, and resume it."""
    time_command(
        "run", f"--profile={FLAGSHIP}", f"--out={output_directory}", until=tuple("123456789")
    )
    return {
        "Resume, until training continues": time_command(
            "run", "--resume", f"--out={output_directory}", until=("Resuming",)
        )
    }


def _time_sweeps(output_directory: Path) -> dict[str, float]:
    short = "--set=evaluation.episodes=1", "--set=training.workers=1", _NO_REPORT
    sweep = "sweep", "--profiles", _VANILLA, f"--out={output_directory}", *short
    return {
        "One short run": time_command(
            "run", f"--profile={_VANILLA}", f"--out={output_directory}-alone", *short
        ),
        "A sweep of that run": time_command(*sweep),
        "A sweep of eight more, two at a time": time_command(*sweep, "--seeds", *range(9)),
        "The same, all finished": time_command(*sweep, "--seeds", *range(9)),
        "Report on those nine": time_command("report", output_directory),
        "Planning 1,000 cells": time_command(*sweep, "--dry-run", "--seeds", *range(1000)),
    }


def _time_inspection(root: Path) -> dict[str, float]:
    times_s = {}
    for side in (5, 50):
        # The edge length varies between runs, so that the network is not in the cache.
        grid = "--grid", f"--grid.number={side}", f"--grid.length={150 + time.time() % 10:.2f}"
        options = (
            "--default.lanenumber=2",
            "--alphanumerical-ids=false",
            f"--output={root / 'grid.net.xml'}",
        )
        subprocess.run(
            [get_sumo_executable("netgenerate"), *grid, *options], capture_output=True, check=True
        )
        arguments = "inspect", root / "grid.net.xml", "--junction=2/2", f"--out={root / 'grid.png'}"
        times_s[f"Inspect one of {side**2:,} junctions"] = time_command(*arguments)
        times_s[f"The same again, of {side**2:,}"] = time_command(*arguments)
    return times_s
