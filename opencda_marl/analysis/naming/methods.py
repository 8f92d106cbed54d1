"""Splits the evaluations of one profile into methods, and selects the settings in their names.

Two evaluations get the same method name only if their method settings are equal.
"""

from typing import Any

from opencda_marl.analysis.evaluations import STARTING_WEIGHTS_KEY, StoredEvaluation
from opencda_marl.analysis.naming.entry import NamingEntry, group_by, has_distinct_values
from opencda_marl.analysis.results import truncate_code_version
from opencda_marl.analysis.settings import (
    DIGEST_SUFFIX,
    FlatSettings,
    is_path_or_label_key,
    mask_paths,
    to_canonical_json,
)
from opencda_marl.config.component_blocks import get_selector_key
from opencda_marl.runs.provenance import get_recorded_code_version
from sim_bridge.errors import InputError

_SHORT_DIGEST_LENGTH = 8
# Runs outside a sweep are pooled across each group of keys, unless that would repeat a seed.
_SAMPLING_KEY_PREFIXES = (("training.workers", "training.worlds"), ("evaluation.",))
# The blocks of `MARL` that do not belong to one algorithm.
_SHARED_MARL_BLOCKS = ("preference", "reward_weights", "objectives")


def assign_variants(entries: list[NamingEntry]) -> None:
    """Set `variant` on each of `entries`, which have the same profile name.

    A variant holds the `--vary` values, and the other settings in which the methods differ.
    """
    _drop_sampling_settings(entries)
    for equal_entries in group_by(entries, _compute_settings_key):
        _merge_equal_settings(equal_entries)
    # `_merge_equal_settings` has given the entries with equal settings the same dict object.
    methods = group_by(entries, lambda entry: (id(entry.settings), str(entry.varied)))
    representatives = [method_entries[0] for method_entries in methods]
    for entry in representatives:
        entry.variant = dict(entry.varied)
    for key in dict.fromkeys(key for entry in representatives for key in entry.settings):
        _add_key_to_variants(key, representatives)
    for representative, *others in methods:
        for entry in others:
            entry.variant = dict(representative.variant)


def resolve_repeated_seeds(entries: list[NamingEntry]) -> list[NamingEntry]:
    """Return one method's `entries` with no seed counted twice.

    Of the repeats with equal results, one is kept. Repeats with different results become separate
    methods, whose variants gain `code_version`, or `repetition` if their versions are equal.
    """
    distinct_entries = []
    for repeats in group_by(entries, lambda entry: entry.sample_key):
        _reject_copies(repeats)
        for equal_entries in group_by(repeats, _compute_result_key):
            # An evaluation with a front has more to report than an equal one without.
            distinct_entries.append(
                max(equal_entries, key=lambda entry: entry.evaluation.settings["evaluation.front"])
            )
    if any(
        has_distinct_values(_get_code_version(entry.evaluation) for entry in repeats)
        for repeats in group_by(distinct_entries, lambda entry: entry.sample_key)
    ):
        for entry in distinct_entries:
            entry.variant["code_version"] = _get_code_version(entry.evaluation)
    for repeats in group_by(distinct_entries, lambda entry: (entry.sample_key, entry.method_key)):
        for number, entry in enumerate(repeats[1:], start=2):
            entry.variant["repetition"] = number
    return distinct_entries


def _drop_sampling_settings(entries: list[NamingEntry]) -> None:
    """Remove the keys of `_SAMPLING_KEY_PREFIXES` from `settings`, where the runs can be pooled."""
    if any(entry.evaluation.in_sweep for entry in entries):
        return

    def count_distinct_samples(settings_by_entry: dict[NamingEntry, FlatSettings]) -> int:
        items = settings_by_entry.items()
        return len({(entry.sample_key, to_canonical_json(settings)) for entry, settings in items})

    for prefixes in _SAMPLING_KEY_PREFIXES:
        current = {entry: entry.settings for entry in entries}
        reduced = {
            entry: {key: value for key, value in settings.items() if not key.startswith(prefixes)}
            for entry, settings in current.items()
        }
        if count_distinct_samples(reduced) == count_distinct_samples(current):
            for entry, settings in reduced.items():
                entry.settings = settings


