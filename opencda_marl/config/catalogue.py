"""Locates shipped profiles and scenarios by name, and user files by path."""

import os
from pathlib import Path
from typing import Literal

from opencda_marl.api.registry import find_closest_match
from sim_bridge.errors import InputError

FileKind = Literal["profile", "scenario"]

_PACKAGE_DIRECTORY = Path(__file__).resolve().parent.parent
# A wheel has the shipped files inside the package; a checkout has them in the repository root.
_WHEEL_DATA_DIRECTORY = _PACKAGE_DIRECTORY / "shipped"
_DATA_DIRECTORY = (
    _WHEEL_DATA_DIRECTORY if _WHEEL_DATA_DIRECTORY.is_dir() else _PACKAGE_DIRECTORY.parent
)
PRETRAINED_DIRECTORY = _DATA_DIRECTORY / "pretrained"


def list_shipped_files(kind: FileKind) -> dict[str, Path]:
    """Map the name of each shipped file of this `kind`, such as `t_junction`, to its path."""
    directory = _DATA_DIRECTORY / f"{kind}s"
    files = sorted(directory.rglob("*.yaml"))
    return {file.relative_to(directory).with_suffix("").as_posix(): file for file in files}


def locate_run(path: Path) -> Path:
    """Resolve the name `pretrained` to the shipped run, unless a path of that name exists."""
    if path == Path(PRETRAINED_DIRECTORY.name) and not path.exists():
        return PRETRAINED_DIRECTORY
    return path


def locate_file(kind: FileKind, name_or_path: str, relative_to: Path) -> Path:
    """Return the shipped file with this name, or else the existing file at this path."""
    shipped_files = list_shipped_files(kind)
    if name_or_path in shipped_files:
        return shipped_files[name_or_path]
    # The pathlib equivalents raise for an unknown user name and for a name that is too long.
    file = relative_to / os.path.expanduser(name_or_path)  # noqa: PTH111
    if os.path.isfile(file):  # noqa: PTH113
        return file
    raise InputError(
        f"'{name_or_path}' is neither a file nor a shipped {kind}; "
        f"the nearest shipped {kind} is {find_closest_match(name_or_path, shipped_files)}"
    )
