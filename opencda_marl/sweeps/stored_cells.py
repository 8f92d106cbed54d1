"""Reads and writes a cell's description, `cell.json`, and its status. No plug-in is executed."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath
from typing import Any, NamedTuple

from opencda_marl.analysis.evaluations import CELL_FILE, is_finished, read_evaluation
from opencda_marl.analysis.sources import list_cell_directories
from opencda_marl.config.yaml_files import read_mapping
from opencda_marl.runs.directory import FORMAT_VERSION, RunDirectory, read_json
from opencda_marl.sweeps.identity import RunDescription, hash_starting_weights
from sim_bridge.errors import InputError
from sim_bridge.io.files import write_text

# Holds the status and the cause of the last attempt that did not finish, on one line each.
STATUS_FILE = "ending.txt"


class CellStatus(NamedTuple):
    name: str  # done, pending, started, failed, overdue (timed out), stopped or busy (locked).
    cause: str = ""


@dataclass(frozen=True, eq=False)
class StoredCell:
    directory: Path
    run_description: RunDescription
    task: str
    varied: dict[str, Any]  # The values of `--vary`, by dotted key.
    # The `task` and the `changes` of each evaluation that a sweep has scheduled, by directory name.
    evaluations: dict[str, dict[str, Any]]

    def write_description(self) -> None:
        """Write `cell.json`, unless it already has this content."""
        fields = {
            "format_version": FORMAT_VERSION,
            "task": self.task,
            "varied": self.varied,
            "evaluations": self.evaluations,
            **self.run_description._asdict(),
        }
        text = json.dumps(fields, indent=2) + "\n"
        file = self.directory / CELL_FILE
        if not file.is_file() or file.read_bytes() != text.encode():
            write_text(file, text)


def read_stored_cells(
    sweep_directory: Path, weight_hashes: Mapping[str, str] | None = None
) -> list[StoredCell]:
    """Return the cells in `sweep_directory` that have a `cell.json` or a `run.json`.

    A cell from an earlier release has no `cell.json`, and so no record of its starting weights.
    They are hashed from its `training.init_from`. If that directory has moved, its name is looked
    up in `weight_hashes`.
    """
    cells = []
    for directory in list_cell_directories(sweep_directory):
        try:
            cell = _read_cell(RunDirectory(directory), weight_hashes or {})
        except (KeyError, TypeError, AttributeError) as error:
            raise InputError(
                f"{directory}: {CELL_FILE}, profile.yaml or run.json has a missing or invalid "
                f"field ({error!r}); restore the file, or move the cell out of the sweep"
            ) from error
        if cell:
            cells.append(cell)
    return cells


def read_unfinished_status(cell_directory: Path) -> CellStatus:
    """Return the status of a cell that has a missing evaluation."""
    file = cell_directory / STATUS_FILE
    if file.is_file():
        return CellStatus(*file.read_text(encoding="utf-8").split("\n", 1))
    return CellStatus("started" if RunDirectory(cell_directory).has_run_files() else "pending")


def _read_cell(run: RunDirectory, weight_hashes: Mapping[str, str]) -> StoredCell | None:
    manifest = run.read_manifest() if run.manifest_file.is_file() else None
    if not manifest and is_finished(run.evaluation_directory):
        raise InputError(
            f"{run.manifest_file} is missing; restore it, or move the cell out of the sweep"
        )
    cell_file = run.path / CELL_FILE
    if cell_file.is_file():
        fields = read_json(cell_file)
    elif manifest:
        fields = _infer_cell_fields(run, weight_hashes)
    else:
        return None
    if manifest:  # It takes precedence, as an input file may have changed since the planning.
        fields["hashes"] = {
            key: manifest["hashes"][key] for key in ("plugins", "network", "routes")
        }
        fields["starting_weights"] = manifest.get("init_from_sha256", fields["starting_weights"])
    description = RunDescription(*(fields[name] for name in RunDescription._fields))
    description.compute_training_key()  # Raises if a field is invalid.
    return StoredCell(
        run.path, description, fields["task"], fields["varied"], fields["evaluations"]
    )


def _infer_cell_fields(run: RunDirectory, weight_hashes: Mapping[str, str]) -> dict[str, Any]:
    """Return the fields of `cell.json` except `hashes`, for a cell that lacks that file."""
    if is_finished(run.evaluation_directory):
        summary = read_evaluation(run.evaluation_directory).summary
        task = summary["task"]
        learns = summary["checkpoint"] is not None
        profile_data = read_mapping(run.evaluation_directory / run.profile_file.name)
    else:
        task = ""
        learns = run.checkpoints_directory.is_dir()
        profile_data = read_mapping(run.profile_file)
    starting_weights = None
    if learns and (init_from := profile_data["training"]["init_from"]):
        if RunDirectory(Path(init_from)).manifest_file.is_file():
            starting_weights = hash_starting_weights(Path(init_from))
        else:
            starting_weights = weight_hashes.get(PureWindowsPath(init_from).name)
    return {
        "profile": profile_data,
        "learns": learns,
        "starting_weights": starting_weights,
        "task": task,
        "varied": {},
        "evaluations": {},
    }
