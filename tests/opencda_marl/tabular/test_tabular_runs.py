"""Complete runs of the tabular learners: training, resuming, evaluation and export."""

import csv
import json
import subprocess

import pytest

from opencda_marl import cli
from opencda_marl.config.catalogue import list_shipped_files
from opencda_marl.config.loader import load_profile
from opencda_marl.jobs.evaluate import evaluate_run
from opencda_marl.jobs.train import run_profile
from opencda_marl.runs.checkpoints import Checkpoint
from opencda_marl.tabular.storage import read_tables
from sim_bridge.errors import InputError
from tests.support import build_command, load_json_lines

CQL_BLOCK = """\
experiment:
  algorithm:
    name: cql
    params: { alpha: 0.1, gamma: 0.99, epsilon: 1.0, episodes: 5000, seed: 42 }
"""
MIXED_BLOCK = """\
experiment:
  algorithm:
    name: mixed
    params:
      predator_algo: cql
      prey_algo: iql
      alpha: 0.1
      gamma: 0.99
      episodes: 5000
"""
SHORT_SCORING_OVERRIDES = {
    "training.validations": 2,
    "training.validation_episodes": 2,
    "evaluation.episodes": 3,
}
TABULAR_PROFILES = [
    name for name in list_shipped_files("profile") if load_profile(name).MARL.learner_entry.tabular
]


def load_short_profile(name, episode_count, overrides=None):
    budget = {"experiment.algorithm.params.episodes": episode_count}
    return load_profile(name, SHORT_SCORING_OVERRIDES | budget | (overrides or {}))


def read_last_tables(run_directory):
    return read_tables(Checkpoint(run_directory / "checkpoints/last"))


def run_cli(*arguments):
    """Execute `pcma-traffic run` in this process, and return its exit status."""
    return cli.main(["run", *map(str, arguments)])


@pytest.mark.parametrize(
    ("block", "expected_seed", "expected_action_counts"),
    [
        (CQL_BLOCK, 42, {"all": 625}),
        (MIXED_BLOCK, 0, {"predators": 25, "prey_0": 5, "prey_1": 5}),
    ],
    ids=["cql", "mixed"],
)
def test_experiment_block_alone_trains_on_pursuit(
    block, expected_seed, expected_action_counts, tmp_path
):
    profile_path = tmp_path / "block.yaml"
    profile_path.write_text(block)
    run_directory = tmp_path / "run"
    assert run_cli("--profile", profile_path, "--out", run_directory) == 0

    summary = json.loads((run_directory / "evaluation/summary.json").read_text())
    assert summary["backend"] == "pursuit"
    assert summary["seed"] == expected_seed
    assert summary["episodes"] == 1000
    assert list(summary["overall"]) == ["capture_rate", "mean_steps", "team_returns"]
    episodes = load_json_lines(run_directory / "metrics/episodes.jsonl")
    assert [episode["epsilon"] for episode in episodes[:2] + episodes[4999:]] == [1, 0.995, 0.05]
    tables = read_last_tables(run_directory)
    action_counts = {name: table.joint_action_count for name, table in tables.items()}
    assert action_counts == expected_action_counts
    assert evaluate_run(run_directory, output_directory=tmp_path / "second_evaluation") == summary


@pytest.mark.parametrize(
    ("valid_text", "invalid_text", "expected_message"),
    [
        ("prey_algo: iql", "prey_algo: sarsa", "params.prey_algo: should be 'iql' or 'cql'"),
        ("alpha", "alpah", "experiment.algorithm.params.alpah: unknown key"),
        ("name: mixed", "name: mix", "experiment.algorithm.name: there is no learner 'mix'"),
        ("name: mixed", "name: [1]", "experiment.algorithm.name"),
        ("    name: mixed\n", "", "experiment.algorithm.name: is missing"),
        ("params", "parameters", "experiment.algorithm.parameters: unknown key"),
        ("experiment:", "scenario: single_lane\nexperiment:", "in traffic, set team_algos"),
        ("experiment:", "MARL: {algorithm: iql}\nexperiment:", "are one setting"),
        ("experiment:", "pursuit: {size: 4}\nexperiment:", "outside a grid of size 4"),
        ("experiment:", "pursuit: {predators: 12}\nexperiment:", "244,140,625 joint actions"),
        ("experiment:", "backend: carla\nexperiment:", "runs on no simulator"),
    ],
)
def test_invalid_experiment_block_is_rejected_before_the_run_directory_exists(
    valid_text, invalid_text, expected_message, tmp_path, capsys
):
    profile_path = tmp_path / "block.yaml"
    profile_path.write_text(MIXED_BLOCK.replace(valid_text, invalid_text))
    assert run_cli("--profile", profile_path, "--out", tmp_path / "run") == 2
    assert expected_message in capsys.readouterr().err
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("profile_name", TABULAR_PROFILES)
def test_shipped_tabular_profile_runs(profile_name, tmp_path):
    summary = run_profile(load_short_profile(profile_name, 4), tmp_path)
    tables = read_last_tables(tmp_path).values()
    assert summary["episodes"] == 3
    assert all(table.rows for table in tables)
    if "intersection" in profile_name:
        assert list(summary["groups"]) == ["efficiency0.6_safety0.4", "efficiency0.4_safety0.6"]
        assert (tmp_path / "evaluation/vehicles.csv").exists()
    if profile_name == "tabular/intersection/mixed":
        assert [table.agents for table in tables] == [["north", "east"], ["south"], ["west"]]