def _compute_settings_key(entry: NamingEntry) -> str:
    """Serialise `entry.settings`. Input files are identified by digest if known, else by name."""
    settings = entry.settings
    has_digests = entry.evaluation.run_directory is not None and (
        "training.init_from" not in settings or STARTING_WEIGHTS_KEY in settings
    )
    return to_canonical_json(mask_paths(settings) if has_digests else settings)


def _merge_equal_settings(entries: list[NamingEntry]) -> None:
    """Give `entries`, whose settings are equivalent, the same file names and `--vary` values.

    A varied key that has no effect gives one seed several cells. Each keeps its value of that key.
    """
    shared_values: dict[str, Any] = {}
    for entry in entries:
        for key, value in entry.evaluation.varied.items():
            shared_values.setdefault(key, value)
    inactive_keys = set()
    for seed_entries in group_by(entries, lambda entry: entry.seed):
        seed_values = [entry.evaluation.varied for entry in seed_entries]
        for key in shared_values:
            if has_distinct_values(varied[key] for varied in seed_values if key in varied):
                inactive_keys.add(key)
    settings = entries[0].settings
    for entry in entries:
        inactive_values = {
            key: value for key, value in entry.evaluation.varied.items() if key in inactive_keys
        }
        entry.settings = settings
        entry.varied = {
            key: value if is_path_or_label_key(key) else settings.get(key, value)
            for key, value in (shared_values | inactive_values).items()
        }


def _add_key_to_variants(key: str, entries: list[NamingEntry]) -> None:
    """Add `key` to the variants of those `entries` that agree in its parent settings but not in it.

    A different scenario or algorithm therefore adds one key to a name, and not its whole block.
    """

    def has_distinct_setting(group: list[NamingEntry]) -> bool:
        return has_distinct_values(entry.settings.get(key) for entry in group)

    if not has_distinct_setting(entries):
        return
    groups = group_by(entries, lambda entry: to_canonical_json(_list_parent_values(entry, key)))
    for group in filter(has_distinct_setting, groups):
        for entry in group:
            value = entry.settings.get(key)
            if value and key.endswith(DIGEST_SUFFIX):
                value = value[:_SHORT_DIGEST_LENGTH]
            entry.variant.setdefault(key, value)


def _list_parent_values(entry: NamingEntry, key: str) -> list[Any]:
    """Return the values of the parent settings of `key`: those whose change also changes `key`."""
    parent_keys = []
    if key.endswith(DIGEST_SUFFIX):
        parent_keys.append(key.removesuffix(DIGEST_SUFFIX))
    if key.startswith("scenario.") and key != "scenario.name":
        parent_keys.append("scenario.name")
    if key.startswith("carla.") or key == "training.validation_episodes":
        parent_keys.append("backend")
    if key == "training.worlds":
        parent_keys += ["training.decisions", "training.workers"]
    parts = key.split(".")
    is_learner_key = parts[0] == "MARL" and len(parts) > 2 and parts[1] not in _SHARED_MARL_BLOCKS
    if selector_key := get_selector_key(key):
        parent_keys.append(selector_key)
    elif is_learner_key:
        parent_keys.append("MARL.algorithm")
    values = [entry.settings.get(parent_key) for parent_key in parent_keys]
    if is_learner_key or key.startswith(("training.", "checkpoint")):
        values.append("checkpoint" in entry.settings)  # These keys exist only if the run learns.
    for varied_key, value in entry.varied.items():
        is_network_name = (key, varied_key) == ("scenario.name", "scenario.network")
        if key.startswith(f"{varied_key}.") or is_network_name:
            values.append(value)
    return values


def _compute_result_key(entry: NamingEntry) -> str:
    return to_canonical_json(entry.evaluation.summary["overall"])


def _get_code_version(evaluation: StoredEvaluation) -> str:
    return truncate_code_version(get_recorded_code_version(evaluation.summary))


def _reject_copies(repeats: list[NamingEntry]) -> None:
    """Raise InputError if the user passed two directories with one seed and one code version.

    Repeats among the cells of sweeps, or under a run's `evaluations/`, are not an error.
    """
    evaluations = [entry.evaluation for entry in repeats if not entry.evaluation.is_additional]
    for first, *others in group_by(evaluations, _get_code_version):
        for other in others:
            if not (first.in_sweep and other.in_sweep):
                raise InputError(
                    f"{first.directory} and {other.directory} are both seed "
                    f"{first.summary['seed']} of {repeats[0].format_method_name()}; "
                    "pass only one of them"
                )
