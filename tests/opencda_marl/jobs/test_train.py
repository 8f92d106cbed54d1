"""The `run` command, in a subprocess and with a small budget."""

import os
from statistics import fmean

import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from opencda_marl.config.catalogue import PRETRAINED_DIRECTORY
from opencda_marl.config.loader import load_profile
from opencda_marl.training.neural_session import NeuralSession
from tests.opencda_marl.jobs.flagship_runs import DECISION_BUDGET, read_results, train_flagship
from tests.stored_runs import load_json, open_checkpoint, read_csv_rows, read_tree
from tests.support import FLAGSHIP, load_json_lines, run_script


def test_manifest_records_profile_and_totals(finished_run):
    manifest = load_json(finished_run / "run.json")
    assert (manifest["profile"], manifest["backend"], manifest["seed"]) == (FLAGSHIP, "sumo", 0)
    assert DECISION_BUDGET <= manifest["decisions"] < DECISION_BUDGET + 100
    assert manifest["vehicle_seconds"] == pytest.approx(0.4 * manifest["decisions"], rel=0.03)
    assert manifest["hashes"].keys() == {"profile", "plugins", "network", "routes"}


def test_checkpoints_contain_only_json_and_safetensors_files(finished_run):
    suffixes = {file.suffix for file in (finished_run / "checkpoints").glob("*/*")}
    assert suffixes == {".json", ".safetensors"}


def test_best_checkpoint_has_lowest_validation_failure_cost(finished_run):
    validations = load_json_lines(finished_run / "metrics/validation.jsonl")
    failure_costs = [
        validation["overall"]["timeout_rate"] + 10 * validation["overall"]["collision_rate"]
        for validation in validations
    ]
    candidates = [
        validation
        for validation, cost in zip(validations, failure_costs, strict=True)
        if cost == pytest.approx(min(failure_costs))
    ]
    expected = max(candidates, key=lambda validation: validation["overall"]["scalarised_return"])
    assert open_checkpoint(finished_run, "best").read_state()["decisions"] == expected["decisions"]


def test_tensorboard_log_has_validations_and_learner_metrics(finished_run):
    validations = load_json_lines(finished_run / "metrics/validation.jsonl")
    events = EventAccumulator(str(finished_run / "tensorboard")).Reload()
    steps = [event.step for event in events.Scalars("Validation/success_rate")]
    assert steps == [validation["decisions"] for validation in validations]
    assert events.Scalars("Q_values/Q1_obj_1_mean")


def test_summary_matches_episode_and_vehicle_files(finished_run):
    directory = finished_run / "evaluation"
    summary = load_json(directory / "summary.json")
    vehicle_rows = read_csv_rows(directory / "vehicles.csv")
    assert summary["episodes"] == len(load_json_lines(directory / "episodes.jsonl")) == 3
    for name, group in summary["groups"].items():
        group_rows = [row for row in vehicle_rows if row["group"] == name]
        delays_s = [float(row["delay_s"]) for row in group_rows if row["outcome"] != "collision"]
        assert group["vehicles"] == len(group_rows)
        assert group["mean_delay_s"] == pytest.approx(fmean(delays_s))


def test_stored_profile_reproduces_run_under_other_hash_seed(finished_run, tmp_path):
    environment = os.environ | {"PYTHONHASHSEED": "2"}
    profile_file = finished_run / "profile.yaml"
    result = run_script("run.py", "--profile", profile_file, env=environment, cwd=tmp_path)
    assert result.returncode == 0
    (repeated_run,) = (tmp_path / "runs").iterdir()
    assert read_results(repeated_run) == read_results(finished_run)


def test_divergence_stops_run_and_keeps_finite_checkpoint(tmp_path):
    result = train_flagship(tmp_path, overrides={"MARL.pcmasac.reward_scale": "1e30"})
    assert result.returncode == 1
    assert "became NaN or infinite" in result.stderr
    arrays = open_checkpoint(tmp_path).read_arrays("")
    assert all(np.isfinite(array).all() for array in arrays.values())


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ([], "already contains a run"),
        (["--resume", "--seed=4"], "seed was 0 and is now 4"),
        (["--resume", "--set=MARL.pcmasac.gamma=0.5"], "MARL.pcmasac.gamma was"),
        (["--backend=warp"], "there is no backend 'warp'"),
    ],
)
def test_rejected_command_leaves_existing_run_unchanged(finished_run, arguments, expected_message):
    files_before = read_tree(finished_run)
    result = train_flagship(finished_run, *arguments)
    assert result.returncode == 2
    assert expected_message in result.stderr
    assert read_tree(finished_run) == files_before


def test_init_from_loads_weights_and_resets_budget_and_temperature(finished_run, tmp_path):
    overrides = {"training.decisions": 500, "MARL.pcmasac.learning_rate": "1e-12"}
    result = train_flagship(tmp_path, "--init-from", finished_run, "--seed=3", overrides=overrides)
    assert result.returncode == 0
    checkpoint = open_checkpoint(tmp_path)
    weights = checkpoint.read_arrays("model/")
    initial_weights = open_checkpoint(finished_run, "best").read_arrays("model/")
    assert np.allclose(weights["policy.head.weight"], initial_weights["policy.head.weight"])
    assert np.exp(weights["log_alpha"]).item() == pytest.approx(0.002)
    assert 500 <= checkpoint.read_state()["decisions"] < 600


def test_init_from_uses_random_action_rate_of_new_profile():
    overrides = {"MARL.pcmasac.random_action_rate": 0.3}
    profile = load_profile(PRETRAINED_DIRECTORY / "profile.yaml", overrides)
    session = NeuralSession(profile, pool=None)
    session.initialise_learner(open_checkpoint(PRETRAINED_DIRECTORY, "best"))
    assert session.learner.policy.random_rate.item() == pytest.approx(0.3)


def test_init_from_rejects_shape_mismatch(finished_run, tmp_path):
    run_directory = tmp_path / "new"
    overrides = {"MARL.pcmasac.hidden_dim": 7}
    result = train_flagship(run_directory, "--init-from", finished_run, overrides=overrides)
    assert result.returncode == 2
    assert "do not fit" in result.stderr
    assert not run_directory.exists()
