"""Selects the directory of a new or resumed run, and rejects one whose results would be lost."""

import re
from pathlib import Path

from opencda_marl.config.schema import Profile
from opencda_marl.runs.directory import (
    RunDirectory,
    check_creatable,
    find_highest_number,
    get_numbered_path,
)
from sim_bridge.errors import InputError

RUNS_DIRECTORY = Path("runs")


def get_default_run_path(profile: Profile) -> Path:
    """Return `runs/<profile name>-seed<N>`, the base of the numbered default directories."""
    stem = re.sub(r"[^\w-]+", "_", profile.name)
    return RUNS_DIRECTORY / f"{stem}-seed{profile.seed}"


def choose_run_directory(
    profile: Profile, output_directory: Path | None, resume: bool
) -> RunDirectory:
    """Return `output_directory`, or else the next default directory (the latest if `resume`)."""
    if output_directory is not None:
        return RunDirectory(output_directory)
    base = get_default_run_path(profile)
    highest_number = find_highest_number(base)
    number = max(highest_number, 1) if resume else highest_number + 1
    return RunDirectory(get_numbered_path(base, number))


def check_run_directory(run_directory: RunDirectory, resume: bool) -> None:
    """Raise InputError unless the directory is unused, or `resume` is set and its run is intact."""
    path = run_directory.path
    check_creatable(path)
    if run_directory.has_run_files():
        if not resume:
            raise InputError(
                f"{path} already contains a run; add --resume to continue it, or use another --out"
            )
        if not run_directory.profile_file.is_file():
            raise InputError(f"cannot resume {path}: profile.yaml is missing")
    if run_directory.manifest_file.is_file():
        state_file = run_directory.last_checkpoint_directory / "state.json"
        if run_directory.read_manifest()["decisions"] and not state_file.is_file():
            hint = run_directory.format_init_from_hint()
            raise InputError(f"cannot resume {path}: {state_file} is missing{hint}")
    elif _has_results(run_directory):
        raise InputError(f"cannot resume {path}: it contains results, but run.json is missing")


def _has_results(run_directory: RunDirectory) -> bool:
    paths = (
        run_directory.checkpoints_directory,
        run_directory.episodes_file,
        run_directory.evaluation_directory,
        run_directory.path / "summary.json",  # Written by `evaluate --out`.
    )
    return any(path.exists() for path in paths)
