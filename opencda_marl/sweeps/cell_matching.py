"""Matches planned cells to the cells on disk, so that a sweep reuses and resumes stored runs."""

from collections import defaultdict
from dataclasses import replace
from itertools import count, product
from pathlib import Path

from opencda_marl.analysis.evaluations import is_finished
from opencda_marl.runs.directory import RunDirectory, get_numbered_path
from opencda_marl.sweeps.cell import Cell
from opencda_marl.sweeps.identity import list_missing_evaluations
from opencda_marl.sweeps.stored_cells import StoredCell


def assign_directories(cells: list[Cell], stored_cells: list[StoredCell]) -> list[Cell]:
    """Return `cells`, each with the directory of a matching stored cell or with an unused one."""
    directories = _match_stored_cells(cells, stored_cells)
    used_paths = {stored.directory for stored in stored_cells}
    for cell in cells:
        if cell not in directories:
            paths = (get_numbered_path(cell.run_directory.path, number) for number in count(1))
            directories[cell] = next(path for path in paths if path not in used_paths)
            used_paths.add(directories[cell])
    return [replace(cell, run_directory=RunDirectory(directories[cell])) for cell in cells]


def _match_stored_cells(cells: list[Cell], stored_cells: list[StoredCell]) -> dict[Cell, Path]:
    """Return the stored directory of each cell that has a match. Each directory is used once.

    The first pass matches only cells with equal `--vary` values, and the second pass the rest.
    """
    unmatched_by_key = defaultdict(list)
    for stored in stored_cells:
        unmatched_by_key[stored.run_description.compute_training_key()].append(stored)
    training_keys = {cell: cell.run_description.compute_training_key() for cell in cells}
    directories: dict[Cell, Path] = {}
    for is_first_pass, cell in product((True, False), cells):
        if cell in directories:
            continue
        unmatched = unmatched_by_key[training_keys[cell]]
        candidates = [
            stored
            for stored in unmatched
            if (stored.varied == cell.varied or not is_first_pass) and _can_reuse(stored, cell)
        ]
        if candidates:
            best = min(candidates, key=lambda stored: _estimate_remaining_work(stored, cell))
            unmatched.remove(best)
            directories[cell] = best.directory
    return directories


def _can_reuse(stored: StoredCell, cell: Cell) -> bool:
    """A finished run can be evaluated under any settings; an unfinished run must be resumable."""
    return (
        _has_finished_run(stored)
        or stored.run_description.compute_resume_key() == cell.run_description.compute_resume_key()
    )


def _estimate_remaining_work(stored: StoredCell, cell: Cell) -> tuple[bool, int]:
    """Return a sort key: whether training is needed, and the number of missing evaluations."""
    missing_count = len(list_missing_evaluations(cell.evaluations, stored.directory))
    return not _has_finished_run(stored), missing_count


def _has_finished_run(stored: StoredCell) -> bool:
    return is_finished(RunDirectory(stored.directory).evaluation_directory)
