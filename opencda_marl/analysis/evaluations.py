"""Reads a finished evaluation, and the settings under which it was trained and evaluated."""

import ast
import copy
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

from opencda_marl.analysis.settings import (
    DIGEST_SUFFIX,
    FlatSettings,
    drop_inactive_settings,
    flatten_settings,
    get_evaluation_digests,
    get_plugin_digests,
    select_file_digests,
)
from opencda_marl.config.component_blocks import get_selector_key, is_in_unselected_block
from opencda_marl.config.migrations import find_removed_overrides
from opencda_marl.config.yaml_files import read_mapping
from opencda_marl.runs.directory import RunDirectory, read_json
from opencda_marl.runs.provenance import list_training_code_versions
from opencda_marl.runs.stored_fields import ResultFields
from sim_bridge.errors import InputError
from sim_bridge.io.files import compute_sha256

SUMMARY_FILE = "summary.json"
CELL_FILE = "cell.json"
STARTING_WEIGHTS_KEY = f"training.init_from{DIGEST_SUFFIX}"
_MAX_CACHED_PROFILES = 20_000
# Matches an item of a summary's `changed_settings`, and captures the key and the run's value.
_CHANGED_SETTING_PATTERN = re.compile(r"(\S+) was (.*) and is now .*")


@dataclass(frozen=True, eq=False)
class StoredEvaluation:
    directory: Path
    run_directory: Path | None  # None if the evaluation is stored outside its run.
    summary: dict[str, Any]
    settings: FlatSettings  # At evaluation time.
    file_digests: FlatSettings  # Of the network and demand files at evaluation time.
    changed_keys: tuple[str, ...]  # The keys of `settings` whose values differ from the run's.
    # The run's settings and input digests, with the evaluation's checkpoint and `evaluation` block.
    method_settings: FlatSettings
    in_sweep: bool = False
    is_additional: bool = False  # Found under `evaluations/` of a run that the user passed.
    varied: Mapping[str, Any] = field(default_factory=dict)  # The cell's values of `--vary`.


def is_finished(evaluation_directory: Path) -> bool:
    return (evaluation_directory / SUMMARY_FILE).is_file()


def list_subdirectories(directory: Path) -> list[Path]:
    """Return the subdirectories in name order, except hidden ones, which are incomplete writes."""
    return sorted(path for path in directory.glob("[!.]*") if path.is_dir())


def read_run_evaluations(run: RunDirectory) -> list[StoredEvaluation]:
    """Return every finished evaluation of a run outside a sweep, starting with `evaluation/`."""
    return [
        replace(read_evaluation(directory), is_additional=directory != run.evaluation_directory)
        for directory in _list_finished_directories(run)
    ]


def read_cell_evaluations(cell_directory: Path) -> list[StoredEvaluation]:
    """Return every finished evaluation of a sweep's cell, starting with `evaluation/`."""
    directories = _list_finished_directories(RunDirectory(cell_directory))
    cell_file = cell_directory / CELL_FILE
    cell_fields = read_json(cell_file) if directories and cell_file.is_file() else {}
    return [read_evaluation(directory, cell_fields) for directory in directories]


def read_evaluation(
    directory: Path, cell_fields: Mapping[str, Any] | None = None
) -> StoredEvaluation:
    """Read the evaluation in `directory`. Raise InputError if a file is missing or invalid.

    `cell_fields` is the content of `cell.json`: empty for a cell without that file, and None for a
    run outside a sweep.
    """
    try:
        return _parse_evaluation(directory, cell_fields)
    except FileNotFoundError as error:
        raise InputError(f"{error.filename} is missing; evaluate its run again") from error
    except (KeyError, TypeError, AttributeError, ValueError, SyntaxError) as error:
        raise InputError(
            f"{directory}: {SUMMARY_FILE}, profile.yaml or the run's run.json has a missing or "
            f"invalid field ({error!r}); evaluate its run again"
        ) from error


def _list_finished_directories(run: RunDirectory) -> list[Path]:
    directories = [run.evaluation_directory, *list_subdirectories(run.extra_evaluations_directory)]
    return [directory for directory in directories if is_finished(directory)]


