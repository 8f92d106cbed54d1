"""Implements the `sweep` command: runs the unfinished cells, and writes the results."""

import re
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from pathlib import Path

from filelock import FileLock

from opencda_marl.analysis.evaluations import CELL_FILE, is_finished, read_cell_evaluations
from opencda_marl.analysis.sources import CELLS_DIRECTORY, is_sweep, write_sweep_index
from opencda_marl.display import Display
from opencda_marl.evaluation.table import format_headline
from opencda_marl.parallel.resources import count_available_cores
from opencda_marl.runs.directory import check_creatable
from opencda_marl.runs.symlinks import check_symlinks
from opencda_marl.sweeps.cell import Cell, get_weight_hashes
from opencda_marl.sweeps.child import CELL_LOCK_FILE
from opencda_marl.sweeps.job import LOG_FILE
from opencda_marl.sweeps.local_runner import CellStatuses, run_locally
from opencda_marl.sweeps.ray_runner import check_cluster_resources, connect_to_ray, run_on_ray
from opencda_marl.sweeps.results import REPORT_FILE, RESULT_FILES, write_results
from opencda_marl.sweeps.stored_cells import STATUS_FILE, CellStatus, StoredCell, read_stored_cells
from sim_bridge.errors import InputError, RunError
from sim_bridge.io.files import write_text

_SWEEP_LOCK_FILE = ".lock"


@dataclass(frozen=True)
class ExecutorSettings:
    """Where and how cells run. None of these fields affects their results."""

    job_count: int | None = None  # Concurrent cells. None uses all available cores.
    ray_address: str | None = None
    carla_servers: Sequence[str] = ()
    timeout_s: float | None = None  # For each cell.


def select_shard(cells: list[Cell], shard: str | None) -> list[Cell]:
    """Return every Nth cell for a `shard` of the form "K/N", or all cells for None.

    Slurm arrays count from either 0 or 1, so K may do both: shard 0 is the same as shard N.
    """
    match = re.fullmatch(r"([0-9]+)/([1-9][0-9]*)", shard or "0/1")
    if not match or int(match[1]) > int(match[2]):
        raise InputError(f"--shard needs K/N, with 0 <= K <= N and N >= 1, not '{shard}'")
    shard_number, shard_count = map(int, match.groups())
    return cells[(shard_number - 1) % shard_count :: shard_count]


def run_sweep(
    cells: list[Cell],
    shard_cells: list[Cell],
    sweep_directory: Path,
    executor: ExecutorSettings,
    display: Display,
    *,
    trust_links: bool = False,
) -> None:
    """Register `cells` in `sweep_directory`, run their subset `shard_cells`, and write the results.

    A failed cell does not stop the others; RunError is raised at the end if any did not finish.
    `trust_links` allows cells to write through symlinks that lead outside their directories.
    """
    _check_sweep_directory(sweep_directory)
    pending_cells = [cell for cell in shard_cells if cell.list_missing_evaluations()]
    if not trust_links:
        for cell in pending_cells:
            run = cell.run_directory
            sweep_files = (run.path / LOG_FILE, run.path / CELL_LOCK_FILE)
            check_symlinks(run.path, [*run.resume_output_paths, *sweep_files])
    with ExitStack() as stack:
        statuses = _create_runner(pending_cells, executor, stack)
        _register_cells(cells, sweep_directory)
        finished_count = len(shard_cells) - len(pending_cells)
        display.print_message(f"{len(shard_cells)} cell(s), of which {finished_count} are finished")
        try:
            with closing(statuses):
                failures = _record_statuses(statuses, len(pending_cells), display)
        except BaseException:
            _update_results(sweep_directory, display, create_report=False, rebuild_report=False)
            raise
    create_report = any(cell.profile.evaluation.report for cell in cells)
    _update_results(sweep_directory, display, create_report=create_report, rebuild_report=True)
    if failures:
        raise RunError("\n".join([f"{len(failures)} cell(s) did not finish", *failures]))


def _check_sweep_directory(directory: Path) -> None:
    """Raise InputError if writing results to `directory` would overwrite unrelated files."""
    check_creatable(directory)
    existing_files = [name for name in RESULT_FILES if (directory / name).exists()]
    if existing_files and not is_sweep(directory):
        raise InputError(
            f"--out {directory} is not a sweep, and contains {existing_files[0]}, which the sweep "
            "would overwrite; choose another directory"
        )


