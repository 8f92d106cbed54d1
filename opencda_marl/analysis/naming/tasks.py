"""Determines the task and the condition of each evaluation."""

from collections.abc import Sequence

from opencda_marl.analysis.evaluations import StoredEvaluation
from opencda_marl.analysis.naming.entry import NamingEntry, group_by, has_distinct_values
from opencda_marl.analysis.settings import (
    FlatSettings,
    drop_inactive_settings,
    is_task_key,
    mask_paths,
    split_task_name,
    to_canonical_json,
)
from opencda_marl.config.component_blocks import get_selector_key


def map_canonical_task_names(evaluations: Sequence[StoredEvaluation]) -> dict[str, str]:
    """Map each stored task name to the first name under which the same task occurs.

    One task can have several names: the description changes when an input file is renamed, and the
    hash changes when a release adds a setting.
    """
    canonical_by_name: dict[str, str] = {}
    canonical_by_content: dict[str, str] = {}
    for evaluation in evaluations:
        name = evaluation.summary["task"]
        settings = mask_paths(_select_task_settings(evaluation))
        content = to_canonical_json(settings | evaluation.file_digests)
        canonical_name = canonical_by_name.setdefault(name, canonical_by_content.get(content, name))
        canonical_by_content.setdefault(content, canonical_name)
    return canonical_by_name


def extract_condition(evaluation: StoredEvaluation) -> FlatSettings:
    """Return the settings that `evaluation` changed, except the task's, `seed` and `training.*`.

    A newly selected component adds its whole block, since two runs may store different blocks.
    """
    changed_keys = set(evaluation.changed_keys)
    block_keys = {key for key in evaluation.settings if get_selector_key(key) in changed_keys}
    condition = {
        key: evaluation.settings.get(key)
        for key in sorted(changed_keys | block_keys)
        if not (is_task_key(key) or key == "seed" or key.startswith("training."))
    }
    # A change of algorithm implies the change of both algorithms' blocks, so those are omitted.
    if algorithm := condition.get("MARL.algorithm"):
        run_algorithm = evaluation.method_settings["MARL.algorithm"]
        prefixes = (f"MARL.{algorithm}.", f"MARL.{run_algorithm}.")
        condition = {key: value for key, value in condition.items() if not key.startswith(prefixes)}
    return condition


def find_task_changes(entries: list[NamingEntry]) -> dict[str, FlatSettings]:
    """Return, by task name, the changed settings that distinguish tasks with equal descriptions.

    Without them, the names of those tasks would differ only in their hashes.
    """
    changes_by_task = {}
    for similar_entries in group_by(entries, lambda entry: split_task_name(entry.task)[0]):
        tasks = group_by(similar_entries, lambda entry: entry.task)
        all_settings = [_select_task_settings(task_entries[0].evaluation) for task_entries in tasks]
        for task_entries, settings in zip(tasks, all_settings, strict=True):
            changed_keys = {key for entry in task_entries for key in entry.evaluation.changed_keys}
            changes_by_task[task_entries[0].task] = {
                key: value
                for key, value in settings.items()
                if key in changed_keys
                and has_distinct_values(other.get(key) for other in all_settings)
            }
    return changes_by_task


def list_conditions(entries: list[NamingEntry]) -> list[FlatSettings]:
    """Return the distinct conditions of `entries`, with the empty condition first."""
    conditions = {to_canonical_json(entry.condition): entry.condition for entry in entries}
    return sorted(conditions.values(), key=bool)


def drop_implied_settings(condition: FlatSettings, entries: list[NamingEntry]) -> FlatSettings:
    """Return the settings that name `condition` among the conditions of `entries`.

    A key of a component's block is omitted if no entry changed it, and if it has one value in all
    the conditions that select the component in the same way.
    """

    def is_implied(key: str) -> bool:
        selector_key = get_selector_key(key)
        if selector_key is None or selector_key not in condition:
            return False
        return all(
            key not in entry.evaluation.changed_keys and entry.condition.get(key) == condition[key]
            for entry in entries
            if entry.condition.get(selector_key) == condition[selector_key]
        )

    return {key: value for key, value in condition.items() if not is_implied(key)}


def select_condition_entries(
    entries: list[NamingEntry], condition: FlatSettings
) -> list[NamingEntry]:
    """Return one entry per method and seed that was evaluated under exactly `condition`.

    This includes an entry that changed fewer keys because its profile already had those values.
    """
    matches = [
        entry
        for entry in entries
        if entry.condition.keys() <= condition.keys()
        and all(entry.evaluation.settings.get(key) == value for key, value in condition.items())
    ]
    return [group[0] for group in group_by(matches, lambda entry: (entry.method_key, entry.seed))]


def _select_task_settings(evaluation: StoredEvaluation) -> FlatSettings:
    active_settings = drop_inactive_settings(evaluation.settings, learns=False)
    return {key: value for key, value in active_settings.items() if is_task_key(key)}