def _parse_evaluation(directory: Path, cell_fields: Mapping[str, Any] | None) -> StoredEvaluation:
    summary = read_json(directory / SUMMARY_FILE, ResultFields)
    learns = summary["checkpoint"] is not None
    run = _find_run(directory)
    manifest = run.read_manifest() if run and run.manifest_file.is_file() else {}
    run_hashes = manifest["hashes"] if manifest else None
    if manifest and "code_version" not in summary:  # The summary is from an earlier release.
        summary["git_commit"] = manifest["git_commit"]
        summary["training_code_versions"] = list_training_code_versions(manifest) if learns else []

    profile_data = _read_profile(directory / "profile.yaml")
    if run and run.profile_file.is_file():
        # An evaluation by a later release lacks the removed keys that the run was trained with.
        removed_overrides = find_removed_overrides(_read_profile(run.profile_file))
        profile_data = _apply_values(profile_data, removed_overrides)
    settings = flatten_settings(profile_data)
    run_values = _get_run_values(summary)
    run_settings = flatten_settings(_apply_values(profile_data, run_values))
    active_keys = drop_inactive_settings(run_settings | settings, learns)
    # Selecting another component adds or removes its whole block. A key of the block counts as
    # changed only if the evaluation used it with another value than the run stored.
    changed_keys = tuple(
        key
        for key in active_keys
        if settings.get(key) != run_settings.get(key)
        and (key in run_values or not get_selector_key(key))
        and not is_in_unselected_block(key, settings)
    )
    changed_inputs = [item.removesuffix(" has changed") for item in summary["changed_settings"]]

    method_settings = drop_inactive_settings(run_settings, learns)
    if run_hashes:
        method_settings |= select_file_digests(run_settings, run_hashes)
    method_settings |= get_plugin_digests(summary["plugins"])
    if learns:
        method_settings["checkpoint"] = summary["checkpoint"]
        planned_digest = cell_fields.get("starting_weights") if cell_fields else None
        if weights_digest := manifest.get("init_from_sha256") or planned_digest:
            method_settings[STARTING_WEIGHTS_KEY] = weights_digest
        if run and manifest and not _is_final_checkpoint(summary, run):
            method_settings["checkpoint_decisions"] = summary["checkpoint_decisions"]
    return StoredEvaluation(
        directory=directory,
        run_directory=run.path if run else None,
        summary=summary,
        settings=settings,
        file_digests=get_evaluation_digests(settings, summary["task"], run_hashes, changed_inputs),
        changed_keys=changed_keys,
        method_settings=method_settings,
        in_sweep=cell_fields is not None,
        varied=cell_fields["varied"] if cell_fields else {},
    )


def _read_profile(file: Path) -> dict[str, Any]:
    return _parse_profile(file, compute_sha256(file.read_bytes()))


@lru_cache(maxsize=_MAX_CACHED_PROFILES)
def _parse_profile(file: Path, content_hash: str) -> dict[str, Any]:
    """Parse `file`. `content_hash` only invalidates the cache. Do not modify the result.

    A sweep reads each evaluation several times, and parsing YAML takes most of that time.
    """
    return read_mapping(file)


def _find_run(evaluation_directory: Path) -> RunDirectory | None:
    """Return the run that contains `evaluation_directory` at a standard location, or None."""
    for parent in evaluation_directory.parents[:2]:
        run = RunDirectory(parent)
        is_standard_location = (
            evaluation_directory in (run.evaluation_directory, run.evaluation_before_directory)
            or evaluation_directory.parent == run.extra_evaluations_directory
        )
        if is_standard_location and (run.manifest_file.is_file() or run.profile_file.is_file()):
            return run
    return None


def _is_final_checkpoint(summary: Mapping[str, Any], run: RunDirectory) -> bool:
    """Return whether `summary` is of the checkpoint as it was when `run` finished training."""
    if not is_finished(run.evaluation_directory):
        return False
    if summary["checkpoint"] == "last":
        return summary["checkpoint_decisions"] == run.read_manifest()["decisions"]
    final_summary = read_json(run.evaluation_directory / SUMMARY_FILE)
    return summary["checkpoint_decisions"] == final_summary["checkpoint_decisions"]


def _get_run_values(summary: Mapping[str, Any]) -> dict[str, Any]:
    """Return the run's value of each setting that the evaluation changed, except `evaluation.*`."""
    values = summary["trained_with"]
    if not values:  # A baseline records its values only in the text of `changed_settings`.
        matches = map(_CHANGED_SETTING_PATTERN.fullmatch, summary["changed_settings"])
        values = {match[1]: ast.literal_eval(match[2]) for match in matches if match}
    return {key: value for key, value in values.items() if not key.startswith("evaluation.")}


def _apply_values(profile_data: dict[str, Any], values: Mapping[str, Any]) -> dict[str, Any]:
    """Return `profile_data` with `values` assigned by dotted key, without modifying the input."""
    result = copy.deepcopy(profile_data) if values else profile_data
    # None also marks an absent key. It is assigned first, so it cannot overwrite a restored block.
    for key, value in sorted(values.items(), key=lambda item: item[1] is not None):
        *block_names, name = key.split(".")
        block = result
        for block_name in block_names:
            if not isinstance(block.get(block_name), dict):
                block[block_name] = {}
            block = block[block_name]
        block[name] = value
    return result
