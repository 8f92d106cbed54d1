"""The conversions of single tensors. `tests/golden` applies them to stored checkpoints."""

import pytest
import torch

from opencda_marl.runs.migrations import migrate_replay_state, migrate_weights

ACTOR_INPUT = {"policy.trunk.first.weight": torch.zeros(8, 2)}  # The encoder has two features.


@pytest.mark.parametrize(
    ("stored_inputs", "preference_dim", "expected_inputs"),
    [([1, 2, 9], 0, [1, 2]), ([1, 2, 9], 2, [1, 2, 0, 0]), ([1, 2, 9, 3, 4], 2, [1, 2, 3, 4])],
)
def test_critic_loses_the_weight_input_and_gains_missing_preference_inputs(
    stored_inputs, preference_dim, expected_inputs
):
    key = "values.trunk.first.weight"
    migrated = migrate_weights(ACTOR_INPUT | {key: torch.tensor([stored_inputs])}, preference_dim)
    assert migrated[key].tolist() == [expected_inputs]


def test_value_normaliser_keeps_the_moments_of_the_own_share():
    key = "values.normaliser.second.mean"
    assert migrate_weights({key: torch.arange(6)}, 0)[key].tolist() == [0, 1, 2]


@pytest.mark.parametrize(("is_team_mean", "expected"), [(True, [3, -4]), (False, [6, -2])])
def test_replay_returns_become_the_own_return_at_weight_one(is_team_mean, expected):
    # With a mean team size of 10, teams of 5 and 20 have the weights 2 and 0.5.
    columns = {
        "returns": torch.tensor([[[6.0], [7]], [[-2], [7]]]),
        "team_sizes": torch.tensor([5, 20]),
    }
    stored = {f"{name}/{key}": columns[key] for name in ("speed", "path") for key in columns}
    weights = {"signal.team_size.mean": torch.tensor([10.0])}
    migrated = migrate_replay_state(stored, weights, is_team_mean)
    assert migrated["speed/returns"][:, :, 0].tolist() == [[value, 0] for value in expected]
    assert migrated["path/returns"][:, 0].tolist() == expected
