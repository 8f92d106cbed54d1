"""Starts or resumes a run: finds its initial checkpoint, checks its inputs, writes its manifest."""

from pathlib import Path
from typing import Any

from opencda_marl.config.schema import Profile
from opencda_marl.runs.checkpoints import Checkpoint
from opencda_marl.runs.directory import RunDirectory
from opencda_marl.runs.provenance import build_manifest, compute_input_hashes, find_changed_inputs
from opencda_marl.runs.stored_fields import LastCheckpointFields
from opencda_marl.runs.traffic_inputs import TrafficInputs
from opencda_marl.runs.trained_settings import load_trained_profile, read_trained_settings
from sim_bridge.errors import InputError

# The manifest fields that each entry of `resumes` records again.
_ENVIRONMENT_FIELDS = ("code_version", "git_commit", "versions", "simulator")


def get_initial_checkpoint(profile: Profile, run_directory: RunDirectory) -> Checkpoint | None:
    """Return the best checkpoint of `training.init_from`, unless this run has a checkpoint."""
    if not profile.training.init_from or _has_last_checkpoint(run_directory):
        return None
    return _open_best_checkpoint(profile.training.init_from)


def check_inputs_unchanged(
    profile: Profile, run_directory: RunDirectory, traffic: TrafficInputs
) -> None:
    """Raise InputError if the content of an input file has changed since the run started."""
    if not run_directory.manifest_file.exists():
        return
    changed_inputs = find_changed_inputs(
        run_directory.read_manifest(), compute_input_hashes(profile, traffic)
    )
    init_from = profile.training.init_from
    if init_from and not _is_same_initial_checkpoint(init_from, run_directory):
        changed_inputs.append("training.init_from")
    if changed_inputs:
        raise InputError(
            f"cannot resume {run_directory.path}: these inputs have changed since it began: "
            f"{', '.join(changed_inputs)}"
        )


def record_run_start(
    profile: Profile, run_directory: RunDirectory, simulator: dict[str, Any], traffic: TrafficInputs
) -> None:
    """Write a new run's profile and manifest, or add an entry to `resumes` in an existing one."""
    is_new = not run_directory.manifest_file.exists()
    new_manifest = build_manifest(profile, simulator, traffic, inherit_episode_history=is_new)
    if is_new:
        if initial_checkpoint := get_initial_checkpoint(profile, run_directory):
            new_manifest["init_from_sha256"] = initial_checkpoint.verify_checksum()
        settings = profile.to_stored_dict()
        run_directory.write_profile(settings)
        run_directory.write_manifest(new_manifest | {"settings": settings})
        return
    update_stored_paths(profile, run_directory)
    if not run_directory.is_trained(profile):
        _record_resume(run_directory, {key: new_manifest[key] for key in _ENVIRONMENT_FIELDS})


def update_stored_paths(profile: Profile, run_directory: RunDirectory) -> None:
    """Store a resumed `profile` if its file paths, or settings that affect no result, changed."""
    settings = profile.to_stored_dict()
    trained = load_trained_profile(run_directory, profile.plugins)
    # `trained` has the plug-ins of `profile`, so the stored list is compared separately.
    stored_plugins = (read_trained_settings(run_directory) or {}).get("plugins")
    if not trained or trained.to_stored_dict() != settings or stored_plugins != profile.plugins:
        run_directory.record_trained_settings(settings)
        run_directory.write_profile(settings)


def _record_resume(run_directory: RunDirectory, environment: dict[str, Any]) -> None:
    checkpoint = Checkpoint(run_directory.last_checkpoint_directory)
    state = checkpoint.read_state(LastCheckpointFields) if checkpoint.exists() else {}
    entry = {"decisions": state.get("decisions", 0), "after_signal": state.get("stopped", False)}
    manifest = run_directory.read_manifest()
    manifest["resumes"].append(entry | environment)
    run_directory.write_manifest(manifest | {"settings": read_trained_settings(run_directory)})


def _has_last_checkpoint(run_directory: RunDirectory) -> bool:
    return Checkpoint(run_directory.last_checkpoint_directory).exists()


def _open_best_checkpoint(run_path: str) -> Checkpoint:
    return Checkpoint(RunDirectory.open_existing(Path(run_path)).best_checkpoint_directory)


def _is_same_initial_checkpoint(init_from: str, run_directory: RunDirectory) -> bool:
    """Return whether the run at `init_from` has the weights that `run_directory` started from."""
    trained_settings = read_trained_settings(run_directory) or {}
    stored_init_from = trained_settings.get("training", {}).get("init_from")
    if not stored_init_from:
        return False
    if init_from == stored_init_from and _has_last_checkpoint(run_directory):
        return True  # The initial checkpoint is not loaded again.
    if expected_checksum := run_directory.read_manifest().get("init_from_sha256"):
        return _open_best_checkpoint(init_from).verify_checksum() == expected_checksum
    # The first release stored no checksum, so a new path is accepted only if the old one is gone.
    return init_from == stored_init_from or not Path(stored_init_from).exists()
