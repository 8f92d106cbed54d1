"""The header of `summary.json`: which policy was evaluated, with which code, settings and files."""

from typing import Any

from opencda_marl.runs.checkpoints import Checkpoint
from opencda_marl.runs.directory import FORMAT_VERSION, RunDirectory
from opencda_marl.runs.provenance import (
    compute_input_hashes,
    describe_code,
    find_changed_inputs,
    list_training_code_versions,
)
from opencda_marl.runs.stored_fields import TrainedCheckpointFields
from opencda_marl.runs.traffic_inputs import TrafficInputs, build_task_label
from opencda_marl.runs.trained_settings import (
    UNKNOWN_EDIT_MESSAGE,
    compare_settings,
    load_trained_profile,
)
from opencda_marl.training.session import Session
from sim_bridge.errors import InputError


def load_policy_and_build_header(
    session: Session, traffic: TrafficInputs, run_directory: RunDirectory, checkpoint_name: str
) -> dict[str, Any]:
    """Load the checkpoint `checkpoint_name` into `session`, and return the header.

    A profile without learning vehicles has no checkpoint, and its checkpoint fields are None.
    """
    profile = session.profile
    manifest = run_directory.read_manifest()
    trained = load_trained_profile(run_directory, profile.plugins)
    changes = compare_settings(trained, profile) if trained else []
    input_hashes = compute_input_hashes(profile, traffic)
    descriptions = [str(change) for change in changes] if trained else [UNKNOWN_EDIT_MESSAGE]
    descriptions += [f"{key} has changed" for key in find_changed_inputs(manifest, input_hashes)]
    checkpoint = None
    decision_count = None
    if profile.has_learning_agents:
        checkpoint = _open_checkpoint(run_directory, checkpoint_name)
        session.load_policy(checkpoint)
        decision_count = checkpoint.read_state(TrainedCheckpointFields)["decisions"]
    return {
        "format_version": FORMAT_VERSION,
        "backend": profile.backend_name,
        "simulator": session.describe_simulator(),
        "profile": profile.name,
        "task": build_task_label(profile, traffic),
        "seed": profile.seed,
        "checkpoint": checkpoint_name if checkpoint else None,
        "checkpoint_decisions": decision_count,
        "checkpoint_sha256": checkpoint.verify_checksum() if checkpoint else None,
        "changed_settings": descriptions,
        "trained_with": {change.key: change.old for change in changes} if checkpoint else {},
        "plugins": input_hashes["plugins"],
        "traffic_seen_in_training": bool(checkpoint) and traffic.is_seen_in_training(manifest),
        **describe_code(),
        "training_code_versions": list_training_code_versions(manifest) if checkpoint else [],
    }


def _open_checkpoint(run_directory: RunDirectory, name: str) -> Checkpoint:
    checkpoint = Checkpoint(run_directory.checkpoints_directory / name)
    if not checkpoint.exists() and Checkpoint(run_directory.last_checkpoint_directory).exists():
        raise InputError(
            f"{run_directory.path} has no best checkpoint, because it stopped before its first "
            f"validation; resume it, or use --checkpoint last"
        )
    return checkpoint
