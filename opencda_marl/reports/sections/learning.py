"""The "Learning" section, which plots each measure against the number of training decisions."""

from pathlib import Path
from typing import Any

import numpy as np

from opencda_marl.analysis.comparison import select_scope_measures
from opencda_marl.analysis.results import ResultsByMethod
from opencda_marl.evaluation.formats import read_json_lines
from opencda_marl.evaluation.measures import MEASURES, estimate_over_episodes, estimate_over_seeds
from opencda_marl.reports.charts import LearningCurve, plot_learning_curves
from opencda_marl.reports.sections.base import (
    PLOTTED_MEASURES,
    Section,
    estimate_methods,
    scale_estimate,
    select_baselines,
    select_learned_methods,
)
from opencda_marl.runs.directory import RunDirectory
from opencda_marl.runs.stored_fields import MetricsFields

MetricsLog = list[dict[str, Any]]  # The lines of a file in a run's `metrics/` directory.

_LEARNING_MEASURES = (*PLOTTED_MEASURES, "intervention_rate")
_MAX_TRAINING_POINTS = 25
_MIN_EPISODES_PER_POINT = 10


def build_learning_section(methods: ResultsByMethod) -> Section | None:
    """Return the validation curves, and also the training curve if there is a single run."""
    runs_by_method = _find_runs(methods)
    validation_logs = {
        method: [read_json_lines(run.validation_file, MetricsFields) for run in runs]
        for method, runs in runs_by_method.items()
    }
    all_runs = [run for runs in runs_by_method.values() for run in runs]
    training_log = []
    if len(all_runs) == 1:
        training_log = read_json_lines(all_runs[0].episodes_file, MetricsFields)
    baseline_estimates = estimate_methods(select_baselines(methods))

    figures = {}
    for measure in select_scope_measures(_LEARNING_MEASURES, select_learned_methods(methods)):
        curves = {
            method: _build_validation_curve(measure, logs)
            for method, logs in validation_logs.items()
        }
        curves["Training episodes, with exploration"] = _build_training_curve(measure, training_log)
        curves = {label: curve for label, curve in curves.items() if curve.estimates}
        if curves:
            baselines = {
                method: estimate.centre for method, estimate in baseline_estimates[measure].items()
            }
            heading = MEASURES[measure].heading
            figures[f"learning-{measure}"] = plot_learning_curves(curves, baselines, heading)
    if not figures:
        return None
    description = (
        "Results on validation traffic during training. Bands are 95 % confidence intervals over "
        "seeds, or over consecutive episodes for the training curve. A horizontal line is a "
        "baseline's evaluation result."
    )
    return Section("Learning", description, figures)


def _find_runs(methods: ResultsByMethod) -> dict[str, list[RunDirectory]]:
    """Return each learned method's runs, omitting a method whose runs are all listed already.

    Several evaluations of one run can be separate methods, but they share one learning curve.
    """
    runs_by_method = {}
    listed_paths: set[Path] = set()
    for method, results in select_learned_methods(methods).items():
        paths = [result.run_directory for result in results if result.run_directory]
        if not listed_paths.issuperset(paths):
            runs_by_method[method] = [RunDirectory(path) for path in paths]
            listed_paths.update(paths)
    return runs_by_method


def _build_validation_curve(measure: str, logs: list[MetricsLog]) -> LearningCurve:
    """Average the n-th validation over the seeds' `logs`, up to the length of the shortest log."""
    decisions = []
    estimates = []
    for lines in zip(*logs, strict=False):
        if estimate := estimate_over_seeds(measure, [line["overall"] for line in lines]):
            decisions.append(float(np.mean([line["decisions"] for line in lines])))
            estimates.append(scale_estimate(measure, estimate))
    return LearningCurve(decisions, estimates)


def _build_training_curve(measure: str, log: MetricsLog) -> LearningCurve:
    """Split the episodes of `log` into consecutive bins, and return one point for each bin."""
    point_count = min(_MAX_TRAINING_POINTS, len(log) // _MIN_EPISODES_PER_POINT)
    if not point_count:
        return LearningCurve([], [])
    decisions = []
    estimates = []
    for indices in np.array_split(np.arange(len(log)), point_count):
        lines = [log[index] for index in indices]
        blocks = [line["overall"] | {"episodes": 1} for line in lines]
        if estimate := estimate_over_episodes(measure, blocks):
            decisions.append(float(np.mean([line["decisions"] for line in lines])))
            estimates.append(scale_estimate(measure, estimate))
    return LearningCurve(decisions, estimates)
