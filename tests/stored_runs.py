"""Helpers for tests that inspect or modify a stored run."""

import csv
import json
import tarfile

from opencda_marl.cli import main
from opencda_marl.runs.checkpoints import Checkpoint
from tests.support import ROOT


def extract_archive(name, parent_directory):
    """Return a writable copy of the results in `golden/<name>.tar.xz`."""
    with tarfile.open(ROOT / "tests/golden" / f"{name}.tar.xz") as archive:
        archive.extractall(parent_directory / name, filter="data")
    return parent_directory / name


def run_cli(*arguments):
    """Run the command line in this process, and return its exit status."""
    return main([str(argument) for argument in arguments])


def read_tree(directory):
    """Return the content of every file below `directory`, by relative path."""
    files = (file for file in directory.rglob("*") if file.is_file())
    return {file.relative_to(directory).as_posix(): file.read_bytes() for file in files}


def read_csv_rows(file):
    """Return each row as a dict by column name."""
    with file.open(newline="") as stream:
        return list(csv.DictReader(stream))


def open_checkpoint(run_directory, name="last"):
    return Checkpoint(run_directory / "checkpoints" / name)


def load_json(file):
    return json.loads(file.read_text())


def edit_json(file, edit):
    """Rewrite `file` after `edit` has modified its parsed content in place."""
    content = load_json(file)
    edit(content)
    file.write_text(json.dumps(content))


def replace_text(file, old, new):
    """Replace the first occurrence of `old`, which must exist."""
    text = file.read_text()
    assert old in text
    file.write_text(text.replace(old, new, 1))
