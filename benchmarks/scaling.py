"""Measures how the time and memory of training grow with the task's size, and over a long run.

    python benchmarks/scaling.py [size] [endurance]

`size` measures time, so run nothing else meanwhile.
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import psutil
from cases import (
    FLAGSHIP,
    SCRIPTS_DIRECTORY,
    Case,
    ResultStore,
    measure_resident_bytes,
    parse_study_names,
)

SHORT_RUN = (
    "training.decisions=600000; training.validations=1; training.validation_episodes=1; "
    "evaluation.episodes=1"
)
SIZES = {
    "Default": "training.worlds=32",
    "Ten times the episode": "training.worlds=32; scenario.time.arrivals_s=1200",
    "Ten times the demand": "training.worlds=32; scenario.demand_vph=36000",
    "Ten times the intersections": "training.worlds=320",
}
LONG_RUN = "training.decisions=1000000000; training.validations=1000; training.workers=1"
_DURATION_MINUTES, _SAMPLES_PER_MINUTE = 30, 12


def print_size_table(results: ResultStore) -> None:
    print("| Task | µs per decision | µs per vehicle-second | Peak memory, GB |\n|---|--:|--:|--:|")
    for name, setting in SIZES.items():
        row = results.get_or_measure(Case(FLAGSHIP, 0, f"{SHORT_RUN}; {setting}"))
        costs_us = (
            1e6 * row["training_seconds"] / row[n] for n in ("decisions", "vehicle_seconds")
        )
        print(f"| {name} | {' | '.join(f'{us:.0f}' for us in costs_us)} | {row['peak_gb']:.2f} |")


def measure_long_run(case: Case) -> dict[str, Any]:
    """Return the median resident memory in each minute of a run that is stopped after 30."""
    with tempfile.TemporaryDirectory() as run_directory:
        command = [sys.executable, str(SCRIPTS_DIRECTORY / "run.py"), f"--profile={case.profile}"]
        medians_gb = []
        with psutil.Popen(
            [*command, *case.build_options(run_directory)], stdout=subprocess.DEVNULL
        ) as run:
            for _ in range(_DURATION_MINUTES):
                samples = []
                for _ in range(_SAMPLES_PER_MINUTE):
                    time.sleep(60 / _SAMPLES_PER_MINUTE)
                    samples.append(measure_resident_bytes(run))
                medians_gb.append(round(sorted(samples)[_SAMPLES_PER_MINUTE // 2] / 1e9, 3))
            run.terminate()
        manifest = json.loads(Path(run_directory, "run.json").read_bytes())
    return {"commit": manifest["git_commit"], "decisions": manifest["decisions"], "gb": medians_gb}


def print_memory_by_minute(results: ResultStore) -> None:
    row = results.get_or_measure(Case(FLAGSHIP, 0, LONG_RUN), measure_long_run)
    print(f"GB in each minute, over {row['decisions']:,} decisions:", *row["gb"])


if __name__ == "__main__":
    studies = {"size": print_size_table, "endurance": print_memory_by_minute}
    for study in parse_study_names(__doc__, studies):
        studies[study](ResultStore("scaling.jsonl"))
