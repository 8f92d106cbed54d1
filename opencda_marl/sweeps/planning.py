"""Plans a sweep: expands profiles, `--vary` values and seeds into validated cells."""

import json
import math
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

from opencda_marl.analysis.settings import flatten_settings, get_evaluation_digests
from opencda_marl.analysis.sources import CELLS_DIRECTORY
from opencda_marl.api.plugins import is_plugin_file
from opencda_marl.config.loader import load_profile, load_profile_dict, parse_assignments
from opencda_marl.config.schema import Profile
from opencda_marl.config.yaml_files import parse_yaml
from opencda_marl.evaluation.formats import format_assignments, format_setting_value
from opencda_marl.runs.directory import RunDirectory
from opencda_marl.runs.profile_resolution import resolve_profile
from opencda_marl.runs.provenance import compute_input_hashes, find_changed_inputs
from opencda_marl.runs.traffic_inputs import TrafficInputs, build_task_label, load_traffic_inputs
from opencda_marl.sweeps.cell import Cell, get_weight_hashes
from opencda_marl.sweeps.cell_matching import assign_directories
from opencda_marl.sweeps.identity import (
    PlannedEvaluation,
    RunDescription,
    compute_evaluation_key,
    compute_front_key,
    hash_starting_weights,
)
from opencda_marl.sweeps.stored_cells import read_stored_cells
from sim_bridge.errors import InputError
from sim_bridge.io.files import compute_sha256

MAX_CELLS = 10_000
_MAX_SLUG_LENGTH = 100
_HASH_LENGTH = 10
_EVALUATE_AT_PREFIXES = ("scenario.", "agents.")


def parse_variations(variations: Iterable[str], option_name: str) -> dict[str, list[Any]]:
    """Parse `KEY=V1,V2` strings into lists of values by key. `option_name` is for error messages.

    The values are YAML, so a list, a mapping or a quoted string may itself contain commas.
    """
    values_by_key = {}
    for variation in variations:
        key, _, text = (part.strip() for part in variation.partition("="))
        items = text.split(",")
        if not key or key in values_by_key or not all(item.strip() for item in items):
            raise InputError(f"{option_name} needs KEY=V1,V2, once for each key, not '{variation}'")
        if re.search(r"""[\[{'"]""", text):
            values_by_key[key] = parse_yaml(f"[{text}]", f"{option_name} {key}")
        else:
            values_by_key[key] = [parse_assignments([f"{key}={item}"])[key] for item in items]
    return values_by_key


def plan_cells(
    profiles: Sequence[str],
    seeds: Sequence[int],
    varied: Mapping[str, Sequence[Any]],
    overrides: Mapping[str, Any],
    sweep_directory: Path,
    evaluate_at: Mapping[str, Sequence[Any]] | None = None,
) -> list[Cell]:
    """Return a validated cell for each profile, combination of `varied` values and seed.

    `overrides` apply to every cell, and each combination of `evaluate_at` values adds an evaluation
    to every cell. A cell gets the directory of a matching stored cell, or else a new one. This
    function writes nothing to `sweep_directory`.
    """
    evaluate_at = evaluate_at or {}
    sizes = map(len, (profiles, seeds, *varied.values(), *evaluate_at.values()))
    if (cell_count := math.prod(sizes)) > MAX_CELLS:
        raise InputError(f"the sweep has {cell_count:,} cells, and the limit is {MAX_CELLS:,}")
    _validate_keys(varied, overrides, evaluate_at)

    planner = _CellPlanner(sweep_directory, _list_combinations(evaluate_at) if evaluate_at else [])
    cells_by_label: dict[str, Cell] = {}
    for source, values in product(profiles, _list_combinations(varied)):
        # Loading the highest and the lowest seed validates all of them.
        load_profile(source, {**overrides, **values, "seed": max(seeds)})
        profile = load_profile(source, {**overrides, **values, "seed": min(seeds)})
        for cell in planner.iter_cells(_resolve_cell_profile(profile), values, seeds):
            if cell.label in cells_by_label:
                raise InputError(
                    f"the sweep has the cell '{cell.label}' twice; the seeds, the --vary values "
                    "and the profiles' names must each be unique"
                )
            cells_by_label[cell.label] = cell
    cells = list(cells_by_label.values())
    return assign_directories(cells, read_stored_cells(sweep_directory, get_weight_hashes(cells)))


def _validate_keys(
    varied: Mapping[str, Any], overrides: Mapping[str, Any], evaluate_at: Mapping[str, Any]
) -> None:
    repeated_keys = varied.keys() & overrides.keys()
    if not repeated_keys:
        repeated_keys = {"seed"} & {*varied, *overrides, *evaluate_at}
    if repeated_keys:
        raise InputError(f"{repeated_keys.pop()} is given twice, among --set, --vary and --seeds")
    for key in evaluate_at:
        if not key.startswith(_EVALUATE_AT_PREFIXES):
            raise InputError(
                f"--evaluate-at takes keys of scenario and agents, not {key}; use --vary"
            )


class _EvaluationInputs(NamedTuple):
    """The inputs of one evaluation that are the same for every seed."""

    changes: dict[str, Any]  # The values of `--evaluate-at`.
    profile: Profile  # With `changes` applied.
    traffic: TrafficInputs
    hashes: dict[str, Any]  # The result of `compute_input_hashes`.


