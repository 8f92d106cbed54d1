"""Writes and reads checkpoints. A checkpoint is a directory: `state.json` and a safetensors file.

`Checkpoint.save` writes the tensors first, under a new file name. It then replaces `state.json`,
which names that file, atomically. A killed process thus leaves the old checkpoint or the new one.
"""

import hashlib
import json
import os
import re
from pathlib import Path
from typing import Any

from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from opencda_marl.runs.directory import FORMAT_VERSION, read_json
from opencda_marl.runs.stored_fields import TENSOR_FILE_PATTERN, CheckpointFields, check_fields
from sim_bridge.errors import InputError
from sim_bridge.io.files import replace_atomically, write_text

_CHUNK_BYTES = 1 << 20
# Matches tensor files, and the temporary files of `replace_atomically` and of safetensors.
_REMOVABLE_FILE = re.compile(rf"(\..*)?{TENSOR_FILE_PATTERN}|\..*state\.json|\.tmp\w+")


class Checkpoint:
    """Caches `state.json`, so that the state and the tensors read belong to the same `save`."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self._state_file = directory / "state.json"
        self._state: dict[str, Any] | None = None
        self._verified_checksum: str | None = None

    def exists(self) -> bool:
        return self._state_file.is_file()

    def save(self, arrays: dict[str, NDArray[Any]], state: dict[str, Any]) -> None:
        """Replace the checkpoint atomically. `state` holds further fields of `state.json`."""
        serial = 0
        if self.exists():
            serial = self.read_state()["serial"] + 1
            self._remove_stale_files()
        tensor_file_name = f"tensors-{serial}.safetensors"
        with replace_atomically(self.directory / tensor_file_name) as temporary_file:
            _write_tensors(arrays, temporary_file)
            checksum = _compute_checksum(temporary_file)
        header = {
            "format_version": FORMAT_VERSION,
            "serial": serial,
            "tensors": tensor_file_name,
            "sha256": checksum,
        }
        write_text(self._state_file, json.dumps(header | state, indent=2) + "\n")
        self._state = None
        self._verified_checksum = checksum
        self._remove_stale_files()

    def read_state(self, required_fields: type = CheckpointFields) -> dict[str, Any]:
        """Return the content of `state.json`, validated against the TypedDict `required_fields`."""
        if self._state is None:
            if not self.exists():
                raise InputError(f"there is no checkpoint in {self.directory}")
            self._state = read_json(self._state_file, CheckpointFields)
        check_fields(self._state, required_fields, self._state_file)
        return self._state

    def read_arrays(self, prefix: str) -> dict[str, NDArray[Any]]:
        """Return the arrays whose keys start with `prefix`, with the prefix removed."""
        self.verify_checksum()
        file = self._get_tensor_file()
        try:
            with safe_open(file, framework="np") as reader:
                keys = [key for key in list(reader.keys()) if key.startswith(prefix)]
                return {key.removeprefix(prefix): reader.get_tensor(key) for key in keys}
        except SafetensorError as error:
            raise InputError(f"the checkpoint file {file} is damaged: {error}") from None

    def verify_checksum(self) -> str:
        """Return the tensor file's SHA-256. It must equal `sha256` if the state has that field."""
        if self._verified_checksum is None:
            file = self._get_tensor_file()
            if not file.is_file():
                raise InputError(f"the checkpoint file {file} is missing")
            actual = _compute_checksum(file)
            if self.read_state().get("sha256", actual) != actual:
                raise InputError(
                    f"the checkpoint file {file} is damaged: its SHA-256 checksum differs from "
                    f"the one in {self._state_file.name}"
                )
            self._verified_checksum = actual
        return self._verified_checksum

    def _get_tensor_file(self) -> Path:
        return self.directory / self.read_state()["tensors"]

    def _remove_stale_files(self) -> None:
        for file in self.directory.iterdir():
            if _REMOVABLE_FILE.fullmatch(file.name) and file != self._get_tensor_file():
                file.unlink()


def _write_tensors(arrays: dict[str, NDArray[Any]], file: Path) -> None:
    """Write `arrays` to `file`, and raise OSError on an I/O failure."""
    try:
        save_file(arrays, file)
    except SafetensorError as error:
        # safetensors reports the operating system's error code only in its message.
        if match := re.search(r"os error (\d+)", str(error)):
            error_code = int(match[1])
            if os.name == "nt":
                raise OSError(0, str(error), str(file.parent), error_code) from error
            raise OSError(error_code, os.strerror(error_code), str(file.parent)) from error
        raise


def _compute_checksum(file: Path) -> str:
    digest = hashlib.sha256()
    with file.open("rb") as stream:
        while chunk := stream.read(_CHUNK_BYTES):
            digest.update(chunk)
    return digest.hexdigest()
