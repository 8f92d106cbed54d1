"""`Cell`: one run of a sweep, as the current command has planned it."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from opencda_marl.config.schema import Profile
from opencda_marl.evaluation.formats import format_assignments
from opencda_marl.runs.directory import RunDirectory
from opencda_marl.sweeps.identity import PlannedEvaluation, RunDescription, list_missing_evaluations
from opencda_marl.sweeps.stored_cells import CellStatus, read_unfinished_status


@dataclass(frozen=True, eq=False)
class Cell:
    """One profile with one seed and one combination of `--vary` values."""

    profile: Profile
    varied: dict[str, Any]  # The values of `--vary`, by dotted key.
    run_directory: RunDirectory
    run_description: RunDescription
    evaluations: list[PlannedEvaluation]  # The first uses `profile` unchanged.
    input_files: list[Path]  # The files that a remote node needs to run this cell.

    @property
    def task(self) -> str:
        return self.evaluations[0].task

    @property
    def method(self) -> str:
        return " ".join([self.profile.name, *format_assignments(self.varied)])

    @property
    def label(self) -> str:
        return f"{self.method}, seed {self.profile.seed}"

    def list_missing_evaluations(self) -> list[PlannedEvaluation]:
        return list_missing_evaluations(self.evaluations, self.run_directory.path)

    def read_status(self) -> CellStatus:
        if self.list_missing_evaluations():
            return read_unfinished_status(self.run_directory.path)
        return CellStatus("done")


def get_weight_hashes(cells: Iterable[Cell]) -> dict[str, str]:
    """Return the hashes of the cells' starting weights, by the name of `training.init_from`."""
    return {
        Path(cell.profile.training.init_from).name: cell.run_description.starting_weights
        for cell in cells
        if cell.profile.training.init_from and cell.run_description.starting_weights
    }
