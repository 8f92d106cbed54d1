"""The command that measures delay against demand, and its figure."""

import importlib
import sys

import numpy as np
import pytest

from opencda_marl.config.loader import load_profile, parse_assignments
from opencda_marl.jobs.train import run_profile
from sim_bridge.errors import InputError
from tests.stored_runs import load_json
from tests.support import ROOT


@pytest.fixture
def import_benchmark(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    return importlib.import_module


def make_row(demand_vph, delay_s, timeout_rate=0.0, collision_rate=0.0):
    rates = {"timeout_rate": timeout_rate, "collision_rate": collision_rate}
    return {"demand_vph": demand_vph, "vehicles": 5000, "mean_delay_s": delay_s} | rates


def test_row_equals_the_evaluation_of_a_run(import_benchmark, tmp_path):
    baselines = import_benchmark("baselines")
    case = baselines.build_case("priority", 3600, 150)
    case = case._replace(setting=f"{case.setting}; scenario.time.arrivals_s=10")
    overrides = {"seed": 3, "training.workers": 1, "evaluation.report": False}
    run_profile(
        load_profile(case.profile, overrides | parse_assignments(case.assignments)), tmp_path
    )
    summary = load_json(tmp_path / "evaluation/summary.json")
    assert summary["episodes"] > 12  # There are several batches.
    assert baselines.evaluate_baseline(case) == {"demand_vph": 3600} | summary["overall"]


def test_command_measures_only_missing_rows(import_benchmark, monkeypatch, tmp_path, capsys):
    baselines, cases = import_benchmark("baselines"), import_benchmark("cases")
    monkeypatch.setattr(cases, "ROOT", tmp_path)
    monkeypatch.setattr("opencda_marl.runs.provenance.get_git_commit", lambda: "abc")
    for demands in (["900"], ["900", "1800"]):
        arguments = ["--profiles", "vanilla", "--vehicles", "1", "--demands", *demands]
        monkeypatch.setattr(sys, "argv", ["baselines.py", *arguments])
        baselines.main()
    directory = tmp_path / "runs/benchmarks/abc"
    rows = cases.read_rows(directory / "baselines.jsonl")
    assert [row["demand_vph"] for row in rows] == [900, 1800]
    assert (directory / "baseline_delay.svg").is_file()
    output = capsys.readouterr().out
    assert "| Collision % | Timeout % |" in output
    assert output.count("| `vanilla` | 900 |") == 2


def test_figure_marks_each_delay_that_is_a_lower_bound(import_benchmark):
    rows = [make_row(3600, 40.0, timeout_rate=0.1), make_row(900, 0.2)]
    rows.append(make_row(1800, 0.5, collision_rate=0.002))
    build_figure = import_benchmark("baseline_figure").build_figure
    delay_axes, timeout_axes, collision_axes = build_figure({"first": rows}).axes
    curve, hollow_markers = delay_axes.lines
    assert curve.get_xydata().tolist() == [[900, 0.2], [1800, 0.5], [3600, 40]]
    assert hollow_markers.get_markerfacecolor() == "white"
    assert hollow_markers.get_xdata().tolist() == [1800, 3600]
    np.testing.assert_allclose(timeout_axes.lines[0].get_ydata(), [np.nan, np.nan, 10])
    np.testing.assert_allclose(collision_axes.lines[0].get_ydata(), [np.nan, 0.2, np.nan])
    with pytest.raises(InputError, match="first has several rows for one demand"):
        build_figure({"first": rows + rows})
