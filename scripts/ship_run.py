"""Replaces the shipped run, `pretrained/`, with another run's profile and best checkpoint."""

import argparse
import shutil
from pathlib import Path

from opencda_marl.config.catalogue import PRETRAINED_DIRECTORY

_METADATA_FILES = ("profile.yaml", "run.json", "checkpoints/best/state.json")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run_directory", metavar="RUN_DIR", type=Path, help="run to ship")
    run_directory = parser.parse_args().run_directory
    files = [run_directory / name for name in _METADATA_FILES]
    files += run_directory.glob("checkpoints/best/*.safetensors")
    # Read everything before deleting, so that a missing file leaves the shipped run intact.
    contents = {file.relative_to(run_directory): file.read_bytes() for file in files}
    shutil.rmtree(PRETRAINED_DIRECTORY, ignore_errors=True)
    for relative_path, content in contents.items():
        destination = PRETRAINED_DIRECTORY / relative_path
        destination.parent.mkdir(parents=True, exist_ok=True)
        destination.write_bytes(content)


if __name__ == "__main__":
    main()
