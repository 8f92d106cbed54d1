"""Runs every shipped profile and example with a small budget, and tests the wheel."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from opencda_marl.config.catalogue import PRETRAINED_DIRECTORY, list_shipped_files
from opencda_marl.config.loader import load_profile
from opencda_marl.jobs.evaluate import evaluate_run
from opencda_marl.jobs.train import run_profile
from tests.stored_runs import load_json, read_csv_rows
from tests.support import FLAGSHIP, ROOT, SHORT_RUN_OVERRIDES, load_json_lines, run_script

DECISION_BUDGET = 3000
MINIMAL_RUN_OVERRIDES = SHORT_RUN_OVERRIDES | {
    "training.decisions": DECISION_BUDGET,
    "training.workers": 1,
    "training.validations": 1,
}
PROFILE_NAMES = list_shipped_files("profile")
# The tests in `tabular/` run the other profiles.
NON_TABULAR_PROFILE_NAMES = [
    name for name in PROFILE_NAMES if not load_profile(name).MARL.learner_entry.tabular
]
PACKAGE_PLUGIN_TEMPLATE = """
from opencda_marl.api.drivers import DRIVERS

DRIVERS.register("custom", {implementation})
"""


@pytest.mark.parametrize("name", NON_TABULAR_PROFILE_NAMES)
def test_shipped_profile_trains_and_evaluates(name, tmp_path):
    profile = load_profile(name, MINIMAL_RUN_OVERRIDES | {"evaluation.front_steps": 2})
    summary = run_profile(profile, tmp_path)
    assert summary["episodes"] == (3 if profile.scenario.replay is None else 1)
    assert summary["traffic_seen_in_training"] == (name == "pcma/intersection/masac")
    rate_keys = ("success_rate", "collision_rate", "timeout_rate")
    assert sum(summary["overall"][key] for key in rate_keys) == pytest.approx(1)
    decision_count = load_json(tmp_path / "run.json")["decisions"]
    if profile.agents.has_learning_vehicles:
        assert decision_count >= DECISION_BUDGET
    else:
        assert decision_count == 0


def test_comparison_profiles_share_flagship_traffic_and_budget():
    def get_shared_settings(name):
        profile = load_profile(name)
        scenario = profile.scenario.model_dump(exclude={"control", "signal"})
        return scenario, profile.training, profile.evaluation, profile.MARL.preference

    names = [name for name in PROFILE_NAMES if name.startswith(("marl/", "baselines/"))]
    names.remove("marl/intersection/mappo_decentralised")  # A harder task, with a larger budget.
    assert len(names) == 16
    assert all(get_shared_settings(name) == get_shared_settings(FLAGSHIP) for name in names)


def test_baseline_evaluation_is_repeatable_and_shares_traffic_with_learner(tmp_path):
    def read_vehicle_rows(directory_name):
        return read_csv_rows(tmp_path / directory_name / "vehicles.csv")

    def select_schedule(rows):
        return [(row["entry"], row["exit"], row["scheduled_s"]) for row in rows]

    baseline = load_profile("baselines/intersection/reservation", MINIMAL_RUN_OVERRIDES)
    learner = load_profile("momarl/intersection/learn_path_pcmappo", MINIMAL_RUN_OVERRIDES)
    run_profile(baseline, tmp_path / "baseline")
    evaluate_run(tmp_path / "baseline", {"training.workers": 1}, tmp_path / "repeated")
    run_profile(learner, tmp_path / "learner")
    baseline_rows = read_vehicle_rows("baseline/evaluation")
    learner_rows = read_vehicle_rows("learner/evaluation")
    assert read_vehicle_rows("repeated") == baseline_rows
    assert select_schedule(learner_rows) == select_schedule(baseline_rows)


def test_example_plugin_runs_in_workers_and_resume_rejects_edited_plugin(tmp_path):
    examples_directory = shutil.copytree(ROOT / "examples", tmp_path / "examples")
    plugin_file = examples_directory / "comfort_plugin.py"
    run_directory = tmp_path / "run"
    arguments = ["--profile", examples_directory / "comfort.yaml", "--out", run_directory]
    result = run_script("run.py", *arguments, settings=SHORT_RUN_OVERRIDES)
    assert result.returncode == 0, result.stderr
    episode = load_json_lines(run_directory / "metrics/episodes.jsonl")[0]
    assert episode["overall"]["component_returns"]["harsh_braking"] < 0
    assert list(episode["overall"]["objective_returns"]) == ["efficiency", "safety", "comfort"]
    assert list(episode["controllers"]) == ["learning", "sunday"]

    moved_file = shutil.copy(plugin_file, tmp_path)
    result = run_script("evaluate.py", run_directory, settings={"plugins": moved_file})
    assert result.returncode == 0

    plugin_file.write_text(plugin_file.read_text() + "# An edit.\n")
    result = run_script("run.py", "--resume", "--out", run_directory, "--trust-plugins")
    assert result.returncode == 2
    assert "changed since it began: plugins.comfort_plugin.py" in result.stderr


@pytest.mark.parametrize(
    ("implementation", "expected_status", "expected_message"),
    [
        ("DRIVERS['absent']", 2, "my_lab failed: KeyError"),
        ("'my_lab:Absent'", 2, "cannot load 'my_lab:Absent'"),
        ("DRIVERS['vanilla']", 0, ""),
    ],
)
def test_package_plugin_runs_or_reports_its_error(
    implementation, expected_status, expected_message, tmp_path
):
    (tmp_path / "my_lab").mkdir()
    code = PACKAGE_PLUGIN_TEMPLATE.format(implementation=implementation)
    (tmp_path / "my_lab/__init__.py").write_text(code)
    overrides = MINIMAL_RUN_OVERRIDES | {"plugins": "[my_lab]", "agents.population": "{custom: 1}"}
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(tmp_path), str(ROOT)])}
    arguments = ["--profile", FLAGSHIP, "--out", tmp_path / "run"]
    result = run_script("run.py", *arguments, settings=overrides, env=environment)
    assert result.returncode == expected_status
    assert expected_message in result.stderr
    assert (tmp_path / "run").exists() == (expected_status == 0)


def test_stable_baselines_example_runs():
    command = [sys.executable, ROOT / "examples/train_sb3.py", "--steps=6000", "--episodes=1"]
    assert "unseen vehicles" in subprocess.check_output(command, text=True, timeout=200)


def test_wheel_runs_outside_checkout(tmp_path):
    build_arguments = ["hatchling", "build", "--target=wheel", f"--directory={tmp_path}"]
    subprocess.run(
        [sys.executable, "-m", *build_arguments], cwd=ROOT, check=True, capture_output=True
    )
    site_directory = tmp_path / "site"
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(site_directory)
    code = "import sys; from opencda_marl.cli import main; sys.exit(main())"
    options = ["--profile=pcma/intersection/vanilla", "--out=run", "--set=training.workers=1"]
    command = [sys.executable, "-c", code, "run", *options]
    environment = os.environ | {"PYTHONPATH": str(site_directory)}
    subprocess.run(command, cwd=tmp_path, env=environment, check=True)
    pretrained_directory = site_directory / "opencda_marl/shipped/pretrained"
    assert (pretrained_directory / "checkpoints/best/state.json").is_file()
    assert load_profile(tmp_path / "run/profile.yaml").scenario.replay.startswith(str(tmp_path))


def test_pretrained_policy_succeeds_and_its_directory_is_unchanged(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    paths_before = sorted(PRETRAINED_DIRECTORY.rglob("*"))
    overrides = {"evaluation.episodes": 6, "training.workers": 1, "evaluation.report": False}
    summary = evaluate_run(Path("pretrained"), overrides)
    assert summary["overall"]["success_rate"] > 0.99
    assert summary["overall"]["mean_delay_s"] < 1.5
    assert summary["trained_with"]["evaluation.episodes"] is None
    assert (tmp_path / "runs/pretrained/summary.json").is_file()
    assert sorted(PRETRAINED_DIRECTORY.rglob("*")) == paths_before


def test_update_benchmark_imports_no_simulator():
    # An entry of None in `sys.modules` makes the import of that module raise ImportError.
    code = (
        "import runpy, sys; sys.modules |= dict.fromkeys(['libsumo', 'sumolib', 'numba', 'yaml']);"
        "sys.argv[1:] = ['pcmappo']; runpy.run_path('benchmarks/update.py', run_name='__main__')"
    )
    assert "`pcmappo`" in subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True)
