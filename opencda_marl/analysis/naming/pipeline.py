"""Converts stored evaluations to named results, and selects each method's reference methods."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from opencda_marl.analysis.evaluations import StoredEvaluation
from opencda_marl.analysis.naming.entry import NamingEntry, group_by
from opencda_marl.analysis.naming.methods import assign_variants, resolve_repeated_seeds
from opencda_marl.analysis.naming.tasks import (
    drop_implied_settings,
    extract_condition,
    find_task_changes,
    list_conditions,
    map_canonical_task_names,
    select_condition_entries,
)
from opencda_marl.analysis.results import EvaluationResult
from opencda_marl.analysis.settings import FRONT_KEYS, FlatSettings
from opencda_marl.evaluation.formats import format_assignments


class NamedResult(NamedTuple):
    result: EvaluationResult
    evaluation: StoredEvaluation
    variant: FlatSettings  # The settings in the method's name.


def build_named_results(evaluations: Sequence[StoredEvaluation]) -> list[NamedResult]:
    """Return the results of `evaluations`, ordered by task, condition, method and seed.

    The order of `evaluations` matters: earlier methods become the references of later ones.
    """
    task_names = map_canonical_task_names(evaluations)
    entries = [
        _create_entry(evaluation, task_names[evaluation.summary["task"]])
        for evaluation in evaluations
    ]
    for profile_entries in group_by(entries, lambda entry: entry.profile_name):
        assign_variants(profile_entries)
    entries = [
        entry
        for method_entries in group_by(entries, lambda entry: entry.method_key)
        for entry in resolve_repeated_seeds(method_entries)
    ]
    changes_by_task = find_task_changes(entries)
    named_results: list[NamedResult] = []
    for task_entries in group_by(entries, lambda entry: entry.task):
        task_changes = changes_by_task[task_entries[0].task]
        for condition in list_conditions(task_entries):
            scope_entries = select_condition_entries(task_entries, condition)
            label_settings = task_changes | drop_implied_settings(condition, task_entries)
            condition_label = " ".join(format_assignments(label_settings))
            named_results += _iter_scope_results(scope_entries, condition_label)
    return named_results


def _create_entry(evaluation: StoredEvaluation, task: str) -> NamingEntry:
    profile_name = evaluation.summary["profile"]
    settings = {
        key: value for key, value in evaluation.method_settings.items() if key not in FRONT_KEYS
    }
    training_seed = settings.pop("seed")
    if "seed" in evaluation.changed_keys and "checkpoint" in settings:
        # Only the traffic depends on this seed, so it must not be pooled with independent runs.
        profile_name += f" (one policy, of seed {training_seed})"
    return NamingEntry(evaluation, profile_name, task, extract_condition(evaluation), settings)


def _iter_scope_results(entries: list[NamingEntry], condition_label: str) -> Iterator[NamedResult]:
    """Yield the results of `entries`, which share one task and one condition."""
    methods = group_by(entries, lambda entry: entry.method_key)
    for index, method_entries in enumerate(methods):
        method_name = method_entries[0].format_method_name()
        references = _select_references(method_entries, methods[:index])
        reference_names = tuple(reference.format_method_name() for reference in references)
        for entry in sorted(method_entries, key=lambda entry: entry.seed):
            evaluation = entry.evaluation
            result = EvaluationResult(
                method=method_name,
                summary=evaluation.summary | {"task": entry.task},
                directory=evaluation.directory,
                run_directory=None if evaluation.changed_keys else evaluation.run_directory,
                condition=condition_label,
                references=reference_names,
            )
            yield NamedResult(result, evaluation, entry.variant)


def _select_references(
    method_entries: list[NamingEntry], earlier_methods: list[list[NamingEntry]]
) -> list[NamingEntry]:
    """Return one entry of each method that is subtracted from the method of `method_entries`.

    Among the earlier methods that share a seed with it, those are the first other profile at the
    same variant values, and the first variant of its own profile.
    """
    method = method_entries[0]
    seeds = {entry.seed for entry in method_entries}
    candidates = [
        entries[0] for entries in earlier_methods if any(entry.seed in seeds for entry in entries)
    ]
    same_profile = [other for other in candidates if other.profile_name == method.profile_name]
    other_profiles = [
        other
        for other in candidates
        if other.profile_name != method.profile_name
        and all(other.variant.get(key, value) == value for key, value in method.variant.items())
    ]
    first_other_profile = [
        other for other in other_profiles if other.profile_name == other_profiles[0].profile_name
    ]
    return [*first_other_profile, *same_profile[:1]]
