"""Writes a multi-file result atomically, without overwriting another result.

The writer locks the output directory and writes into its subdirectory `.partial/`. A rename to
`.complete/` commits the result, and the files are then moved into the output directory. If the
writer is killed, the next one deletes `.partial/` or finishes moving `.complete/`.
"""

import filecmp
import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from itertools import chain, count, takewhile
from pathlib import Path

from filelock import FileLock, Timeout

from opencda_marl.runs.directory import check_creatable, find_highest_number, get_numbered_path
from sim_bridge.errors import InputError

_PARTIAL_DIRECTORY = ".partial"
_COMMITTED_DIRECTORY = ".complete"
_LOCK_FILE = ".partial.lock"
# Readers treat a result as complete if this file exists, so it is moved last.
_MARKER_FILE = "summary.json"
_GIT_COMMIT_LINE = re.compile(rb'\n  "git_commit": [^\n]*')


class DirectoryInUseError(InputError):
    """The output directory contains a result, or another process is writing to it."""


class StagedResult:
    """The files in `staging_directory` are moved to `directory` when the reservation exits."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        # A report's title is the name of its directory, so the staging directory has that name too.
        name = directory.resolve().name or "result"
        self.staging_directory = directory / _PARTIAL_DIRECTORY / name

    def merge_into(self, existing_directory: Path, ignored_files: Sequence[str] = ()) -> bool:
        """Merge the staged files into an equal result, and return whether it was equal.

        Two results are equal if they have files in common and those are equal, apart from
        `ignored_files`. Only the files that `existing_directory` lacks are moved, and it becomes
        `self.directory`.
        """
        staging = self.staging_directory
        names = [file.relative_to(staging) for file in sorted(staging.rglob("*")) if file.is_file()]
        common_names = [name for name in names if (existing_directory / name).exists()]
        compared_names = [name for name in common_names if str(name) not in ignored_files]
        if not compared_names or not all(
            _has_equal_content(staging / name, existing_directory / name) for name in compared_names
        ):
            return False
        for name in names:
            if name not in common_names:
                (existing_directory / name).parent.mkdir(exist_ok=True)
                shutil.move(staging / name, existing_directory / name)
        shutil.rmtree(staging)
        self.directory = existing_directory
        return True


@contextmanager
def reserve_directory(
    directory: Path, file_names: Sequence[str], *, discard_unfinished: bool = False
) -> Iterator[StagedResult]:
    """Lock `directory`, and commit the staged files if the block exits without an exception.

    Raise DirectoryInUseError if `directory` is locked or contains one of `file_names`. With
    `discard_unfinished`, those files are deleted instead, unless `summary.json` exists.
    """
    check_creatable(directory)
    new_directories = list(
        takewhile(lambda path: not path.exists(), (directory, *directory.parents))
    )
    with ExitStack() as stack:
        stack.callback(_remove_empty_directories, new_directories)
        directory.mkdir(parents=True, exist_ok=True)
        try:
            stack.enter_context(FileLock(directory / _LOCK_FILE).acquire(blocking=False))
        except Timeout:
            raise DirectoryInUseError(f"another process is writing to {directory}") from None
        stack.callback(_remove_temporary_files, directory)
        _remove_path(directory / _PARTIAL_DIRECTORY)
        _move_committed_files(directory)
        if discard_unfinished and not (directory / _MARKER_FILE).exists():
            for name in file_names:
                _remove_path(directory / name)
        _check_files_absent(directory, file_names)
        result = StagedResult(directory)
        result.staging_directory.mkdir(parents=True)
        yield result
        if result.directory == directory:  # Otherwise `merge_into` has moved the files.
            staged_names = [path.name for path in result.staging_directory.iterdir()]
            _check_files_absent(directory, staged_names)
            result.staging_directory.rename(directory / _COMMITTED_DIRECTORY)
            _move_committed_files(directory)


@contextmanager
def reserve_numbered_directory(
    base: Path, file_names: Sequence[str], preferred: Path | None = None
) -> Iterator[StagedResult]:
    """Reserve `preferred` if it is not in use, and otherwise the next of `base`, `base-2`, ...

    The directory of a killed writer is reused before a new number, which deletes its temporary
    files.
    """
    highest_number = find_highest_number(base)
    existing = [get_numbered_path(base, number) for number in range(1, highest_number + 1)]
    candidates = chain(
        [preferred] if preferred else [],
        [directory for directory in existing if (directory / _LOCK_FILE).exists()],
        (get_numbered_path(base, number) for number in count(highest_number + 1)),
    )
    with ExitStack() as stack:
        for directory in candidates:
            reservation = reserve_directory(
                directory, file_names, discard_unfinished=directory == preferred
            )
            with suppress(DirectoryInUseError):
                result = stack.enter_context(reservation)
                break
        yield result


def _has_equal_content(first: Path, second: Path) -> bool:
    """Compare two files, ignoring `git_commit`: several commits can have one code version."""
    if first.suffix != ".json":
        return filecmp.cmp(first, second, shallow=False)
    return _read_without_git_commit(first) == _read_without_git_commit(second)


def _read_without_git_commit(file: Path) -> bytes:
    return _GIT_COMMIT_LINE.sub(b"", file.read_bytes(), count=1)


def _check_files_absent(directory: Path, file_names: Sequence[str]) -> None:
    for name in file_names:
        if (directory / name).exists():
            raise DirectoryInUseError(f"{directory} already contains {name}; use another directory")


def _move_committed_files(directory: Path) -> None:
    committed_directory = directory / _COMMITTED_DIRECTORY
    if committed_directory.is_dir():
        paths = sorted(committed_directory.iterdir(), key=lambda path: path.name == _MARKER_FILE)
        for path in paths:
            path.rename(directory / path.name)
        committed_directory.rmdir()


def _remove_temporary_files(directory: Path) -> None:
    _remove_path(directory / _PARTIAL_DIRECTORY)
    with suppress(PermissionError):  # On Windows, FileLock deletes its file on release.
        (directory / _LOCK_FILE).unlink(missing_ok=True)


def _remove_path(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def _remove_empty_directories(directories: Sequence[Path]) -> None:
    for directory in directories:
        with suppress(OSError):  # Not empty: it contains the result or another process's files.
            directory.rmdir()