class _CellPlanner:
    """Creates cells, and caches the traffic inputs so that each scenario's files are read once."""

    def __init__(self, sweep_directory: Path, conditions: list[dict[str, Any]]) -> None:
        self._cells_directory = sweep_directory / CELLS_DIRECTORY
        self._conditions = conditions
        self._traffic_by_scenario: dict[str, TrafficInputs] = {}

    def iter_cells(
        self, profile: Profile, varied: dict[str, Any], seeds: Sequence[int]
    ) -> Iterator[Cell]:
        """Yield the cell of each seed. `profile` already has the values of `varied`."""
        changed_profiles = [
            (changes, _apply_condition(profile, changes)) for changes in self._conditions
        ]
        all_inputs = [self._load_inputs(*item) for item in [({}, profile), *changed_profiles]]
        run_hashes = all_inputs[0].hashes
        input_files = _list_profile_files(profile)
        input_files += [file for inputs in all_inputs for file in inputs.traffic.files]
        learns = profile.has_learning_agents
        init_from = profile.training.init_from if learns else None
        starting_weights = hash_starting_weights(Path(init_from)) if init_from else None
        slug = _make_slug([profile.name, *map(format_setting_value, varied.values())])
        for seed in seeds:
            # A condition that changes nothing has the key of the cell's first evaluation.
            evaluations_by_key: dict[str, PlannedEvaluation] = {}
            for inputs in all_inputs:
                evaluation = _plan_evaluation(inputs, seed, run_hashes)
                evaluations_by_key.setdefault(evaluation.key, evaluation)
            seeded_profile = profile.model_copy(update={"seed": seed})
            description = RunDescription(
                seeded_profile.to_stored_dict(), learns, run_hashes, starting_weights
            )
            directory_name = f"{slug}-seed{seed}-{description.compute_resume_key()[:_HASH_LENGTH]}"
            yield Cell(
                profile=seeded_profile,
                varied=varied,
                run_directory=RunDirectory(self._cells_directory / directory_name),
                run_description=description,
                evaluations=list(evaluations_by_key.values()),
                input_files=input_files,
            )

    def _load_inputs(self, changes: dict[str, Any], profile: Profile) -> _EvaluationInputs:
        scenario_key = json.dumps(profile.to_stored_dict().get("scenario"))
        if scenario_key not in self._traffic_by_scenario:
            self._traffic_by_scenario[scenario_key] = load_traffic_inputs(profile)
        traffic = self._traffic_by_scenario[scenario_key]
        return _EvaluationInputs(changes, profile, traffic, compute_input_hashes(profile, traffic))


def _resolve_cell_profile(profile: Profile) -> Profile:
    """Return `profile` as its run will store it.

    An unset `training.workers` becomes 1, because the results would otherwise depend on the host.
    """
    overrides: dict[str, Any] = {"training.workers": profile.training.workers or 1}
    if profile.uses_carla:  # A cell uses one server. The runner replaces this placeholder.
        overrides["carla.servers"] = ["unassigned.invalid:1"]
    profile = load_profile_dict(profile.to_dict(), overrides)
    return resolve_profile(profile, RunDirectory(Path(os.devnull)))


def _apply_condition(profile: Profile, changes: Mapping[str, Any]) -> Profile:
    """Return `profile` with `changes`. Raise InputError if that needs an untrained network."""
    changed_profile = load_profile_dict(profile.to_dict(), changes)
    adds_policy = changed_profile.has_learning_agents and not profile.has_learning_agents
    adds_path_policy = _has_path_policy(changed_profile) and not _has_path_policy(profile)
    if adds_policy or adds_path_policy:
        assignments = " ".join(format_assignments(changes))
        raise InputError(
            f"--evaluate-at {assignments} needs weights that {profile.name} does not train"
        )
    return changed_profile


def _has_path_policy(profile: Profile) -> bool:
    return profile.has_learning_agents and profile.agents.path_action == "learn_path"


def _plan_evaluation(
    inputs: _EvaluationInputs, seed: int, run_hashes: dict[str, Any]
) -> PlannedEvaluation:
    profile = inputs.profile.model_copy(update={"seed": seed})
    settings = flatten_settings(profile.to_stored_dict())
    task = build_task_label(profile, inputs.traffic)
    changed_inputs = find_changed_inputs({"hashes": run_hashes}, inputs.hashes)
    file_digests = get_evaluation_digests(settings, task, run_hashes, changed_inputs)
    key = compute_evaluation_key(
        settings, profile.has_learning_agents, file_digests, inputs.hashes["plugins"]
    )
    front_key = compute_front_key(settings)
    slug = _make_slug(format_assignments(inputs.changes)) or "best"
    return PlannedEvaluation(
        directory_name=f"{slug}-{compute_sha256(f'{key} {front_key}')[:_HASH_LENGTH]}",
        changes=inputs.changes,
        task=task,
        profile_data=profile.to_dict(),
        key=key,
        front_key=front_key,
    )


def _list_combinations(values_by_key: Mapping[str, Sequence[Any]]) -> list[dict[str, Any]]:
    combinations = product(*values_by_key.values())
    return [dict(zip(values_by_key, values, strict=True)) for values in combinations]


def _make_slug(parts: Sequence[str]) -> str:
    """Join `parts` into a directory name. Leading dots are removed, as they would hide it."""
    slug = re.sub(r"[^\w.=-]+", "_", "-".join(parts), flags=re.ASCII)
    return slug.lstrip(".")[:_MAX_SLUG_LENGTH]


def _list_profile_files(profile: Profile) -> list[Path]:
    """Return the plug-in files, and the files that a run reads from `training.init_from`."""
    files = [Path(plugin) for plugin in profile.plugins if is_plugin_file(plugin)]
    if profile.has_learning_agents and (init_from := profile.training.init_from):
        files += [Path(init_from, name) for name in ("profile.yaml", "run.json")]
        files += Path(init_from, "checkpoints", "best").glob("*")
    return files
