"""The entry point of `python -m opencda_marl`, which is equivalent to `pcma-traffic`."""

# Uses os.path, which is already loaded: importing pathlib could execute a file of a stored run.
# ruff: noqa: PTH118, PTH120

import os
import sys


def _is_inside_run(directory: str) -> bool:
    """Return whether `directory` or one of its ancestors is a run directory."""
    files = (os.path.join(directory, name) for name in ("profile.yaml", "run.json"))
    parent = os.path.dirname(directory)
    return all(map(os.path.exists, files)) or (parent != directory and _is_inside_run(parent))


if __name__ == "__main__":
    # `python -m` puts the working directory first in `sys.path`, so its files shadow any module.
    if "--trust-plugins" not in sys.argv and _is_inside_run(sys.path[0]):
        del sys.path[0]

    from opencda_marl.cli import main

    sys.exit(main())
