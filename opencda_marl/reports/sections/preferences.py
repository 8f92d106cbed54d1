"""The sections "Preference groups" and "Raw and effective preference"."""

import csv
from collections import defaultdict

import numpy as np

from opencda_marl.analysis.results import EvaluationResult, ResultsByMethod
from opencda_marl.evaluation.formats import TextTable, read_json_lines
from opencda_marl.evaluation.measures import (
    MEASURES,
    SummaryBlock,
    estimate_over_seeds,
    merge_blocks,
)
from opencda_marl.evaluation.statistics import Estimate
from opencda_marl.evaluation.table import build_row_formatters, format_extra_delay
from opencda_marl.reports import charts
from opencda_marl.reports.sections.base import (
    PLOTTED_MEASURES,
    Section,
    scale_estimate,
    select_learned_methods,
)
from opencda_marl.runs.stored_fields import EpisodeFields
from sim_bridge.arrays import Floats

BlocksByGroup = dict[str, SummaryBlock]

# The keys of a summary that hold a block for each group, and their labels in the report.
_GROUP_KEY_LABELS = {"groups": "as assigned", "on_every_arm": "on every arm"}
_MAX_SHIFT_POINTS = 400


def build_group_section(methods: ResultsByMethod) -> Section | None:
    """Return the measures of each preference group. Baselines are shown only if nothing learns."""
    methods = _select_methods_with_groups(select_learned_methods(methods) or methods)
    # Indexed by measure, row label and group.
    estimates: defaultdict[str, dict[str, dict[str, Estimate]]] = defaultdict(dict)
    tables = []
    for method, results in methods.items():
        for key, key_label in _GROUP_KEY_LABELS.items():
            seed_groups = [result.summary[key] for result in results if key in result.summary]
            if not seed_groups:
                continue
            label = f"{method}, {key_label}" if len(methods) > 1 else key_label.capitalize()
            tables.append(_build_group_table(label, seed_groups[0]))
            episode_groups = []
            if len(results) == 1:
                episode_groups = _read_episode_groups(results[0], key == "on_every_arm")
            for measure in PLOTTED_MEASURES:
                if group_estimates := _estimate_groups(measure, seed_groups, episode_groups):
                    estimates[measure][label] = group_estimates
    if not estimates:
        return None

    figures = {
        f"groups-{measure}": charts.plot_estimates(rows, MEASURES[measure].heading)
        for measure, rows in estimates.items()
    }
    description = (
        "A group is the vehicles with one preference, or for sampled preferences those with the "
        "same highest-weighted objective. Bars are 95 % confidence intervals over seeds, or over "
        "the episodes of a single seed."
    )
    if any("on_every_arm" in results[0].summary for results in methods.values()):
        description += (
            " As assigned, the groups also enter from different arms. “On every arm” adds the same "
            "traffic with the preferences swapped, so that only the preference differs."
        )
    # A table shows one seed without intervals, so it is omitted if there are several results.
    result_count = sum(len(results) for results in methods.values())
    return Section("Preference groups", description, figures, tables if result_count == 1 else ())


def _select_methods_with_groups(methods: ResultsByMethod) -> ResultsByMethod:
    return {name: results for name, results in methods.items() if "groups" in results[0].summary}


def _read_episode_groups(
    result: EvaluationResult, include_swapped: bool
) -> list[list[BlocksByGroup]]:
    """Return the `groups` of each episode, once for each assignment of preferences to arms."""
    directories = [result.directory]
    if include_swapped:
        directories.append(result.directory / "swapped")
    groups_by_episode = defaultdict(list)
    for directory in directories:
        for line in read_json_lines(directory / "episodes.jsonl", EpisodeFields):
            groups_by_episode[line["episode"]].append(line.get("groups", {}))
    return list(groups_by_episode.values())


def _estimate_groups(
    measure: str, seed_groups: list[BlocksByGroup], episode_groups: list[list[BlocksByGroup]]
) -> dict[str, Estimate]:
    """Return the scaled estimate of each group. An episode and its swaps count as one sample."""
    estimates = {}
    for group in seed_groups[0]:
        seed_blocks = [blocks[group] for blocks in seed_groups]
        episode_blocks = [
            merge_blocks(measure, [blocks.get(group, {}) for blocks in assignments])
            for assignments in episode_groups
        ]
        if estimate := estimate_over_seeds(measure, seed_blocks, episode_blocks):
            estimates[group] = scale_estimate(measure, estimate)
    return estimates


def _build_group_table(title: str, blocks: BlocksByGroup) -> TextTable:
    formatters = build_row_formatters(blocks)
    if "extra_delay_s" in next(iter(blocks.values())):
        formatters["Delay minus the first group's (s)"] = format_extra_delay
    header = ["", *(group.replace("_", " ") for group in blocks)]
    rows = [[label, *map(formatter, blocks.values())] for label, formatter in formatters.items()]
    return TextTable(title, header, rows)


def build_shift_section(methods: ResultsByMethod) -> Section | None:
    """Compare raw and effective preferences, in the first seed of each method with a shift head."""
    methods = _select_methods_with_groups(select_learned_methods(methods))
    if not methods:
        return None
    title = "Raw and effective preference"
    first_results = {
        method: results[0]
        for method, results in methods.items()
        if any("effective_preference" in block for block in results[0].summary["groups"].values())
    }
    if not first_results:
        return Section(title, "No policy in this report has a shift head, so they are equal.", {})

    # Indexed by objective and method.
    weights: defaultdict[str, dict[str, Floats]] = defaultdict(dict)
    rows = []
    for method, result in first_results.items():
        objectives = list(result.summary["overall"]["objective_returns"])
        if len(objectives) == 2:  # The weights sum to 1, so a second chart would be redundant.
            objectives = objectives[:1]
        for objective in objectives:
            weights[objective][method] = _read_weight_pairs(result, objective)
        for group, block in result.summary["groups"].items():
            preferences = (block["preference"], block["effective_preference"])
            rows.append([method, group, *map(_format_preference, preferences)])
    figures = {
        f"shift-{objective}": charts.plot_preference_shifts(weights_by_method, objective)
        for objective, weights_by_method in weights.items()
    }
    description = (
        "Each point is one vehicle's mean over its trip, from the first seed of each method that "
        "has a shift head."
    )
    table = TextTable("", ["Method", "Group", "Raw", "Effective"], rows)
    return Section(title, description, figures, [table])


def _read_weight_pairs(result: EvaluationResult, objective: str) -> Floats:
    """Return (vehicles, 2) raw and effective weights of `objective`, from `vehicles.csv`."""
    raw_column = f"weight_{objective}"
    effective_column = f"effective_weight_{objective}"
    with (result.directory / "vehicles.csv").open(encoding="utf-8", newline="") as file:
        pairs = [
            (row[raw_column], row[effective_column])
            for row in csv.DictReader(file)
            if row[effective_column]
        ]
    return np.array(pairs[:_MAX_SHIFT_POINTS], dtype=float).reshape(-1, 2)


def _format_preference(preference: list[float] | None) -> str:
    return " ".join(f"{weight:.3f}" for weight in preference or ())
