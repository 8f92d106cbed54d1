"""How stored evaluations are assigned to methods and conditions, and which are paired."""

import shutil

import pytest

from opencda_marl.analysis.comparison import compare_methods
from opencda_marl.analysis.sources import read_results
from opencda_marl.config.yaml_files import dump_yaml, read_mapping
from opencda_marl.sweeps.results import write_results
from tests.limit_components import register_limit_components
from tests.opencda_marl.sweeps.support import read_result_rows

LIMIT_FILTER = {"agents.action_filter": "limit"}
LIMIT_KEY = "agents.action_filter_settings.limit.speed_mps"
MIXED_TRAFFIC = {"agents.population": {"learning": 0.5, "sumo": 0.5}}
MIXED_TRAFFIC_LABEL = 'agents.population={"learning": 0.5, "sumo": 0.5}'


def compute_success_differences(*directories):
    """Return the paired differences of the success rate, by (condition, method, reference)."""
    return {
        (item.condition, item.method, item.reference): pytest.approx(item.estimate.centre)
        for item in compare_methods(read_results(directories))
        if item.reference and item.measure == "success_rate"
    }


def test_differences_are_paired_within_one_condition(sweep_writer):
    directories = []
    for name, success_rate, mixed_success_rate in (("a", 0.99, 0.571), ("b", 0.97, 0.586)):
        cell = sweep_writer.add_cell(name, 0, success_rate)
        directories += [cell, sweep_writer.add_evaluation(cell, MIXED_TRAFFIC, mixed_success_rate)]
    expected = {("", "b", "a"): -0.02, (MIXED_TRAFFIC_LABEL, "b", "a"): 0.015}
    assert compute_success_differences(sweep_writer.directory) == expected
    assert compute_success_differences(*directories) == expected
    write_results(sweep_writer.directory)
    rows = read_result_rows(sweep_writer.directory)
    assert [(row["method"], row["condition"], row["success_rate"]) for row in rows] == [
        ("a", "", "0.99"),
        ("a", MIXED_TRAFFIC_LABEL, "0.571"),
        ("b", "", "0.97"),
        ("b", MIXED_TRAFFIC_LABEL, "0.586"),
    ]


def test_condition_includes_profile_that_already_has_its_values(sweep_writer):
    sweep_writer.add_evaluation(sweep_writer.add_cell("a", 0, 0.9), MIXED_TRAFFIC, 0.5)
    sweep_writer.add_cell("b", 0, 0.8, MIXED_TRAFFIC)
    assert compute_success_differences(sweep_writer.directory)[MIXED_TRAFFIC_LABEL, "b", "a"] == 0.3


def test_references_are_first_variant_and_first_profile_at_same_values(sweep_writer):
    for name, count, rate in (("a", 3, 0.1), ("a", 5, 0.2), ("b", 3, 0.4), ("b", 5, 0.8)):
        sweep_writer.add_cell(name, 0, rate, varied={"MARL.neighbours": count})
    a3, a5, b3, b5 = (f"{name} MARL.neighbours={count}" for name in "ab" for count in (3, 5))
    assert compute_success_differences(sweep_writer.directory) == {
        ("", a5, a3): 0.1,
        ("", b3, a3): 0.3,
        ("", b5, a5): 0.6,
        ("", b5, b3): 0.4,
    }


@pytest.mark.parametrize(
    ("settings", "first_suffix", "second_suffix"),
    [
        ({"MARL.mappo.gamma": 0.9}, " MARL.mappo.gamma=0.97", " MARL.mappo.gamma=0.9"),
        ({"evaluation.episodes": 3}, " evaluation.episodes=2", " evaluation.episodes=3"),
        ({"training.workers": 2}, " training.workers=1", " training.workers=2"),
        ({"MARL.reward_weights.collision": -9}, "", " MARL.reward_weights.collision=-9"),
        ({"MARL.algorithm": "masac"}, " MARL.algorithm=mappo", " MARL.algorithm=masac"),
        ({"scenario.roads.lanes": 2}, " scenario.roads.lanes=3", " scenario.roads.lanes=2"),
        ({"description": "x", "evaluation.report": True, "carla.step_s": 0.1}, "", ""),
    ],
)
def test_seeds_are_pooled_only_under_equal_settings(
    sweep_writer, settings, first_suffix, second_suffix
):
    sweep_writer.add_cell("a", 0, 0.9)
    sweep_writer.add_cell("a", 1, 0.8, settings)
    assert sweep_writer.list_methods_and_seeds() == [
        (f"a{first_suffix}", 0),
        (f"a{second_suffix}", 1),
    ]


def test_varied_and_overridden_equal_values_are_one_method(sweep_writer):
    sweep_writer.add_cell("a", 0, 0.9, varied={"MARL.neighbours": 5})
    sweep_writer.add_cell("a", 1, 0.8, {"MARL.neighbours": 5})
    assert sweep_writer.list_methods_and_seeds() == [
        ("a MARL.neighbours=5", seed) for seed in (0, 1)
    ]


def test_runs_outside_sweep_are_pooled_across_worker_counts_unless_seed_repeats(sweep_writer):
    runs = [
        sweep_writer.add_cell("a", seed, 0.9, {"training.workers": seed + 1}) for seed in (0, 1)
    ]
    assert [result.method for result in read_results(runs)] == ["a", "a"]
    runs.append(sweep_writer.add_cell("a", 0, 0.8, {"training.workers": 2}))
    assert {result.method for result in read_results(runs)} == {
        "a training.workers=1",
        "a training.workers=2",
    }


