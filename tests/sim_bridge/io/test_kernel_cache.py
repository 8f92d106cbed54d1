import importlib
import os
import pkgutil
import subprocess
import sys

import numba
import pytest

import sim_bridge
from sim_bridge.io.kernel_cache import KernelStore
from sim_bridge.io.kernel_fingerprint import compute_fingerprint

MODULE_SOURCES = {
    "__init__": """
from sim_bridge.io.kernel_cache import install_kernel_cache
install_kernel_cache(__name__)
""",
    "constants": """
from enum import IntEnum
from typing import NamedTuple
import numpy as np
SCALE = 10
OFFSET = 100
TABLE = np.zeros(2000, dtype=np.int64)
TABLE[1000] = 1000
UNUSED = 0
class Status(IntEnum):
    DONE = 10_000
class Pair(NamedTuple):
    first: int; second: int
""",
    "inner": """
from numba import njit
from sample_package import constants
from sample_package.constants import SCALE, TABLE, Status
@njit(cache=True)
def add_constants(value, increment=0):
    scaled = [SCALE for _ in range(1)][0]
    return value + increment + scaled + constants.OFFSET + TABLE[1000] + Status.DONE.value
""",
    "outer": """
from numba import njit
from sample_package.inner import add_constants
@njit(cache=True)
def compute_total(pair):
    return add_constants(pair.first)
""",
}
EXPECTED_TOTAL = 11_111


class SamplePackage:
    """A package on disk. Each `run_kernel` reimports it, so only the disk cache persists."""

    def __init__(self, directory):
        self.directory = directory
        directory.mkdir()
        for module, source in MODULE_SOURCES.items():
            (directory / f"{module}.py").write_text(source)

    def edit_module(self, module, old, new):
        """Replace `old` with `new`, and set an old mtime, as a file from an archive would have."""
        file = self.directory / f"{module}.py"
        assert old in file.read_text()
        file.write_text(file.read_text().replace(old, new))
        os.utime(file, (1e9, 1e9))

    def unload_modules(self):
        for name in [name for name in sys.modules if name.partition(".")[0] == "sample_package"]:
            del sys.modules[name]

    def run_kernel(self):
        """Return the kernel's result, and whether it was compiled rather than loaded."""
        self.unload_modules()
        kernel = importlib.import_module("sample_package.outer").compute_total
        result = kernel(sys.modules["sample_package.constants"].Pair(1, 2))
        return result, not kernel.stats.cache_hits


@pytest.fixture
def package(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "meta_path", list(sys.meta_path))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    sample_package = SamplePackage(tmp_path / "sample_package")
    yield sample_package
    sample_package.unload_modules()


def test_kernel_is_recompiled_after_an_input_in_another_file_changes(package):
    assert package.run_kernel() == (EXPECTED_TOTAL, True)
    for module, old, new, expected in [
        ("constants", "SCALE = 10", "SCALE = 20", 11_121),
        ("constants", "OFFSET = 100", "OFFSET = 200", 11_221),
        ("constants", "] = 1000", "] = 2000", 12_221),
        ("constants", "DONE = 10_000", "DONE = 20_000", 22_221),
        ("constants", "first: int; second: int", "second: int; first: int", 22_222),
        ("inner", "increment=0", "increment=5", 22_227),
        ("inner", "value + increment", "value - increment", 22_217),
    ]:
        package.edit_module(module, old, new)
        assert package.run_kernel() == (expected, True), new


def test_unrelated_edits_cause_no_recompilation(package):
    package.run_kernel()
    package.edit_module("constants", "UNUSED = 0", "UNUSED = 1")
    package.edit_module("outer", "@njit", "# A comment.\ndef get_nothing(): pass\n@njit")
    assert package.run_kernel() == (EXPECTED_TOTAL, False)


def test_corrupt_cache_files_are_rebuilt(package):
    package.run_kernel()
    for corrupt in (
        lambda content: b"",
        lambda content: content[: len(content) // 2],
        lambda content: content[:1000] + bytes(1000) + content[2000:],
    ):
        for file in package.directory.rglob("*.nb[ic]"):
            file.write_bytes(corrupt(file.read_bytes()))
        assert package.run_kernel() == (EXPECTED_TOTAL, True)
    assert package.run_kernel() == (EXPECTED_TOTAL, False)


def test_numba_cache_dir_is_shared_by_processes_and_never_stale(package, tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "numba"))
    package.run_kernel()
    package.edit_module("constants", "SCALE = 10", "SCALE = 20")
    assert package.run_kernel() == (11_121, True)
    code = (
        "from sample_package.outer import compute_total as kernel;"
        "from sample_package.constants import Pair;"
        "print(kernel(Pair(1, 2)), len(kernel.stats.cache_hits))"
    )
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "numba")}
    output = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, env=environment)
    assert output.split() == [b"11121", b"1"]
    assert not list(package.directory.rglob("*.nb[ic]"))


def test_every_sim_bridge_kernel_has_a_store_and_a_fingerprint_without_addresses():
    modules = pkgutil.walk_packages(sim_bridge.__path__, "sim_bridge.")
    kernels = {
        value
        for module in modules
        for value in vars(importlib.import_module(module.name)).values()
        if numba.extending.is_jitted(value)
    }
    assert kernels
    for kernel in kernels:
        assert isinstance(kernel._cache._cache_file, KernelStore), kernel
        assert b" at 0x" not in compute_fingerprint(kernel, ()), kernel
