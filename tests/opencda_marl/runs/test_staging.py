"""A result is written completely or not at all, and never overwrites another."""

import errno
import os
import shutil
import subprocess
import sys

import pytest

from opencda_marl.config.loader import load_profile
from opencda_marl.jobs.evaluate import evaluate_run
from opencda_marl.jobs.export_tables import export_tables
from opencda_marl.jobs.train import run_profile
from opencda_marl.runs.staging import reserve_directory
from opencda_marl.tabular.session import TabularSession
from sim_bridge.errors import InputError
from tests.stored_runs import load_json, read_tree, run_cli
from tests.support import ROOT

KILLED_WRITER_SCRIPT = """
import os, sys
from pathlib import Path
from opencda_marl.runs.staging import reserve_directory

with reserve_directory(Path(sys.argv[1]), []) as result:
    (result.staging_directory / "episodes.jsonl").write_text("incomplete")
    os._exit(9)
"""


def test_trajectories_are_merged_into_primary_evaluation(tmp_path):
    overrides = {
        "MARL.iql.episodes": 1,
        "training.validation_episodes": 1,
        "evaluation.episodes": 1,
        "evaluation.report": False,
    }
    run_profile(load_profile("tabular/intersection/iql", overrides), tmp_path)
    files_before = read_tree(tmp_path)
    evaluate_run(tmp_path, trajectories=True)
    files_after = read_tree(tmp_path)
    assert files_after.pop("evaluation/trajectories.csv").startswith(b"episode,time_s,vehicle")
    assert files_after == files_before


def test_replaced_checkpoint_overwrites_neither_evaluation_nor_tables(
    pursuit_run, load_pursuit_profile, tmp_path
):
    exported_files = export_tables(pursuit_run)
    assert export_tables(pursuit_run) == exported_files
    run_profile(load_pursuit_profile({"seed": 1}), tmp_path / "other")
    shutil.rmtree(pursuit_run / "checkpoints/best")
    shutil.copytree(tmp_path / "other/checkpoints/best", pursuit_run / "checkpoints/best")
    files_before = read_tree(pursuit_run)
    summary = evaluate_run(pursuit_run)
    primary_summary = load_json(pursuit_run / "evaluation/summary.json")
    assert summary["checkpoint_sha256"] != primary_summary["checkpoint_sha256"]
    assert export_tables(pursuit_run)[0].parent == pursuit_run / "tables/best-2"
    assert read_tree(pursuit_run).items() >= files_before.items()


def test_changed_settings_cannot_be_evaluated_into_primary_directory(pursuit_run):
    shutil.rmtree(pursuit_run / "evaluation")
    with pytest.raises(InputError, match="reserved for an evaluation with the trained settings"):
        evaluate_run(pursuit_run, {"seed": 5}, pursuit_run / "evaluation")
    assert not (pursuit_run / "evaluation").exists()


def test_concurrent_writer_is_rejected(pursuit_run, tmp_path, capsys):
    output_directory = tmp_path / "output"
    with reserve_directory(output_directory, []) as result:
        (result.staging_directory / "summary.json").write_text("first")
        assert run_cli("evaluate", pursuit_run, "--out", output_directory) == 2
    assert "another process is writing" in capsys.readouterr().err
    assert read_tree(output_directory) == {"summary.json": b"first"}


def test_full_disk_leaves_no_files_and_retry_succeeds(pursuit_run, tmp_path, capsys):
    evaluate_policy = TabularSession.evaluate_policy

    def evaluate_and_raise_disk_full(*arguments):
        evaluate_policy(*arguments)
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    output_directory = tmp_path / "new/output"
    arguments = ("evaluate", pursuit_run, "--out", output_directory)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(TabularSession, "evaluate_policy", evaluate_and_raise_disk_full)
        assert run_cli(*arguments) == 1
    assert "Free disk space" in capsys.readouterr().err
    assert not output_directory.parent.exists()
    assert run_cli(*arguments) == 0
    assert read_tree(output_directory) == read_tree(pursuit_run / "evaluation")


def test_next_evaluation_removes_temporary_files_of_killed_writer(pursuit_run):
    directory = pursuit_run / "evaluations/best"
    command = [sys.executable, "-c", KILLED_WRITER_SCRIPT, directory]
    assert subprocess.run(command, cwd=ROOT, check=False).returncode == 9
    assert all(path.name.startswith(".") for path in directory.iterdir())
    evaluate_run(pursuit_run, {"seed": 5})
    assert read_tree(pursuit_run / "evaluations").keys() == {
        f"best/{name}" for name in ("summary.json", "episodes.jsonl", "profile.yaml")
    }


def test_resume_finishes_interrupted_move_of_committed_result(pursuit_run):
    files_before = read_tree(pursuit_run)
    committed_directory = pursuit_run / "evaluation/.complete"
    committed_directory.mkdir()
    (pursuit_run / "evaluation/summary.json").rename(committed_directory / "summary.json")
    assert run_cli("run", "--resume", "--out", pursuit_run) == 0
    assert read_tree(pursuit_run) == files_before
