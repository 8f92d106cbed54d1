"""Measures whole runs, and stores each result by commit, so that a study can be resumed."""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import psutil

ROOT = Path(__file__).resolve().parent.parent
SCRIPTS_DIRECTORY = ROOT / "scripts"
FLAGSHIP = "pcma/intersection/pcmasac_directpref_vector"
PCMAPPO = "pcma/intersection/pcmappo_directpref_vector"
OUTCOME_COLUMNS = ("Success %", "Collision %", "Timeout %")
_MEMORY_SAMPLE_INTERVAL_S = 1.0

ResultRow = dict[str, Any]


class Case(NamedTuple):
    """The field names are keys of the stored rows."""

    profile: str
    seed: int = 0
    setting: str = ""  # `KEY=VALUE` assignments, separated by semicolons.

    def build_options(self, output_directory: str) -> list[str]:
        settings = [f"--set={assignment}" for assignment in self.assignments]
        return [f"--out={output_directory}", f"--seed={self.seed}", *settings]

    @property
    def assignments(self) -> list[str]:
        return [item.strip() for item in self.setting.split(";") if item]

    @property
    def label(self) -> str:
        return " ".join(f"`{part}`" for part in (self.profile, self.setting) if part)


class ResultStore:
    """A JSON Lines file in `runs/benchmarks/<commit>/`. `benchmarks/` has the published copies."""

    def __init__(self, file_name: str) -> None:
        # Imported here, because race.py imports this module before it starts its clock.
        from opencda_marl.runs.provenance import get_git_commit

        self.commit = get_git_commit() or "unknown"
        self.file = ROOT / "runs" / "benchmarks" / self.commit / file_name
        self.file.parent.mkdir(parents=True, exist_ok=True)
        self._can_reuse_rows = not self.commit.endswith(("-dirty", "unknown"))

    def get_or_measure(
        self, case: Case, measure: Callable[[Case], ResultRow] | None = None
    ) -> ResultRow:
        """Return the row that this commit stored for `case`, or else measure and store it."""
        if self._can_reuse_rows and self.file.exists():
            for row in read_rows(self.file):
                if Case(*(row[key] for key in Case._fields)) == case:
                    return row
        row = case._asdict() | (measure or measure_case)(case)
        self.append_row(row)
        return row

    def append_row(self, row: ResultRow) -> None:
        with self.file.open("a") as file:
            file.write(json.dumps(row) + "\n")


def read_rows(file: Path) -> list[ResultRow]:
    return [json.loads(line) for line in file.read_text().splitlines()]


def format_outcome_cells(row: ResultRow) -> list[str]:
    """Return the cells under `OUTCOME_COLUMNS`."""
    return [f"{100 * row[f'{kind}_rate']:.2f}" for kind in ("success", "collision", "timeout")]


def format_delay(row: ResultRow) -> str:
    """Return the mean delay in seconds, marked as a lower bound if a timeout truncated a delay."""
    if row["mean_delay_s"] is None:
        return "-"
    return f"{'≥ ' if row['timeout_rate'] else ''}{row['mean_delay_s']:.2f}"


def format_table_header(columns: Sequence[str], label_count: int = 1) -> str:
    """Return a Markdown header. The first `label_count` columns are left-aligned."""
    alignment = "---|" * label_count + "--:|" * (len(columns) - label_count)
    return f"{format_table_row(columns)}\n|{alignment}"


def format_table_row(cells: Sequence[str]) -> str:
    return f"| {' | '.join(cells)} |"


def parse_study_names(description: str | None, studies: Iterable[str]) -> list[str]:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("studies", nargs="*", metavar="STUDY", help=f"of {', '.join(studies)}")
    return parser.parse_args().studies or list(studies)


def measure_resident_bytes(root: psutil.Process) -> int:
    """Sum over `root` and its descendants, so shared libraries count once per process."""
    total = 0
    with suppress(psutil.NoSuchProcess):
        for process in (root, *root.children(recursive=True)):
            total += process.memory_info().rss
    return total


def measure_case(
    case: Case,
    cwd: Path | None = None,
    output_directory: str | None = None,
    trained_run: str | None = None,
) -> ResultRow:
    """Run `case`. With `trained_run`, only evaluate that run under the settings of `case`."""
    with tempfile.TemporaryDirectory() as temporary_directory:
        output_directory = output_directory or temporary_directory
        if trained_run:
            arguments = [str(SCRIPTS_DIRECTORY / "evaluate.py"), trained_run]
            summary_file = Path(output_directory, "summary.json")
        else:
            arguments = [str(SCRIPTS_DIRECTORY / "run.py"), f"--profile={case.profile}"]
            summary_file = Path(output_directory, "evaluation", "summary.json")
        command = [sys.executable, *arguments, *case.build_options(output_directory)]
        start_s, peak_bytes = time.monotonic(), 0
        with psutil.Popen(command, cwd=cwd, stdout=subprocess.DEVNULL) as process:
            while process.poll() is None:
                peak_bytes = max(peak_bytes, measure_resident_bytes(process))
                with suppress(psutil.TimeoutExpired):
                    process.wait(_MEMORY_SAMPLE_INTERVAL_S)
        wall_s = time.monotonic() - start_s
        if not summary_file.exists():
            sys.exit(f"{case} failed")
        manifest = json.loads(Path(trained_run or output_directory, "run.json").read_bytes())
        summary = json.loads(summary_file.read_bytes())
    cost = {"wall_s": round(wall_s, 1), "peak_gb": round(peak_bytes / 1e9, 2)}
    cost |= {key: manifest[key] for key in ("decisions", "vehicle_seconds", "training_seconds")}
    return {"commit": manifest["git_commit"]} | cost | summary["overall"]