def test_run_directory_contributes_all_of_its_evaluations(sweep_writer):
    runs = [
        sweep_writer.add_cell("a", seed, 0.9, {"training.workers": seed + 1}) for seed in (0, 1)
    ]
    for _ in range(2):
        sweep_writer.add_evaluation(runs[0], MIXED_TRAFFIC, 0.5)
    sweep_writer.add_evaluation(runs[0], {"evaluation.episodes": 3}, 0.8)
    repeated_evaluation = sweep_writer.add_evaluation(runs[0], {}, 0.9)
    expected = [
        ("a evaluation.episodes=2", "", 0),
        ("a evaluation.episodes=2", "", 1),
        ("a evaluation.episodes=3", "", 0),
        ("a evaluation.episodes=2", MIXED_TRAFFIC_LABEL, 0),
    ]
    for directories in (runs, [*runs, repeated_evaluation]):
        results = read_results(directories)
        assert [(result.method, result.condition, result.seed) for result in results] == expected


def test_evaluation_of_unfinished_run_is_separate_method(sweep_writer):
    runs = [sweep_writer.add_cell("a", seed, 0.9) for seed in (0, 1)]
    shutil.rmtree(runs[1] / "evaluation")
    directory = sweep_writer.add_evaluation(runs[1], {}, 0.2, checkpoint_decisions=3000)
    for second_directory in (runs[1], directory):
        methods = [result.method for result in read_results([runs[0], second_directory])]
        assert methods == ["a", "a checkpoint_decisions=3000"]


def test_repeated_seed_is_deduplicated_only_if_results_are_equal(sweep_writer):
    cell = sweep_writer.add_cell("a", 0, 0.9)
    sweep_writer.add_cell("a", 0, 0.9)
    assert sweep_writer.list_methods_and_seeds() == [("a", 0)]
    sweep_writer.add_evaluation(cell, {}, 0.7, code_version="c0de", training_code_versions=["c0de"])
    sweep_writer.add_cell("a", 0, 0.6)
    assert [method for method, _ in sweep_writer.list_methods_and_seeds()] == [
        "a code_version=696e666122a3",
        "a code_version=c0de",
        "a code_version=696e666122a3 repetition=2",
    ]


def test_evaluation_of_unfinished_cell_is_separate_method(sweep_writer):
    sweep_writer.add_cell("a", 0, 0.9)
    unfinished_cell = sweep_writer.add_cell("a", 1, 0.9)
    shutil.rmtree(unfinished_cell / "evaluation")
    sweep_writer.add_evaluation(unfinished_cell, {}, 0.2, checkpoint_decisions=3000)
    assert sweep_writer.list_methods_and_seeds() == [("a", 0), ("a checkpoint_decisions=3000", 1)]


def test_setting_added_by_later_release_keeps_task_and_method(sweep_writer):
    old_cell = sweep_writer.add_cell("a", 0, 0.9, task="intersection on sumo (01d01d)")
    profile_file = old_cell / "evaluation/profile.yaml"
    profile_data = read_mapping(profile_file)
    del profile_data["scenario"]["time"]["usual_trip_s"]
    del profile_data["MARL"]["neighbours"]
    profile_file.write_text(dump_yaml(profile_data))
    sweep_writer.add_cell("a", 1, 0.8)
    results = read_results([sweep_writer.directory])
    assert len({(result.task, result.method) for result in results}) == 1


def test_condition_shows_changed_task_setting_that_task_name_omits(sweep_writer):
    cell = sweep_writer.add_cell("a", 0, 0.9)
    sweep_writer.add_evaluation(cell, {"scenario.roads.arm_length_m": 200}, 0.8)
    sweep_writer.add_evaluation(cell, {"scenario.demand_vph": 900}, 0.7)
    conditions = [result.condition for result in read_results([sweep_writer.directory])]
    assert conditions == ["", "scenario.roads.arm_length_m=200", ""]


def list_condition_labels(sweep_writer):
    return list(dict.fromkeys(item.condition for item in read_results([sweep_writer.directory])))


def test_condition_names_only_the_differing_keys_of_a_block(sweep_writer, monkeypatch):
    register_limit_components(monkeypatch)
    cell = sweep_writer.add_cell("a", 0, 0.9)
    sweep_writer.add_evaluation(cell, LIMIT_FILTER, 0.8)
    assert list_condition_labels(sweep_writer) == ["", "agents.action_filter=limit"]
    sweep_writer.add_evaluation(cell, LIMIT_FILTER | {LIMIT_KEY: 5}, 0.7)
    expected = [f"agents.action_filter=limit {LIMIT_KEY}={speed}" for speed in (9, 5)]
    assert list_condition_labels(sweep_writer) == ["", *expected]


def test_runs_that_store_different_blocks_have_different_conditions(sweep_writer, monkeypatch):
    register_limit_components(monkeypatch)
    for seed, speed in enumerate((9, 5)):
        cell = sweep_writer.add_cell("a", seed, 0.9, {LIMIT_KEY: speed})
        sweep_writer.add_evaluation(cell, LIMIT_FILTER, 0.8)
    expected = [f"agents.action_filter=limit {LIMIT_KEY}={speed}" for speed in (9, 5)]
    assert list_condition_labels(sweep_writer) == ["", *expected]
    assert {method for method, _ in sweep_writer.list_methods_and_seeds()} == {"a"}


def test_condition_omits_the_block_of_a_deselected_component(sweep_writer, monkeypatch):
    register_limit_components(monkeypatch)
    cell = sweep_writer.add_cell("a", 0, 0.9, LIMIT_FILTER | {LIMIT_KEY: 5})
    sweep_writer.add_evaluation(cell, {"agents.action_filter": "none"}, 0.8)
    assert list_condition_labels(sweep_writer) == ["", "agents.action_filter=none"]
