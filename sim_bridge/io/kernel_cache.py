"""Validates numba's cache of compiled kernels by content.

A kernel is a function that numba compiles. numba checks only the kernel's source file, so it reuses
code compiled from an old version of a callee or constant in another file. It also crashes on a
corrupt cache file. Here each cache entry has a checksum that covers its payload and a fingerprint
of the kernel's inputs. numba still chooses the directory.
"""

import hashlib
import pickle
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any

from sim_bridge.io.files import compute_sha256, replace_atomically

_CHECKSUM_BYTES = hashlib.sha256().digest_size


def install_kernel_cache(package: str) -> None:
    """Attach a `KernelStore` to each `njit(cache=True)` function in the submodules of `package`.

    This installs an import hook, so that importing `package` itself does not import numba.
    """
    sys.meta_path.insert(0, _PackageFinder(package))


class _PackageFinder:
    """A `sys.meta_path` finder that selects `_KernelModuleLoader` for one package's submodules."""

    def __init__(self, package: str) -> None:
        self._prefix = f"{package}."

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if not name.startswith(self._prefix):
            return None
        spec = PathFinder.find_spec(name, path, target)
        if spec is not None and isinstance(spec.loader, SourceFileLoader):
            spec.loader = _KernelModuleLoader(name, spec.loader.path)
        return spec


class _KernelModuleLoader(SourceFileLoader):
    """Executes a module, and then replaces the cache backend of each kernel that it defines."""

    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        for value in vars(module).values():
            is_kernel = type(value).__name__ == "CPUDispatcher"
            if is_kernel and value.__module__ == module.__name__ and value._cache.cache_path:
                value._cache._cache_file = KernelStore(value, Path(value._cache.cache_path))


class KernelStore:
    """Replaces numba's `IndexDataCacheFile`, with one file for each signature of `kernel`.

    A file is the SHA-256 of the fingerprint and the payload, followed by the payload. One
    comparison therefore rejects both stale and corrupt files, before anything is unpickled.
    numba prescribes the names `load`, `save` and `flush`.
    """

    def __init__(self, kernel: Any, directory: Path) -> None:
        self._kernel = kernel
        self._directory = directory
        self._file_prefix = f"{kernel.__module__}.{kernel.__name__}.{sys.implementation.cache_tag}"

    def load(self, key: tuple[Any, ...]) -> Any:
        """Return the compiled kernel for numba's `key`, or None on a cache miss."""
        try:
            content = self._get_file(key).read_bytes()
        except (FileNotFoundError, PermissionError):
            return None
        checksum, payload = content[:_CHECKSUM_BYTES], content[_CHECKSUM_BYTES:]
        return pickle.loads(payload) if checksum == self._compute_checksum(key, payload) else None

    def save(self, key: tuple[Any, ...], compiled: Any) -> None:
        from numba.core.serialize import dumps

        payload = dumps(compiled)
        with replace_atomically(self._get_file(key)) as temporary_file:
            temporary_file.write_bytes(self._compute_checksum(key, payload) + payload)

    def flush(self) -> None:
        """Delete the cache files of all signatures."""
        for file in self._directory.glob(f"{self._file_prefix}.*.nbc"):
            file.unlink(missing_ok=True)

    def _get_file(self, key: tuple[Any, ...]) -> Path:
        signature_and_cpu = repr(key[:2])
        return self._directory / f"{self._file_prefix}.{compute_sha256(signature_and_cpu)[:16]}.nbc"

    def _compute_checksum(self, key: tuple[Any, ...], payload: bytes) -> bytes:
        from sim_bridge.io.kernel_fingerprint import compute_fingerprint

        return hashlib.sha256(compute_fingerprint(self._kernel, key) + payload).digest()
