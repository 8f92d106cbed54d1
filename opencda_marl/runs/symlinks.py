"""Prevents the symbolic links in a stored run from redirecting writes out of its directory."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from sim_bridge.errors import InputError


def check_symlinks(run_directory: Path, output_paths: Iterable[Path]) -> None:
    """Raise InputError if a link at or below `output_paths` points outside `run_directory`."""
    root = os.path.realpath(run_directory)
    targets = {
        link: Path(os.path.realpath(link)) for path in output_paths for link in _iter_symlinks(path)
    }
    external_links = [
        f"{link} -> {target}" for link, target in targets.items() if not target.is_relative_to(root)
    ]
    if external_links:
        raise InputError(
            f"this command would write outside {run_directory} through symbolic links: "
            f"{', '.join(external_links)}; add --trust-plugins if you trust this run"
        )


def _iter_symlinks(path: Path) -> Iterator[Path]:
    """Yield `path` if it is a symbolic link, and otherwise the links below it."""
    if path.is_symlink():
        yield path
        return
    for parent, directory_names, file_names in os.walk(path):
        children = (Path(parent, name) for name in (*directory_names, *file_names))
        yield from filter(Path.is_symlink, children)
