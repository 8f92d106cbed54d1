"""Finds the evaluations in runs and sweeps, without executing plug-ins or reading input files."""

import json
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import Any

from opencda_marl.analysis.evaluations import (
    StoredEvaluation,
    is_finished,
    list_subdirectories,
    read_cell_evaluations,
    read_evaluation,
    read_run_evaluations,
)
from opencda_marl.analysis.naming.pipeline import build_named_results
from opencda_marl.analysis.results import EvaluationResult
from opencda_marl.runs.directory import FORMAT_VERSION, RunDirectory, read_json
from sim_bridge.errors import InputError
from sim_bridge.io.files import write_text

SWEEP_INDEX_FILE = "sweep.json"
CELLS_DIRECTORY = "cells"


def read_results(directories: Sequence[Path]) -> list[EvaluationResult]:
    """Return the results in `directories`, each of which is a sweep, a run or an evaluation."""
    evaluations: dict[Path, StoredEvaluation] = {}
    for directory in directories:
        for evaluation in _read_evaluations(directory.resolve()):
            previous = evaluations.get(evaluation.directory)
            if previous is None or _should_replace(previous, evaluation):
                evaluations[evaluation.directory] = evaluation
    return [named.result for named in build_named_results(list(evaluations.values()))]


def _should_replace(previous: StoredEvaluation, evaluation: StoredEvaluation) -> bool:
    """Of two reads of one directory, prefer the one through its sweep, and then through its run."""
    return evaluation.in_sweep or (evaluation.is_additional and not previous.in_sweep)


def _read_evaluations(directory: Path) -> list[StoredEvaluation]:
    if is_sweep(directory):
        cells = list_cell_directories(directory)
        evaluations = [evaluation for cell in cells for evaluation in read_cell_evaluations(cell)]
        if not evaluations:
            raise InputError(f"no cell of the sweep {directory} has finished")
        return evaluations
    if is_finished(directory):
        return [read_evaluation(directory)]
    run = RunDirectory(directory)
    if not run.profile_file.is_file():
        raise InputError(f"{directory} is not the directory of a run, a sweep or an evaluation")
    evaluations = read_run_evaluations(run)
    if not evaluations:
        raise InputError(f"{directory} has no finished evaluation; evaluate it first")
    return evaluations


def is_sweep(directory: Path) -> bool:
    return (directory / CELLS_DIRECTORY).is_dir()


def list_cell_directories(sweep_directory: Path) -> list[Path]:
    """Return every cell on disk, in the order of `sweep.json`. Unlisted cells come last."""
    sweep_index = _read_sweep_index(sweep_directory)
    # An index from an earlier release has no `cells`, so its evaluations give the order.
    names = sweep_index.get("cells") or [
        PurePosixPath(evaluation["run"]).name
        for evaluation in sweep_index.get("evaluations", ())
        if evaluation["run"]
    ]
    ranks = {name: rank for rank, name in enumerate(dict.fromkeys(names))}
    directories = list_subdirectories(sweep_directory / CELLS_DIRECTORY)
    return sorted(directories, key=lambda directory: ranks.get(directory.name, len(ranks)))


def _read_sweep_index(sweep_directory: Path) -> dict[str, Any]:
    file = sweep_directory / SWEEP_INDEX_FILE
    return read_json(file) if file.is_file() else {}


def write_sweep_index(
    sweep_directory: Path,
    cell_directories: Sequence[Path],
    results: Sequence[EvaluationResult] | None = None,
) -> None:
    """Write `sweep.json`. If `results` is None, its current list of evaluations is kept."""

    def to_relative_path(directory: Path | None) -> str | None:
        return directory.relative_to(sweep_directory).as_posix() if directory else None

    if results is None:
        evaluations = _read_sweep_index(sweep_directory).get("evaluations", [])
    else:
        evaluations = [
            {
                "method": result.method,
                "condition": result.condition,
                "folder": to_relative_path(result.directory),
                "run": to_relative_path(result.run_directory),
            }
            for result in results
        ]
    sweep_index = {
        "format_version": FORMAT_VERSION,
        "cells": [directory.name for directory in cell_directories],
        "evaluations": evaluations,
    }
    write_text(sweep_directory / SWEEP_INDEX_FILE, json.dumps(sweep_index, indent=2) + "\n")