def _create_runner(cells: list[Cell], executor: ExecutorSettings, stack: ExitStack) -> CellStatuses:
    """Validate `executor` for `cells`, and return a generator that runs them when iterated."""
    carla_cells = [cell for cell in cells if cell.profile.uses_carla]
    if executor.ray_address and (carla_cells or executor.job_count):
        raise InputError("--ray cannot be combined with --jobs, or with cells that use CARLA")
    if carla_cells and not executor.carla_servers:
        raise InputError(f"{carla_cells[0].label} needs a server: add --carla HOST:PORT")
    if executor.ray_address and cells:
        ray = stack.enter_context(connect_to_ray(executor.ray_address))
        check_cluster_resources(ray, cells)
        return run_on_ray(ray, cells, executor.timeout_s)
    max_worker_count = max((cell.profile.training.workers or 1 for cell in cells), default=1)
    job_count = executor.job_count or max(count_available_cores() // max_worker_count, 1)
    carla_servers = executor.carla_servers if carla_cells else ()
    return run_locally(cells, job_count, carla_servers, executor.timeout_s)


def _register_cells(cells: list[Cell], sweep_directory: Path) -> None:
    """Write every cell's `cell.json` and the index, so that other calls and shards list them."""
    sweep_directory.mkdir(parents=True, exist_ok=True)
    with FileLock(sweep_directory / _SWEEP_LOCK_FILE):
        _remove_temporary_files(sweep_directory)
        stored_cells = {
            stored.directory: stored
            for stored in read_stored_cells(sweep_directory, get_weight_hashes(cells))
        }
        for cell in cells:
            path = cell.run_directory.path
            stored_cells[path] = _merge_planned_cell(cell, stored_cells.get(path))
        for stored in stored_cells.values():
            stored.write_description()
        # The planned cells are reordered among their own positions, and the others keep theirs.
        planned_paths = dict.fromkeys(cell.run_directory.path for cell in cells)
        planned_order = iter(planned_paths)
        order = [next(planned_order) if path in planned_paths else path for path in stored_cells]
        write_sweep_index(sweep_directory, order)


def _remove_temporary_files(sweep_directory: Path) -> None:
    """Remove the partial writes of a killed sweep. Only the lock's holder writes these files."""
    patterns = [f".*.{name}" for name in RESULT_FILES] + [f"{CELLS_DIRECTORY}/*/.*.{CELL_FILE}"]
    for pattern in patterns:
        for file in sweep_directory.glob(pattern):
            if re.match(r"\.\d+\.", file.name):  # A temporary file's name starts with a process ID.
                file.unlink()


def _merge_planned_cell(cell: Cell, stored: StoredCell | None) -> StoredCell:
    """Return `stored`, or a new description, with the missing evaluations of `cell` scheduled."""
    if stored is None:
        stored = StoredCell(cell.run_directory.path, cell.run_description, cell.task, {}, {})
    planned_names = {planned.directory_name for planned in cell.evaluations}
    evaluations = {
        name: fields for name, fields in stored.evaluations.items() if name not in planned_names
    }
    missing_evaluations = cell.list_missing_evaluations()
    is_run_finished = is_finished(cell.run_directory.evaluation_directory)
    for planned in missing_evaluations:
        # An unfinished run writes the first evaluation itself, to `evaluation/`.
        if is_run_finished or planned is not cell.evaluations[0]:
            evaluations[planned.directory_name] = {"task": planned.task, "changes": planned.changes}
    return replace(
        stored,
        task=stored.task or cell.task,
        varied=cell.varied | stored.varied,
        evaluations=evaluations,
    )


def _record_statuses(statuses: CellStatuses, cell_count: int, display: Display) -> list[str]:
    """Store and print each cell's status, and return a message for each unfinished cell."""
    failures = []
    busy_cells: set[Cell] = set()
    completed_count = 0
    for cell, status in statuses:
        if status.name == "busy":
            if cell not in busy_cells:
                display.print_message(f"Waiting for another process that is running {cell.label}")
                busy_cells.add(cell)
            continue
        directory = cell.run_directory.path
        if cell.list_missing_evaluations():
            if status.name == "done":  # The stored results have other input hashes than planned.
                status = CellStatus("failed", "an input file changed after the sweep started")
            write_text(directory / STATUS_FILE, f"{status.name}\n{status.cause}")
            failures.append(f"{cell.label}: {status.name}, see {directory / LOG_FILE}")
            outcome = f"{status.name}: {status.cause}"
        else:
            (directory / STATUS_FILE).unlink(missing_ok=True)
            matches = filter(cell.evaluations[0].is_satisfied_by, read_cell_evaluations(directory))
            outcome = format_headline(next(matches).summary["overall"])
        completed_count += 1
        display.print_message(f"[{completed_count}/{cell_count}] {cell.label}: {outcome}")
    return failures


def _update_results(
    sweep_directory: Path, display: Display, *, create_report: bool, rebuild_report: bool
) -> None:
    """Rewrite and print the tables. An existing report is removed, so that it is never stale.

    A new report is written if `create_report`, or if `rebuild_report` and one existed.
    """
    with FileLock(sweep_directory / _SWEEP_LOCK_FILE):
        had_report = (sweep_directory / REPORT_FILE).is_file()
        markdown = write_results(sweep_directory)
        display.print_message(markdown)
        display.print_message(f"Results: {sweep_directory / 'results.csv'}")
        if markdown and (create_report or (rebuild_report and had_report)):
            from opencda_marl.reports.report import write_report  # Matplotlib is slow to import.

            display.print_message(f"Report: {write_report([sweep_directory])[0]}")
