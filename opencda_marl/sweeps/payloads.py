"""Transfers a cell to a node that shares no file system with this one, and its results back."""

from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from opencda_marl.analysis.evaluations import CELL_FILE, SUMMARY_FILE, is_finished
from opencda_marl.config.yaml_files import read_mapping
from opencda_marl.runs.directory import RunDirectory
from opencda_marl.sweeps.cell import Cell
from opencda_marl.sweeps.guarded_directory import create_guarded_directory
from opencda_marl.sweeps.job import LOG_FILE, CellJob, run_cell
from opencda_marl.sweeps.stored_cells import CellStatus
from sim_bridge.io.files import replace_atomically

FileContents = dict[str, bytes]


class CellPayload(NamedTuple):
    job: CellJob
    input_files: FileContents  # By absolute path on the sending machine.
    cell_files: FileContents  # By POSIX path relative to the cell's directory.
    timeout_s: float | None


class RemoteResult(NamedTuple):
    status: CellStatus
    changed_files: FileContents  # By POSIX path relative to the cell's directory.
    removed_files: list[str]
    was_finished: bool  # Whether the run's `evaluation/` was finished when the payload was sent.


def create_payload(cell: Cell, timeout_s: float | None) -> CellPayload:
    input_files = {str(file.resolve()): file.read_bytes() for file in cell.input_files}
    job = CellJob(cell.profile.to_dict(), cell.evaluations)
    return CellPayload(job, input_files, _read_cell_files(cell.run_directory.path), timeout_s)


def run_payload(payload: CellPayload) -> RemoteResult:
    """Unpack `payload` into a temporary directory on this node, run it, and return the changes."""
    with create_guarded_directory() as root:
        run = RunDirectory(root / "run")
        remote_paths = _unpack_input_files(payload.input_files, root / "inputs")
        for name, content in payload.cell_files.items():
            _write_file(run.path / name, content)
        was_finished = is_finished(run.evaluation_directory)
        _update_stored_paths(run.path, remote_paths)
        job = CellJob(*_replace_paths(payload.job, remote_paths))
        status = run_cell(job, run.path, payload.timeout_s)
        _update_stored_paths(run.path, {remote: local for local, remote in remote_paths.items()})
        files = _read_cell_files(run.path)
    changed_files = {
        name: content for name, content in files.items() if payload.cell_files.get(name) != content
    }
    removed_files = list(payload.cell_files.keys() - files.keys())
    return RemoteResult(status, changed_files, removed_files, was_finished)


def store_result(result: RemoteResult, cell_directory: Path) -> None:
    """Apply `result` to `cell_directory`, without overwriting a finished run or evaluation."""
    run = RunDirectory(cell_directory)
    is_run_finished = is_finished(run.evaluation_directory)
    if is_run_finished and not result.was_finished:
        return  # Another process finished the run, so the returned evaluations used other weights.

    def is_writable(name: str) -> bool:
        parts = PurePosixPath(name).parts
        if parts[0] == run.extra_evaluations_directory.name:
            return not is_finished(run.extra_evaluations_directory / parts[1])
        return parts[0] == LOG_FILE or not is_run_finished

    # Both lists are filtered first, because writing a summary changes the result of `is_writable`.
    removed_files = [name for name in result.removed_files if is_writable(name)]
    changed_files = [name for name in result.changed_files if is_writable(name)]
    for name in sorted(changed_files, key=_get_write_order):
        _write_file(cell_directory / name, result.changed_files[name])
    for name in removed_files:
        (cell_directory / name).unlink(missing_ok=True)


def _unpack_input_files(input_files: FileContents, directory: Path) -> dict[str, str]:
    """Write `input_files` under `directory`, and map each file and its parent to their new paths.

    The directory structure is preserved, so that relative references between the files resolve.
    """
    paths = {path for name in input_files for path in (Path(name), Path(name).parent)}
    new_paths = {str(path): str(directory.joinpath(*path.parts[1:])) for path in paths}
    for name, content in input_files.items():
        _write_file(Path(new_paths[name]), content)
    return new_paths


def _get_write_order(name: str) -> tuple[bool, bool, str]:
    """Sort the files that mark others as complete last, so that a kill leaves a resumable cell."""
    file_name = PurePosixPath(name).name
    return file_name == SUMMARY_FILE, file_name == "state.json", name


def _read_cell_files(directory: Path) -> FileContents:
    """Read the files to transfer: all but `cell.json` and the hidden locks and temporary files."""
    paths = (file.relative_to(directory) for file in directory.rglob("*") if file.is_file())
    return {
        path.as_posix(): (directory / path).read_bytes()
        for path in paths
        if path != Path(CELL_FILE) and not any(part.startswith(".") for part in path.parts)
    }


def _write_file(file: Path, content: bytes) -> None:
    with replace_atomically(file) as temporary_file:
        temporary_file.write_bytes(content)


def _replace_paths(data: Any, new_paths: dict[str, str]) -> Any:
    """Return a copy of the nested `data` with each string that is a key of `new_paths` replaced."""
    if isinstance(data, dict):
        return {key: _replace_paths(value, new_paths) for key, value in data.items()}
    if isinstance(data, list | tuple):
        return [_replace_paths(value, new_paths) for value in data]
    return new_paths.get(data, data) if isinstance(data, str) else data


def _update_stored_paths(run_directory: Path, new_paths: dict[str, str]) -> None:
    """Rewrite the paths of input files in every `profile.yaml` under `run_directory`."""
    if not new_paths:
        return
    for file in run_directory.rglob("profile.yaml"):
        profile_data = read_mapping(file)
        relocated_data = _replace_paths(profile_data, new_paths)
        if relocated_data != profile_data:
            RunDirectory(file.parent).write_profile(relocated_data)
