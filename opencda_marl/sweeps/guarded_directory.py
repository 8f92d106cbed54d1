"""A temporary directory for a cell that is removed even if the process that owns it is killed.

Ray kills a task's process and its children when the sweep that submitted the task exits. The
directory is therefore removed by a detached guard process, which runs this module.
"""

import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock

from opencda_marl.sweeps.child import CELL_LOCK_FILE

_MODULE_COMMAND = (sys.executable, "-m", "opencda_marl.sweeps.guarded_directory")


@contextmanager
def create_guarded_directory() -> Iterator[Path]:
    """Yield a new directory. The guard removes it if this process exits inside the context."""
    directory = Path(tempfile.mkdtemp(prefix="pcma-cell-")).resolve()
    command = [*_MODULE_COMMAND, "detach", str(directory)]
    with subprocess.Popen(command, stdin=subprocess.PIPE) as launcher:
        try:
            launcher.wait()
            yield directory
        finally:
            shutil.rmtree(directory)


def _remove_at_end_of_file(directory: Path) -> None:
    """Block until the owner's end of the stdin pipe is closed, and then remove `directory`."""
    sys.stdin.buffer.read()
    for lock_file in directory.glob(f"*/{CELL_LOCK_FILE}"):
        with FileLock(lock_file):  # Blocks until the cell's process has stopped writing.
            pass
    if directory.exists():
        shutil.rmtree(directory)


if __name__ == "__main__":
    mode, path = sys.argv[1:]
    if mode == "detach":  # The guard must be neither the owner's child nor in its process group.
        subprocess.Popen([*_MODULE_COMMAND, "guard", path], stdin=sys.stdin, start_new_session=True)
    else:
        _remove_at_end_of_file(Path(path))
