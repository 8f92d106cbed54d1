"""Converts the tensors of a checkpoint in format version 1 to the current networks.

In that version, a critic split the reward into an own share and a team share. The own share had
the weight `mean team size / team size`, whose logarithm was an input, and the team share had a
separate head. At a weight of 1 that input is 0, and the own share's network is the current critic.
`opencda_marl.config.migrations` converts the settings.
"""

import re

import torch
from torch import Tensor

from opencda_marl.learners.contract import Learner, Tensors

# Every learner that split the reward has this key. The layouts of other plug-ins are unchanged.
_MEAN_TEAM_SIZE_KEY = "signal.team_size.mean"
_TEAM_HEAD_KEY = re.compile(r"((target_)?(critic|policy)|path_critic|values)\.team\..*")
_SHARE_STATISTICS_KEY = re.compile(r"((target_)?policy\.)?signal\.team_(size|share)\..*")
# Input layers whose last input, on axis 1, is the logarithm of the own share's weight.
_WEIGHT_INPUT_KEY = re.compile(
    r"(path_critic\.twins|(target_)?state_value|values\.of_paths)\.0\.weight"
)
# Input layers in which that input follows the encoder's features.
CRITIC_INPUT_KEY = re.compile(r"((target_)?critic\.twins\.0|values\.trunk\.first)\.weight")
# Outputs whose first half, on axis 0, is the own share.
_SHARE_OUTPUT_KEY = re.compile(r"values\.(normaliser\.\w+\.mean|of_paths\.4\.\w+)")
# The parameters of a team head followed those of this module in the optimiser, by the head's name.
_TEAM_HEAD_PREDECESSORS = {
    "critic.team.": "critic.twins.",
    "path_critic.team.": "path_critic.twins.",
    "policy.team.": "policy.head.",
    "values.team.": "values.own.",
}


def has_reward_shares(weights: Tensors) -> bool:
    """Return whether `weights`, the `state_dict` of a learner or its policy, need conversion."""
    return not weights.keys().isdisjoint([_MEAN_TEAM_SIZE_KEY, f"policy.{_MEAN_TEAM_SIZE_KEY}"])


def migrate_weights(stored: Tensors, preference_dim: int) -> Tensors:
    """Convert `stored`, which has the keys and shapes of a `state_dict`.

    `preference_dim` is `Problem.critic_preference_dim`. The stored critics may lack those inputs,
    which then get zero weights. Networks that version 1 did not have are absent from the result.
    """
    migrated = {}
    for key, tensor in stored.items():
        if _TEAM_HEAD_KEY.fullmatch(key) or _SHARE_STATISTICS_KEY.fullmatch(key):
            continue
        migrated[key] = tensor
        if _WEIGHT_INPUT_KEY.fullmatch(key):
            migrated[key] = tensor[:, :-1]
        elif _SHARE_OUTPUT_KEY.fullmatch(key):
            migrated[key] = tensor[: len(tensor) // 2]
        elif CRITIC_INPUT_KEY.fullmatch(key):
            actor_input = stored.get("policy.trunk.first.weight")
            index = tensor.shape[1] - 1 if actor_input is None else actor_input.shape[1]
            remaining = torch.cat([tensor[:, :index], tensor[:, index + 1 :]], dim=1)
            migrated[key] = resize_inputs(remaining, index + preference_dim)
    return migrated


def resize_inputs(weight: Tensor, input_dim: int) -> Tensor:
    """Return `weight`, truncated or padded with zeros to `input_dim` entries on axis 1."""
    resized = weight.new_zeros(len(weight), input_dim, *weight.shape[2:])
    resized[:, : weight.shape[1]] = weight[:, :input_dim]
    return resized


def migrate_optimiser_state(stored: Tensors, stored_weights: Tensors, learner: Learner) -> Tensors:
    """Convert `stored` to the keys of `learner.optimiser`. New parameters keep their fresh state.

    A key is `<parameter index>.<field>`, and the indices have shifted.
    """
    names_by_id = {id(parameter): name for name, parameter in learner.named_parameters()}
    names = [names_by_id[id(parameter)] for parameter in learner.optimiser.parameters]
    stored_names = _list_stored_parameters(names, stored_weights)
    state = learner.optimiser.get_state_tensors()
    for field in ("step", "exp_avg", "exp_avg_sq"):
        values = {name: stored[f"{index}.{field}"] for index, name in enumerate(stored_names)}
        if field != "step":
            values = migrate_weights(values, learner.problem.critic_preference_dim)
        state |= {
            f"{index}.{field}": values[name] for index, name in enumerate(names) if name in values
        }
    return state


def _list_stored_parameters(current_names: list[str], stored_weights: Tensors) -> list[str]:
    """Return the names of the stored optimiser's parameters, in order.

    Only the order within a team head is arbitrary, because its state is discarded.
    """
    names = [name for name in current_names if name in stored_weights]
    for head, predecessor in _TEAM_HEAD_PREDECESSORS.items():
        head_names = [
            key
            for key in stored_weights
            if key.startswith(head) and key.endswith((".weight", ".bias"))
        ]
        if head_names:
            end = max(index + 1 for index, name in enumerate(names) if name.startswith(predecessor))
            names[end:end] = head_names
    return names


def migrate_replay_state(stored: Tensors, stored_weights: Tensors, is_team_mean: bool) -> Tensors:
    """Convert the (n, 2, value_dim) returns of both shares to the vehicle's own return.

    Under `team_mean` this is approximate. A transition's weight was computed with the mean team
    size at the time when it was stored, and only the latest mean is known.
    """
    migrated = dict(stored)
    for buffer_name in ("speed", "path"):
        key = f"{buffer_name}/returns"
        if key not in stored:  # The buffer is empty, or the learner has none.
            continue
        own_returns = stored[key][:, 0]
        if is_team_mean:
            team_sizes = stored[f"{buffer_name}/team_sizes"][:, None]
            own_returns = own_returns * team_sizes / stored_weights[_MEAN_TEAM_SIZE_KEY]
        migrated[key] = own_returns
        if buffer_name == "speed":  # The second part, the team term, is unknown.
            migrated[key] = torch.stack([own_returns, torch.zeros_like(own_returns)], dim=1)
    return migrated
