"""Checksums, failed writes and incomplete checkpoints."""

import shutil

import numpy as np
import pytest

from opencda_marl.config.catalogue import PRETRAINED_DIRECTORY
from opencda_marl.config.loader import load_profile
from opencda_marl.learners.factory import build_learner
from opencda_marl.parallel.resource_errors import convert_resource_errors
from opencda_marl.runs.checkpoints import Checkpoint
from opencda_marl.runs.learner_checkpoints import restore_learner_checkpoint
from sim_bridge.errors import InputError, RunError
from tests.stored_runs import read_tree


@pytest.mark.parametrize("is_pretrained", [True, False])
def test_corrupted_tensor_file_fails_checksum(is_pretrained, pursuit_run, tmp_path):
    run_directory = PRETRAINED_DIRECTORY if is_pretrained else pursuit_run
    directory = shutil.copytree(run_directory / "checkpoints/best", tmp_path / "copy")
    assert Checkpoint(directory).read_arrays("")
    (tensor_file,) = directory.glob("*.safetensors")
    tensor_file.write_bytes(tensor_file.read_bytes()[:-64] + bytes(64))
    with pytest.raises(InputError, match="is damaged: its SHA-256 checksum differs"):
        Checkpoint(directory).read_arrays("")


def test_restore_rejects_checkpoint_without_optimiser_state():
    learner = build_learner(load_profile(PRETRAINED_DIRECTORY / "profile.yaml"))
    with pytest.raises(InputError, match="--init-from"):
        restore_learner_checkpoint(Checkpoint(PRETRAINED_DIRECTORY / "checkpoints/best"), learner)


def test_failed_save_reports_cause_and_keeps_previous_checkpoint(tmp_path):
    resource = pytest.importorskip("resource")
    Checkpoint(tmp_path).save({"weights": np.ones(4)}, {})
    files_before = read_tree(tmp_path)
    soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, hard_limit))
    try:
        with pytest.raises(RunError, match="Free disk space") as raised, convert_resource_errors():
            Checkpoint(tmp_path).save({"weights": np.ones(10_000)}, {})
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, (soft_limit, hard_limit))
    assert str(tmp_path) in str(raised.value)
    assert read_tree(tmp_path) == files_before
