"""The preference front: its grid, its indicators, and its files for a policy with known effects."""

import csv
import json

import numpy as np
import pytest

from opencda_marl import cli
from opencda_marl.config.loader import load_profile
from opencda_marl.evaluation.front import (
    build_preference_grid,
    compute_front_indicators,
    compute_reference_point,
)
from tests.support import FLAGSHIP, SHORT_RUN_OVERRIDES, load_flagship, run_script

# The target speed depends only on the efficiency weight: 13 m/s at 0.6, and 9 m/s at 0.4.
CONSTANT_SPEED_PLUGIN = """\
from dataclasses import replace
from opencda_marl.api.learners import LEARNERS
from opencda_marl.learners.ppo import Ppo, PpoPolicy

class ConstantSpeedPolicy(PpoPolicy):
    def decide(self, views, explore):
        target_mps = (1 + 20 * views.preferences[:, 0]).clamp(min=5)
        speed_mps = 5 * (views.state[:, 0] + 2)
        return 0.27 + (target_mps - speed_mps) / 1.5, None

class ConstantSpeedLearner(Ppo):
    policy_class = ConstantSpeedPolicy

entry = replace(LEARNERS["pcmappo"], implementation=ConstantSpeedLearner)
LEARNERS.register("constant_speed", entry)
"""


def read_csv_rows(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def test_preference_grid_is_uniform_above_minimum_weight():
    assert build_preference_grid(2, 11)[:, 0] == pytest.approx(np.linspace(0.1, 0.9, 11))
    grid = build_preference_grid(3, 3)
    assert sorted(set(grid.ravel())) == [0.1, 0.45, 0.8]
    assert len(np.unique(grid, axis=0)) == 6
    assert grid.sum(axis=1) == pytest.approx(1)


def test_indicators_match_computed_values():
    preferences = np.array([[0.2, 0.8], [0.5, 0.5], [0.8, 0.2]])
    returns = np.array([[1.0, -1], [0, -4], [3, -3]])
    indicators = compute_front_indicators(preferences, returns, reference_point=[-1, -5])
    assert indicators["hypervolume"] == 2 * 4 + 2 * 2
    assert indicators["expected_utility"] == pytest.approx((-0.6 + 0 + 1.8) / 3)
    assert indicators["realised_utility"] == pytest.approx((-0.6 - 2 + 1.8) / 3)


def test_default_reference_point_is_shared_by_methods_and_separates_fronts():
    # Efficiency: 0.9 x 300 for success, -16 x (14.8 + 10) s, and 0.08 x 192 m. Safety: 0.1 x -400.
    reference_point = compute_reference_point(load_flagship())
    assert reference_point == pytest.approx([270 - 16 * 24.8 + 0.08 * 192, -40], abs=2)
    other_profile = load_profile("marl/intersection/mappo", {"seed": 9})
    assert compute_reference_point(other_profile) == reference_point

    def compute_hypervolume(efficiency_return, safety_return):
        preferences = np.array([[0.5, 0.5]])
        returns = np.array([[efficiency_return, safety_return]])
        return compute_front_indicators(preferences, returns, reference_point)["hypervolume"]

    best = compute_hypervolume(73.0, 0.0)
    assert compute_hypervolume(73.0 - 16, 0.0) < 0.92 * best  # One more second of delay.
    assert compute_hypervolume(70.0, -4.0) < 0.9 * best  # A collision rate of 1 %.


def test_swap_and_front_measure_known_effect_of_preference(tmp_path):
    plugin = tmp_path / "constant_speed.py"
    plugin.write_text(CONSTANT_SPEED_PLUGIN)
    settings = SHORT_RUN_OVERRIDES | {
        "plugins": [str(plugin)],
        "MARL.algorithm": "constant_speed",
        "training.decisions": 1,
        "training.workers": 1,
        "scenario.demand_vph": 600,
        "evaluation.swap_preferences": True,
        "evaluation.episodes": 8,
    }
    overrides = [f"--set={key}={json.dumps(value)}" for key, value in settings.items()]
    run_directory = tmp_path / "run"
    process = run_script("run.py", "--profile", FLAGSHIP, "--out", run_directory, *overrides)
    assert process.returncode == 0, process.stderr

    output_directory = tmp_path / "front"
    arguments = run_directory, "--front", "--trust-plugins", "--out", output_directory
    process = run_script("evaluate.py", *arguments)
    assert process.returncode == 0, process.stderr
    assert "Hypervolume" in process.stdout
    summary = json.loads((output_directory / "summary.json").read_text())
    assert summary["changed_settings"] == []
    check_swap_results(output_directory, summary)
    check_front_files(output_directory)


def check_swap_results(directory, summary):
    original_rows = read_csv_rows(directory / "vehicles.csv")
    swapped_rows = read_csv_rows(directory / "swapped/vehicles.csv")
    for original, swapped in zip(original_rows, swapped_rows, strict=True):
        assert original["scheduled_s"] == swapped["scheduled_s"]
        assert original["weight_safety"] == swapped["weight_efficiency"]
    efficiency_group, safety_group = summary["on_every_arm"].values()
    assert efficiency_group["vehicles"] == safety_group["vehicles"] == len(original_rows)
    # About 190 m at 9 m/s instead of 13 m/s. The speed limits in turns reduce the difference.
    extra_delay_s = safety_group["extra_delay_s"]
    assert 4 < extra_delay_s["low"] < extra_delay_s["centre"] < extra_delay_s["high"] < 7


def check_front_files(directory):
    rows = read_csv_rows(directory / "front.csv")
    assert len(rows) == 11
    assert list(rows[0])[:6] == [
        "weight_0",
        "weight_1",
        "return_efficiency",
        "return_safety",
        "mean_delay_s",
        "near_miss_rate",
    ]
    delays_s = [float(row["mean_delay_s"]) for row in rows]
    assert delays_s == sorted(delays_s, reverse=True)
    assert delays_s[0] > 15
    assert delays_s[-1] < 1
    vehicle_count = len(read_csv_rows(directory / "vehicles.csv"))
    assert {row["vehicles"] for row in rows} == {str(vehicle_count)}
    front = json.loads((directory / "front.json").read_text())
    assert front["reference_point"] == compute_reference_point(load_flagship())


@pytest.mark.parametrize(
    ("profile", "override", "expected_message"),
    [
        ("baselines/intersection/vanilla", "seed=0", "a neural policy"),
        ("pcma/intersection/pcmasac_comfort", "evaluation.front_steps=100", "5,050 points"),
        ("pcma/intersection/pcmasac_front", "evaluation.reference_point=[0]", "needs 2 numbers"),
    ],
)
def test_invalid_front_settings_are_rejected(profile, override, expected_message, capsys):
    arguments = ["run", "--profile", profile, "--set=evaluation.front=true", "--set", override]
    assert cli.main(arguments) == 2
    assert expected_message in capsys.readouterr().err
