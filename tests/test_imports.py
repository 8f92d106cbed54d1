"""Heavy packages are imported lazily. import-linter cannot check that, as it reads source only."""

import subprocess
import sys

import pytest

from tests.support import ROOT

HEAVY_PACKAGES = {"torch", "numba", "libsumo", "traci", "sumolib", "sumo", "carla"}


def list_loaded_packages(*patterns):
    """Import the modules that match `patterns` in a new process, and return all loaded packages."""
    files = [file.relative_to(ROOT) for pattern in patterns for file in ROOT.glob(pattern)]
    modules = ", ".join(".".join(file.with_suffix("").parts) for file in files)
    code = f"import sys, {modules}; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True, cwd=ROOT)
    return {name.split(".")[0] for name in loaded.split()}


@pytest.mark.parametrize("pattern", ["cli/*.py", "reports/*.py", "jobs/train.py"])
def test_front_end_modules_load_neither_torch_nor_a_simulator(pattern):
    loaded = list_loaded_packages(f"opencda_marl/{pattern}")
    assert "opencda_marl" in loaded
    assert not loaded & HEAVY_PACKAGES
