"""A resume rejects a damaged run, names the damaged file, and changes no file."""

import os
import shutil
from pathlib import Path

import pytest

from tests.stored_runs import edit_json, read_tree, run_cli

REQUIRED_KEYS = {
    "run.json": ["hashes", "resumes", "decisions", "replayed_episodes", "held_out_episodes"],
    "checkpoints/last/state.json": ["serial", "tensors", "progress"],
    "checkpoints/best/state.json": ["validation_return"],
}


@pytest.fixture
def unfinished_run(pursuit_run):
    """A run whose last checkpoint records the first of its two validations."""
    state_file = pursuit_run / "checkpoints/last/state.json"
    edit_json(state_file, lambda state: state["progress"].update(validated_at=3))
    shutil.rmtree(pursuit_run / "evaluation")
    return pursuit_run


def assert_resume_is_rejected(run_directory, expected_message, capsys):
    files_before = read_tree(run_directory)
    assert run_cli("run", "--resume", "--out", run_directory) == 2
    assert expected_message in capsys.readouterr().err
    assert read_tree(run_directory) == files_before


@pytest.mark.parametrize(
    ("file_name", "key"), [(name, key) for name, keys in REQUIRED_KEYS.items() for key in keys]
)
def test_resume_rejects_missing_key(file_name, key, unfinished_run, capsys):
    file = unfinished_run / file_name
    edit_json(file, lambda content: content.pop(key))
    assert_resume_is_rejected(unfinished_run, f"{file} is damaged: {key}", capsys)


@pytest.mark.parametrize(
    "file_name", ["metrics/episodes.jsonl", "checkpoints/last/state.json", "run.json"]
)
def test_resume_rejects_truncated_file(file_name, unfinished_run, capsys):
    os.truncate(unfinished_run / file_name, 20)
    assert_resume_is_rejected(unfinished_run, Path(file_name).name, capsys)


@pytest.mark.parametrize(
    "file_name", ["metrics/validation.jsonl", "checkpoints/last/state.json", "run.json"]
)
def test_resume_rejects_deleted_file(file_name, unfinished_run, capsys):
    (unfinished_run / file_name).unlink()
    assert_resume_is_rejected(unfinished_run, Path(file_name).name, capsys)
