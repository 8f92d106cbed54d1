"""Atomic file writes, and the on-disk cache of derived files such as networks and zones."""

import hashlib
import os
import secrets
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from platformdirs import user_cache_path

# Part of every cache key: increment it when the code that fills the cache changes its output.
_CACHE_VERSION = 12


@contextmanager
def replace_atomically(target: Path) -> Iterator[Path]:
    """Yield a temporary path, which replaces `target` if the block exits without an exception.

    The path is unique to the call, so threads and processes may write one `target` concurrently.
    `target` gets the mode of a new file, even if the caller created the temporary file as 0600.
    """
    target.parent.mkdir(parents=True, exist_ok=True)
    temporary_file = target.with_name(f".{os.getpid()}.{secrets.token_hex(4)}.{target.name}")
    try:
        default_mode = _get_default_mode(temporary_file)
        yield temporary_file
        with temporary_file.open("rb+") as stream:
            os.fsync(stream.fileno())
        if stat.S_IMODE(temporary_file.stat().st_mode) != default_mode:
            temporary_file.chmod(default_mode)
        temporary_file.replace(target)
    finally:
        temporary_file.unlink(missing_ok=True)


def _get_default_mode(unused_path: Path) -> int:
    """Return the mode of a new file by creating one: `os.umask` cannot read without writing."""
    unused_path.touch(exist_ok=False)
    mode = stat.S_IMODE(unused_path.stat().st_mode)
    unused_path.unlink()
    return mode


def write_text(target: Path, text: str) -> None:
    """Write `text` atomically, as UTF-8 with LF line endings on every platform."""
    with replace_atomically(target) as temporary_file:
        temporary_file.write_text(text, encoding="utf-8", newline="\n")


def compute_sha256(content: str | bytes) -> str:
    """Return the hexadecimal digest of `content`. A string is encoded as UTF-8."""
    return hashlib.sha256(content.encode() if isinstance(content, str) else content).hexdigest()


def get_cached_file(key: str, suffix: str, write_file: Callable[[Path], None]) -> Path:
    """Return the cache file for `key`, calling `write_file(path)` if it is missing or corrupt.

    Processes may share the cache. If two writes interleave, the file and its checksum may not
    match, which only causes one more write.
    """
    directory = Path(os.environ.get("PCMA_TRAFFIC_CACHE") or user_cache_path("pcma-traffic"))
    target = directory / (compute_sha256(f"{_CACHE_VERSION} {key}")[:24] + suffix)
    checksum_file = target.with_name(f"{target.name}.sha256")
    if not _has_valid_checksum(target, checksum_file):
        with replace_atomically(target) as temporary_file:
            write_file(temporary_file)
            write_text(checksum_file, compute_sha256(temporary_file.read_bytes()))
    return target


def _has_valid_checksum(file: Path, checksum_file: Path) -> bool:
    try:
        return checksum_file.read_bytes() == compute_sha256(file.read_bytes()).encode()
    except (FileNotFoundError, PermissionError):
        return False
