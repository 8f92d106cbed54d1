"""Hashes the inputs that determine a cell's results, identically for planned and stored cells."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from opencda_marl.analysis.evaluations import StoredEvaluation, read_cell_evaluations
from opencda_marl.analysis.settings import (
    FRONT_KEYS,
    FlatSettings,
    drop_inactive_settings,
    flatten_settings,
    mask_paths,
    select_file_digests,
    to_canonical_json,
)
from opencda_marl.runs.checkpoints import Checkpoint
from opencda_marl.runs.directory import RunDirectory
from sim_bridge.io.files import compute_sha256


class RunDescription(NamedTuple):
    """The inputs of a cell's run. The field names are keys of `cell.json`."""

    profile: dict[str, Any]  # The result of `Profile.to_stored_dict`.
    learns: bool
    hashes: dict[str, Any]  # The result of `compute_input_hashes`.
    starting_weights: str | None  # The checksum of the checkpoint in `training.init_from`.

    def compute_training_key(self) -> str:
        """Return a hash that is equal for runs with the same profile name and final checkpoint."""
        settings = drop_inactive_settings(flatten_settings(self.profile), self.learns)
        training_settings = {
            key: value
            for key, value in mask_paths(settings).items()
            if not key.startswith("evaluation.")
        }
        # This key of `evaluation` counts, as the initial weights cannot be evaluated afterwards.
        evaluates_before_training = self.learns and settings["evaluation.before_training"]
        return _hash_values(
            self.profile["name"],
            training_settings,
            evaluates_before_training,
            select_file_digests(settings, self.hashes),
            self.hashes["plugins"],
            self.starting_weights,
        )

    def compute_resume_key(self) -> str:
        """Return a hash that is equal if one run can be resumed with the other's profile.

        Unlike the training key, it includes file names and inactive settings.
        """
        settings = flatten_settings(self.profile)
        del settings["evaluation.front"]
        settings.pop("training.init_from", None)
        return _hash_values(self.compute_training_key(), settings)


class PlannedEvaluation(NamedTuple):
    directory_name: str  # Under `evaluations/`. Unused if another directory has the same result.
    changes: dict[str, Any]  # The values of `--evaluate-at`.
    task: str
    profile_data: dict[str, Any]  # The result of `Profile.to_dict`, with `changes` applied.
    key: str  # The result of `compute_evaluation_key`.
    front_key: str | None  # None if no front is requested.

    def is_satisfied_by(self, evaluation: StoredEvaluation) -> bool:
        """Return whether `evaluation` has these settings, and used the final best checkpoint."""
        summary = evaluation.summary
        learns = summary["checkpoint"] is not None
        stored_key = compute_evaluation_key(
            evaluation.settings, learns, evaluation.file_digests, summary["plugins"]
        )
        return (
            stored_key == self.key
            and self.front_key in (None, compute_front_key(evaluation.settings))
            and summary["checkpoint"] in (None, "best")
            and "checkpoint_decisions" not in evaluation.method_settings
        )


def list_missing_evaluations(
    planned_evaluations: Sequence[PlannedEvaluation], cell_directory: Path
) -> list[PlannedEvaluation]:
    """Return the planned evaluations that no finished evaluation in `cell_directory` satisfies."""
    stored_evaluations = read_cell_evaluations(cell_directory)
    return [
        planned
        for planned in planned_evaluations
        if not any(map(planned.is_satisfied_by, stored_evaluations))
    ]


def compute_evaluation_key(
    settings: FlatSettings,
    learns: bool,
    file_digests: FlatSettings,
    plugin_hashes: Mapping[str, str],
) -> str:
    """Return a hash that is equal for evaluations of one checkpoint that give the same summary."""
    active_settings = mask_paths(drop_inactive_settings(settings, learns))
    ignored_keys = (*FRONT_KEYS, "evaluation.before_training")
    relevant_settings = {
        key: value for key, value in active_settings.items() if key not in ignored_keys
    }
    return _hash_values(relevant_settings, file_digests, plugin_hashes)


def compute_front_key(settings: FlatSettings) -> str | None:
    """Return a hash of the front's settings, or None if `evaluation.front` is false."""
    if not settings["evaluation.front"]:
        return None
    return _hash_values([settings.get(key) for key in FRONT_KEYS])


def hash_starting_weights(run_directory: Path) -> str:
    """Return the verified checksum of the best checkpoint in `run_directory`."""
    run = RunDirectory.open_existing(run_directory)
    return Checkpoint(run.checkpoints_directory / "best").verify_checksum()


def _hash_values(*values: Any) -> str:
    return compute_sha256(to_canonical_json(values))
