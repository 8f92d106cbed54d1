"""Loads the files and modules that a profile lists under `plugins`."""

import importlib
import importlib.util
import sys
import threading
import traceback
from pathlib import Path
from types import ModuleType

from sim_bridge.errors import InputError
from sim_bridge.io.files import compute_sha256

# A module enters `sys.modules` before it executes, so another thread could see it incomplete.
_LOAD_LOCK = threading.RLock()


def is_plugin_file(plugin: str) -> bool:
    return plugin.endswith(".py")


def load_plugin(plugin: str) -> ModuleType:
    """Import a `.py` file or a module, once per process, so that it registers its parts."""
    if is_plugin_file(plugin) and not Path(plugin).is_file():
        raise InputError(
            f"the plug-in {plugin} does not exist; if it has moved, list all plug-ins with "
            f"--set 'plugins=[PATH, ...]'"
        )
    try:
        with _LOAD_LOCK:
            if is_plugin_file(plugin):
                return _import_file(Path(plugin))
            return importlib.import_module(plugin)
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        line_numbers = [frame.lineno for frame in frames if frame.filename == plugin]
        location = f" at line {line_numbers[-1]}" if line_numbers else ""
        cause = f"{type(error).__name__}: {error}"
        raise InputError(f"the plug-in {plugin} failed{location}: {cause}") from error


def compute_plugin_hash(plugin: str) -> str:
    """Return the SHA-256 of the plug-in's file or, for a package, of all its Python files."""
    file = Path(load_plugin(plugin).__file__ or "")
    files = sorted(file.parent.rglob("*.py")) if file.name == "__init__.py" else [file]
    return compute_sha256(b"".join(path.read_bytes() for path in files if path.is_file()))


def _import_file(file: Path) -> ModuleType:
    name = f"pcma_plugin_{compute_sha256(str(file))[:12]}"
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, file)
        if spec is None or spec.loader is None:
            raise ImportError(f"Python cannot import {file}")
        sys.modules[name] = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(sys.modules[name])
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]
