"""Creates `.venv` and installs the project into it, at the versions in `constraints.txt`.

It needs only Python, so the same command works on Linux, macOS and Windows.
"""

import argparse
import os
import subprocess
import sys
import venv
from pathlib import Path

PROJECT_ROOT = Path(__file__).resolve().parent.parent
CONSTRAINTS_FILE = PROJECT_ROOT / "constraints.txt"
VENV_PYTHON = PROJECT_ROOT / ".venv" / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
TORCH_CPU_INDEX_URL = "https://download.pytorch.org/whl/cpu"


def run_pip_install(*arguments: str, silent: bool = False) -> bool:
    """Run `pip install` in the virtual environment, and return whether it succeeded."""
    command = [str(VENV_PYTHON), "-m", "pip", "install", *arguments]
    process = subprocess.run(command, cwd=PROJECT_ROOT, capture_output=silent, check=False)
    return process.returncode == 0


def install_cpu_torch() -> None:
    """Install torch without CUDA: PyPI's Linux build adds gigabytes of unused libraries."""
    constraints = CONSTRAINTS_FILE.read_text().split()
    requirement = next(line for line in constraints if line.startswith("torch=="))
    print(f"Installing the CPU build of {requirement}", flush=True)
    cpu_arguments = ("--no-deps", f"{requirement}+cpu")
    if not (
        # The first command succeeds if any build of this version is already installed.
        run_pip_install("--no-deps", "--no-index", requirement, silent=True)
        or run_pip_install(*cpu_arguments, silent=True)
        or run_pip_install(*cpu_arguments, "--index-url", TORCH_CPU_INDEX_URL)
    ):
        print("No CPU build is available; installing PyPI's larger CUDA build.", flush=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dev", action="store_true", help="also install the test and lint tools")
    target = ".[dev]" if parser.parse_args().dev else "."
    if sys.version_info < (3, 11):  # Required by the versions in constraints.txt.
        sys.exit(f"Python 3.11 or newer is required, but this is {sys.version.split()[0]}")
    if not VENV_PYTHON.exists():
        venv.create(PROJECT_ROOT / ".venv", with_pip=True, symlinks=os.name != "nt")
    if sys.platform == "linux":
        install_cpu_torch()
    is_installed = run_pip_install("--constraint", CONSTRAINTS_FILE.name, "--editable", target)
    return 0 if is_installed else 1


if __name__ == "__main__":
    sys.exit(main())
