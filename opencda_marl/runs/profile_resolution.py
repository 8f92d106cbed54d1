"""Resolves the `training` settings that a profile leaves unset, and rejects changes on resume."""

from typing import Any

from opencda_marl.config.loader import load_profile, load_profile_dict
from opencda_marl.config.schema import Profile
from opencda_marl.parallel.resources import get_fixed_worker_count, resolve_worker_and_world_counts
from opencda_marl.runs.directory import RunDirectory
from opencda_marl.runs.trained_settings import (
    UNKNOWN_EDIT_MESSAGE,
    SettingChange,
    compare_settings,
    load_trained_profile,
)
from sim_bridge.errors import InputError

# If one of these `training` keys is None, a resume uses the stored value. The run then gives the
# same results on a machine with another core count.
_INHERITED_KEYS = ("workers", "worlds", "init_from")
_DEFAULT_VALIDATION_EPISODES = 24
_CARLA_VALIDATION_EPISODES = 2
_PURSUIT_VALIDATION_EPISODES = 200


def resolve_profile(profile: Profile, run_directory: RunDirectory) -> Profile:
    """Return `profile` with a value for `training.workers`, `worlds` and `validation_episodes`.

    If `run_directory` contains a run, raise InputError unless the result matches its settings.
    """
    trained = _load_resumed_profile(profile, run_directory)
    training = profile.training
    overrides: dict[str, Any] = {}
    if trained:
        unset_keys = [key for key in _INHERITED_KEYS if getattr(training, key) is None]
        overrides = {key: getattr(trained.training, key) for key in unset_keys}
    if fixed_count := get_fixed_worker_count(profile):
        if trained and trained.uses_carla and trained.training.workers != fixed_count:
            raise InputError(
                f"cannot resume {run_directory.path}: it was started with "
                f"{trained.training.workers} CARLA server(s), and needs the same number"
            )
        _check_fixed_worker_count(profile, fixed_count)
        overrides |= {"workers": fixed_count, "worlds": fixed_count}
    if training.validation_episodes is None:
        overrides["validation_episodes"] = _get_default_validation_episodes(profile)
    worker_count, world_count = resolve_worker_and_world_counts(
        training.model_copy(update=overrides)
    )
    if world_count < worker_count:
        raise InputError(
            f"training.worlds is {world_count}, and must be at least training.workers, "
            f"{worker_count}"
        )
    overrides |= {"workers": worker_count, "worlds": world_count}
    resolved = load_profile_dict(profile.to_dict(), {"training": overrides})
    if trained:
        _check_settings_unchanged(trained, resolved, run_directory)
    return resolved


def _check_fixed_worker_count(profile: Profile, fixed_count: int) -> None:
    # A tabular learner ignores both settings, which a sweep may set for all of its profiles.
    if profile.MARL.learner_entry.tabular:
        return
    if {profile.training.workers, profile.training.worlds} - {None, fixed_count}:
        reason = "a CARLA server hosts" if profile.uses_carla else "--gui shows"
        raise InputError(
            f"{reason} one world, so training.workers and training.worlds must be {fixed_count}"
        )


def _get_default_validation_episodes(profile: Profile) -> int:
    if profile.task == "pursuit":
        return _PURSUIT_VALIDATION_EPISODES
    return _CARLA_VALIDATION_EPISODES if profile.uses_carla else _DEFAULT_VALIDATION_EPISODES


def _load_resumed_profile(profile: Profile, run_directory: RunDirectory) -> Profile | None:
    """Return the trained settings of the run in `run_directory`, or None for a new run."""
    if not run_directory.profile_file.is_file():
        return None
    if trained := load_trained_profile(run_directory, profile.plugins):
        return trained
    raise InputError(
        f"cannot resume {run_directory.path}: {UNKNOWN_EDIT_MESSAGE}; undo the edit"
        f"{run_directory.format_init_from_hint()}"
    )


def _check_settings_unchanged(
    trained: Profile, resolved: Profile, run_directory: RunDirectory
) -> None:
    """Raise InputError if `resolved` or the run's `profile.yaml` differs from `trained`.

    `profile.yaml` is checked because a resume would overwrite an edit of it.
    """
    on_disk = load_profile(run_directory.profile_file, {"plugins": resolved.plugins})
    for source, profile in (("an edited profile.yaml", on_disk), ("a changed profile", resolved)):
        changes = compare_settings(trained, profile, allow_moves=True)
        if rejected := [str(change) for change in changes if not _is_allowed_on_resume(change)]:
            raise InputError(
                f"cannot resume {run_directory.path} with {source}: {'; '.join(rejected)}"
                f"{run_directory.format_init_from_hint()}"
            )


def _is_allowed_on_resume(change: SettingChange) -> bool:
    if change.key == "training.init_from" and change.old:
        return True  # `check_inputs_unchanged` compares the checkpoints at the two paths.
    return change.new is None and change.key in [f"training.{key}" for key in _INHERITED_KEYS]