def test_iql_avoids_most_collisions_of_vanilla_on_the_same_traffic(tmp_path):
    overrides = {"evaluation.episodes": 10, "training.validations": 5}
    vanilla_profile = load_profile("tabular/intersection/vanilla", overrides)
    iql_profile = load_short_profile("tabular/intersection/iql", 50, overrides)
    vanilla = run_profile(vanilla_profile, tmp_path / "vanilla")["overall"]
    iql = run_profile(iql_profile, tmp_path / "iql")["overall"]
    assert vanilla["vehicles"] == iql["vehicles"]
    assert vanilla["collision_rate"] >= 0.15
    assert iql["success_rate"] >= 0.97


def test_killed_run_resumes_to_the_results_of_an_uninterrupted_run(tmp_path):
    arguments = ["--profile", "tabular/pursuit/mixed", "--set", "MARL.mixed.episodes=3000"]
    reference_run = tmp_path / "reference"
    killed_run = tmp_path / "killed"
    assert run_cli(*arguments, "--out", reference_run) == 0
    with subprocess.Popen(build_command("run.py", *arguments, "--out", killed_run)) as process:
        while not (killed_run / "checkpoints/best/state.json").exists():
            assert process.poll() is None
        process.kill()
    assert not (killed_run / "evaluation").exists()

    assert run_cli("--resume", "--out", killed_run) == 0
    for file_name in ("metrics/episodes.jsonl", "evaluation/summary.json"):
        assert (killed_run / file_name).read_text() == (reference_run / file_name).read_text()


def test_run_checkpoints_at_the_memory_limit_and_resumes_with_a_higher_one(tmp_path, capsys):
    exit_status = run_cli(
        "--profile=tabular/pursuit/cql",
        "--set=MARL.cql.episodes=200",
        "--set=pursuit.sight=6",
        "--set=training.table_limit_mb=6",
        f"--out={tmp_path}",
    )
    assert exit_status == 1
    assert "--set training.table_limit_mb=12" in capsys.readouterr().err
    row_bytes = 625 * 8 + 400
    assert len(read_last_tables(tmp_path)["all"].rows) == 6e6 // row_bytes + 1

    assert run_cli("--resume", "--out", tmp_path, "--set=training.table_limit_mb=100") == 0
    episodes = load_json_lines(tmp_path / "metrics/episodes.jsonl")
    assert [episode["episode"] for episode in episodes] == list(range(200))


def test_stored_tables_load_only_into_tables_with_the_same_agents(tmp_path):
    run_profile(load_short_profile("tabular/pursuit/mixed", 600), tmp_path)
    summary = evaluate_run(tmp_path, {"pursuit.random_teams": ["prey"]})
    assert summary["changed_settings"] == ["pursuit.random_teams was [] and is now ['prey']"]
    with pytest.raises(InputError, match="has no table for predator_0; its tables are"):
        evaluate_run(tmp_path, {"MARL.algorithm": "iql"})

    profile = load_short_profile("tabular/pursuit/mixed", 1, {"training.init_from": str(tmp_path)})
    run_profile(profile, tmp_path / "continued")
    original_states = read_last_tables(tmp_path)["predators"].rows.keys()
    continued_states = read_last_tables(tmp_path / "continued")["predators"].rows.keys()
    assert continued_states >= original_states


def test_exported_csv_matches_the_stored_table(tmp_path):
    team_name = "efficiency0.6_safety0.4"
    run_profile(load_short_profile("tabular/intersection/mixed", 6), tmp_path)
    assert cli.main(["export-tables", str(tmp_path), "--checkpoint=last"]) == 0
    with (tmp_path / f"tables/last/{team_name}.csv").open() as file:
        csv_rows = list(csv.DictReader(file))
    table = read_last_tables(tmp_path)[team_name]

    key_columns = ["north.situation", "east.situation", "north.action", "east.action"]
    assert list(csv_rows[0])[:4] == key_columns
    key = ["threatened", "idle", "yield", "go"]  # The state (2, 0) and the joint action 2.
    (csv_row,) = (row for row in csv_rows if [row[column] for column in key_columns] == key)
    assert float(csv_row["q"]) == pytest.approx(table.rows[2, 0][2])
    assert sum(row["greedy"] == "1" for row in csv_rows) == len(table.rows)
