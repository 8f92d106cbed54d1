"""Saves a neural learner to a checkpoint, and restores it.

The tensor keys start with `model/` (the `state_dict`), `optimiser/` or `experience/` (the replay
buffer).
"""

import logging
import re
from typing import Any

import torch

from opencda_marl.learners.contract import Learner, Tensors
from opencda_marl.runs import migrations
from opencda_marl.runs.checkpoints import Checkpoint
from sim_bridge.errors import InputError

log = logging.getLogger(__name__)

# Matches the `state_dict` keys of the networks that exist only with `path_action: learn_path`.
_OPTIONAL_NETWORK_KEY = re.compile(r"\b(paths|path_critic|of_paths|precedence)\.")
# Match those that exist only under `team_mean`, and only in a centralised critic.
_TEAM_MEAN_KEY = re.compile(r"signal\.(team_credit|mean_reward)\.")
_FRAME_ENCODER_KEY = re.compile(r"\bframe_encoder\.")


def save_learner_checkpoint(
    checkpoint: Checkpoint, learner: Learner, state: dict[str, Any], resumable: bool
) -> None:
    """Write `state` and the weights. If `resumable`, add the optimiser and the replay buffer."""
    tensors_by_prefix = {"model": learner.state_dict()}
    if resumable:
        tensors_by_prefix["experience"] = learner.get_replay_state()
        tensors_by_prefix["optimiser"] = learner.optimiser.get_state_tensors()
    arrays = {
        f"{prefix}/{key}": tensor.cpu().contiguous().numpy()
        for prefix, tensors in tensors_by_prefix.items()
        for key, tensor in tensors.items()
    }
    checkpoint.save(arrays, state)


def restore_learner_checkpoint(checkpoint: Checkpoint, learner: Learner) -> None:
    """Load the weights, the optimiser state and the replay buffer of a resumable checkpoint."""
    weights = _read_tensors(checkpoint, "model/")
    stored_state = _read_tensors(checkpoint, "optimiser/")
    replay_state = _read_tensors(checkpoint, "experience/")
    load_weights(checkpoint, learner)
    if stored_state and _is_version_1_layout(checkpoint, weights):
        stored_state = migrations.migrate_optimiser_state(stored_state, weights, learner)
        is_team_mean = learner.problem.team_mean
        replay_state = migrations.migrate_replay_state(replay_state, weights, is_team_mean)
    optimiser_state = learner.optimiser.get_state_tensors()
    if stored_state.keys() != optimiser_state.keys():
        raise InputError(
            f"cannot resume from {checkpoint.directory}: it has no optimiser state, which a "
            f"finished run does not store. To continue training, start a new run with --init-from"
        )
    learner.load_replay_state(replay_state)
    for key, tensor in stored_state.items():
        optimiser_state[key].copy_(tensor)


def load_weights(checkpoint: Checkpoint, module: torch.nn.Module, prefix: str = "") -> None:
    """Load the weights whose keys start with `prefix`. Raise InputError on a shape mismatch.

    Stored path and precedence networks that `module` does not have are skipped.
    """
    _load_matching_weights(checkpoint, module, prefix, _read_weights(checkpoint, module, prefix))


def load_initial_weights(checkpoint: Checkpoint, learner: Learner) -> None:
    """Load the weights of a run whose path action, aggregation or `critic_input` may differ.

    A network that only `learner` has keeps its weights, and one that it lacks is skipped.
    """
    current, stored = learner.state_dict(), _read_weights(checkpoint, learner, "")
    if any(map(_FRAME_ENCODER_KEY.search, stored.keys() ^ current.keys())):
        # A centralised critic's last inputs summarise the other vehicles. With zero weights for
        # them, it starts with the values of the stored local critic.
        for key in filter(migrations.CRITIC_INPUT_KEY.fullmatch, stored.keys() & current.keys()):
            stored[key] = migrations.resize_inputs(stored[key], current[key].shape[1])
    for pattern in (_OPTIONAL_NETWORK_KEY, _TEAM_MEAN_KEY, _FRAME_ENCODER_KEY):
        for key in filter(pattern.search, stored.keys() ^ current.keys()):
            if key in current:
                stored[key] = current[key]
            else:
                del stored[key]
    _load_matching_weights(checkpoint, learner, "", stored)


def _read_weights(checkpoint: Checkpoint, module: torch.nn.Module, prefix: str) -> Tensors:
    """Return the weights under `prefix` in the current layout, by their keys in the learner."""
    tensors = _read_tensors(checkpoint, f"model/{prefix}")
    weights = {prefix + key: tensor for key, tensor in tensors.items()}
    current = module.state_dict(prefix=prefix)
    if _is_version_1_layout(checkpoint, weights):
        if any(key.startswith("policy.team.") for key in weights):
            log.warning(
                "warning: %s holds a dqn policy of format version 1 that was trained under "
                "team_mean; its team head is discarded, so it can select other actions",
                checkpoint.directory,
            )
        preference_dim = module.problem.critic_preference_dim if isinstance(module, Learner) else 0
        new_weights = {key: current[key] for key in filter(_TEAM_MEAN_KEY.search, current)}
        weights = new_weights | migrations.migrate_weights(weights, preference_dim)
    return {
        key: tensor
        for key, tensor in weights.items()
        if key in current or not _OPTIONAL_NETWORK_KEY.search(key)
    }


def _is_version_1_layout(checkpoint: Checkpoint, weights: Tensors) -> bool:
    return checkpoint.read_state()["format_version"] == 1 and migrations.has_reward_shares(weights)


def _load_matching_weights(
    checkpoint: Checkpoint, module: torch.nn.Module, prefix: str, stored: Tensors
) -> None:
    current = module.state_dict(prefix=prefix)
    for key in sorted(stored.keys() | current.keys()):
        stored_shape = _format_shape(stored.get(key))
        expected_shape = _format_shape(current.get(key))
        if stored_shape != expected_shape:
            raise InputError(
                f"the weights in {checkpoint.directory} do not fit this profile's networks: "
                f"{key} is {stored_shape} in the checkpoint and {expected_shape} in the network"
            )
    module.load_state_dict({key.removeprefix(prefix): tensor for key, tensor in stored.items()})


def _read_tensors(checkpoint: Checkpoint, prefix: str) -> Tensors:
    return {key: torch.from_numpy(array) for key, array in checkpoint.read_arrays(prefix).items()}


def _format_shape(tensor: torch.Tensor | None) -> str:
    return "absent" if tensor is None else str(tuple(tensor.shape))
