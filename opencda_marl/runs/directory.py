"""The run directory: the paths of its files, its lock, and its manifest (`run.json`)."""

import json
import os
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from opencda_marl.config.schema import Profile
from opencda_marl.config.yaml_files import dump_yaml, read_mapping
from opencda_marl.runs.stored_fields import LastCheckpointFields, ManifestFields, check_fields
from sim_bridge.errors import InputError
from sim_bridge.io.files import compute_sha256, write_text

# Version 2 changed the layout of the critics and the replay buffer in a checkpoint.
FORMAT_VERSION = 2


class RunDirectory:
    """The layout of one run's files. The constructor does not access the file system."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.profile_file = path / "profile.yaml"
        self.manifest_file = path / "run.json"
        self.checkpoints_directory = path / "checkpoints"
        self.best_checkpoint_directory = self.checkpoints_directory / "best"
        self.last_checkpoint_directory = self.checkpoints_directory / "last"
        self.episodes_file = path / "metrics" / "episodes.jsonl"
        self.validation_file = path / "metrics" / "validation.jsonl"
        self.tensorboard_directory = path / "tensorboard"
        self.evaluation_directory = path / "evaluation"
        self.extra_evaluations_directory = path / "evaluations"
        self.evaluation_before_directory = path / "evaluation_before"
        self.tables_directory = path / "tables"
        self._lock_file = path / ".lock"
        # The paths at which a symbolic link would redirect the writes of a resume. All other files
        # are replaced by a rename, which does not follow links.
        self.resume_output_paths = (
            self._lock_file,
            self.checkpoints_directory,
            self.episodes_file.parent,
            self.tensorboard_directory,
            self.evaluation_directory,
            self.extra_evaluations_directory,
            self.evaluation_before_directory,
        )

    @classmethod
    def open_existing(cls, path: Path) -> "RunDirectory":
        """Return the run at `path`. Raise InputError if it has no profile or no valid manifest."""
        run_directory = cls(path)
        if not (run_directory.profile_file.is_file() and run_directory.manifest_file.is_file()):
            raise InputError(f"{path} is not a run directory: profile.yaml or run.json is missing")
        run_directory.read_manifest()
        return run_directory

    def is_trained(self, profile: Profile) -> bool:
        """Return whether the final validation is checkpointed, or `profile` trains no policy."""
        if not profile.has_learning_agents:
            return True
        state_file = self.last_checkpoint_directory / "state.json"
        if not state_file.is_file():
            return False
        progress = read_json(state_file, LastCheckpointFields)["progress"]
        return progress["validated_at"] >= profile.budget.amount

    def has_run_files(self) -> bool:
        paths = (
            self.profile_file,
            self.manifest_file,
            self.checkpoints_directory,
            self.episodes_file,
            self.tensorboard_directory,
            self.evaluation_directory,
        )
        return any(path.exists() for path in paths)

    @contextmanager
    def acquire_lock(self) -> Iterator[None]:
        """Create and lock the directory. The OS releases the lock if the process is killed."""
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(self._lock_file).acquire(blocking=False)
        except Timeout:
            raise InputError(f"another process is running in {self.path}") from None
        with lock:
            # A process that is killed inside `write_text` leaves a temporary file.
            for file in (self.profile_file, self.manifest_file):
                for temporary_file in self.path.glob(f".[0-9]*.{file.name}"):
                    temporary_file.unlink()
            yield

    def write_profile(self, settings: dict[str, Any]) -> None:
        """Write `profile.yaml`, and record `settings` in the manifest as the trained settings.

        The manifest is not updated if the existing `profile.yaml` was edited after training.
        """
        if self.manifest_file.is_file():
            current_hash = hash_profile(read_mapping(self.profile_file))
            if current_hash == self.read_manifest()["hashes"]["profile"]:
                self.record_trained_settings(settings)
        write_text(self.profile_file, dump_yaml(settings))

    def record_trained_settings(self, settings: dict[str, Any]) -> None:
        """Store `settings` in the manifest. They must give the same results as the current ones."""
        manifest = self.read_manifest()
        manifest["hashes"]["profile"] = hash_profile(settings)
        self.write_manifest(manifest | {"profile": settings["name"], "settings": settings})

    def read_manifest(self) -> dict[str, Any]:
        return read_json(self.manifest_file, ManifestFields)

    def write_manifest(self, manifest: dict[str, Any]) -> None:
        content = {"format_version": FORMAT_VERSION} | manifest
        write_text(self.manifest_file, json.dumps(content, indent=2) + "\n")

    def format_init_from_hint(self) -> str:
        """Return a suffix for a "cannot resume" error, or "" if there is no best checkpoint."""
        if not (self.best_checkpoint_directory / "state.json").is_file():
            return ""
        path = shlex.quote(str(self.path))
        return f". To continue from its best checkpoint, start a new run with --init-from {path}"


def read_json(file: Path, required_fields: type | None = None) -> dict[str, Any]:
    """Return the content of a JSON file that has a `format_version` field.

    Raise InputError if the file is unreadable, has an unknown format version, or does not match the
    TypedDict `required_fields`.
    """
    try:
        content = json.loads(file.read_bytes())
        version = content["format_version"]
    except (OSError, ValueError, KeyError, TypeError, RecursionError) as error:
        raise InputError(f"cannot read {file}: {error!r}") from None
    if version not in range(1, FORMAT_VERSION + 1):
        raise InputError(
            f"{file} has format version {version} and this release reads versions 1 to "
            f"{FORMAT_VERSION}; upgrade pcma-traffic"
        )
    if required_fields:
        check_fields(content, required_fields, file)
    return content


def hash_profile(settings: dict[str, Any]) -> str:
    """Return the SHA-256 of `settings`, the result of `Profile.to_stored_dict`."""
    return compute_sha256(json.dumps(settings))


def get_numbered_path(base: Path, number: int) -> Path:
    """Return `base` for number 1, and `base-2`, `base-3` and so on for higher numbers."""
    return base if number == 1 else base.with_name(f"{base.name}-{number}")


def find_highest_number(base: Path) -> int:
    """Return the highest n for which `get_numbered_path(base, n)` exists, or 0 if none does."""
    prefix = f"{base.name}-"
    suffixes = [path.name.removeprefix(prefix) for path in base.parent.glob(f"{prefix}*")]
    numbers = [int(suffix) for suffix in suffixes if suffix.isdecimal()]
    return max([int(base.exists()), *numbers])


def create_numbered_directory(base: Path) -> Path:
    """Create and return the next numbered path of `base`. Concurrent callers get distinct paths."""
    while True:
        directory = get_numbered_path(base, find_highest_number(base) + 1)
        try:
            directory.mkdir(parents=True)
        except FileExistsError:
            if not directory.is_dir():
                raise
        else:
            return directory


def check_creatable(path: Path) -> None:
    """Raise InputError unless `path`, or its nearest existing ancestor, is a writable directory."""
    existing = next(filter(os.path.lexists, (path, *path.absolute().parents)))
    if not (existing.is_dir() and os.access(existing, os.W_OK)):
        raise InputError(f"cannot write to {path}: {existing} is not a writable directory")
